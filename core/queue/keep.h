/* SPDX-License-Identifier: MIT */
/*
 * Keeping room for a waiting job, so that a stream of small jobs cannot starve a large one.
 *
 * A job that lacks room keeps the room that there is on its best GPUs. Kept room lies idle, and
 * what the job waits for may be a notebook that nobody will close. So if nothing comes free for
 * GQ_KEEP_MIN_MS, the kept room *lapses*, and other jobs may have it.
 *
 * The job keeps room again when enough GPUs are *cleared*: those who were in its way at the lapse
 * have left, and only jobs that overtook it are there. It gives these as long as it has waited
 * itself, up to GQ_KEEP_MAX_MS, before the room lapses again. That bound doubles whenever it has
 * proved too short, or jobs that run for days would starve the job. Keeping room again can leave
 * much memory idle, so of the jobs that compete for a GPU, only the first in turn does it.
 */
#pragma once

#include "core/queue/input.h"

#define GQ_KEEP_MIN_MS 60000
#define GQ_KEEP_MAX_MS (4 * INT64_C(3600000))

/* Keeps room for @job, which cannot start, from the jobs that are considered after it. */
void gq_keep_room(struct gq_plan_input *input, struct gq_plan_job *job);

/* Returns a job for which room is kept on a GPU that @job could use, or NULL. */
const struct gq_plan_job *gq_kept_for(const struct gq_plan_input *input,
				      const struct gq_plan_job *job);
