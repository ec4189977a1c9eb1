/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/idle/unit.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/queue/reclaim.h"

static bool is_on_gpu(const struct process *process)
{
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (activity_is_on(process, i))
			return true;
	return false;
}

/* Slurm has its own time limits, and may have suspended the job. */
static int64_t process_quiet_ms(const struct process *process)
{
	if (!gq_rights_end_idle(&process->user->rights) || job_slurm_id(process->job) ||
	    !gq_process_current(&process->ledger, GQ_ALL_GPUS) || terminate_is_futile(process))
		return -1;
	/* Only an event can warn it, and the admin has not said that this will do. */
	if (!process->tracked && gq_policy_untracked(policy_current()) != GQ_UNTRACKED_TERMINATE)
		return -1;
	return activity_surely_quiet_ms(process);
}

/* Each member's time takes in the work of the whole job, but not what NVML left in doubt. */
static int64_t job_quiet_ms(const struct job *job)
{
	const struct gq_member *member;
	int64_t least = GQ_NEVER;

	if (!gq_rights_end_idle(&job_person(job)->rights) || job_slurm_id(job) ||
	    booking_is_wanted(job))
		return -1;
	list_for_each(member, &job->account.members, node) {
		const struct process *process = process_of_member(member);
		int64_t ms;

		if (!is_on_gpu(process))
			continue;
		ms = process->user == job_person(job) ? activity_surely_quiet_ms(process) : -1;
		if (ms < least)
			least = ms;
	}
	return least == GQ_NEVER ? booking_quiet_ms(job) : least;
}

static bool job_is_unit(struct job *job)
{
	const struct gq_member *member;

	if (job_with_booking(job))
		return job_with_booking(job) == job;
	list_for_each(member, &job->account.members, node)
		if (process_of_member(member)->job == job)
			return reclaim_takes_with_job(process_of_member(member));
	return false;
}

struct idle_unit *idle_units_list(size_t *count)
{
	struct idle_unit *units =
		calloc(1 + list_length(&jobs) + list_length(&processes), sizeof(*units));
	struct process *process;
	struct job *job;

	if (!units)
		return NULL;
	*count = 0;
	list_for_each(job, &jobs, node) {
		if (job->state == JOB_RUNNING && job_is_unit(job))
			units[(*count)++] =
				(struct idle_unit){ job, NULL, job_person(job), &job->termination,
						    job_quiet_ms(job) };
		else
			job->termination.idle.at = 0;
	}
	list_for_each(process, &processes, node) {
		if (!process->termination.since && !reclaim_takes_with_job(process))
			units[(*count)++] = (struct idle_unit){ NULL, process, process->user,
								&process->termination,
								process_quiet_ms(process) };
		else
			process->termination.idle.at = 0;
	}
	return units;
}

const struct idle_warning *idle_warning_of(const struct process *process)
{
	for (const struct job *job = process->job; job; job = job->parent)
		if (job->termination.idle.at)
			return &job->termination.idle;
	return &process->termination.idle;
}

static const struct gq_account *account_of(const struct idle_unit *unit)
{
	return unit->job ? &unit->job->account : &unit->process->ledger.self;
}

uint64_t idle_unit_bytes(const struct idle_unit *unit)
{
	uint64_t bytes = gq_account_current(account_of(unit), GQ_ALL_GPUS);

	if (unit->job)
		bytes += gq_booking_unused(&unit->job->booking, GQ_ALL_GPUS, gq_account_current);
	return bytes;
}

bool idle_unit_has_known_rule(const struct idle_unit *unit)
{
	return user_is_certain(unit->job ? unit->job->user : unit->process->login);
}

bool idle_unit_is_in_reach(const struct idle_unit *unit)
{
	const struct gq_member *member;

	list_for_each(member, &account_of(unit)->members, node) {
		const struct process *process = process_of_member(member);

		if (process->activity.gpu_unclear ||
		    (process->tracked && !process->peer && !process->dead &&
		     !process->activity.stopped_at))
			return false;
	}
	return true;
}

bool idle_unit_has_worked(const struct idle_unit *unit, int64_t since)
{
	const struct gq_member *member;

	list_for_each(member, &account_of(unit)->members, node) {
		const struct activity *activity = &process_of_member(member)->activity;

		if (activity->gpu_busy)
			return activity->worked_at > since;
		if (activity->active_at > since || activity->relative_at > since)
			return true;
	}
	return unit->job && unit->job->active_at > since;
}

void idle_unit_tell(const struct idle_unit *unit, const char *text)
{
	const struct gq_member *member;
	bool printed = false;

	list_for_each(member, &account_of(unit)->members, node) {
		struct process *process = process_of_member(member);

		process->activity.disturbed_at = gq_now_ms();
		process_tell(process, text);
		printed = printed || (process->peer && !process->activity.stopped_at);
	}
	/* Mostly "run" has the same stderr. Where it has not, as in a notebook, nobody reads its
	 * own. */
	if (unit->job && !printed)
		job_tell(unit->job, text, true);
}
