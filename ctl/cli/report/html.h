/* SPDX-License-Identifier: MIT */
/*
 * The page of report --html, for a reader who does not know the tool. It is one file with no
 * script, and it fetches nothing, so it can be mailed, printed and opened years later.
 */
#pragma once

#include <jansson.h>

/*
 * Prints the page for @report, a document with all four lists, or one of reports_merge() to which
 * each host's answer or error has been added as "hosts". The document may come from another
 * machine, so no field is trusted. Returns an exit status.
 */
int report_html_print(const json_t *report);
