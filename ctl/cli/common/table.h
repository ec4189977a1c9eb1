/* SPDX-License-Identifier: MIT */
/*
 * Showing a list of JSON objects as a table. A table is an array of struct column, and each column
 * shows one field of every row. cells.h has the functions that format the fields.
 *
 * A column whose cells are all empty is left out. A table that is too wide first loses its
 * DROPPABLE columns, from the right. After that, long cells in its SHRINK columns lose their
 * middle, and titles their beginning. If that is not enough, it loses its DROP_LAST columns, from
 * the left.
 */
#pragma once

#include <jansson.h>
#include <sys/ioctl.h>

#include "ctl/cli/common/verb.h"

#define COLUMNS_MAX 16
#define CELL_SIZE 256
#define TABLE_LINE_SIZE (COLUMNS_MAX * CELL_SIZE)

enum column_flags {
	RIGHT = 1 << 0,     /* aligned to the right */
	DROPPABLE = 1 << 1, /* is left out if the table is too wide */
	SHRINK = 1 << 2,    /* may be made narrower */
	TITLE = 1 << 3,     /* with SHRINK: it has titles, which need more room than other names */
	DROP_LAST = 1 << 4, /* is left out if the table is too wide even after shrinking */
};

struct column {
	const char *title; /* NULL ends the array */
	const char *key;   /* of the field that is shown */
	void (*show)(struct gq_text *cell, const json_t *row, const char *key);
	int flags;
};

/* How wide each column is for some list of rows. */
struct table_layout {
	const struct column *columns;
	size_t count;
	size_t widths[COLUMNS_MAX]; /* 0 for a column that is left out */
};

/* Whether the locale is UTF-8. */
bool table_has_unicode(void);

/* Whether stdout is a terminal that may be sent colours. */
bool table_has_colour(void);

/* Returns the size of the terminal. Without one, there are 80 columns and unlimited rows. */
struct winsize table_screen_size(void);

/**
 * table_print_coloured() - print @rows on stdout, as narrow as the screen if that can be done
 * @colour_of: returns one of util-linux's names of colours for a row, or NULL for none
 *
 * Returns 0 or -errno.
 */
int table_print_coloured(const struct column *columns, const json_t *rows,
			 const char *(*colour_of)(const json_t *row, const void *arg),
			 const void *arg);

static inline int table_print(const struct column *columns, const json_t *rows)
{
	return table_print_coloured(columns, rows, NULL, NULL);
}

/* Fits the table into a width of @room, for a caller that draws the lines itself. */
struct table_layout table_lay_out(const struct column *columns, const json_t *rows, size_t room);

/* Formats @row, or the titles if @row is NULL, as one padded line. Returns @buf. */
char *table_line(const struct table_layout *layout, const json_t *row, char buf[TABLE_LINE_SIZE]);

/*
 * Adds to @out as much of @text as fits a width of @room, with "\xNN" for each byte that cannot be
 * printed. Returns the width that it added.
 */
size_t table_text_add(struct gq_text *out, const char *text, size_t room);
