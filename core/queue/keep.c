/* SPDX-License-Identifier: MIT */
#include "core/queue/keep.h"

#include <string.h>

#include "core/queue/pick.h"
#include "core/queue/size.h"

/* Sums by GPU what has started after @since, in @budget or with NULL in all. Returns the total. */
static uint64_t newer_sum(const struct gq_plan_input *input, const struct gq_plan_budget *budget,
			  int64_t since, uint64_t newer[GQ_GPUS_MAX])
{
	uint64_t total = 0;

	memset(newer, 0, input->gpu_count * sizeof(*newer));
	for (size_t i = 0; i < input->holding_count; i++) {
		const struct gq_plan_holding *holding = &input->holdings[i];

		if (holding->budget != budget || holding->since < since)
			continue;
		newer[holding->gpu] += holding->bytes;
		total += holding->bytes;
	}
	return total;
}

/* Returns the GPUs of @among that @job would fit, if all that has started after @since ended. */
static gq_gpu_mask gpus_cleared(const struct gq_plan_input *input, const struct gq_plan_job *job,
				gq_gpu_mask among, int64_t since)
{
	uint64_t newer[GQ_GPUS_MAX];

	newer_sum(input, NULL, since, newer);
	gq_for_each_gpu(gpu, among)
		if (input->gpus[gpu].room + newer[gpu] < gq_job_need(input, job, gpu))
			among &= ~gq_gpu_bit(gpu);
	for (size_t i = 1; i < job->user->budget_count; i++) {
		const struct gq_plan_budget *budget = job->user->budgets[i];
		uint64_t room = add_ceil(budget->room, newer_sum(input, budget, since, newer));

		gq_for_each_gpu(gpu, among)
			if (add_ceil(budget->room_on[gpu], newer[gpu]) <
			    gq_job_size(input, job, gpu))
				among &= ~gq_gpu_bit(gpu);
		among = gq_gpus_within_total(input, job, among, room);
	}
	return among;
}

/* Returns how much more must come free before @job can start on @gpus. */
static uint64_t job_lack(const struct gq_plan_input *input, const struct gq_plan_job *job,
			 gq_gpu_mask gpus)
{
	const struct gq_plan_budget *budget =
		job->outcome == GQ_WAIT_QUOTA ? job->user->budgets[job->budget] : NULL;
	uint64_t lack = 0, total = 0;

	gq_for_each_gpu(gpu, gpus) {
		uint64_t size = gq_job_size(input, job, gpu);

		total += size;
		lack += budget ? sub_floor(size, budget->room_on[gpu]) :
				 sub_floor(gq_job_need(input, job, gpu), input->gpus[gpu].room);
	}
	return budget ? max_u64(lack, sub_floor(total, budget->room)) : lack;
}

static int64_t patience_max_ms(const struct gq_plan_memory *memory)
{
	return GQ_KEEP_MAX_MS << memory->doublings;
}

static int64_t patience_ms(const struct gq_plan_memory *memory)
{
	uint64_t waited = memory->lapsed_at ? memory->gained_at - memory->began_at : 0;

	return (int64_t)min_u64(max_u64(waited, GQ_KEEP_MIN_MS), patience_max_ms(memory));
}

/* Returns those GPUs of @among on which @job may keep room now, which are none after a lapse. */
static gq_gpu_mask gpus_not_lapsed(const struct gq_plan_input *input, struct gq_plan_job *job,
				   gq_gpu_mask among)
{
	struct gq_plan_memory *memory = &job->memory;
	gq_gpu_mask best;
	uint64_t lack;
	bool lapsed;

	if (memory->lapsed_at)
		among = gpus_cleared(input, job, among, memory->lapsed_at);
	best = gq_pick_gpus(input, job, 0, among);
	lack = job_lack(input, job, best);
	lapsed = gq_gpu_mask_count(best) < job->count;

	/* A job that lacks nothing is only waiting for its turn, so its patience does not run. */
	if (!memory->began_at || lapsed || !lack || lack < memory->least_lack) {
		memory->began_at = memory->began_at ?: input->now;
		memory->gained_at = input->now;
		memory->least_lack = lapsed || !lack ? GQ_UNLIMITED : lack;
	}
	if (input->now - memory->gained_at < patience_ms(memory))
		return lapsed ? 0 : among;
	memory->doublings += patience_ms(memory) == patience_max_ms(memory);
	memory->lapsed_at = input->now;
	return 0;
}

