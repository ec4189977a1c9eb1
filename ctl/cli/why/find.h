/* SPDX-License-Identifier: MIT */
/*
 * Finding the records that a question means, in the daemon and in the history.
 *
 * Records stay JSON while we choose among them. Only one that is to be explained is read into a
 * struct record.
 */
#pragma once

#include "ctl/cli/common/history.h"
#include "ctl/cli/findings/record.h"

#define RECORDS_MAX 200

/*
 * Returns the matching records of the daemon and of the history; either source will do without the
 * other. Returns NULL if a source failed and nothing was found. If the daemon answers, @charged_uid
 * gets the uid to which it charges the filter's user, or else the caller.
 */
json_t *records_gather(const struct gq_site *site, struct history_filter filter,
		       int64_t *charged_uid);

/*
 * Returns the records that @filter means. A job's bare number means the caller's own job if there
 * is one, then Slurm's job of that number, and only then somebody else's job.
 */
json_t *records_find(const struct gq_site *site, struct history_filter filter);

/*
 * Returns the record of the user's latest process, if that has had no failure and started after
 * @failure, which may be NULL. Otherwise returns NULL.
 */
json_t *latest_find(const struct gq_site *site, struct history_filter filter,
		    const json_t *failure);

/*
 * Reads a record, and adds what has changed since, because a command that we advise must work now.
 */
void record_read_current(struct record *record, const json_t *json);

/* Returns the time by which records are sorted. One from the future counts as the oldest. */
json_int_t record_time(const json_t *json);

bool shell_chooses_gpus(void);

/* Takes over @request. Returns the reply, or NULL with no message. It starts no daemon. */
json_t *daemon_ask_quietly(const struct gq_site *site, json_t *request);

/* Whether the daemon has been found dead or hung. The user has then been told. */
bool daemon_was_down(void);
