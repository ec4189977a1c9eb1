/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/process.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/ledger/peaks.h"
#include "core/os/clock.h"
#include "core/os/task.h"
#include "core/protocol/notice.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/policy/current.h"

#define DELAY_MAX_MS 60000

struct list processes = LIST_INIT(processes);
static int64_t delayed_at; /* see processes_delay_rejoin() */
static void *by_task;      /* a tsearch() tree of every process's @task */

static int task_compare(const void *left, const void *right)
{
	const struct pidwatch *a = left, *b = right;

	if (a->pid != b->pid)
		return a->pid > b->pid ? 1 : -1;
	return (a->start > b->start) - (a->start < b->start);
}

struct process *process_find_dead_or_alive(pid_t pid, uint64_t start)
{
	struct pidwatch wanted = { .pid = pid, .start = start };
	struct pidwatch **found = tfind(&wanted, &by_task, task_compare);

	return found ? container_of(*found, struct process, task) : NULL;
}

struct process *process_find(pid_t pid, uint64_t start)
{
	struct process *process = process_find_dead_or_alive(pid, start);

	return process && !process->dead ? process : NULL;
}

/*
 * Writes what is issued on @device to the roster. The ledger calls this before any reply tells
 * it.
 */
static void issued_write(struct gq_process *ledger, unsigned int device)
{
	struct process *process = container_of(ledger, struct process, ledger);
	const struct gq_gpu_usage *usage = &ledger->usages[device];
	uint64_t bytes = usage->issued + usage->overhead;
	uint32_t *cell = &process->issued_cells[device];

	if (*cell) {
		roster_at(*cell)->issued.bytes = bytes;
	} else if (bytes && process->cell) {
		*cell = roster_add(&(union roster_record){
			.issued = { .type = ROSTER_ISSUED,
				    .pid = process->task.pid,
				    .start = process->task.start,
				    .uid = process->login->identity.user.id,
				    .gpu_index = gpu_of(usage)->index,
				    .job_id = process->job ? process->job->id : 0,
				    .bytes = bytes,
				    .gpu_uuid = gpu_of(usage)->uuid,
				    .gpu_capacity = usage->gpu->capacity } });
		process->asked |= UINT64_C(1) << device;
	}
}

int process_assign_accounts(struct process *process, struct user *login)
{
	struct user *user = user_person(login);
	struct gq_limit *own = &process->ledger.self.quota.total;
	struct job *booked = job_with_booking(process->job), *job;
	struct gq_account **accounts;
	size_t depth = 0, count;
	int ret;

	for (job = process->job; job; job = job->parent)
		depth++;
	accounts = user_accounts(user, depth, &count);
	if (!accounts)
		return -ENOMEM;
	depth = 0;
	for (job = process->job; job; job = job->parent)
		accounts[depth++] = &job->account;
	ret = gq_process_set_accounts(&process->ledger, accounts, count);
	free(accounts);
	if (ret)
		return ret;
	process->ledger.booking = booked ? &booked->booking : NULL;
	process->grant.applied = false;
	process->login = login;
	process->user = user;
	process->ledger.unenforced = user->rights.mode != GQ_MODE_ENFORCE;
	process->ledger.unrecorded = process->job && process->job->request.trial;
	process->ledger.self.quota = user->rights.process;
	/*
	 * The daemon does not know the job if its keeper was killed, or if the roster missed its
	 * start. The job's cap then still holds for this process by itself.
	 */
	if ((!process->job || !job_has_started(process->job)) &&
	    process->cap < (process->ledger.unenforced ? GQ_UNLIMITED : own->max))
		*own = (struct gq_limit){ process->cap, 0, GQ_SCOPE_JOB, false };
	return 0;
}

int process_set_user(struct process *process, struct user *user)
{
	int ret = process_assign_accounts(process, user);

	if (!ret)
		roster_at(process->cell)->process.uid = user->identity.user.id;
	return ret;
}

uint64_t process_peak(const struct process *process, unsigned int device)
{
	struct gq_page *page = process->ledger.page;
	uint64_t peak =
		page ? min_u64(gq_peek(page->devices[device].peak), GQ_PROCESS_BYTES_MAX) : 0;

	return max_u64(max_u64(peak, process->overhead.on[device].peak),
		       gq_usage_current(&process->ledger, device));
}

uint64_t process_take_recent_peak(struct process *process, unsigned int device,
				  enum peak_reader reader)
{
	struct gq_page *page = process->ledger.page;
	uint64_t *unread = process->recent_peaks[device], peak;

	if (page && gq_peek(page->devices[device].recent_peak)) {
		peak = atomic_exchange(&page->devices[device].recent_peak, 0);
		for (int i = 0; i < PEAK_READERS; i++)
			unread[i] = max_u64(unread[i], peak);
	}
	peak = unread[reader];
	unread[reader] = 0;
	return peak;
}