/*
 * Takes the size of @job on @gpus out of the budgets of its user's groups. After a lapse the user's
 * later jobs can pass it, so it needs room in the user's own budget too.
 */
static void budgets_keep(const struct gq_plan_input *input, const struct gq_plan_job *job,
			 gq_gpu_mask gpus)
{
	for (size_t i = job->memory.lapsed_at ? 0 : 1; i < job->user->budget_count; i++) {
		struct gq_plan_budget *budget = job->user->budgets[i];

		budget->kept_for = budget->kept_for ?: job;
		gq_for_each_gpu(gpu, gpus) {
			uint64_t size = gq_job_size(input, job, gpu);

			budget->room = sub_floor(budget->room, size);
			budget->room_on[gpu] = sub_floor(budget->room_on[gpu], size);
		}
	}
}

/* Whether room on one of the GPUs of @job is kept for a job that has had a lapse. */
static bool another_keeps_again(const struct gq_plan_input *input, const struct gq_plan_job *job)
{
	gq_for_each_gpu(gpu, job->gpus)
		if (input->gpus[gpu].kept_for && input->gpus[gpu].kept_for->memory.lapsed_at)
			return true;
	return false;
}

/*
 * A job that waits for a limit keeps no room on any GPU. A user at their limit would otherwise
 * block a GPU for as long as they have jobs queued. If the limit is a group's, the job does keep
 * room in the group's budget. A job keeps no room on a GPU that others own, or claim from its user.
 */
void gq_keep_room(struct gq_plan_input *input, struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;
	gq_gpu_mask among = job->gpus & ~(user->unenforced ? 0 : user->claimed), gpus;

	if (job->outcome == GQ_WAIT_QUOTA && !job->budget)
		return;
	among = gpus_not_lapsed(input, job, among);
	if (job->memory.lapsed_at && another_keeps_again(input, job))
		among = 0;
	/* Where borrowed work is about to be ended, something will surely come free. */
	among |= job->gpus & job->memory.reclaims;
	gq_for_each_gpu(gpu, job->gpus)
		if (gq_plan_user_is_guest(user, &input->gpus[gpu], gpu))
			among &= ~gq_gpu_bit(gpu);
	if (!among)
		return;
	gpus = gq_pick_gpus(input, job, job->memory.claim & among, among);
	budgets_keep(input, job, gpus);
	if (job->outcome == GQ_WAIT_QUOTA)
		return;
	gq_for_each_gpu(gpu, gpus) {
		struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

		plan_gpu->kept =
			min_u64(plan_gpu->kept + gq_job_need(input, job, gpu), plan_gpu->room);
		if (plan_gpu->exclusive)
			plan_gpu->kept = plan_gpu->room;
		plan_gpu->kept_for = plan_gpu->kept_for ?: job;
	}
}

const struct gq_plan_job *gq_kept_for(const struct gq_plan_input *input,
				      const struct gq_plan_job *job)
{
	const struct gq_plan_job *ahead = NULL;

	if (job->outcome == GQ_WAIT_QUOTA)
		return job->user->budgets[job->budget]->kept_for;
	gq_for_each_gpu(gpu, job->gpus) {
		const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

		/* The job that is in the way matters more than one that is only served first. */
		if (plan_gpu->kept_for &&
		    (!ahead || plan_gpu->room >= gq_job_need(input, job, gpu)))
			ahead = plan_gpu->kept_for;
	}
	return ahead;
}
