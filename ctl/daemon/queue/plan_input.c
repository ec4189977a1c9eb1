/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/plan_input.h"

#include <errno.h>
#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/state/context_cost.h"
#include "ctl/daemon/state/desktop.h"
#include "ctl/daemon/state/gpu_health.h"

/* A job without a size counts as starting up for this long, and until it has held memory. */
#define FRESH_MS 30000

/* Up to this much of a GPU may be the driver's own, even if NVML does not say so. */
#define DRIVER_MAX GQ_GIB

static_assert(GQ_JOB_GPUS_MAX == GQ_DEVICES_MAX, "a job's sizes must fit");

/* What the processes of one account are doing on each GPU, by the GPU's id. */
struct tenants {
	uint64_t display[GQ_GPUS_MAX];  /* held by display servers */
	uint64_t desktop[GQ_GPUS_MAX];  /* held by the rest of the desktops */
	uint64_t unbooked[GQ_GPUS_MAX]; /* held by any but display servers, outside bookings */
	bool work[GQ_GPUS_MAX];
};

static uint64_t turn; /* see struct gq_plan_input */

static bool supposing; /* plan_input_suppose() is running */

static bool booking_is_gone(const struct gq_booking *booking)
{
	return container_of(booking, struct job, booking)->termination.supposed_gone;
}

uint64_t plan_input_held_without_gone(const struct gq_account *account, const struct gq_gpu *gpu)
{
	const struct gq_booking_link *link;
	const struct gq_member *member;
	uint64_t held = 0;

	list_for_each(member, &account->members, node)
		if (!process_of_member(member)->termination.supposed_gone)
			held += gq_process_current(member->process, gpu);
	list_for_each(link, &account->booking_links, node)
		if (!booking_is_gone(link->booking))
			held += gq_booking_unused(link->booking, gpu, gq_account_current);
	return held;
}

/* Returns what @account uses or has booked on @gpu. */
static uint64_t account_held(const struct gq_account *account, const struct gq_gpu *gpu)
{
	if (supposing)
		return plan_input_held_without_gone(account, gpu);
	return gq_account_current(account, gpu) +
	       gq_account_unused(account, gpu, gq_account_current);
}

static void tenants_count(const struct gq_account *account, struct tenants *tenants)
{
	const struct gq_member *member;

	*tenants = (struct tenants){ 0 };
	list_for_each(member, &account->members, node) {
		const struct process *process = process_of_member(member);

		if (process->termination.supposed_gone)
			continue;
		for (unsigned int i = 0; i < process->ledger.device_count; i++) {
			const struct gq_gpu_usage *usage = &process->ledger.usages[i];
			unsigned int id = usage->gpu->id;
			bool desktop = usage_is_desktop(process, i);

			if (desktop && usage->overhead && gq_is_display_server(process->command)) {
				tenants->display[id] += usage->overhead;
				continue;
			}
			tenants->work[id] |= !desktop;
			tenants->desktop[id] += desktop ? usage->overhead : 0;
			if (!gq_account_has_booking(account, process->ledger.booking))
				tenants->unbooked[id] += gq_usage_current(&process->ledger, i);
		}
	}
}

static bool gpu_is_booked(const struct gpu *gpu)
{
	const struct gq_booking_link *link;

	list_for_each(link, &machine.booking_links, node)
		for (unsigned int i = 0; i < link->booking->gpu_count; i++)
			if (link->booking->gpus[i] == &gpu->ledger &&
			    !booking_is_gone(link->booking))
				return true;
	return false;
}

/* Whether nobody but desktops would be left on @gpu, where somebody is supposed gone. */
static bool gpu_is_vacated(const struct gpu *gpu, const struct tenants *tenants)
{
	return supposing && !tenants->work[gpu->ledger.id] && !gpu_is_booked(gpu) &&
	       account_held(&machine, &gpu->ledger) <
		       gq_account_current(&machine, &gpu->ledger) +
			       gq_account_unused(&machine, &gpu->ledger, gq_account_current);
}

