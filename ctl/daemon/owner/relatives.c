/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/owner/relatives.h"

#include <errno.h>
#include <stdlib.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/state/process.h"

/*
 * Readings may be far apart, and work that is recent would be lost in the average. So what was done
 * since the last reading is taken to have been done within this time, and to go on.
 */
#define SPAN_MAX_MS 30000

struct entry {
	pid_t pid, parent;
	uint64_t start, cpu, reaped_cpu; /* as in struct gq_task */
	int64_t active_at;               /* when it or a descendant last worked, or 0 */
	uint32_t turns;                  /* as in struct gq_thread_use, or 0 if not read */
	bool forked;                     /* as in struct gq_task */
	bool running;                    /* it runs, or waits only for a processor or a disk */
	bool watched;                    /* it is a process in the ledger, or a job's keeper */
	bool relative;                   /* it is watched, or descends from one that is */
	uint32_t cell;                   /* of its record in the roster, or 0 */
};

struct reading {
	struct entry *entries; /* by pid */
	size_t count, room;
	int64_t at; /* 0 if there is no reading */
	int error;  /* a shortage, which may have hidden some */
};

static struct reading last;

static int entry_compare(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	return (a->pid > b->pid) - (a->pid < b->pid);
}

static struct entry *entry_find(const struct reading *reading, pid_t pid)
{
	if (!reading->count)
		return NULL;
	return bsearch(&(struct entry){ .pid = pid }, reading->entries, reading->count,
		       sizeof(struct entry), entry_compare);
}

