/* SPDX-License-Identifier: MIT */
#include "core/queue/plan.h"

#include "core/queue/claim.h"
#include "core/queue/keep.h"
#include "core/queue/pick.h"
#include "core/queue/size.h"

static bool are_enough(const struct gq_plan_job *job, gq_gpu_mask gpus)
{
	return gq_gpu_mask_count(gpus) >= job->count;
}

/*
 * Narrows @job->gpus to those on which all budgets of the user allow the job: by their room if
 * @now, and otherwise by their limits. Returns false if the job does not fit. @job->budget and
 * @job->per_gpu then say which limit is in the way.
 */
static bool budgets_allow(const struct gq_plan_input *input, struct gq_plan_job *job, bool now)
{
	const struct gq_plan_user *user = job->user;

	for (job->budget = 0; job->budget < user->budget_count; job->budget++) {
		const struct gq_plan_budget *budget = user->budgets[job->budget];
		const uint64_t *most_on = now ? budget->room_on : budget->max_on;
		gq_gpu_mask in_total = gq_gpus_within_total(input, job, job->gpus,
							    now ? budget->room : budget->max);
		gq_gpu_mask on_gpu = 0;

		gq_for_each_gpu(gpu, job->gpus)
			if (gq_job_size(input, job, gpu) <= most_on[gpu])
				on_gpu |= gq_gpu_bit(gpu);
		/* If the total fits, only the limit on each GPU can be in the way. */
		job->per_gpu = are_enough(job, in_total);
		if (!are_enough(job, in_total & on_gpu))
			return false;
		job->gpus = in_total & on_gpu;
	}
	return true;
}

/*
 * Takes the GPUs that are out of service from @job->gpus, and those that are failing unless the job
 * needs them. Returns whether enough are left.
 */
static bool job_avoid_bad_gpus(const struct gq_plan_input *input, struct gq_plan_job *job)
{
	gq_for_each_gpu(gpu, job->gpus)
		if (input->gpus[gpu].out_of_service)
			job->avoided |= gq_gpu_bit(gpu);
	if (are_enough(job, job->gpus & ~job->avoided & ~job->user->failing))
		job->avoided |= job->gpus & job->user->failing;
	job->gpus &= ~job->avoided;
	return are_enough(job, job->gpus);
}

/*
 * Checks whether @job could start on an empty machine, and sets @job->gpus to where. Returns a
 * GQ_NEVER_* outcome or GQ_WAIT_SERVICE, or else GQ_WAIT_BEHIND, which stands unless the job gets
 * its turn in this pass.
 */
static enum gq_outcome job_admit(const struct gq_plan_input *input, struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;
	gq_gpu_mask closed = 0, small = 0;

	job->gpus = job->avoided = 0;
	for (int gpu = 0; gpu < (int)input->gpu_count; gpu++)
		if (input->gpus[gpu].usable)
			job->gpus |= gq_gpu_bit(gpu) & job->candidates & user->allowed;
	gq_for_each_gpu(gpu, job->gpus) {
		const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

		if (gq_plan_user_is_guest(user, plan_gpu, gpu) && !(plan_gpu->lend && job->borrow))
			closed |= gq_gpu_bit(gpu);
		if (plan_gpu->capacity < job->size)
			small |= gq_gpu_bit(gpu);
	}
	if (!are_enough(job, job->gpus))
		return GQ_NEVER_TOO_FEW_GPUS;
	if (!are_enough(job, job->gpus & ~small))
		return GQ_NEVER_GPU_SIZE;
	job->gpus &= ~small;
	if (!are_enough(job, job->gpus & ~closed))
		return GQ_NEVER_OWNED;
	job->gpus &= ~closed;
	if (job->count > user->gpu_count)
		return GQ_NEVER_GPU_COUNT;
	if (!budgets_allow(input, job, false))
		return GQ_NEVER_QUOTA;
	return job_avoid_bad_gpus(input, job) ? GQ_WAIT_BEHIND : GQ_WAIT_SERVICE;
}

/* Chooses GPUs for @job and returns GQ_START, or returns why the job has to wait. */
static enum gq_outcome job_place(const struct gq_plan_input *input, struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;
	gq_gpu_mask claimed = user->unenforced ? 0 : user->claimed, with_room = 0, open = 0, picked;

	if (!budgets_allow(input, job, true))
		return GQ_WAIT_QUOTA;
	gq_for_each_gpu(gpu, job->gpus) {
		const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];
		uint64_t need = gq_job_need(input, job, gpu);

		if (plan_gpu->taken)
			continue;
		if (plan_gpu->room >= need)
			with_room |= gq_gpu_bit(gpu);
		if (plan_gpu->room - plan_gpu->kept >= need &&
		    !(plan_gpu->exclusive && plan_gpu->kept))
			open |= gq_gpu_bit(gpu) & ~claimed;
	}

	picked = gq_pick_gpus(input, job, 0, open);
	if (are_enough(job, picked)) {
		job->gpus = picked;
		return GQ_START;
	}
	if (are_enough(job, open))
		return GQ_WAIT_GPU_COUNT;
	if (!are_enough(job, with_room))
		return GQ_WAIT_ROOM;
	return are_enough(job, with_room & ~claimed) ? GQ_WAIT_KEPT : GQ_WAIT_CLAIMED;
}

