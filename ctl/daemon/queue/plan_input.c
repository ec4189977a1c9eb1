/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/plan_input.h"

#include <errno.h>
#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/state/gpu_health.h"

/* A job without a size counts as starting up for this long, and until it has held memory. */
#define FRESH_MS 30000

static uint64_t turn; /* see struct gq_plan_input */

/* Returns what @account uses or has booked on @gpu. */
static uint64_t account_held(const struct gq_account *account, const struct gq_gpu *gpu)
{
	return gq_account_current(account, gpu) +
	       gq_account_unused(account, gpu, gq_account_current);
}

static void gpus_fill(struct plan_input *input)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	unsigned int count = gpus_list(gpus);
	const struct job *job;

	for (unsigned int i = 0; i < count; i++) {
		struct gpu *gpu = gpus[i];
		struct gq_gpu_rules rules = gpu_access_rules(gpu);
		enum gpu_health health = gpu_health_for(gpu, NULL);

		if (!gpu_is_placeable(gpu) && !gpu_is_lost_in_place(gpu))
			continue;
		input->gpus[gpu->index] = gpu;
		input->plan.gpu_count = gpu->index + 1;
		input->plan.gpus[gpu->index] = (struct gq_plan_gpu){
			.usable = true,
			.out_of_service = gpu_health_is_out_of_service(health),
			.exclusive = gpu_is_exclusive(gpu),
			.taken = gpu_is_taken(gpu),
			.owned = rules.owner,
			.lend = rules.lend,
			.fair_share = rules.fair_share,
			.capacity = sub_floor(gpu->ledger.capacity, gpu->reserved),
			.room = sub_floor(gpu->ledger.capacity,
					  gpu->ledger.unowned +
						  account_held(&machine, &gpu->ledger)),
		};
		if (input->plan.gpus[gpu->index].taken)
			input->plan.gpus[gpu->index].room = 0;
	}
	list_for_each(job, &jobs, node) {
		if (job->request.size != GQ_UNLIMITED)
			continue;
		gq_for_each_gpu(gpu, job_gpus(job))
			input->plan.gpus[gpu].fresh +=
				gq_now_ms() - job->started_at < FRESH_MS || !job->account.peak;
	}
}

static struct gq_plan_budget *budget_of(struct plan_input *input, const struct gq_account *account)
{
	struct plan_input_budget *entry = input->budgets;
	struct gq_plan_budget *budget;

	/* The members of a group share its budget. Unused entries have no account. */
	while (entry->account && entry->account != account)
		entry++;
	budget = &entry->budget;
	if (entry->account)
		return budget;
	entry->account = account;

	budget->max = account->quota.total.max;
	budget->room = sub_floor(budget->max, account_held(account, GQ_ALL_GPUS));
	for (unsigned int i = 0; i < input->plan.gpu_count; i++) {
		if (!input->gpus[i])
			continue;
		budget->max_on[i] =
			gq_quota_on_gpu(&account->quota, input->gpus[i]->ledger.capacity).max;
		budget->room_on[i] = sub_floor(budget->max_on[i],
					       account_held(account, &input->gpus[i]->ledger));
	}
	return budget;
}

struct gq_plan_user *plan_input_user(const struct plan_input *input, const struct user *user)
{
	for (size_t i = 0; i < input->plan.user_count; i++)
		if (input->users[i] == user)
			return &input->plan.users[i];
	return NULL;
}

static bool user_waits(const struct plan_input *input, const struct user *user)
{
	for (size_t i = 0; i < input->waiter_count; i++)
		if (input->waiters[i] == user)
			return true;
	return false;
}

/* Gives @plan_user the limits of @user and of their groups. Returns 0 or -ENOMEM. */
static int plan_user_limit(struct plan_input *input, struct gq_plan_user *plan_user,
			   struct user *user)
{
	size_t count;
	struct gq_account **accounts = user_accounts(user, 0, &count);

	plan_user->budgets = accounts ? calloc(count, sizeof(void *)) : NULL;
	for (size_t i = 0; plan_user->budgets && accounts[i] != &machine; i++)
		plan_user->budgets[plan_user->budget_count++] = budget_of(input, accounts[i]);
	free(accounts);
	plan_user->gpu_count = user->rights.gpu_count;
	plan_user->on = gpu_access_in_use(user, false);
	return plan_user->budgets ? 0 : -ENOMEM;
}

