/* SPDX-License-Identifier: MIT */
/* Running queries on the history, for the modules that read it. */
#pragma once

#include <sqlite3.h>

#include "ctl/cli/common/history.h"

struct query {
	const char *sql;
	int64_t numbers[4];                      /* ?1 to ?4; ?6 is history_future_ms() */
	const char *text;                        /* ?5 */
	json_t *(*row)(sqlite3_stmt *statement); /* converts one row of the result */
	bool optional;       /* a file of release 0.1.0 lacks its table, and gives no rows */
	const char *old_sql; /* takes the place of @sql in such a file; or NULL */
};

/* Returns the rows of @query, as the functions of history.h do. */
json_t *query_run(const struct gq_site *site, const char *state_dir, const struct query *query,
		  struct gq_error *error);

/* Reads from @db and returns one of SQLite's codes. It is called again after some failures. */
typedef int history_read_fn(sqlite3 *db, void *arg);

/**
 * history_open() - open the history, and call @read in one transaction
 * @db: the caller closes it; it is NULL after a failure, and if there is no history to read
 *
 * Returns 0, or -errno with a message.
 */
int history_open(const struct gq_site *site, const char *state_dir, history_read_fn *read,
		 void *arg, sqlite3 **db, struct gq_error *error);

/* The columns of "results" that are read, for history_table_assume(). */
#define RESULTS_COLUMNS \
	"time_ms INTEGER PRIMARY KEY, uid, id, wait_ms, result, exit_code, signal, ended_by"

/* If an older file lacks @table, makes it read as an empty one. Returns one of SQLite's codes. */
int history_table_assume(sqlite3 *db, const char *table, const char *columns);

/* Returns the text in @column, which is "" for NULL, and is not clean. */
static inline const char *column_text(sqlite3_stmt *statement, int column)
{
	return (const char *)sqlite3_column_text(statement, column) ?: "";
}
