/* SPDX-License-Identifier: MIT */
/*
 * Reading the daemon's JSON replies, and printing JSON. A reply has lists of *rows*: objects that
 * each describe one GPU, user, job or process. A missing object reads like one without fields.
 */
#pragma once

#include <jansson.h>
#include <string.h>

#include "core/users/lookup.h"

/*
 * Declares @row and sets it to each element of the list @rows. The outer loop runs once, and is
 * there only to declare the index.
 */
/* clang-format off */
#define rows_for_each(row, rows) \
	for (size_t row##_at = 0; !row##_at; row##_at = 1) \
		for (json_t *(row); ((row) = json_array_get(rows, row##_at)); row##_at++)
/* clang-format on */

/* Declares @item and sets it to each element of a field that is a list. */
#define field_for_each(item, object, key) rows_for_each(item, json_object_get(object, key))

/* Returns NULL if the field is absent or is not a string. */
static inline const char *field_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

/* Whether the field equals @text. A field that is absent or is not a string counts as "". */
static inline bool field_is(const json_t *object, const char *key, const char *text)
{
	return !strcmp(field_text(object, key) ?: "", text);
}

/* Returns 0 if the field is absent or is not an integer. */
static inline json_int_t field_number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

/* Returns the GPUs of a field that is a list of indices. */
gq_gpu_mask field_mask(const json_t *object, const char *key);

/* Whether the list "flags" of @row has the word @flag, such as "over" or "idle". */
bool row_has_flag(const json_t *row, const char *flag);

/* This is returned by value, so that it can be an argument of printf(). */
struct host_phrase {
	char str[320];
};

/* Returns the "host" of an answer or a row between @before and @after, or "" if it has none. */
struct host_phrase host_phrase(const char *before, const json_t *object, const char *after);

/* Returns the first of @rows whose field @key is @number, or NULL. */
json_t *rows_find(const json_t *rows, const char *key, json_int_t number);

/* Sorts @rows in place, as qsort_r() does an array of json_t pointers. Returns 0 or -ENOMEM. */
int rows_sort(json_t *rows, int (*compare)(const void *, const void *, void *), void *arg);

/* Returns a new string with the cleaned name of @who, or with the id if there is no name. */
json_t *principal_json(const struct gq_principal *who);

/*
 * Prints a verb's @answer, which is an object, on stdout, with this machine's name as its "host"
 * unless it has one. Drops the caller's reference to it.
 */
void json_print_new(json_t *answer);

/* As json_print_new(), on one line. */
void json_print_line_new(json_t *answer);

/*
 * Converts a time stamp of the daemon's JSON to local time. The text has seconds unless the time is
 * an hour or more ahead, and is "?" if @text is no date.
 */
struct gq_date date_for_people(const char *text);
