/* SPDX-License-Identifier: MIT */
/* A list of JSON objects as a table. Each column says how to show one field of a row. */
#pragma once

#include <libsmartcols.h>

#include "ctl/cli/cli.h"

#define COLUMNS_MAX 10

struct column {
	const char *title; /* NULL ends the list */
	const char *key;
	void (*show)(struct gq_text *cell, const json_t *row, const char *key);
	int flags; /* libsmartcols' */
};

void show_text(struct gq_text *cell, const json_t *row, const char *key);
void show_number(struct gq_text *cell, const json_t *row, const char *key);

/* Null is "max". */
void show_size(struct gq_text *cell, const json_t *row, const char *key);

/* Whether stdout is a terminal, and may have colours. */
bool table_has_colour(void);

/**
 * table_print() - print @rows to the width of the terminal, or else to 80 columns
 *
 * A column whose cells are all empty is left out. A row's "colour", if any, is one of util-linux's
 * names. Returns 0 or -errno.
 */
int table_print(const struct column *columns, const json_t *rows);
