/* SPDX-License-Identifier: MIT */
/*
 * What is known of how a job ends, and the result that follows from it. Three witnesses add to it:
 * the keeper reports the command's exit, terminate.c an order to end work, and why/failures.c each
 * lack of memory. All of it is in the roster.
 */
#pragma once

#include "ctl/daemon/state/job.h"

/* An end that comes later than this after an order is not taken for its effect. */
#define JOB_END_FOLLOWS_MS 60000

/* Notes that the command of @job ended @ago_ms ago. Only the first report counts. */
void job_end_note_exit(struct job *job, int exit_code, int signal, int64_t ago_ms);

/*
 * Notes that the @whole of @job, or else one of its members, is being ended for @cause. This also
 * concerns the jobs around it and inside it. @job and @by may be NULL.
 */
void job_end_note_cause(struct job *job, bool whole, enum gq_result cause, const char *by);

/* Adds @change to the failed members of @job, which may be NULL, and of the jobs around it. */
void job_end_count_failed(struct job *job, int change);

/* Returns how @job has ended, if it were to end now. The result points into @job. */
struct gq_job_end job_end_of(const struct job *job);

/* Returns for how long @job, which is ending, has in truth been over, as when no daemon ran. */
int64_t job_end_ago_ms(const struct job *job);

/* Returns for how long @job waited, or has waited so far; or -1 for a Slurm job. */
int64_t job_end_wait_ms(const struct job *job);
