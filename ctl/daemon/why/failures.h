/* SPDX-License-Identifier: MIT */
/*
 * What the daemon remembers for "gpuquota why": a record of each living process (see record.h), the
 * records of those that ended last, and a list of recent failures for the status.
 */
#pragma once

#include "ctl/daemon/history/row.h"
#include "ctl/daemon/why/snapshot.h"

/* Keeps @failure as pending, because the framework may yet get by without that memory. */
void failures_note(struct process *process, const struct failure *failure);

/* Records and announces the failure that is pending on @device. Returns that failure, or NULL. */
const struct failure *failures_confirm(struct process *process, unsigned int device);

/* Lists a failure that a watched user was spared. It does not go into the process's record. */
void failures_waive(const struct process *process, const struct failure *failure);

/*
 * Completes the record of @process, which is ending. Call this while it is still in its accounts.
 */
void failures_close(struct process *process);

/* Keeps the finished @record and adds it to the history. It replaces one with the same key. */
void failures_keep(json_t *record, enum row_kind kind);

/* Brings the record of each process up to date, and passes changes on to the history. */
void failures_tick(void);

/*
 * A query names a pid or a job. With neither, it asks for the processes of @uid that have failed
 * or, with @latest, for that user's newest processes that have not.
 */
struct failures_query {
	json_int_t pid, uid;
	const char *job;
	int latest;
};

/* Returns the records that match @query, first of living processes and then of ended ones. */
json_t *failures_find(const struct failures_query *query);

/*
 * Returns the latest failures, newest first: {"time", "pid", "user", "gpu", "requested", "cause",
 * "waived", "count"}. Repeats by one process make one entry.
 */
json_t *failures_recent(void);
