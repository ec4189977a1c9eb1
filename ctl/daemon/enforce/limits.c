/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/limits.h"

#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/grant_end.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/limits_file.h"

static bool outdated;

/* Returns the GPUs on which a claim holds @process. */
static gq_gpu_mask claimed_gpus(const struct process *process)
{
	const struct job *booked = job_with_booking(process->job);

	if (process->user->rights.mode == GQ_MODE_OFF)
		return 0;
	/* A job's booked GPUs are exempt: what it left unused there would not become room. */
	return process->user->claimed & ~(booked ? job_gpus(booked) : 0);
}

/* Holds @process to its peak on each GPU that is claimed from its user, and frees it elsewhere. */
static void claims_enforce(struct process *process)
{
	struct gq_process *ledger = &process->ledger;
	gq_gpu_mask gpus = claimed_gpus(process);

	for (unsigned int i = 0; ledger->page && i < ledger->device_count; i++) {
		struct gq_gpu_usage *usage = &ledger->usages[i];
		bool claimed = gpus & gq_gpu_bit(gpu_of(usage)->index);

		if (claimed && !usage->claimed) {
			gq_process_drain(ledger, i);
			usage->ceiling = process_peak(process, i);
		}
		usage->claimed = claimed;
	}
}

/* Returns the flags that tell the shim what it may do by itself, should we go down. */
static uint64_t page_flags(const struct process *process)
{
	const struct gq_process *ledger = &process->ledger;
	uint64_t flags = limits_file_flags(&process->user->rights, process_unified(process));

	if (doubt_waits(process->user))
		flags |= GQ_PAGE_IN_DOUBT | GQ_PAGE_SHARED;
	for (size_t i = 0; i < ledger->member_count; i++) {
		const struct gq_account *account = ledger->members[i].account;

		if (gq_quota_is_unlimited(&account->quota))
			continue;
		if (account != &ledger->self)
			flags |= GQ_PAGE_SHARED;
		if (gq_account_is_over(account, ledger))
			flags |= GQ_PAGE_OVER;
	}
	for (unsigned int i = 0; i < ledger->device_count; i++)
		if (ledger->usages[i].issued && gpu_access_is_barred(process, i))
			flags |= GQ_PAGE_OVER;
	return flags;
}

size_t limits_count_sharers(void)
{
	const struct process *process;
	size_t count = 0;

	list_for_each(process, &processes, node) {
		uint64_t flags = process->tracked ? page_flags(process) : 0;

		count += flags & (GQ_PAGE_SHARED | GQ_PAGE_GPU_COUNT) &&
			 !(flags & (GQ_PAGE_UNENFORCED | GQ_PAGE_DENY));
	}
	return count;
}

void limits_enforce_process(struct process *process)
{
	grant_end_apply(process);
	gpu_access_enforce(process);
	claims_enforce(process);
	gq_process_enforce(&process->ledger);
	if (process->ledger.page)
		gq_page_flags_set(process->ledger.page, page_flags(process));
}

void limits_enforce(const struct user *user)
{
	struct process *process;

	list_for_each(process, &processes, node)
		if (!user || process->user == user)
			limits_enforce_process(process);
}

void limits_apply_policy(const struct user *user)
{
	struct process *process;
	struct job *job;

	list_for_each(job, &jobs, node) {
		if (user && job_person(job) != user)
			continue;
		if (job_link_booking(job))
			log_line("out of memory: job %s keeps its old accounts", job_name(job).str);
		grant_end_check_job(job);
	}
	list_for_each(process, &processes, node)
		if ((!user || user_person(process->login) == user) &&
		    process_assign_accounts(process, process->login))
			log_line("out of memory: pid %d keeps its old limits", process->task.pid);
	limits_enforce(user);
	on_room_changed();
}

/* A stand-in for the process is put in its accounts for a moment, so that the same rules apply. */
int limits_preview(struct user *login, struct job *job, const struct gpu *gpu, uint64_t *max,
		   uint64_t *room)
{
	struct process process = { .job = job, .cap = GQ_UNLIMITED };
	struct gq_process *ledger = &process.ledger;
	bool barred;
	int ret;

	gq_process_init(ledger);
	gq_process_add_usage(ledger, &gpu->ledger);
	ret = process_assign_accounts(&process, login);
	if (ret)
		return ret;
	grant_end_preview(&process);
	ledger->usages[0].claimed = claimed_gpus(&process) & gq_gpu_bit(gpu->index);
	barred = !ledger->unenforced && gpu->index >= 0 &&
		 (gpu_closed_by(gpu) || gpu_access_is_barred(&process, 0));

	*max = gq_process_max(ledger, 0);
	*room = barred || policy_is_unusable() ? 0 : gq_process_room(ledger, 0).left;
	gq_process_release(ledger);
	return 0;
}

void limits_outdate(void)
{
	outdated = true;
}

void limits_tick(void)
{
	if (outdated)
		limits_enforce(NULL);
	outdated = false;
}
