/* SPDX-License-Identifier: MIT */
/*
 * Ending borrowers' work to make room for a claim, on GPUs with reclaim = terminate.
 *
 * Work is ended in *units*. A unit is a job with a booking, with all the jobs inside it; or else a
 * job that was given GPUs and has no job inside it; or else a single process. So a shell under a
 * plain "run" is not ended because of one program that was started in it.
 */
#pragma once

#include "ctl/daemon/queue/plan_input.h"
#include "ctl/daemon/state/process.h"

/* Ends units for @plan_job's claim, if their grace is over and that makes all the room it needs. */
void reclaim_run(const struct plan_input *input, const struct gq_plan_job *plan_job);

/* Whether @job is a unit. */
bool reclaim_takes_job(struct job *job);

/* Whether @process is no unit by itself, and is ended only together with the rest of a job. */
bool reclaim_takes_with_job(const struct process *process);
