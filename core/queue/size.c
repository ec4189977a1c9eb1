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

/* Returns the GPUs of @among on which @job books least, or none if even that is above @total. */
static gq_gpu_mask smallest_within_total(const struct gq_plan_input *input,
					 const struct gq_plan_job *job, gq_gpu_mask among,
					 uint64_t total)
{
	gq_gpu_mask picked = 0;

	while (among & ~picked && gq_gpu_mask_count(picked) < job->count) {
		int best = gq_gpu_mask_first(among & ~picked);

		gq_for_each_gpu(gpu, among & ~picked)
			if (gq_job_size(input, job, gpu) < gq_job_size(input, job, best))
				best = gpu;
		if (gq_job_size(input, job, best) > total)
			return 0;
		total -= gq_job_size(input, job, best);
		picked |= gq_gpu_bit(best);
	}
	return picked;
}

gq_gpu_mask gq_gpus_within_total(const struct gq_plan_input *input, const struct gq_plan_job *job,
				 gq_gpu_mask among, uint64_t total)
{
	gq_gpu_mask within = 0;

	gq_for_each_gpu(gpu, among)
		if (mul_ceil(gq_job_size(input, job, gpu), job->count) <= total)
			within |= gq_gpu_bit(gpu);
	if (!within || gq_gpu_mask_count(within) >= job->count)
		return within;
	/* The job is smaller on some GPUs, and that may make up for the others. */
	return smallest_within_total(input, job, among, total);
}
