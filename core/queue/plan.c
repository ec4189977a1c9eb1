/* SPDX-License-Identifier: MIT */
#include "core/queue/plan.h"

#include "core/queue/claim.h"
#include "core/queue/pick.h"

static bool are_enough(const struct gq_plan_job *job, gq_gpu_mask gpus)
{
	return gq_gpu_mask_count(gpus) >= job->count;
}

/*
 * Narrows @job->gpus to those on which all budgets of the user allow the job: by their room if
 * @now, and otherwise by their limits. Returns false if the job does not fit. @job->budget and
 * @job->per_gpu then say which limit is in the way.
 */
static bool budgets_allow(struct gq_plan_job *job, bool now)
{
	const struct gq_plan_user *user = job->user;

	for (job->budget = 0; job->budget < user->budget_count; job->budget++) {
		const struct gq_plan_budget *budget = user->budgets[job->budget];
		gq_gpu_mask gpus = job->gpus;

		/* If the total fits, only the limit on each GPU can be in the way. */
		job->per_gpu =
			mul_ceil(job->size, job->count) <= (now ? budget->room : budget->max);
		gq_for_each_gpu(gpu, job->gpus)
			if (job->size > (now ? budget->room_on[gpu] : budget->max_on[gpu]))
				gpus &= ~gq_gpu_bit(gpu);
		if (!job->per_gpu || !are_enough(job, gpus))
			return false;
		job->gpus = gpus;
	}
	return true;
}