/* Fills in how much of @gpu a job can get, and whether anybody works there. */
static void gpu_measure(const struct gpu *gpu, const struct tenants *tenants,
			struct gq_plan_gpu *plan_gpu)
{
	const struct gq_gpu *ledger = &gpu->ledger;
	uint64_t own = max_u64(gpu->reserved, min_u64(gpu->driver_own, ledger->unowned));
	uint64_t nobodys = sub_floor(ledger->unowned, own);
	bool hidden_work = nobodys >= CONTEXT_MIN && ledger->unowned > DRIVER_MAX;

	plan_gpu->capacity = sub_floor(ledger->capacity, own + tenants->display[ledger->id]);
	plan_gpu->desktop = tenants->desktop[ledger->id] + (hidden_work ? 0 : nobodys);
	if (!plan_gpu->taken)
		plan_gpu->room = sub_floor(ledger->capacity,
					   ledger->unowned + account_held(&machine, ledger));
	plan_gpu->busy =
		hidden_work || tenants->work[ledger->id] || plan_gpu->taken || gpu_is_booked(gpu);
}

/* Whether @job has GPUs and no size, and can be expected to take memory on them soon. */
static bool job_is_fresh(const struct job *job)
{
	return job->request.size == GQ_UNLIMITED && job->booking.gpu_count &&
	       !job->termination.supposed_gone &&
	       (gq_now_ms() - job->started_at < FRESH_MS || !job->account.peak);
}

static void gpus_fill(struct plan_input *input)
{
	struct tenants tenants;
	const struct job *job;

	tenants_count(&machine, &tenants);
	for (int index = 0; index < (int)gpus_inventory()->count; index++) {
		struct gpu *gpu = gpu_for_queue(index);
		struct gq_gpu_rules rules;

		if (!gpu)
			continue;
		rules = gpu_access_rules(gpu);
		input->gpus[gpu->index] = gpu;
		input->plan.gpu_count = gpu->index + 1;
		input->plan.gpus[gpu->index] = (struct gq_plan_gpu){
			.usable = true,
			.out_of_service = gpu_health_is_out_of_service(gpu_health_for(gpu, NULL)),
			.exclusive = gpu_is_exclusive(gpu),
			.taken = gpu_is_taken(gpu) && !gpu_is_vacated(gpu, &tenants),
			.owned = rules.owner,
			.lend = rules.lend,
			.fair_share = rules.fair_share,
			.terminates = rules.terminate,
			.card_size = gpu->ledger.capacity,
			.model = gq_hash_add(GQ_HASH_START, gpu->name),
		};
		gpu_measure(gpu, &tenants, &input->plan.gpus[gpu->index]);
	}
	list_for_each(job, &jobs, node) {
		gq_for_each_gpu(gpu, job_is_fresh(job) ? job_gpus(job) : 0) {
			struct gq_plan_gpu *plan_gpu = &input->plan.gpus[gpu];

			plan_gpu->fresh++;
			if (!job_leaves_gpus_unused(job) && !job_has_waiting_child(job))
				plan_gpu->busy = true;
		}
	}
}

/* Returns the entry of @account, or else the first unused entry, which has no account. */
static struct plan_input_budget *budget_find(const struct plan_input *input,
					     const struct gq_account *account)
{
	struct plan_input_budget *entry = input->budgets;

	while (entry->account && entry->account != account)
		entry++;
	return entry;
}

/* Lists @bytes of @user on @gpu, for the GPU and for those of their groups that have a budget. */
static void holding_add(struct plan_input *input, struct user *user, const struct gq_gpu *gpu,
			uint64_t bytes, int64_t since)
{
	struct gq_plan_holding holding = { gpu_from(gpu)->index, bytes, since, NULL };
	struct gq_account **accounts;
	size_t count;

	if (!bytes || !gpu_is_placeable(gpu_from(gpu)))
		return;
	input->plan.holdings[input->plan.holding_count++] = holding;
	accounts = user_accounts(user, 0, &count);
	for (size_t i = 1; accounts && i < count; i++) {
		const struct plan_input_budget *entry = budget_find(input, accounts[i]);

		holding.budget = &entry->budget;
		if (entry->account)
			input->plan.holdings[input->plan.holding_count++] = holding;
	}
	free(accounts);
}