/* Limits matter only for a user who waits, and is enforced. Returns 0 or -ENOMEM. */
static int plan_user_add(struct plan_input *input, struct user *user)
{
	struct gq_plan_user *plan_user = &input->plan.users[input->plan.user_count];
	bool limited = user->rights.mode == GQ_MODE_ENFORCE && user_waits(input, user);

	input->users[input->plan.user_count++] = user;
	plan_user->allowed = ~(gq_gpu_mask)0;
	plan_user->gpu_count = GQ_UNLIMITED;
	plan_user->claimed = user->claimed;
	plan_user->turn = user->turn;
	plan_user->weight = user->rights.weight;
	plan_user->unenforced = user->rights.mode != GQ_MODE_ENFORCE;

	for (unsigned int i = 0; i < input->plan.gpu_count; i++) {
		struct gq_access access;

		if (!input->gpus[i])
			continue;
		plan_user->held[i] = account_held(&user->account, &input->gpus[i]->ledger);
		if (user_waits(input, user) && gpu_health_for(input->gpus[i], user) == GPU_FAILING)
			plan_user->failing |= gq_gpu_bit((int)i);
		if (!limited && !input->plan.gpus[i].owned)
			continue;
		access = gpu_access_of(user, input->gpus[i], 0);
		if (access.owns)
			plan_user->owns |= gq_gpu_bit((int)i);
		if (limited && access.rule == GQ_ACCESS_NOT_ALLOWED)
			plan_user->allowed &= ~gq_gpu_bit((int)i);
	}
	return limited ? plan_user_limit(input, plan_user, user) : 0;
}

/* Whether @job waits, and we know both what it asks for and its user's limits. */
static bool job_is_queued(const struct job *job)
{
	return (job->state == JOB_NEW || job->state == JOB_WAITING) &&
	       !doubt_waits(job_person(job));
}

static void plan_job_add(struct plan_input *input, struct job *job)
{
	input->jobs[input->plan.job_count] = job;
	input->plan.jobs[input->plan.job_count++] = (struct gq_plan_job){
		.user = plan_input_user(input, job_person(job)),
		.size = job->request.size == GQ_UNLIMITED ? 0 : job->request.size,
		.candidates = job->request.candidates,
		.count = job->request.count,
		.borrow = job->request.borrow,
		.waits = job->request.waits,
		.overtaken = job->queue.overtaken,
		.claim = job->queue.claim,
	};
}

static bool user_takes_part(const struct plan_input *input, const struct user *user)
{
	return user_waits(input, user) || user->claimed || !list_empty(&user->account.members) ||
	       !list_empty(&user->account.booking_links);
}

int plan_input_build(struct plan_input *input)
{
	/* Each array has a spare entry, so that none has the size 0. */
	size_t job_count = 1 + list_length(&jobs), user_count = 1;
	struct user *user;
	struct job *job;

	*input = (struct plan_input){ .plan.turn = turn,
				      .waiters = calloc(job_count, sizeof(void *)) };
	if (!input->waiters)
		return -ENOMEM;
	list_for_each(job, &jobs, node)
		if (job_is_queued(job) && !user_waits(input, job_person(job)))
			input->waiters[input->waiter_count++] = job_person(job);
	list_for_each(user, &users, node)
		user_count += user_takes_part(input, user);

	input->plan.jobs = calloc(job_count, sizeof(struct gq_plan_job));
	input->jobs = calloc(job_count, sizeof(void *));
	input->plan.users = calloc(user_count, sizeof(struct gq_plan_user));
	input->plan.shares = calloc(user_count, sizeof(struct gq_share));
	input->users = calloc(user_count, sizeof(void *));
	input->budgets =
		calloc(1 + input->waiter_count + list_length(&groups), sizeof(*input->budgets));
	if (!input->plan.jobs || !input->jobs || !input->plan.users || !input->plan.shares ||
	    !input->users || !input->budgets)
		return -ENOMEM;

	gpus_fill(input);
	list_for_each(user, &users, node)
		if (user_takes_part(input, user) && plan_user_add(input, user))
			return -ENOMEM;
	list_for_each(job, &jobs, node)
		if (job_is_queued(job))
			plan_job_add(input, job);
	return 0;
}

void plan_input_keep(const struct plan_input *input)
{
	turn = input->plan.turn;
	for (size_t i = 0; i < input->plan.user_count; i++)
		input->users[i]->turn = input->plan.users[i].turn;
	for (size_t i = 0; i < input->plan.job_count; i++) {
		input->jobs[i]->queue.overtaken = input->plan.jobs[i].overtaken;
		input->jobs[i]->queue.claim = input->plan.jobs[i].claim;
	}
}

void plan_input_release(struct plan_input *input)
{
	for (size_t i = 0; i < input->plan.user_count; i++)
		free(input->plan.users[i].budgets);
	free(input->plan.jobs);
	free(input->jobs);
	free(input->plan.users);
	free(input->plan.shares);
	free(input->users);
	free(input->waiters);
	free(input->budgets);
}