static void job_book(struct gq_plan_input *input, struct gq_plan_job *job)
{
	struct gq_plan_user *user = job->user;
	unsigned int count = 0;

	gq_for_each_gpu(gpu, job->gpus) {
		struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];
		uint64_t size = gq_job_size(input, job, gpu);

		job->sizes[count++] = size;
		plan_gpu->taken = plan_gpu->exclusive;
		plan_gpu->room -= plan_gpu->taken ? plan_gpu->room : size;
		plan_gpu->fresh += !size;
		plan_gpu->busy = true;
		user->held[gpu] += size;
		for (size_t i = 0; i < user->budget_count; i++) {
			struct gq_plan_budget *budget = user->budgets[i];

			budget->room = sub_floor(budget->room, size);
			budget->room_on[gpu] = sub_floor(budget->room_on[gpu], size);
		}
	}
	user->on |= job->gpus;
	job->memory.claim = 0;
}

/*
 * Whether @user is served before @other. A claim decides first, then who was served longer ago, and
 * then whose job arrived earlier.
 */
static bool user_precedes(const struct gq_plan_user *user, const struct gq_plan_user *other)
{
	if (!user->head->memory.claim != !other->head->memory.claim)
		return user->head->memory.claim;
	return user->turn != other->turn ? user->turn < other->turn : user->head < other->head;
}

static struct gq_plan_user *user_next(const struct gq_plan_input *input)
{
	struct gq_plan_user *next = NULL;

	for (struct gq_plan_user *user = input->users; user < input->users + input->user_count;
	     user++)
		if (user->head && !user->blocked && (!next || user_precedes(user, next)))
			next = user;
	return next;
}

/* Clears the results of the last pass, and links each user's waiting jobs in order of arrival. */
static void queues_build(struct gq_plan_input *input)
{
	for (unsigned int gpu = 0; gpu < input->gpu_count; gpu++) {
		input->gpus[gpu].kept = 0;
		input->gpus[gpu].kept_for = NULL;
	}
	for (size_t i = 0; i < input->user_count; i++) {
		input->users[i].head = NULL;
		input->users[i].blocked = false;
		for (size_t n = 0; n < input->users[i].budget_count; n++)
			input->users[i].budgets[n]->kept_for = NULL;
	}
	for (size_t i = input->job_count; i--;) {
		struct gq_plan_job *job = &input->jobs[i];

		job->outcome = job_admit(input, job);
		job->ahead = NULL;
		if (job->outcome != GQ_WAIT_BEHIND || !job->waits)
			continue;
		if (job->stopped) {
			job->outcome = GQ_WAIT_STOPPED;
			job->memory = (struct gq_plan_memory){ 0 };
			continue;
		}
		job->next = job->user->head;
		if (job->next)
			job->next->ahead = job;
		job->user->head = job;
	}
}

static bool job_try_start(struct gq_plan_input *input, struct gq_plan_job *job)
{
	job->outcome = job_place(input, job);
	if (job->outcome == GQ_START)
		job_book(input, job);
	else
		job->ahead = gq_kept_for(input, job);
	return job->outcome == GQ_START;
}

/*
 * Starts those of @user's later jobs that fit, once their first job has waited in vain. A job that
 * waits for a limit is never passed, because the later jobs would take what it waits for. They get
 * only what everybody else has left, so they do not use up the turn that the first job needs.
 */
static size_t later_jobs_start(struct gq_plan_input *input, const struct gq_plan_user *user)
{
	struct gq_plan_job *ahead = user->head;
	size_t started = 0;

	if (!ahead || !ahead->memory.lapsed_at || ahead->outcome == GQ_WAIT_QUOTA)
		return 0;
	for (struct gq_plan_job *job = ahead->next; job; job = job->next) {
		gq_gpu_mask gpus = job->gpus;

		if (job_try_start(input, job)) {
			started++;
			continue;
		}
		job->outcome = GQ_WAIT_BEHIND;
		job->gpus = gpus;
		job->ahead = ahead;
		ahead = job;
	}
	return started;
}

size_t gq_plan(struct gq_plan_input *input)
{
	struct gq_plan_user *user;
	size_t started = 0;

	queues_build(input);
	while ((user = user_next(input))) {
		user->blocked = !job_try_start(input, user->head);
		if (user->blocked) {
			gq_keep_room(input, user->head);
		} else {
			user->head = user->head->next;
			user->turn = ++input->turn;
			started++;
		}
	}
	for (size_t i = 0; i < input->user_count; i++)
		started += later_jobs_start(input, &input->users[i]);
	for (size_t i = 0; i < input->job_count; i++)
		if (!input->jobs[i].waits && input->jobs[i].outcome == GQ_WAIT_BEHIND)
			started += job_try_start(input, &input->jobs[i]);

	gq_claims_make(input);
	return started;
}

uint64_t gq_plan_room_for(const struct gq_plan_input *input, const struct gq_plan_user *user,
			  int gpu)
{
	const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];
	gq_gpu_mask open = user->allowed & ~user->failing &
			   ~(user->unenforced ? 0 : user->claimed) &
			   gq_gpus_within_count(user->on, user->gpu_count);
	uint64_t room = sub_floor(plan_gpu->room, plan_gpu->kept);

	if (!(open & gq_gpu_bit(gpu)) || plan_gpu->out_of_service ||
	    (plan_gpu->exclusive && plan_gpu->kept) ||
	    (gq_plan_user_is_guest(user, plan_gpu, gpu) && !plan_gpu->lend))
		return 0;
	for (size_t i = 0; i < user->budget_count; i++)
		room = min_u64(room,
			       min_u64(user->budgets[i]->room, user->budgets[i]->room_on[gpu]));
	return room;
}