static bool is_guest(const struct gq_plan_input *input, const struct gq_plan_user *user, int gpu)
{
	return input->gpus[gpu].owned && !(user->owns & gq_gpu_bit(gpu)) && !user->unenforced;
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
	for (int gpu = 0; gpu < (int)input->gpu_count; gpu++) {
		const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

		if (plan_gpu->usable)
			job->gpus |= gq_gpu_bit(gpu) & job->candidates & user->allowed;
		if (is_guest(input, user, gpu) && !(plan_gpu->lend && job->borrow))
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
	if (!budgets_allow(job, false))
		return GQ_NEVER_QUOTA;
	return job_avoid_bad_gpus(input, job) ? GQ_WAIT_BEHIND : GQ_WAIT_SERVICE;
}

/* Chooses GPUs for @job and returns GQ_START, or returns why the job has to wait. */
static enum gq_outcome job_place(const struct gq_plan_input *input, struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;
	gq_gpu_mask claimed = user->unenforced ? 0 : user->claimed, with_room = 0, open = 0, picked;

	if (!budgets_allow(job, true))
		return GQ_WAIT_QUOTA;
	gq_for_each_gpu(gpu, job->gpus) {
		const struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

		if (plan_gpu->taken)
			continue;
		if (plan_gpu->room >= job->size)
			with_room |= gq_gpu_bit(gpu);
		if (plan_gpu->room - plan_gpu->kept >= job->size &&
		    !(plan_gpu->exclusive && plan_gpu->kept))
			open |= gq_gpu_bit(gpu) & ~claimed;
	}

	picked = gq_pick_gpus(input, user, 0, open, job->count);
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

/* Takes the size of @job on @gpus out of its user's budgets, from number @first on. */
static void budgets_take(const struct gq_plan_job *job, size_t first, gq_gpu_mask gpus)
{
	for (size_t i = first; i < job->user->budget_count; i++) {
		struct gq_plan_budget *budget = job->user->budgets[i];

		budget->room = sub_floor(budget->room, job->size * job->count);
		gq_for_each_gpu(gpu, gpus)
			budget->room_on[gpu] = sub_floor(budget->room_on[gpu], job->size);
	}
}

/* Whether @job takes something that @waiting needs: a GPU, or room in a group's budget. */
static bool job_overtakes(const struct gq_plan_job *job, const struct gq_plan_job *waiting)
{
	if (!(waiting->gpus & job->gpus))
		return false;
	if (waiting->outcome != GQ_WAIT_QUOTA)
		return true;
	for (size_t i = 1; i < job->user->budget_count; i++)
		if (job->user->budgets[i] == waiting->user->budgets[waiting->budget])
			return true;
	return false;
}

static void job_book(struct gq_plan_input *input, struct gq_plan_job *job)
{
	struct gq_plan_user *user = job->user;

	budgets_take(job, 0, job->gpus);
	gq_for_each_gpu(gpu, job->gpus) {
		input->gpus[gpu].taken = input->gpus[gpu].exclusive;
		input->gpus[gpu].room -= input->gpus[gpu].taken ? input->gpus[gpu].room : job->size;
		input->gpus[gpu].fresh += !job->size;
		user->held[gpu] += job->size;
	}
	user->on |= job->gpus;
	if (job->waits)
		user->turn = ++input->turn;
	job->claim = 0;

	for (size_t i = 0; job->size && i < input->user_count; i++) {
		struct gq_plan_job *waiting = input->users[i].blocked ? input->users[i].head : NULL;

		if (waiting && job_overtakes(job, waiting))
			waiting->overtaken++;
	}
}

/*
 * Keeps room for @job, which cannot start, from the jobs that are considered after it.
 *
 * A job that waits for a limit keeps no room on any GPU. A user at their limit would otherwise
 * block a GPU for as long as they have jobs queued. If the limit is a group's, the job does keep
 * room in the group's budget. A guest keeps no room on a GPU that others own.
 */
static void job_keep_room(struct gq_plan_input *input, const struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;
	unsigned int extra_gpus = min_u64(job->overtaken / GQ_OVERTAKES_PER_GPU, input->gpu_count);
	gq_gpu_mask among = job->gpus, gpus;

	if (job->outcome == GQ_WAIT_QUOTA && !job->budget)
		return;
	if (!are_enough(job, gq_pick_gpus(input, user, 0, among, job->count)))
		return;
	gq_for_each_gpu(gpu, job->gpus)
		if (is_guest(input, user, gpu))
			among &= ~gq_gpu_bit(gpu);
	gpus = gq_pick_gpus(input, user, job->claim & among, among, job->count);
	/*
	 * Pick each extra GPU by itself. They are alternatives, so they do not add up against the
	 * user's count of GPUs.
	 */
	while (extra_gpus--)
		gpus |= gq_pick_gpus(input, user, 0, among & ~gpus, 1);
	budgets_take(job, 1, gpus);
	if (job->outcome == GQ_WAIT_QUOTA)
		return;
	gq_for_each_gpu(gpu, gpus) {
		struct gq_plan_gpu *plan_gpu = &input->gpus[gpu];

		plan_gpu->kept = min_u64(plan_gpu->kept + job->size, plan_gpu->room);
		if (plan_gpu->exclusive)
			plan_gpu->kept = plan_gpu->room;
	}
}

/*
 * Whether @user is served before @other. A claim decides first, then who was served longer ago, and
 * then whose job arrived earlier.
 */
static bool user_precedes(const struct gq_plan_user *user, const struct gq_plan_user *other)
{
	if (!user->head->claim != !other->head->claim)
		return user->head->claim;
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
	for (unsigned int gpu = 0; gpu < input->gpu_count; gpu++)
		input->gpus[gpu].kept = 0;
	for (size_t i = 0; i < input->user_count; i++) {
		input->users[i].head = NULL;
		input->users[i].blocked = false;
	}
	for (size_t i = input->job_count; i--;) {
		struct gq_plan_job *job = &input->jobs[i];

		job->outcome = job_admit(input, job);
		if (job->outcome != GQ_WAIT_BEHIND || !job->waits)
			continue;
		job->next = job->user->head;
		job->user->head = job;
	}
}

static bool job_try_start(struct gq_plan_input *input, struct gq_plan_job *job)
{
	job->outcome = job_place(input, job);
	if (job->outcome == GQ_START)
		job_book(input, job);
	return job->outcome == GQ_START;
}

size_t gq_plan(struct gq_plan_input *input)
{
	struct gq_plan_user *user;
	size_t started = 0;

	queues_build(input);
	while ((user = user_next(input))) {
		user->blocked = !job_try_start(input, user->head);
		if (user->blocked) {
			job_keep_room(input, user->head);
		} else {
			user->head = user->head->next;
			started++;
		}
	}
	for (size_t i = 0; i < input->job_count; i++)
		if (!input->jobs[i].waits && input->jobs[i].outcome == GQ_WAIT_BEHIND)
			started += job_try_start(input, &input->jobs[i]);

	gq_claims_make(input);
	return started;
}
