/* SPDX-License-Identifier: MIT */
/*
 * What running work keeps when a grant runs out. It stays under the limits of the grant, but only
 * for memory that it had a right to then: a job for its booking, and any other process for its
 * peak. Beyond that, and for all new work, the usual limits apply.
 *
 * The limits of an ended grant are read from its section, which stays in the policy. So a restart
 * loses nothing, and "gpuquota revoke", which removes the section, binds at once. An edit that
 * lowers a usual limit which the grant had raised also binds at once.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Works out what @process keeps, if its accounts have been assigned anew since the last call. */
void grant_end_apply(struct process *process);

/* Works out what a @process that has not joined would keep, which is its job's booking at most. */
void grant_end_preview(struct process *process);

/* Notes whether the latest edit has ended what @job keeps. Call it after each change. */
void grant_end_check_job(struct job *job);

/* Returns the highest limits that ended grants gave @account while @job ran, or zeros. */
struct gq_quota grant_end_job_quota(const struct job *job, const struct gq_account *account);

/* Whether an ended grant covers what @process holds on @device. */
bool grant_end_covers(const struct process *process, unsigned int device);

struct grant_end_text {
	char str[sizeof(struct gq_header_text) + 48];
};

/* Names the last grant of @user that has run out after @since, and its end. Without one, is "". */
struct grant_end_text grant_end_text(const struct user *user, int64_t since);
