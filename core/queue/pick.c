/* SPDX-License-Identifier: MIT */
#include "core/queue/pick.h"

#include "core/queue/size.h"

/*
 * The score is the room that is not kept for a waiting job. A fresh job has no size and has only
 * just started. We assume that it will take three quarters of what it finds, so each such job
 * divides the score by four.
 */
static uint64_t gpu_score(const struct gq_plan_gpu *gpu)
{
	return (gpu->room - gpu->kept) >> min_u64(2ULL * gpu->fresh, 63);
}

/* Returns the score as a rounded percentage of the GPU, so that a few MiB make no difference. */
static uint64_t gpu_emptiness(const struct gq_plan_gpu *gpu)
{
	return (200 * gpu_score(gpu) / max_u64(gq_plan_gpu_spare(gpu), 1) + 1) / 2;
}

static bool gpu_is_better(const struct gq_plan_input *input, const struct gq_plan_job *job,
			  int index, int other_index)
{
	const struct gq_plan_gpu *gpu = &input->gpus[index], *other = &input->gpus[other_index];

	if (gpu->card_size != other->card_size && gq_plan_job_books(job)) {
		uint64_t size = gq_job_size(input, job, index);
		uint64_t other_size = gq_job_size(input, job, other_index);

		if (gpu_emptiness(gpu) != gpu_emptiness(other))
			return gpu_emptiness(gpu) > gpu_emptiness(other);
		return size != other_size ? size > other_size : gpu->card_size < other->card_size;
	}
	if (gpu_score(gpu) != gpu_score(other))
		return gpu_score(gpu) > gpu_score(other);
	if (gpu->fresh != other->fresh)
		return gpu->fresh < other->fresh;
	/* An owner who takes their own GPU leaves a shared one to the others. */
	return job->user->owns & gq_gpu_bit(index) && !(job->user->owns & gq_gpu_bit(other_index));
}

/* Returns the best GPU of @among, or -1 if that is empty. */
static int gpu_best(const struct gq_plan_input *input, const struct gq_plan_job *job,
		    gq_gpu_mask among)
{
	int best = -1;

	gq_for_each_gpu(gpu, among)
		if (best < 0 || gpu_is_better(input, job, gpu, best))
			best = gpu;
	return best;
}

static gq_gpu_mask pick_any(const struct gq_plan_input *input, const struct gq_plan_job *job,
			    gq_gpu_mask picked, gq_gpu_mask among)
{
	while (gq_gpu_mask_count(picked) < job->count) {
		among &= gq_gpus_within_count(job->user->on | picked, job->user->gpu_count);
		if (!(among & ~picked))
			break;
		picked |= gq_gpu_bit(gpu_best(input, job, among & ~picked));
	}
	return picked;
}

/* As pick_any(), but adds only GPUs of one size, and @by_model of one model. Returns all or 0. */
static gq_gpu_mask pick_equal(const struct gq_plan_input *input, const struct gq_plan_job *job,
			      gq_gpu_mask picked, gq_gpu_mask among, bool by_model)
{
	for (gq_gpu_mask untried = picked ?: among; untried;) {
		const struct gq_plan_gpu *best = &input->gpus[gpu_best(input, job, untried)];
		gq_gpu_mask equal = 0, result;

		gq_for_each_gpu(gpu, among | picked)
			if (input->gpus[gpu].card_size == best->card_size &&
			    (!by_model || input->gpus[gpu].model == best->model))
				equal |= gq_gpu_bit(gpu);
		result = pick_any(input, job, picked, among & equal);
		if (gq_gpu_mask_count(result) == job->count)
			return result;
		untried &= ~equal;
	}
	return 0;
}

gq_gpu_mask gq_pick_gpus(const struct gq_plan_input *input, const struct gq_plan_job *job,
			 gq_gpu_mask picked, gq_gpu_mask among)
{
	gq_gpu_mask equal = 0;

	if (job->count > 1)
		equal = pick_equal(input, job, picked, among, true) ?:
				pick_equal(input, job, picked, among, false);
	return equal ?: pick_any(input, job, picked, among);
}
