/* SPDX-License-Identifier: MIT */
/*
 * The *history* is what outlasts the daemon: events, records for "why", ended jobs, changes of the
 * policy, and usage over time. No call here fails, and only the start and the stop wait for the
 * disk, for a short time.
 */
#pragma once

#include <jansson.h>

#include "ctl/daemon/history/row.h"
#include "ctl/daemon/publish/event_entry.h"

void history_init(void);
void history_tick(void);

/* Writes the rows that are left, and waits a short time for that. */
void history_stop(void);

/* Returns why the history is not being kept, or that it has lately lost rows; or NULL. */
const char *history_warning(void);

/* Stores a @record for "why". It replaces an earlier one that has the same "key". */
void history_add_record(const json_t *record, enum row_kind kind);

void history_job_ended(const struct job *job);

/* Stores the change @what. @by is NULL if we know only that the file has changed. */
void history_policy_changed(const struct user *by, const char *what);

void history_add_event(const struct event_entry *entry);

/* Has history_sync() wait also for all use up to @now. */
void history_catch_up(int64_t now);

/*
 * Whether the events and ended jobs that were added up to @at, by gq_now_ms(), have been written or
 * cannot be. If not, they are written at once, and on_figures_changed() follows.
 */
bool history_sync(int64_t at);
