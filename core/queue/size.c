/* SPDX-License-Identifier: MIT */
#include "core/queue/size.h"

/*
 * A percentage gives way by this part of itself. Desktops and the driver grow by some MiB as jobs
 * come, and two jobs of 50% must still fit one GPU.
 */
#define SLACK_PART 32

uint64_t gq_job_need(const struct gq_plan_input *input, const struct gq_plan_job *job, int gpu)
{
	const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];
	uint64_t part;

	if (job->former)
		return min_u64(job->former[gpu], gq_plan_gpu_spare(plan_gpu));
	if (!job->ppm)
		return job->size;
	part = gq_size_bytes((struct gq_size){ .ppm = job->ppm }, gq_plan_gpu_spare(plan_gpu));
	if (gq_plan_job_is_whole(job) && (plan_gpu->busy || !plan_gpu->room))
		return max_u64(part, plan_gpu->room + 1);
	if (gq_plan_job_is_whole(job))
		return plan_gpu->room;
	if (plan_gpu->room >= part - part / SLACK_PART)
		part = min_u64(part, plan_gpu->room);
	return max_u64(part, 1);
}

/* Returns how much of @size the limits allow @job on @gpu: in all, or @beside_unbooked memory. */
static uint64_t size_within_limits(const struct gq_plan_job *job, int gpu, uint64_t size,
				   bool beside_unbooked)
{
	for (size_t i = 0; i < job->user->budget_count; i++) {
		const struct gq_plan_budget *budget = job->user->budgets[i];
		uint64_t total = beside_unbooked ? budget->unbooked : 0;
		uint64_t here = beside_unbooked ? budget->unbooked_on[gpu] : 0;

		size = min_u64(size, sub_floor(budget->max, total) / job->count);
		size = min_u64(size, sub_floor(budget->max_on[gpu], here));
	}
	return size;
}

/*
 * A whole job waits for other bookings to leave its user's quota, as those end with their jobs. It
 * does not wait for a notebook, but makes do with the rest, if that is at least half.
 */
uint64_t gq_job_size(const struct gq_plan_input *input, const struct gq_plan_job *job, int gpu)
{
	uint64_t size = gq_job_need(input, job, gpu);

	if (!gq_plan_job_is_whole(job))
		return size;
	size = max_u64(size_within_limits(job, gpu, size, true),
		       size_within_limits(job, gpu, size, false) / 2);
	/* A size of 0 would mean no booking and no cap, where the limit must refuse the job. */
	return max_u64(size, 1);
}