static void gpus_put(const struct gq_gpu_usage *usages, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		gpu_put(gpu_of(&usages[i]));
}

/* Takes over @page and the references to the GPUs in @usages, and lets go of the old ones. */
static void usages_replace(struct process *process, const struct gq_gpu_usage *usages,
			   unsigned int count, struct gq_page *page)
{
	struct gq_process *ledger = &process->ledger;
	uint32_t old_cells[GQ_DEVICES_MAX];

	if (ledger->page)
		munmap(ledger->page, GQ_PAGE_SIZE);
	gpus_put(ledger->usages, ledger->device_count);
	gq_process_set_usages(ledger, usages, count, page);

	/* Add the new records first: if we die in between, too much is charged, not too little. */
	memcpy(old_cells, process->issued_cells, sizeof(old_cells));
	memset(process->issued_cells, 0, sizeof(old_cells));
	process->asked = 0;
	for (unsigned int i = 0; i < count; i++)
		issued_write(ledger, i);
	for (unsigned int i = 0; i < GQ_DEVICES_MAX; i++)
		roster_remove(&old_cells[i]);
	on_figures_changed();
}

int process_set_usages(struct process *process, const struct gq_wire_device *devices,
		       unsigned int count, struct gq_page *page)
{
	struct gq_gpu_usage usages[GQ_DEVICES_MAX];
	uint64_t total = 0;

	for (unsigned int i = 0; i < count; i++)
		total = add_ceil(total, add_ceil(devices[i].charged, devices[i].overhead));
	if (total > GQ_PROCESS_BYTES_MAX)
		return -ERANGE;

	for (unsigned int i = 0; i < count; i++) {
		struct gpu *gpu = gpu_get(&devices[i]);

		if (!gpu) {
			gpus_put(usages, i);
			return -ENOSPC;
		}
		usages[i] = (struct gq_gpu_usage){ .gpu = &gpu->ledger,
						   .issued = devices[i].charged,
						   .overhead = devices[i].overhead };
	}
	/*
	 * A process that joins for the first time, with nothing, has only just opened the
	 * driver.
	 */
	if (page && !total && !process->ledger.device_count && !process->leftover.opened) {
		process->leftover.opened = gq_task_start_now();
		process_record_program(process);
	}
	/* The old page is about to go, and its recent peak with it. */
	if (process->ledger.page)
		gq_account_observe(&process->user->account);
	usages_replace(process, usages, count, page);
	return 0;
}

int process_usage_on(struct process *process, const struct gq_wire_device *device)
{
	struct gq_process *ledger = &process->ledger;
	struct gpu *gpu;

	for (unsigned int i = 0; i < ledger->device_count; i++)
		if (gq_uuid_equal(&gpu_of(&ledger->usages[i])->uuid, &device->uuid))
			return (int)i;
	gpu = ledger->device_count < GQ_DEVICES_MAX ? gpu_get(device) : NULL;
	if (!gpu)
		return -ENOSPC;
	gq_process_add_usage(ledger, &gpu->ledger);
	return (int)ledger->device_count - 1;
}

void process_end(struct process *process)
{
	static const struct gq_gpu_usage none;

	if (!process->dead)
		on_process_ending(process);
	usages_replace(process, &none, 0, NULL);
	gq_process_release(&process->ledger);
	job_put(process->job);
	roster_remove(&process->program_cell);
	roster_remove(&process->cell);
	pidwatch_stop(&process->task);
	if (process_find_dead_or_alive(process->task.pid, process->task.start) == process)
		tdelete(&process->task, &by_task, task_compare);
	pidwatch_stop(&process->leftover.watch);
	free(process->leftover.survivors);
	list_del(&process->node);
	free(process);
	on_room_changed();
}

static void process_died(struct pidwatch *task)
{
	on_process_died(container_of(task, struct process, task));
}

int process_add_dead_or_alive(pid_t pid, uint64_t start, struct user *user, struct job *job,
			      const char *container, struct process **added)
{
	struct process *process = calloc(1, sizeof(*process));
	struct pidwatch **node;
	int ret;

	if (!process)
		return -ENOMEM;
	gq_process_init(&process->ledger);
	process->ledger.changed = issued_write;
	process->job = job_get(job);
	gq_format(process->container, sizeof(process->container), "%s", container);
	process->cap = GQ_UNLIMITED;
	process->grant.term = (struct grant_term){ gq_task_start_time(start), policy_edition() };
	list_init(&process->leftover.watch.polled);
	process_disconnect(process);
	list_add(&processes, &process->node);

	process->dead =
		pidwatch_start(&process->task, pid, start, user->identity.user.id, process_died);
	node = tsearch(&process->task, &by_task, task_compare);
	/* All that /proc hides have a start of 0, so a dead process can have the same key. */
	if (node && !process->dead)
		*node = &process->task;
	ret = node ? process_assign_accounts(process, user) : -ENOMEM;
	if (ret) {
		process_end(process);
		return ret;
	}
	on_process_added(process);
	*added = process;
	return 0;
}