/*
 * Only a job whose kept room has lapsed has a use for the holdings. What is idle is left out, since
 * we cannot expect it to end. Returns 0 or -ENOMEM.
 */
static int holdings_fill(struct plan_input *input)
{
	const struct process *process;
	const struct job *job;
	bool needed = false;
	size_t count = 1;

	for (size_t i = 0; i < input->plan.job_count; i++)
		needed = needed || input->plan.jobs[i].memory.lapsed_at;
	if (!needed)
		return 0;
	list_for_each(job, &jobs, node)
		count += job->booking.gpu_count;
	list_for_each(process, &processes, node)
		count += process->ledger.device_count;
	input->plan.holdings =
		calloc(count * (1 + list_length(&groups)), sizeof(struct gq_plan_holding));
	if (!input->plan.holdings)
		return -ENOMEM;

	list_for_each(job, &jobs, node) {
		if (job->booking.given_back ||
		    (booking_is_idle(job) && !booking_idle_job_works(job)))
			continue;
		for (unsigned int i = 0; i < job->booking.gpu_count; i++)
			holding_add(input, job_person(job), job->booking.gpus[i],
				    job->booking.bytes_on[i], job->started_at);
	}
	list_for_each(process, &processes, node) {
		const struct gq_process *ledger = &process->ledger;
		int64_t since;

		if (gq_account_has_booking(&machine, ledger->booking) || activity_idle_ms(process))
			continue;
		since = gq_task_start_ms(process->task.start);
		for (unsigned int i = 0; i < ledger->device_count; i++)
			if (!usage_is_desktop(process, i))
				holding_add(input, process->user, ledger->usages[i].gpu,
					    gq_usage_current(ledger, i), since);
	}
	return 0;
}

/* Returns what is left of the limit @max beside the @display bytes of display servers. */
static uint64_t limit_beside(uint64_t max, uint64_t display)
{
	return max == GQ_UNLIMITED ? max : sub_floor(max, display);
}

static struct gq_plan_budget *budget_of(struct plan_input *input, const struct gq_account *account)
{
	struct plan_input_budget *entry = budget_find(input, account);
	struct gq_plan_budget *budget = &entry->budget;
	struct tenants tenants;

	/* The members of a group share its budget. */
	if (entry->account)
		return budget;
	entry->account = account;

