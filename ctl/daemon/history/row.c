/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/history/row.h"

#include <stdlib.h>
#include <string.h>

/* The most rows of one user and kind in a list. */
#define ALIKE_MAX 200

/* A list of this length is full. Each user may still have a few rows of each kind in it. */
#define FULL_LENGTH 4096
#define FULL_ALIKE_MAX 4

static void row_free(struct row *row)
{
	list_del(&row->node);
#define X(column) free((char *)row->column);
	ROW_TEXTS(X)
#undef X
	free(row);
}

/* Returns the row that must make way for @new, or NULL. */
static struct row *row_displaced(struct list *rows, const struct row *new)
{
	struct row *row, *oldest = NULL;
	size_t all = 0, alike = 0;

	list_for_each(row, rows, node) {
		if (row->uid == new->uid &&new->key && row->key && !strcmp(row->key, new->key))
			return row;
		all++;
		if (row->uid == new->uid && row->kind == new->kind && row->sort == new->sort &&
		    !alike++)
			oldest = row;
	}
	return alike >= (all < FULL_LENGTH ? ALIKE_MAX : FULL_ALIKE_MAX) ? oldest : NULL;
}

bool rows_append(struct list *rows, const struct row *row)
{
	struct row *copy = malloc(sizeof(*copy));
	bool whole = true;

	if (!copy)
		return false;
	*copy = *row;
	list_add(rows, &copy->node);
#define X(column) whole &= !row->column || (copy->column = strdup(row->column));
	ROW_TEXTS(X)
#undef X
	if (!whole)
		row_free(copy);
	return whole;
}

void rows_add(struct list *rows, const struct row *row)
{
	struct row *old = row_displaced(rows, row);

	if (rows_append(rows, row) && old)
		row_free(old);
}

void rows_free(struct list *rows)
{
	struct row *row, *next;

	list_for_each_safe(row, next, rows, node)
		row_free(row);
}
