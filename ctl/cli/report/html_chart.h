/* SPDX-License-Identifier: MIT */
/*
 * The pictures of report --html, as inline SVG. Widths are percentages, so a picture fits any
 * screen or paper while its text keeps its size. The classes are those of the style in html.c.
 */
#pragma once

#include <jansson.h>

/* One bar, in any unit. A figure that is NAN is not drawn. */
struct bar {
	double used;
	double idle; /* a part of @used */
	double peak;
	double capacity;
};

/* Draws @bar lying down, in a width that stands for @whole. */
void html_bar_print(struct bar bar, double whole);

/* Draws a standing bar for each of @days, with a legend. @unit follows a number in a sentence. */
void html_chart_print(const json_t *days, struct bar (*bar_of)(const json_t *day),
		      const char *unit);

/* Prints the meaning of the marks that @bar has, and its capacity in @unit. */
void html_legend_print(struct bar bar, const char *unit);