/* Returns 0 or -ENOMEM. */
static int entry_append(struct reading *reading, struct entry entry)
{
	if (reading->count == reading->room) {
		size_t room = 2 * reading->room + 256;
		struct entry *grown = reallocarray(reading->entries, room, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		reading->entries = grown;
		reading->room = room;
	}
	reading->entries[reading->count++] = entry;
	return 0;
}

static void entry_add(void *arg, pid_t pid)
{
	struct reading *reading = arg;
	struct gq_task stat;
	int ret = gq_task_stat(pid, &stat);

	if (!ret)
		ret = entry_append(reading, (struct entry){ .pid = pid,
							    .parent = stat.parent,
							    .start = stat.start,
							    .cpu = stat.cpu,
							    .reaped_cpu = stat.reaped_cpu,
							    .forked = stat.forked,
							    .running = stat.state == 'R' ||
								       stat.state == 'D' });
	if (gq_is_shortage(ret))
		reading->error = ret;
}

/* Work in a job is work in the jobs around it too. */
static void job_mark(struct job *job, int64_t at)
{
	for (; job; job = job->parent)
		job->active_at = (int64_t)max_u64(job->active_at, at);
}

static void ancestry_mark(const struct reading *reading, struct entry *entry, int64_t at)
{
	for (; entry && entry->active_at < at; entry = entry_find(reading, entry->parent))
		entry->active_at = at;
}

/* The processes of a container or of a Slurm job descend from no keeper. */
static void origin_mark(pid_t pid, int64_t at)
{
	struct gq_origin origin;
	bool known = false;
	struct job *job;

	list_for_each(job, &jobs, node) {
		if (!job->container.token && !gq_job_slurm(job->id))
			continue;
		if (!known && owner_read_origin(pid, &origin))
			return;
		known = true;
		if (job->container.token ? job->container.token == origin.token :
					   gq_job_slurm(job->id) == origin.slurm)
			job_mark(job, at);
	}
}

/* Whether @entry is being fed, as a download is. Only what is known to be a relative is read. */
static bool entry_is_fed(const struct reading *now, struct entry *entry, const struct entry *old)
{
	if (!old || old->start != entry->start || !old->relative)
		return false;
	entry->turns = gq_task_main_thread(entry->pid).turns;
	return entry->turns && old->turns &&
	       gq_task_turns_are_work(entry->turns - old->turns, now->at - last.at);
}

static void entry_judge(const struct reading *now, struct entry *entry)
{
	const struct process *process = process_find(entry->pid, entry->start);
	const struct entry *old = entry_find(&last, entry->pid);
	uint64_t ticks = entry->reaped_cpu + (process ? 0 : entry->cpu);
	int64_t at = now->at;

	/* Of a process in the ledger we know more, and to the second. */
	if (process) {
		entry->watched = true;
		ancestry_mark(now, entry, process->activity.active_at);
		job_mark(process->job, process->activity.active_at);
	}
	/*
	 * On an overloaded machine or a slow disk, work gets next to no processor time. A first
	 * reading has nothing to compare with, so there it is enough to be running now.
	 */
	if ((!process && entry_is_fed(now, entry, old)) ||
	    (entry->running && (old ? old->running : !last.at))) {
		ancestry_mark(now, entry, now->at);
		origin_mark(entry->pid, now->at);
	}
	if (old && old->start == entry->start)
		ticks = sub_floor(ticks, old->reaped_cpu + (process ? 0 : old->cpu));
	if (!gq_task_cpu_is_work(ticks, (int64_t)min_u64(now->at - last.at, SPAN_MAX_MS)))
		return;
	/* Of a process in the ledger, only what its dead children did is left to count. */
	if (process && process->activity.reaped_cpu == entry->reaped_cpu)
		at = process->activity.reaped_at;
	ancestry_mark(now, entry, at);
	origin_mark(entry->pid, at);
}

static int64_t task_active_at(const struct reading *reading, pid_t pid, uint64_t start)
{
	const struct entry *entry = entry_find(reading, pid);

	return entry && entry->start == start ? entry->active_at : 0;
}

/* Returns the parent of @process if that has started it as a rank or a worker, or else NULL. */
static struct entry *leader_of(const struct reading *now, const struct process *process)
{
	const struct entry *own = entry_find(now, process->task.pid);
	struct entry *parent = own && !process->dead ? entry_find(now, own->parent) : NULL;
	struct gq_page *page = process->ledger.page;

	if (!parent || parent->pid == 1 || process->activity.abandoned_at)
		return NULL;
	if ((page && gq_peek(page->program.launch)) ||
	    (own->forked && !process->activity.detached) ||
	    process_find(parent->pid, parent->start))
		return parent;
	return NULL;
}

static void process_judge(const struct reading *now, struct process *process)
{
	const struct leftover *leftover = &process->leftover;
	struct activity *activity = &process->activity;
	struct entry *leader = leader_of(now, process);
	uint64_t at = max_u64(activity->relative_at,
			      task_active_at(now, process->task.pid, process->task.start));

	if (leader) {
		leader->watched = true;
		at = max_u64(at, leader->active_at);
	}
	for (size_t i = 0; i < leftover->survivor_count; i++)
		at = max_u64(at, task_active_at(now, leftover->survivors[i].pid,
						leftover->survivors[i].start));
	activity->relative_at = (int64_t)max_u64(at, process->job ? process->job->active_at : 0);
	activity->relatives_seen_at = now->at;
}

static void readings_compare(const struct reading *now)
{
	struct process *process;
	struct job *job;

	for (size_t i = 0; i < now->count; i++)
		entry_judge(now, &now->entries[i]);
	list_for_each(job, &jobs, node) {
		struct entry *keeper = entry_find(now, job->keeper.pid);

		if (keeper)
			keeper->watched = true;
		/* Whoever has started a job that we keep waiting has something left to do. */
		if (job_is_pending(job))
			ancestry_mark(now, keeper, now->at);
	}
	list_for_each(job, &jobs, node) {
		job_mark(job, task_active_at(now, job->keeper.pid, job->keeper.start));
		job->looked_at = now->at;
	}
	list_for_each(process, &processes, node)
		process_judge(now, process);
}

static bool is_relative(const struct reading *reading, const struct entry *entry)
{
	for (int depth = 0; entry && !entry->watched && depth < GQ_ANCESTORS_MAX; depth++)
		entry = entry_find(reading, entry->parent);
	return entry && entry->watched;
}

/* Without its record, all that a relative has ever done would be new work to the next daemon. */
static void reading_save(const struct reading *reading)
{
	for (struct entry *entry = reading->entries; entry < reading->entries + reading->count;
	     entry++) {
		entry->relative = is_relative(reading, entry);
		if (entry->relative && entry->cpu + entry->reaped_cpu)
			entry->cell = roster_add(&(union roster_record){
				.relative = { .type = ROSTER_RELATIVE,
					      .pid = entry->pid,
					      .start = entry->start,
					      .at = reading->at,
					      .cpu = entry->cpu,
					      .reaped_cpu = entry->reaped_cpu } });
	}
}

void relatives_restore(const union roster_record *records, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct roster_relative *record = &records[i].relative;
		struct entry entry = { .pid = record->pid,
				       .start = record->start,
				       .cpu = record->cpu,
				       .reaped_cpu = record->reaped_cpu };

		if (record->type == ROSTER_RELATIVE && !entry_append(&last, entry)) {
			last.entries[last.count - 1].cell = roster_add(&records[i]);
			last.at = (int64_t)min_u64(record->at, gq_now_ms());
		}
	}
	if (last.count)
		qsort(last.entries, last.count, sizeof(*last.entries), entry_compare);
}

void relatives_forget(void)
{
	for (size_t i = 0; i < last.count; i++)
		roster_remove(&last.entries[i].cell);
	free(last.entries);
	last = (struct reading){ 0 };
}

void relatives_look(void)
{
	struct reading now = { .at = gq_now_ms() };

	if (gq_task_each(entry_add, &now) || now.error || !now.count) {
		free(now.entries);
		return;
	}
	qsort(now.entries, now.count, sizeof(*now.entries), entry_compare);
	readings_compare(&now);
	relatives_forget();
	reading_save(&now);
	last = now;
}
