/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/reconcile.h"
#include "core/protocol/messages.h"

#include <errno.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "ctl/daemon/measure/leftover.h"
#include "ctl/daemon/measure/overhead.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/nvml/warnings.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/owner/ownerless.h"

#define RECHECK_MS 10000
#define DUE_SOON_MS 500

static struct {
	int64_t begun_at;
	uint64_t latest_start;       /* NVML cannot mean a process that started later */
	uint64_t judged_start;       /* the @latest_start of the last sample that came back */
	bool known[SAMPLE_USES_MAX]; /* at each pid's first use: the ledger has the pid */
} pass;

void reconcile_begin(void)
{
	struct process *process;

	pass.begun_at = gq_now_ms();
	pass.latest_start = gq_task_start_now();
	list_for_each(process, &processes, node)
		if (!process->dead)
			overhead_sample_begin(process);
	leftovers_sample_begin();
}

static void warnings_find(const struct sample *sample)
{
	for (unsigned int i = 0; i < sample->gpu_count; i++) {
		const struct sample_gpu *gpu = &sample->gpus[i];

		if (gpu->mig)
			nvml_warnings_add("GPU %u is in MIG mode, " ONLY_HOOKED " on its instances",
					  i);
		else if (gpu->fault)
			nvml_warnings_add("%s", nvml_fault_text(gpu, (int)i).text);
	}
	for (unsigned int i = 0; i < sample->use_count; i++)
		if (sample->uses[i].bytes == SAMPLE_NO_FIGURE)
			nvml_warnings_add("NVML gives no sizes on GPU %u, " ONLY_HOOKED " there",
					  sample->uses[i].gpu);
}

static bool has_context(const struct process *process)
{
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (process->overhead.on[i].contexts && !process->overhead.on[i].context_pending &&
		    gpu_of(&process->ledger.usages[i])->listed)
			return true;
	return false;
}

/*
 * Ends the processes that have been disconnected for too long, and marks the uses of all others as
 * known. Returns false if NVML ought to list some of our processes, and lists none of them.
 */
static bool processes_match(const struct sample *sample)
{
	bool expected = false, found = false;
	struct process *process, *next;

	memset(pass.known, 0, sample->use_count);
	list_for_each_safe(process, next, &processes, node) {
		unsigned int count;
		const struct sample_use *use = sample_find(sample, process->task.pid, &count);

		if (process->dead)
			continue;
		if (process_is_overdue(process, pass.begun_at)) {
			if (!count || use->bytes != SAMPLE_NO_FIGURE) {
				process_end(process);
				continue;
			}
			/* NVML lists the process without a size, so our figures must stay. */
			process->rejoin_deadline = gq_now_ms() + RECHECK_MS;
		}
		if (count)
			pass.known[use - sample->uses] = true;
		if (process->peer && process->overhead.open && has_context(process)) {
			expected = true;
			found |= count;
		}
	}
	return found || !expected;
}

static bool use_is_unknown(const struct sample *sample, unsigned int i)
{
	return !pass.known[i] && (!i || sample->uses[i - 1].pid != sample->uses[i].pid);
}

static void missing_pids_note(const struct sample *sample)
{
	bool missing = false;
	struct gq_task stat;

	for (unsigned int i = 0; i < sample->use_count; i++) {
		const struct sample_use *use = &sample->uses[i];

		if (use_is_unknown(sample, i))
			missing = gq_task_stat(use->pid, &stat) == -ESRCH || stat.state == 'Z';
		else if (pass.known[i])
			missing = false;
		if (missing)
			ownerless_add(use);
	}
}

static void mps_server_note(const struct sample *sample, pid_t pid)
{
	unsigned int count;

	nvml_warnings_add(
		"pid %d is an MPS server, which is not charged; its clients are, as far as "
		"the shim or NVML sees them",
		pid);
	for (const struct sample_use *use = sample_find(sample, pid, &count); count--; use++) {
		struct gpu *gpu = gpu_find(&sample->gpus[use->gpu].device.uuid);

		if (gpu)
			gpu->has_mps_server = true;
	}
}

static void untracked_add(const struct sample *sample, pid_t pid)
{
	struct gq_origin origin;
	struct process *process;
	struct gq_task stat;
	struct user *user;
	struct job *job;
	uid_t uid;

	if (gq_task_real_uid(pid, &uid) || uid == GQ_NO_ID || gq_task_stat(pid, &stat) ||
	    stat.start > pass.latest_start)
		return;
	if (gq_is_mps_server(stat.command)) {
		mps_server_note(sample, pid);
		return;
	}
	/* After a shortage, the next sample brings another try. */
	if (owner_read_origin(pid, &origin) || owner_find_user(pid, uid, &origin, &user) ||
	    owner_find_job(pid, &origin, &job))
		return;
	if (process_add(pid, stat.start, user, job, origin.container, &process))
		return;
	overhead_sample_begin(process);
	/* An older process had the pid at the last sample, when nothing ownerless was under it. */
	if (stat.start >= pass.judged_start)
		process->unchecked_at = gq_now_ms();
}

