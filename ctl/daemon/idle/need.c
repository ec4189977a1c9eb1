/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/idle/need.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/queue/plan_input.h"
#include "ctl/daemon/queue/queue.h"

#define REFUSAL_MS 60000 /* how long a refusal counts as a need */
#define REFUSALS_MAX 16
#define PAUSE_MS 3000
#define SERVED_MS 10000 /* long enough for an end by SIGKILL */

/* A refused job or allocation. A new try would need all that the process had then, and more. */
struct refusal {
	int64_t at;                 /* 0 if this is no need any more */
	int64_t served_at;          /* when work was ended for it, or 0 */
	struct user *user;          /* the person */
	struct job_request request; /* its count is 0 for an allocation, which has the rest */
	struct gq_task_id asker;
	struct gq_uuid gpu;
	uint64_t here, total; /* what the process wanted to have on @gpu, and on all GPUs */
};

static struct refusal refusals[REFUSALS_MAX];
static struct refusal *chosen_for; /* by the last choice, or NULL */
static bool had_candidates;        /* at the last choice */
static int64_t paused_until;

/* Each user has one place, so that one who keeps failing does not push the others out. */
static void refusal_add(const struct refusal *refusal)
{
	struct refusal *place = refusals;

	for (struct refusal *old = refusals;
	     old < refusals + REFUSALS_MAX && place->user != refusal->user; old++)
		if (old->user == refusal->user ||
		    old->at + old->served_at < place->at + place->served_at)
			place = old;
	/* A script that tries again while room is being made for it has no second need. */
	if (place->user != refusal->user || !place->served_at ||
	    refusal->at - place->served_at >= SERVED_MS)
		*place = *refusal;
}

/* Whether the limits of @process itself and of its jobs allow it @bytes more on @gpu. */
static bool own_limits_allow(const struct process *process, const struct gq_gpu *gpu,
			     uint64_t bytes)
{
	const struct gq_account *account = &process->ledger.self;
	const struct job *job = process->job;
	bool binds = !process->ledger.unenforced;

	for (;; account = &job->account, job = job->parent, binds = true) {
		if (binds && add_ceil(gq_account_current(account, gpu), bytes) >
				     gq_account_limit(account, &process->ledger, gpu).max)
			return false;
		if (!job)
			return true;
	}
}

/* Fills @refusal for @bytes more on @device. Returns false if no end of other work could help. */
static bool allocation_describe(const struct process *process, unsigned int device, uint64_t bytes,
				struct refusal *refusal)
{
	const struct gq_gpu *gpu = process->ledger.usages[device].gpu;

	*refusal = (struct refusal){
		.at = gq_now_ms(),
		.user = process->user,
		.asker = { process->task.pid, process->task.start },
		.gpu = gpu_from(gpu)->uuid,
		.here = add_ceil(gq_process_current(&process->ledger, gpu), bytes),
		.total = add_ceil(gq_process_current(&process->ledger, GQ_ALL_GPUS), bytes),
	};
	return own_limits_allow(process, gpu, bytes) &&
	       own_limits_allow(process, GQ_ALL_GPUS, bytes);
}

void idle_need_note_memory(struct process *process, unsigned int device, uint64_t bytes)
{
	struct refusal refusal;

	/* Asking is work, so the asker is never ended to meet its own need. */
	process->activity.active_at = gq_now_ms();
	if (allocation_describe(process, device, bytes, &refusal))
		refusal_add(&refusal);
}

void idle_need_note_job(const struct job *job)
{
	if (job->request.count && !job->request.waits && !job->request.trial &&
	    !job_with_booking(job->parent))
		refusal_add(&(struct refusal){
			.at = gq_now_ms(), .user = job_person(job), .request = job->request });
}

/* Whether @wanted bytes for @asker, if any, fit under @max beside the rest of @account. */
static bool account_has_room(const struct gq_account *account, const struct gq_gpu *gpu,
			     uint64_t max, const struct process *asker, uint64_t wanted)
{
	uint64_t held = plan_input_held_without_gone(account, gpu);

	if (asker && !asker->termination.supposed_gone) {
		held = sub_floor(held, gq_process_current(&asker->ledger, gpu));
		if (gq_account_has_booking(account, asker->ledger.booking))
			held = sub_floor(held, gq_booking_unused(asker->ledger.booking, gpu,
								 gq_account_current));
	}
	return add_ceil(held, wanted) <= max;
}

static bool allocation_fits(const struct refusal *refusal)
{
	const struct process *asker =
		process_find_dead_or_alive(refusal->asker.pid, refusal->asker.start);
	const struct gpu *found = gpu_find(&refusal->gpu);
	const struct gq_gpu *gpu = found ? &found->ledger : NULL;
	size_t count;
	struct gq_account **accounts = user_accounts(refusal->user, 0, &count);
	bool fits = gpu && accounts &&
		    account_has_room(&machine, gpu, sub_floor(gpu->capacity, gpu->unowned), asker,
				     refusal->here);

	for (size_t i = 0;
	     fits && refusal->user->rights.mode == GQ_MODE_ENFORCE && accounts[i] != &machine;
	     i++) {
		const struct gq_quota *quota = &accounts[i]->quota;

		fits = account_has_room(accounts[i], gpu, gq_quota_on_gpu(quota, gpu->capacity).max,
					asker, refusal->here) &&
		       account_has_room(accounts[i], GQ_ALL_GPUS, quota->total.max, asker,
					refusal->total);
	}
	free(accounts);
	return fits;
}

