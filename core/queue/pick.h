/* SPDX-License-Identifier: MIT */
/* Choosing the best GPUs for a job. The planner does this to start a job, keep room, or claim. */
#pragma once

#include "core/queue/input.h"

/**
 * gq_pick_gpus() - add the best GPUs of @among to @picked, until @job has enough
 *
 * Equal GPUs are taken if there are enough: of one model, or else of one size. Of two that have the
 * same size, the better has more room, less what fresh jobs are about to take. Of two unequal ones,
 * a job that books takes the emptier. If they are as empty, it takes the smaller, unless it would
 * book less there. GPUs that would put the user on too many are skipped, so the result may have too
 * few.
 */
gq_gpu_mask gq_pick_gpus(const struct gq_plan_input *input, const struct gq_plan_job *job,
			 gq_gpu_mask picked, gq_gpu_mask among);