int process_add(pid_t pid, uint64_t start, struct user *user, struct job *job,
		const char *container, struct process **added)
{
	int ret = process_add_dead_or_alive(pid, start, user, job, container, added);

	if (ret || !(*added)->dead)
		return ret;
	process_end(*added);
	return -ESRCH;
}

void process_record_program(const struct process *process)
{
	struct roster_program *record = &roster_at(process->program_cell)->program;

	record->image = process->leftover.image;
	record->own_image = process->leftover.own_image;
	record->opened = process->leftover.opened;
	memcpy(record->command, process->command, sizeof(record->command));
}

void process_describe(struct process *process, const struct gq_task *stat)
{
	memcpy(process->command, stat->command, sizeof(process->command));
	if (stat->image) {
		process->leftover.image = stat->image;
		process->leftover.own_image = stat->randomized && !stat->forked;
	}
	process_record_program(process);
}

static void record_add(struct process *process)
{
	union roster_record record = { .process = { .type = ROSTER_PROCESS,
						    .pid = process->task.pid,
						    .start = process->task.start,
						    .uid = process->login->identity.user.id,
						    .job_id =
							    process->job ? process->job->id : 0 } };

	if (process->cell)
		return;
	process->cell = roster_add(&record);
	process->program_cell =
		roster_add(&(union roster_record){ .program = { .type = ROSTER_PROGRAM,
								.pid = process->task.pid,
								.start = process->task.start } });
	process_record_program(process);
}

void process_track(struct process *process)
{
	record_add(process);
	process->tracked = true;
	process_record_termination(process);
}

void process_record_termination(const struct process *process)
{
	roster_at(process->cell)->process.signalled = termination_stamp(&process->termination);
}

void process_record_grant(const struct process *process)
{
	struct roster_process *record = &roster_at(process->cell)->process;

	/* The end goes last, because without it the next daemon notes the peak again. */
	record->grant_since = process->grant.term.since;
	record->grant_peak = process->grant.peak;
	atomic_signal_fence(memory_order_release);
	record->grant_ended = process->grant.ended;
}

void process_set_dead(struct process *process)
{
	unsigned int count = process->ledger.device_count;
	struct gq_gpu_usage usages[GQ_DEVICES_MAX];

	/* The daemon before us has told of the end of a process that we never saw alive. */
	if (!process->dead)
		on_process_ending(process);
	for (unsigned int i = 0; i < count; i++) {
		usages[i] =
			(struct gq_gpu_usage){ .gpu = process->ledger.usages[i].gpu,
					       .overhead = gq_usage_current(&process->ledger, i) };
		gpu_of(&usages[i])->refs++;
		process->overhead.on[i].peak = usages[i].overhead;
	}
	process->dead = true;
	process->tracked = false;
	process->leftover.job_id = process->job ? process->job->id : 0;
	process_disconnect(process);
	pidwatch_stop(&process->task);
	record_add(process);
	usages_replace(process, usages, count, NULL);
}

void process_set_job(struct process *process, struct job *job)
{
	struct job *unused = process->job;

	if (job == process->job)
		return;
	process->job = job_get(job);
	if (process_assign_accounts(process, process->login)) {
		process->job = unused;
		unused = job;
	}
	job_put(unused);
}

void process_tell(struct process *process, const char *text)
{
	if (process->ledger.page)
		gq_notice_post(process->ledger.page, &process->notices, text);
}

void process_disconnect(struct process *process)
{
	process->peer = NULL;
	process->disconnected_at = gq_now_ms();
	process->rejoin_deadline = process->disconnected_at + PROCESS_REJOIN_MS;
}

bool process_is_unconfirmed(const struct process *process)
{
	if (process->dead)
		return !process->leftover.measured &&
		       gq_now_ms() - process->disconnected_at < PARK_MS / 2;
	return process->tracked && !process->peer &&
	       gq_now_ms() - process->disconnected_at < PROCESS_REJOIN_MS + 2 * PARK_MS;
}

void processes_delay_rejoin(void)
{
	delayed_at = gq_now_ms();
}

/* Only a process from the roster has no page. */
int64_t process_rejoin_deadline(const struct process *process)
{
	uint64_t delayed = min_u64(delayed_at, process->disconnected_at + DELAY_MAX_MS);

	return (int64_t)max_u64(process->rejoin_deadline,
				process->ledger.page ? 0 : delayed + PROCESS_REJOIN_MS);
}

bool process_is_overdue(const struct process *process, int64_t when)
{
	return process->tracked && !process->peer && when >= process_rejoin_deadline(process);
}

bool any_process_is_tracked(void)
{
	struct process *process;

	list_for_each(process, &processes, node)
		if (process->tracked)
			break;
	return process;
}
