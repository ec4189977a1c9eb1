/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/idle/clock.h"

#include <stdatomic.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/owner/relatives.h"

/* What has been quiet for less than this may have just launched a kernel, and is not kept. */
#define QUIET_MIN_MS 2000

/* Rounds up, so that no idle time is gained. */
static uint32_t seconds_of(int64_t at)
{
	return (uint32_t)((at + 999) / 1000);
}

static int64_t time_of(uint32_t seconds)
{
	return (int64_t)min_u64(seconds * UINT64_C(1000), gq_now_ms());
}

/* The times are stored first. Should we die midway, old counters only make more count as work. */
static void record_save(uint32_t *cell, const struct roster_idle *now)
{
	struct roster_idle *kept = &roster_at(*cell)->idle;

	if (!*cell) {
		*cell = roster_add(&(union roster_record){ .idle = *now });
		return;
	}
	kept->active_at = now->active_at;
	kept->unsure_at = now->unsure_at;
	atomic_signal_fence(memory_order_release);
	*kept = *now;
}

static void process_save(struct process *process)
{
	struct activity *activity = &process->activity;

	if (!process->tracked || process->dead ||
	    gq_now_ms() - activity->active_at < QUIET_MIN_MS) {
		roster_remove(&activity->cell);
		return;
	}
	record_save(&activity->cell, &(struct roster_idle){
					     .type = ROSTER_IDLE,
					     .pid = process->task.pid,
					     .start = process->task.start,
					     .active_at = seconds_of((int64_t)max_u64(
						     activity->active_at, activity->relative_at)),
					     .unsure_at = seconds_of(activity->unsure_at),
					     .looked_at = seconds_of(activity->looked_at),
					     .cpu_ns = activity->cpu_ns,
					     .held = activity->held,
					     .allocations = activity->allocations,
					     .main_us = activity->main.us,
					     .main_usual_us = activity->main_usual_us,
				     });
}

static void booking_save(struct job *job)
{
	if (!job->keeper.pid || booking_unused_ms(job) < QUIET_MIN_MS) {
		roster_remove(&job->use.cell);
		return;
	}
	record_save(&job->use.cell, &(struct roster_idle){
					    .type = ROSTER_IDLE,
					    .pid = job->keeper.pid,
					    .start = job->keeper.start,
					    .active_at = seconds_of(job->active_at),
					    .unsure_at = seconds_of(job->use.held_at),
				    });
}

static void warning_save(struct idle_warning *warning, pid_t pid, uint64_t start)
{
	roster_remove(&warning->cell);
	if (warning->at && pid)
		warning->cell = roster_add(
			&(union roster_record){ .warning = { .type = ROSTER_WARNING,
							     .pid = pid,
							     .start = start,
							     .seen_at = seconds_of(gq_now_ms()),
							     .when = warning->when,
							     .at = warning->at,
							     .ends_at = warning->ends_at,
							     .kill_ms = warning->kill_ms } });
}

void idle_clocks_save(void)
{
	struct process *process;
	struct job *job;

	list_for_each(process, &processes, node) {
		process_save(process);
		warning_save(&process->termination.idle,
			     process->activity.cell ? process->task.pid : 0, process->task.start);
	}
	list_for_each(job, &jobs, node) {
		booking_save(job);
		warning_save(&job->termination.idle, job->keeper.pid, job->keeper.start);
	}
}

void idle_clock_drop_process(struct process *process)
{
	roster_remove(&process->activity.cell);
	roster_remove(&process->termination.idle.cell);
}

void idle_clock_drop_job(struct job *job)
{
	roster_remove(&job->use.cell);
	roster_remove(&job->termination.idle.cell);
}

static void process_restore(struct process *process, const struct roster_idle *record)
{
	struct activity *activity = &process->activity;

	activity->active_at = activity->worked_at = time_of(record->active_at);
	activity->unsure_at = time_of(record->unsure_at);
	activity->looked_at = time_of(record->looked_at);
	activity->cpu_ns = record->cpu_ns;
	activity->held = record->held;
	activity->allocations = record->allocations;
	activity->main = (struct gq_thread_use){ .us = record->main_us };
	activity->disturbed_at = gq_now_ms();
	activity->main_usual_us = record->main_usual_us;
	activity->working = false;
}

static struct job *job_kept_by(pid_t pid, uint64_t start)
{
	struct job *job;

	list_for_each(job, &jobs, node)
		if (job->keeper.pid == pid && job->keeper.start == start)
			break;
	return job;
}

static void clock_restore(const struct roster_idle *record)
{
	struct process *process = process_find(record->pid, record->start);
	struct job *job = job_kept_by(record->pid, record->start);

	if (process)
		process_restore(process, record);
	if (job) {
		job->active_at = time_of(record->active_at);
		job->use.held_at = time_of(record->unsure_at);
	}
}

/* After a long time without a daemon, work on a GPU may have gone unseen, so we warn anew. */
static void warning_restore(const struct roster_warning *record)
{
	struct process *process = process_find(record->pid, record->start);
	struct job *job = job_kept_by(record->pid, record->start);
	struct idle_warning *warning = job     ? &job->termination.idle :
				       process ? &process->termination.idle :
						 NULL;

	if (warning && record->at > 0 && record->at <= gq_now_ms() &&
	    record->ends_at > record->at && record->ends_at < INT64_MAX / 2 &&
	    gq_now_ms() - time_of(record->seen_at) < ACTIVITY_OUTAGE_MS)
		*warning = (struct idle_warning){ record->at, record->ends_at, record->kill_ms,
						  record->when, 0 };
}

void idle_clocks_restore(const union roster_record *records, size_t count)
{
	for (const union roster_record *record = records; record < records + count; record++)
		if (record->type == ROSTER_IDLE)
			clock_restore(&record->idle);
		else if (record->type == ROSTER_WARNING)
			warning_restore(&record->warning);
	relatives_restore(records, count);
	/* We may be restarted again before our first look. */
	idle_clocks_save();
}
