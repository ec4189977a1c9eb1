/* SPDX-License-Identifier: MIT */
/*
 * How large a job is on each GPU. A job asks for a number of bytes, or for a part of what a job can
 * get on the GPU, which is the GPU's memory less the driver's and the desktops'. A job that asks
 * for all of it is *whole*: it needs a GPU on which nobody works, and books as much of that GPU as
 * its user's limits allow.
 */
#pragma once

#include "core/queue/input.h"

/* Returns the room that @gpu must have before @job can start there. */
uint64_t gq_job_need(const struct gq_plan_input *input, const struct gq_plan_job *job, int gpu);

/* Returns what @job would book on @gpu. */
uint64_t gq_job_size(const struct gq_plan_input *input, const struct gq_plan_job *job, int gpu);

/* Returns those GPUs of @among of which @job may take any that it needs, and book at most @total.
 */
gq_gpu_mask gq_gpus_within_total(const struct gq_plan_input *input, const struct gq_plan_job *job,
				 gq_gpu_mask among, uint64_t total);