	tenants_count(account, &tenants);
	budget->max = account->quota.total.max;
	budget->room = sub_floor(budget->max, account_held(account, GQ_ALL_GPUS));
	for (unsigned int id = 0; id < GQ_GPUS_MAX; id++) {
		budget->display += tenants.display[id];
		budget->unbooked += tenants.unbooked[id];
	}
	budget->max = limit_beside(budget->max, budget->display);
	for (unsigned int i = 0; i < input->plan.gpu_count; i++) {
		const struct gq_gpu *gpu = input->gpus[i] ? &input->gpus[i]->ledger : NULL;
		uint64_t max;

		if (!gpu)
			continue;
		max = gq_quota_on_gpu(&account->quota, gpu->capacity).max;
		budget->max_on[i] = limit_beside(max, tenants.display[gpu->id]);
		budget->unbooked_on[i] = tenants.unbooked[gpu->id];
		budget->room_on[i] = sub_floor(max, account_held(account, gpu));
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

bool job_waits(const struct job *job)
{
	return job_is_pending(job) || booking_is_wanted(job);
}

/* Whether @job waits, and we know both what it asks for and its user's limits. */
static bool job_is_queued(const struct job *job)
{
	return job_waits(job) && job->state != JOB_RESTORED && !doubt_waits(job_person(job));
}

/* Makes @plan_job ask for the booking that @job has given back, less what it has taken already. */
static void former_booking_ask(struct plan_input *input, const struct job *job,
			       struct gq_plan_job *plan_job)
{
	uint64_t *sizes = input->former[input->former_count++];

	gq_for_each_gpu(gpu, job_gpus(job))
		sizes[gpu] =
			sub_floor(gq_booking_bytes(&job->booking, &gpu_by_index(gpu)->ledger),
				  gq_account_current(&job->account, &gpu_by_index(gpu)->ledger));
	plan_job->former = sizes;
	plan_job->size = plan_job->ppm = 0;
	plan_job->candidates = job_gpus(job);
	plan_job->count = job->booking.gpu_count;
	plan_job->borrow = plan_job->waits = true;
}

static void plan_job_add(struct plan_input *input, struct job *job)
{
	struct gq_plan_job *plan_job = &input->plan.jobs[input->plan.job_count];

	input->jobs[input->plan.job_count++] = job;
	*plan_job = (struct gq_plan_job){
		.user = plan_input_user(input, job_person(job)),
		.size = job->request.size == GQ_UNLIMITED ? 0 : job->request.size,
		.ppm = job->request.ppm,
		.candidates = job->request.candidates,
		.count = job->request.count,
		.borrow = job->request.borrow,
		.waits = job->request.waits,
		.stopped = job->queue.stopped,
		.memory = job->queue.memory,
	};
	if (job->booking.given_back)
		former_booking_ask(input, job, plan_job);
}

static bool user_takes_part(const struct plan_input *input, const struct user *user)
{
	return user_waits(input, user) || user->claimed || !list_empty(&user->account.members) ||
	       !list_empty(&user->account.booking_links);
}

int plan_input_build(struct plan_input *input, struct user *asker)
{
	/* Each array has a spare entry, so that none has the size 0, and @asker may add a job. */
	size_t job_count = 2 + list_length(&jobs), user_count = 1, former_count = 1;
	struct user *user;
	struct job *job;

	*input = (struct plan_input){ .plan.turn = turn,
				      .plan.now = gq_now_ms(),
				      .waiters = calloc(job_count, sizeof(void *)) };
	if (!input->waiters)
		return -ENOMEM;
	if (asker)
		input->waiters[input->waiter_count++] = asker;
	list_for_each(job, &jobs, node) {
		if (job_is_queued(job) && !user_waits(input, job_person(job)))
			input->waiters[input->waiter_count++] = job_person(job);
		former_count += job->booking.given_back;
	}
	list_for_each(user, &users, node)
		user_count += user_takes_part(input, user);

	input->plan.jobs = calloc(job_count, sizeof(struct gq_plan_job));
	input->jobs = calloc(job_count, sizeof(void *));
	input->former = calloc(former_count, sizeof(*input->former));
	input->plan.users = calloc(user_count, sizeof(struct gq_plan_user));
	input->plan.shares = calloc(user_count, sizeof(struct gq_share));
	input->users = calloc(user_count, sizeof(void *));
	input->budgets =
		calloc(1 + input->waiter_count + list_length(&groups), sizeof(*input->budgets));
	if (!input->plan.jobs || !input->jobs || !input->plan.users || !input->plan.shares ||
	    !input->users || !input->budgets || !input->former)
		return -ENOMEM;

	gpus_fill(input);
	list_for_each(user, &users, node)
		if (user_takes_part(input, user) && plan_user_add(input, user))
			return -ENOMEM;
	list_for_each(job, &jobs, node)
		if (job_is_queued(job))
			plan_job_add(input, job);
	return holdings_fill(input);
}

int plan_input_suppose(struct plan_input *input, struct job *extra)
{
	int ret;

	supposing = true;
	ret = plan_input_build(input, extra ? job_person(extra) : NULL);
	supposing = false;
	if (!ret && extra)
		plan_job_add(input, extra);
	return ret;
}

void plan_input_keep(const struct plan_input *input)
{
	turn = input->plan.turn;
	for (size_t i = 0; i < input->plan.user_count; i++)
		input->users[i]->turn = input->plan.users[i].turn;
	for (size_t i = 0; i < input->plan.job_count; i++)
		input->jobs[i]->queue.memory = input->plan.jobs[i].memory;
}

void plan_input_release(struct plan_input *input)
{
	for (size_t i = 0; i < input->plan.user_count; i++)
		free(input->plan.users[i].budgets);
	free(input->plan.jobs);
	free(input->jobs);
	free(input->former);
	free(input->plan.holdings);
	free(input->plan.users);
	free(input->plan.shares);
	free(input->users);
	free(input->waiters);
	free(input->budgets);
}
