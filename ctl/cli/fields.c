/* SPDX-License-Identifier: MIT */
/* Small conversions to and from JSON. */
#include <string.h>
#include <time.h>

#include "ctl/cli/cli.h"

gq_gpu_mask field_mask(const json_t *object, const char *key)
{
	gq_gpu_mask mask = 0;
	json_t *index;
	size_t i;

	json_array_foreach(json_object_get(object, key), i, index)
		mask |= gq_gpu_bit((int)json_integer_value(index));
	return mask;
}

json_t *principal_json(const struct gq_principal *who)
{
	char name[GQ_NAME_SIZE];

	if (!who->name)
		return json_sprintf("%u", who->id);
	gq_text_copy(name, who->name, sizeof(name));
	return json_string(name);
}

void json_print_new(json_t *value)
{
	json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
	putchar('\n');
	json_decref(value);
}

struct gq_date date_for_people(const char *text)
{
	struct gq_date date = { .text = "?" };
	struct gq_error ignored;
	struct tm parts;
	time_t at;

	if (gq_date_parse(text, &date, &ignored))
		return date;
	at = date.at;
	tzset();
	localtime_r(&at, &parts);
	if (at - time(NULL) < 3600)
		strftime(date.text, sizeof(date.text), "%F %T", &parts);
	else
		strftime(date.text, sizeof(date.text), "%F %R", &parts);
	return date;
}
