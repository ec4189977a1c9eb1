/* SPDX-License-Identifier: MIT */
/* Running one query on the history, for the modules that read it. */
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
