/* SPDX-License-Identifier: MIT */
/*
 * An *older time* is one for which the history lacks a user's holdings: 0.1.0 was running, or it
 * is before a busy user's cut. We make holdings from what there is.
 *
 * - The table "usage" has the peak of each user's total in a second, a minute, an hour or a day. It
 *   does not say on which GPU, nor in which run. The peak is taken to last for as long as the
 *   row's byte-seconds allow.
 * - "jobs" has the peak and the GPUs of each job, and "cases" those of a user's latest processes.
 *   Such a run is taken to hold its peak from start to end, and is left out of its user's total.
 *
 * A row of usage goes to the largest run of its time, if the runs of that time can explain it. The
 * other rows make one run for each stretch of use that neither pauses nor falls.
 */
#pragma once

#include "ctl/cli/common/history_query.h"
#include "ctl/cli/replay/past.h"

/*
 * Makes the temporary table "older", which has a row for each older time: uid, from_ms, to_ms, and
 * whether to_ms is a cut. Returns one of SQLite's codes.
 */
int past_older_find(sqlite3 *db, const struct past *past);

/* Adds the holdings of those times to @past, and its cards if it has none. Returns such a code. */
int past_older_read(sqlite3 *db, struct past *past);

/*
 * Runs @sql, in which ?1 and ?2 are the period, and calls @visit, if given, for each row. Returns
 * one of SQLite's codes.
 */
int past_query(sqlite3 *db, const struct past *past, const char *sql,
	       void (*visit)(sqlite3_stmt *statement, void *arg), void *arg);

/* Returns a column that is a time, within bounds at which no sum of times can overflow. */
static inline int64_t past_column_ms(sqlite3_stmt *statement, int column)
{
	int64_t ms = sqlite3_column_int64(statement, column);

	return ms < 0 ? 0 : (int64_t)min_u64(ms, INT64_MAX / 4);
}
