/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/html_chart.h"

#include <stdio.h>
#include <time.h>

#include "ctl/cli/report/html_text.h"

/* The most that a day takes, or the bars of a short period would be slabs. */
#define DAY_PIXELS 120

/* Above so many days, the bars touch and the axis names months. */
#define MANY_DAYS 100

struct chart {
	const json_t *days;
	struct bar (*bar_of)(const json_t *day);
	size_t count;
	double slot; /* the width of a day, in percent */
	double top;  /* the value at the upper edge */
};

/* Returns the larger of two figures, or the one that is known. */
static double larger(double a, double b)
{
	return isnan(a) || b > a ? b : a;
}

static void rect_print(const char *class, double x, double y, double width, double height)
{
	if (width > 0 && height > 0)
		printf("<rect class=%s x='%.3f%%' y='%.1f%%' width='%.3f%%' height='%.1f%%'/>",
		       class, x, y, width, height);
}

static void line_print(const char *class, double x1, double y1, double x2, double y2)
{
	if (isfinite(x1 + y1))
		printf("<line class=%s x1='%.3f%%' y1='%.1f%%' x2='%.3f%%' y2='%.1f%%'/>", class,
		       x1, y1, x2, y2);
}

void html_bar_print(struct bar bar, double whole)
{
	double scale = 100 / whole, idle = larger(bar.idle, 0);

	if (!isfinite(scale))
		return;
	printf("<svg class=bar aria-hidden=true>");
	rect_print("room", 0, 10, bar.capacity * scale, 80);
	rect_print("work", 0, 10, (bar.used - idle) * scale, 80);
	rect_print("idle", (bar.used - idle) * scale, 10, idle * scale, 80);
	line_print("peak", bar.peak * scale, 0, bar.peak * scale, 100);
	printf("</svg>");
}

static void key_print(bool shown, const char *class, int height, const char *words)
{
	if (!shown)
		return;
	printf("<span><svg aria-hidden=true>");
	if (height)
		rect_print(class, 0, 0, 100, height);
	else
		line_print(class, 0, 50, 100, 50);
	printf("</svg> %s</span> ", words);
}

void html_legend_print(struct bar bar, const char *unit)
{
	char capacity[96];

	gq_format(capacity, sizeof(capacity), "capacity: %s %s", html_number(bar.capacity).str,
		  unit);
	printf("<p class=legend>");
	key_print(!isnan(bar.idle), "work", 100, "working");
	key_print(!isnan(bar.idle), "idle", 100, "held but idle");
	key_print(!isnan(bar.peak), "peak", 0, "peak");
	key_print(!isnan(bar.capacity), "capacity", 0, capacity);
	key_print(isnan(bar.used), "unknown", 100, "not recorded");
	puts("</p>");
}

static struct tm date_of(const json_t *day)
{
	struct tm date = { 0 };

	strptime(field_text(day, "day") ?: "", "%Y-%m-%d", &date);
	return date;
}

/* Draws up to five lines across, at multiples of 1, 2 or 5 times a power of ten. */
static void grid_print(const struct chart *chart)
{
	double step = 0.1;

	for (int i = 0; step * 5 < chart->top; i++)
		step *= i % 3 == 1 ? 2.5 : 2;
	for (int i = 0; i * step <= chart->top; i++) {
		double y = 100 - 100 * i * step / chart->top;

		line_print("grid", 0, y, 100, y);
		printf("<text x=-6 y='%.1f%%' dy=4 text-anchor=end>%s</text>", y,
		       html_number(i * step).str);
	}
}

/* Names about twelve days or months at most. The style hides every other name on a phone. */
static void dates_print(const struct chart *chart)
{
	bool months = chart->count > MANY_DAYS;
	size_t step = 1 + (chart->count - 1) / (months ? 372 : 11), seen = 0;

	printf("<g%s>", chart->count > 5 ? " class=dates" : "");
	rows_for_each(day, chart->days) {
		double x = ((double)day_at + 0.5) * chart->slot;
		struct tm date = date_of(day);
		char name[32];

		if ((months && date.tm_mday != 1) || seen++ % step)
			continue;
		if (!months)
			strftime(name, sizeof(name), "%-d %b", &date);
		else
			strftime(name, sizeof(name),
				 seen == 1 || (size_t)date.tm_mon < step ? "%b %Y" : "%b", &date);
		printf("<g>");
		line_print("tick", x, 100, x, 103);
		printf("<text x='%.2f%%' y='100%%' dy=18 text-anchor=middle>%s</text></g>", x,
		       name);
	}
	printf("</g>");
}

/* Returns what is drawn for @day. In a long period, the peaks would be only a cloud of dots. */
static struct bar bar_shown(const struct chart *chart, const json_t *day)
{
	struct bar bar = chart->bar_of(day);

	if (chart->count > MANY_DAYS)
		bar.peak = NAN;
	return bar;
}

static void day_print(const struct chart *chart, const json_t *day, double left, const char *unit)
{
	struct bar bar = bar_shown(chart, day);
	double gap = chart->count > MANY_DAYS ? 0 : chart->slot / 8, width = chart->slot - 2 * gap;
	double scale = 100 / chart->top, idle = larger(bar.idle, 0);
	double peak = 100 - bar.peak * scale, capacity = 100 - bar.capacity * scale;

	printf("<g><title>");
	html_text(field_text(day, "day"));
	printf(": %s %s</title>", html_number(bar.used).str, unit);
	if (isnan(bar.used))
		rect_print("unknown", left, 0, chart->slot, 100);
	rect_print(isnan(bar.idle) ? "plain" : "work", left + gap, 100 - (bar.used - idle) * scale,
		   width, (bar.used - idle) * scale);
	rect_print("idle", left + gap, 100 - bar.used * scale, width, idle * scale);
	if (bar.peak > 0)
		line_print("peak", left + gap, peak, left + gap + width, peak);
	line_print("capacity", left, capacity, left + chart->slot, capacity);
	puts("</g>");
}

void html_chart_print(const json_t *days, struct bar (*bar_of)(const json_t *day), const char *unit)
{
	struct chart chart = { .days = days, .bar_of = bar_of, .count = json_array_size(days) };
	struct bar most = { 0, NAN, NAN, NAN };
	bool gaps = false;

	rows_for_each(day, days) {
		struct bar bar = bar_shown(&chart, day);

		gaps |= isnan(bar.used);
		most = (struct bar){ larger(most.used, bar.used), larger(most.idle, bar.idle),
				     larger(most.peak, bar.peak),
				     larger(most.capacity, bar.capacity) };
	}
	chart.slot = 100.0 / (double)chart.count;
	chart.top = larger(larger(most.used, most.peak), larger(most.capacity, 0.2));
	chart.top = chart.top < 1e15 ? chart.top * 1.04 : 1e15;
	most.used = gaps ? NAN : 0;
	html_legend_print(most, unit);

	printf("<svg class=chart style='max-width:%zupx' role=img aria-label='%s on each day'>",
	       chart.count * DAY_PIXELS, unit);
	grid_print(&chart);
	dates_print(&chart);
	rows_for_each(day, days)
		day_print(&chart, day, (double)day_at * chart.slot, unit);
	puts("</svg>");
}
