/* SPDX-License-Identifier: MIT */
#include "core/queue/claim.h"

#include "core/queue/pick.h"
#include "core/queue/size.h"

/*
 * Returns how much @user wants on @gpu: what they hold, plus the size of their first waiting job if
 * that could run there. A job that waits for a limit, and not for room on a GPU, adds nothing.
 */
static uint64_t user_demand(const struct gq_plan_input *input, const struct gq_plan_user *user,
			    int gpu)
{
	const struct gq_plan_job *head = user->head;
	gq_gpu_mask wanted;

	if (!head || head->outcome == GQ_WAIT_QUOTA)
		return user->held[gpu];
	wanted = head->gpus & gq_gpus_within_count(user->on, user->gpu_count);
	return user->held[gpu] + (wanted >> gpu & 1 ? gq_job_need(input, head, gpu) : 0);
}

/* Sets every user's entitlement on @gpu. */
static void gpu_divide(struct gq_plan_input *input, int gpu)
{
	const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

	for (size_t i = 0; i < input->user_count; i++) {
		struct gq_plan_user *user = &input->users[i];
		bool entitled = !plan_gpu->owned || user->owns & gq_gpu_bit(gpu);

		if (plan_gpu->owned)
			user->entitlement[gpu] = entitled ? plan_gpu->capacity : 0;
		else
			user->entitlement[gpu] = GQ_UNLIMITED;
		input->shares[i] = (struct gq_share){ entitled ? user_demand(input, user, gpu) : 0,
						      user->weight, 0 };
	}
	if (!plan_gpu->fair_share)
		return;
	gq_shares_divide(plan_gpu->capacity, input->shares, input->user_count);
	for (size_t i = 0; i < input->user_count; i++)
		input->users[i].entitlement[gpu] = input->shares[i].entitlement;
}

/* Works out the room that each GPU would have if all borrowed memory were given back. */
static void possible_room_count(const struct gq_plan_input *input,
				uint64_t possible_room[GQ_GPUS_MAX])
{
	for (int gpu = 0; gpu < (int)input->gpu_count; gpu++) {
		possible_room[gpu] = input->gpus[gpu].room;
		for (size_t i = 0; i < input->user_count; i++)
			if (!input->users[i].unenforced)
				possible_room[gpu] += gq_plan_user_borrowed(&input->users[i], gpu);
	}
}

/*
 * Returns the GPUs that @job claims, or none if it cannot get enough. It first picks GPUs that have
 * room, which need no claim, and then prefers those on which a claim can free enough. Among equals
 * it stays with the GPUs that it has claimed before, since their borrowers have been warned.
 */
static gq_gpu_mask job_claim(const struct gq_plan_input *input, const struct gq_plan_job *job,
			     const uint64_t possible_room[GQ_GPUS_MAX])
{
	const struct gq_plan_user *user = job->user;
	gq_gpu_mask with_room = 0, claimable = 0, could_fit = 0, picked;

	gq_for_each_gpu(gpu, job->gpus) {
		uint64_t need = gq_job_need(input, job, gpu);

		if (input->gpus[gpu].room >= need)
			with_room |= gq_gpu_bit(gpu) & ~user->claimed;
		else if (user->entitlement[gpu] != GQ_UNLIMITED &&
			 user_demand(input, user, gpu) <= user->entitlement[gpu])
			claimable |= gq_gpu_bit(gpu);
		if (possible_room[gpu] >= need)
			could_fit |= gq_gpu_bit(gpu);
	}
	picked = gq_pick_gpus(input, job, 0, with_room);
	picked = gq_pick_gpus(input, job, picked, claimable & could_fit & job->memory.claim);
	picked = gq_pick_gpus(input, job, picked, claimable & could_fit);
	picked = gq_pick_gpus(input, job, picked, claimable & job->memory.claim);
	picked = gq_pick_gpus(input, job, picked, claimable);
	return gq_gpu_mask_count(picked) == job->count ? picked & claimable : 0;
}

/* Sets, for each user, the GPUs that are claimed from them. */
static void borrowers_mark(struct gq_plan_input *input)
{
	for (struct gq_plan_user *user = input->users; user < input->users + input->user_count;
	     user++) {
		user->claimed = 0;
		for (int gpu = 0; gpu < (int)input->gpu_count; gpu++) {
			const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

			/* A guest counts even with nothing held, as any byte is borrowed. */
			if (plan_gpu->claimant &&
			    (gq_plan_user_borrowed(user, gpu) ||
			     (plan_gpu->owned && !(user->owns & gq_gpu_bit(gpu)))))
				user->claimed |= gq_gpu_bit(gpu);
		}
	}
}

void gq_claims_make(struct gq_plan_input *input)
{
	uint64_t possible_room[GQ_GPUS_MAX];

	for (int gpu = 0; gpu < (int)input->gpu_count; gpu++) {
		input->gpus[gpu].claimant = NULL;
		gpu_divide(input, gpu);
	}
	possible_room_count(input, possible_room);

	for (struct gq_plan_job *job = input->jobs; job < input->jobs + input->job_count; job++) {
		bool lacks_room = job == job->user->head && job->outcome != GQ_WAIT_QUOTA;

		job->memory.claim = lacks_room ? job_claim(input, job, possible_room) : 0;
		job->memory.reclaims = 0;
		gq_for_each_gpu(gpu, job->memory.claim) {
			struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

			if (plan_gpu->terminates &&
			    possible_room[gpu] >= gq_job_need(input, job, gpu))
				job->memory.reclaims |= gq_gpu_bit(gpu);
			/* The claimant is the job that the next pass will serve first. */
			if (!plan_gpu->claimant || job->user->turn < plan_gpu->claimant->user->turn)
				plan_gpu->claimant = job;
		}
	}
	borrowers_mark(input);
}
