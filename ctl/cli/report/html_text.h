/* SPDX-License-Identifier: MIT */
/*
 * Words and numbers for the page of report --html. A *figure* is a double that is NAN where the
 * history has not recorded it. Whatever is worked out from such a figure is then NAN too, and is
 * shown as a dash, so that nothing unknown can pass for 0.
 */
#pragma once

#include <math.h>

#include "core/util/units.h"
#include "ctl/cli/common/json.h"

static inline double figure(const json_t *row, const char *key)
{
	const json_t *value = json_object_get(row, key);

	return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Prints @text so that it stays text, in an element or in a quoted attribute. NULL is "". */
void html_text(const char *text);

/* Formats a figure as "12,345", "12" or "1.2". */
struct gq_unit_text html_number(double value);

/* Formats a share from 0 to 1 as a percentage. */
struct gq_unit_text html_percent(double share);

/* Formats a length of time as "40 s", "25 min" or "3.5 h". */
struct gq_unit_text html_time(double seconds);