/* Returns the person of a job that the planner would start, such as @only if given; or NULL. */
static const struct user *plan_starts(struct job *only)
{
	const struct user *user = NULL;
	struct plan_input input;

	if (!plan_input_suppose(&input, only) && gq_plan(&input.plan))
		for (size_t i = 0; !user && i < input.plan.job_count; i++)
			if (input.plan.jobs[i].outcome == GQ_START &&
			    (!only || input.jobs[i] == only))
				user = job_person(input.jobs[i]);
	plan_input_release(&input);
	return user;
}

/* Returns who would have their way now: the user of @refusal, or with NULL, of any waiting job. */
static const struct user *need_is_met(const struct refusal *refusal)
{
	if (!refusal)
		return plan_starts(NULL);
	if (refusal->request.count)
		return plan_starts(&(struct job){
			.state = JOB_NEW, .user = refusal->user, .request = refusal->request });
	return allocation_fits(refusal) ? refusal->user : NULL;
}

static void job_suppose(struct job *job, bool gone)
{
	const struct gq_member *member;

	job->termination.supposed_gone = gone;
	list_for_each(member, &job->account.members, node)
		process_of_member(member)->termination.supposed_gone = gone;
}

static void unit_suppose(const struct idle_unit *unit, bool gone)
{
	if (unit->job)
		job_suppose(unit->job, gone);
	else
		unit->termination->supposed_gone = gone;
}

/* With @gone, supposes gone exactly what is on its way out. Without, supposes nothing gone. */
static void leaving_suppose(bool gone)
{
	struct process *process;
	struct job *job;

	list_for_each(process, &processes, node)
		process->termination.supposed_gone =
			gone && ((process->dead && !process->leftover.measured) ||
				 (process->termination.since && !terminate_is_futile(process)));
	list_for_each(job, &jobs, node) {
		job->termination.supposed_gone = false;
		if (gone && job->state == JOB_ENDING)
			job_suppose(job, true);
	}
}

static bool is_due(const struct termination *termination)
{
	return termination->idle.at && gq_now_ms() >= termination->idle.ends_at;
}

bool idle_need_will_be_met(const struct process *asker, unsigned int device, uint64_t bytes)
{
	struct process *process;
	struct refusal refusal;
	struct job *job;
	bool met;

	if (!had_candidates || !allocation_describe(asker, device, bytes, &refusal))
		return false;
	leaving_suppose(true);
	met = allocation_fits(&refusal);
	list_for_each(process, &processes, node)
		if (process != asker && is_due(&process->termination))
			process->termination.supposed_gone = true;
	list_for_each(job, &jobs, node)
		if (&job->termination.idle != idle_warning_of(asker) && is_due(&job->termination))
			job_suppose(job, true);
	met = !met && allocation_fits(&refusal);
	leaving_suppose(false);
	return met;
}

/* Does what idle_need_choose() does, for one need that is not met yet. @units are in order. */
static size_t units_choose(const struct refusal *refusal, struct idle_unit *units, size_t count,
			   const struct user **needy)
{
	size_t chosen = 0;

	for (size_t i = 0; i < count; i++)
		unit_suppose(&units[i], true);
	if (!need_is_met(refusal))
		return 0;
	/* Each unit is spared if the rest will do, beginning with the least idle. */
	for (size_t i = count; i--;) {
		unit_suppose(&units[i], false);
		if (!need_is_met(refusal))
			unit_suppose(&units[i], true);
	}
	*needy = need_is_met(refusal);
	for (size_t i = 0; *needy && i < count; i++)
		if (units[i].termination->supposed_gone)
			units[chosen++] = units[i];
	return chosen;
}

static int unit_compare(const void *left, const void *right)
{
	const struct idle_unit *a = left, *b = right;

	return (a->quiet_ms < b->quiet_ms) - (a->quiet_ms > b->quiet_ms);
}

static bool any_job_waits(void)
{
	const struct job *job;

	list_for_each(job, &jobs, node)
		if (job_waits(job))
			return true;
	return false;
}

size_t idle_need_choose(struct idle_unit *units, size_t count, const struct user **needy)
{
	size_t chosen = 0;

	chosen_for = NULL;
	had_candidates = count;
	if (gq_now_ms() < paused_until || queue_is_starting())
		return 0;
	if (count)
		qsort(units, count, sizeof(*units), unit_compare);
	if (count && any_job_waits()) {
		leaving_suppose(true);
		if (!need_is_met(NULL))
			chosen = units_choose(NULL, units, count, needy);
	}
	for (struct refusal *refusal = refusals; !chosen && refusal < refusals + REFUSALS_MAX;
	     refusal++) {
		if (!refusal->at)
			continue;
		leaving_suppose(true);
		/* Once there has been room, whoever takes it has not been refused. */
		if (gq_now_ms() - refusal->at > REFUSAL_MS || need_is_met(refusal))
			refusal->at = 0;
		else if (count)
			chosen = units_choose(refusal, units, count, needy);
		if (chosen)
			chosen_for = refusal;
	}
	leaving_suppose(false);
	return chosen;
}

void idle_need_serve(void)
{
	paused_until = gq_now_ms() + PAUSE_MS;
	if (!chosen_for)
		return;
	/* The next try may come from another process, which would seem to be in this one's way. */
	chosen_for->at = 0;
	chosen_for->served_at = gq_now_ms();
}
