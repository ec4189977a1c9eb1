/* SPDX-License-Identifier: MIT */
/*
 * Drawing a report's document as tables or as CSV. Rows that have a "host" get a column for it.
 * Data goes to stdout, and warnings to stderr.
 */
#pragma once

#include <jansson.h>

/* Prints the heading, a table for each list that @report has, and its notes. Returns a status. */
int report_print(const json_t *report);

/* Prints the first list that @report has, and nothing else on stdout. */
void report_print_csv(const json_t *report);

/* Prints the "warnings" of @report on stderr. */
void report_print_warnings(const json_t *report);

/* Prints a line that names @what @report shows, its host, its user and its period. */
void report_print_heading(const json_t *report, const char *what);

/* Says that no @what is recorded, and names the period and the user if any were asked for. */
void report_print_empty(const json_t *report, const char *what);

/* Prints the clean @text as one field of CSV. */
void csv_text_print(const char *text);
