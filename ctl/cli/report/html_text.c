/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/html_text.h"

#include <stdio.h>

void html_text(const char *text)
{
	char clean[1024];

	gq_text_shorten(clean, text ?: "", sizeof(clean));
	for (text = clean; *text; text++) {
		if (strchr("<>&\"'", *text))
			printf("&#%d;", *text);
		else
			putchar(*text);
	}
}

static struct gq_unit_text with_unit(double value, bool tenths, const char *unit)
{
	struct gq_unit_text out = { "–" };
	struct gq_text text;
	char digits[20];

	if (!isfinite(value) || value < 0 || value >= 1e15)
		return out;
	text = gq_text_on(out.str, sizeof(out.str));
	if (tenths && value > 0 && value < 9.95) {
		gq_text_add(&text, "%s%.1f", value < 0.05 ? "&lt;" : "", value < 0.1 ? 0.1 : value);
	} else {
		gq_format(digits, sizeof(digits), "%.0f", value);
		for (size_t i = 0, len = strlen(digits); i < len; i++)
			gq_text_add(&text, "%s%c", i && (len - i) % 3 == 0 ? "," : "", digits[i]);
	}
	gq_text_add(&text, "%s", unit);
	return out;
}

struct gq_unit_text html_number(double value)
{
	return with_unit(value, value < 10 && value > 0 && value != (int)value, "");
}

struct gq_unit_text html_percent(double share)
{
	return with_unit(100 * share, share < 0.0095, "%");
}

struct gq_unit_text html_time(double seconds)
{
	if (seconds < 90)
		return with_unit(seconds, false, "&nbsp;s");
	if (seconds < 90 * 60)
		return with_unit(seconds / 60, false, "&nbsp;min");
	return with_unit(seconds / 3600, true, "&nbsp;h");
}
