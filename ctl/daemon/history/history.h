/* SPDX-License-Identifier: MIT */
/*
 * The *history* is what outlasts the daemon: events, records for "why", ended jobs, changes of the
 * policy, and usage over time. No call here fails, and only the start and the stop wait for the
 * disk, for a short time.
 */
#pragma once

#include <jansson.h>

#include "ctl/daemon/publish/event_entry.h"

void history_init(void);
void history_tick(void);

/* Writes the rows that are left, and waits a short time for that. */
void history_stop(void);

/* Returns why the history is not being kept, or that it has lately lost rows; or NULL. */
const char *history_warning(void);

/* What "why" will want to know of one process. */
struct history_record {
	const char *key;    /* names the record for good; a later one with this key replaces it */
	int64_t time_ms;    /* since 1970 */
	bool failed;        /* the process has had a failure */
	bool exited;        /* it has exited, and had not recovered from any failure */
	const json_t *json; /* is stored as text, for the tool to read */
};

void history_add_record(const struct process *process, const struct history_record *record);

void history_job_ended(const struct job *job);

/* Stores the change @what. @by is NULL if we know only that the file has changed. */
void history_policy_changed(const struct user *by, const char *what);

void history_add_event(const struct event_entry *entry);

/*
 * Whether the events that were added up to @at, by gq_now_ms(), have been written or cannot be. If
 * not, they are written at once, and on_figures_changed() follows.
 */
bool history_sync(int64_t at);
