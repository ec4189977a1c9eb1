/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/json.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "core/os/host.h"

gq_gpu_mask field_mask(const json_t *object, const char *key)
{
	gq_gpu_mask mask = 0;

	field_for_each(index, object, key)
		mask |= gq_gpu_bit((int)json_integer_value(index));
	return mask;
}

bool row_has_flag(const json_t *row, const char *flag)
{
	field_for_each(word, row, "flags")
		if (!strcmp(json_string_value(word) ?: "", flag))
			return true;
	return false;
}

struct host_phrase host_phrase(const char *before, const json_t *object, const char *after)
{
	const char *host = field_text(object, "host");
	struct host_phrase phrase = { "" };

	if (host)
		gq_format(phrase.str, sizeof(phrase.str), "%s%s%s", before, host, after);
	return phrase;
}

json_t *rows_find(const json_t *rows, const char *key, json_int_t number)
{
	rows_for_each(row, rows)
		if (field_number(row, key) == number)
			return row;
	return NULL;
}

int rows_sort(json_t *rows, int (*compare)(const void *, const void *, void *), void *arg)
{
	size_t count = json_array_size(rows);
	json_t **sorted = calloc(count + 1, sizeof(void *));

	if (!sorted)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		sorted[i] = json_incref(json_array_get(rows, i));
	qsort_r(sorted, count, sizeof(void *), compare, arg);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(rows, i, sorted[i]);
	free(sorted);
	return 0;
}

json_t *principal_json(const struct gq_principal *who)
{
	char name[GQ_NAME_SIZE];

	if (!who->name)
		return json_sprintf("%u", who->id);
	gq_text_copy(name, who->name, sizeof(name));
	return json_string(name);
}

static void answer_print(json_t *answer, size_t layout)
{
	/* Jansson keeps the order of the keys, so the host comes right after the version. */
	json_auto_t *whole = json_pack("{sO* ss}", "version", json_object_get(answer, "version"),
				       "host", gq_host_name().str);

	json_object_update(whole, answer);
	json_dumpf(whole, stdout, layout | JSON_REAL_PRECISION(15));
	putchar('\n');
	json_decref(answer);
}

void json_print_new(json_t *answer)
{
	answer_print(answer, JSON_INDENT(2));
}

void json_print_line_new(json_t *answer)
{
	answer_print(answer, JSON_COMPACT);
}

struct gq_date date_for_people(const char *text)
{
	struct gq_date date = { .text = "?" };
	struct tm parts;
	time_t at;

	if (gq_date_parse(text, &date, NULL))
		return date;
	at = date.at;
	tzset();
	localtime_r(&at, &parts);
	strftime(date.text, sizeof(date.text), at - time(NULL) < 3600 ? "%F %T" : "%F %R", &parts);
	return date;
}