static bool is_listed(const struct process *process)
{
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (process->overhead.on[i].lists)
			return true;
	return false;
}

/*
 * Updates how much of each GPU's memory belongs to no process. The processes own the larger of
 * NVML's sum and the ledger's, because NVML's lists leave out some memory, such as managed memory.
 */
static void unowned_count(const struct sample *sample)
{
	uint64_t listed[GQ_GPUS_MAX] = { 0 };
	struct gpu *gpus[GQ_GPUS_MAX];
	const struct process *process;

	list_for_each(process, &processes, node) {
		unsigned int count;
		const struct sample_use *use = sample_find(sample, process->task.pid, &count);

		for (; !process->dead && count--; use++)
			listed[use->gpu] += use->bytes == SAMPLE_NO_FIGURE ? 0 : use->bytes;
		for (unsigned int i = 0; process->dead && i < process->ledger.device_count; i++) {
			const struct gq_gpu_usage *usage = &process->ledger.usages[i];

			if (gpu_is_placeable(gpu_of(usage)))
				listed[gpu_of(usage)->index] += usage->overhead;
		}
	}
	for (unsigned int i = gpus_list(gpus); i--;)
		if (gpu_is_placeable(gpus[i]))
			gpu_update_unowned(gpus[i],
					   max_u64(listed[gpus[i]->index],
						   gq_account_current(&machine, &gpus[i]->ledger)));
}

void reconcile_end(const struct sample *whole)
{
	static struct sample rest; /* the part of @whole that living processes can own */
	const struct sample *sample = &rest;
	struct process *process, *next;
	pid_t ownerless;
	bool foreign;

	warnings_find(whole);
	memcpy(&rest, whole, sample_size(whole));
	leftovers_sample_end(&rest);
	ownerless = ownerless_take(&rest);
	/* We warn only now, because a pid that is missing once may just have died. */
	if (ownerless)
		nvml_warnings_add(
			"NVML lists pids that cannot be seen from here, such as %d, so their "
			"memory is not charged; they have ended, or are outside this "
			"container; " GQ_MESSAGE_FUSER,
			ownerless);
	sample_pack(&rest);
	/*
	 * Older drivers give the host's pids even inside a container, and such a pid can equal one
	 * of ours by chance.
	 */
	foreign = !processes_match(sample) && ownerless;
	missing_pids_note(sample);
	/*
	 * A recent peak counts with the overhead of its time, so observe before and after a change.
	 */
	users_observe();
	for (unsigned int i = 0; i < sample->use_count && !foreign; i++)
		if (use_is_unknown(sample, i))
			untracked_add(sample, sample->uses[i].pid);

	list_for_each_safe(process, next, &processes, node) {
		if (process->dead)
			continue;
		overhead_sample_end(process, sample);
		if (!process->tracked && (foreign || !is_listed(process)))
			process_end(process);
	}
	users_observe();
	unowned_count(sample);
	pass.judged_start = pass.latest_start;
	ownerless_check();
}

void reconcile_tick(void)
{
	struct process *process, *next;
	int64_t now = gq_now_ms();
	static int64_t ticked_at;

	/* We have only just started, or have not been running. */
	if (now - ticked_at > PROCESS_REJOIN_MS / 2)
		processes_delay_rejoin();
	ticked_at = now;
	list_for_each_safe(process, next, &processes, node) {
		struct gq_task stat;

		if (!process->tracked || process->peer)
			continue;
		/*
		 * After a restart all are disconnected, and reading /proc would delay their
		 * joins.
		 */
		if (!process->activity.stopped_at &&
		    process_rejoin_deadline(process) - now > DUE_SOON_MS)
			continue;
		/* A stopped process cannot rejoin, and NVML may not be there to speak for it. */
		if (gq_is_shortage(gq_task_stat(process->task.pid, &stat)) ||
		    gq_task_is_stopped(&stat))
			process->rejoin_deadline = now + PROCESS_REJOIN_MS;

		/*
		 * We prefer to let a sample end the process, and charge what is left in one step.
		 */
		if (process_is_overdue(process, now) && !sampler_is_coming(sampler_request(0)))
			process_end(process);
	}
}
