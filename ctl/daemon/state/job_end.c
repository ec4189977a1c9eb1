/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/job_end.h"

#include <signal.h>

#include "core/os/task.h"
#include "ctl/daemon/state/job_record.h"

#define REPORT_TO_EXIT_MS 2000

void job_end_note_exit(struct job *job, int exit_code, int signal, int64_t ago_ms)
{
	if (job->end.exited_at)
		return;
	job->end.exited_at = (int64_t)max_u64(sub_floor(gq_now_ms(), ago_ms), job->started_at ?: 1);
	job->end.reported_at = gq_now_ms();
	job->end.exit_code = exit_code;
	job->end.signal = signal;
	job_record_write_end(job);
}

static void cause_set(struct job *job, bool whole, enum gq_result cause, const char *by)
{
	/* Helpers that a command has left behind are no part of its work. */
	if (job->end.exited_at && list_empty(&job->account.members))
		return;
	job->end.cause = cause;
	job->end.whole = whole;
	job->end.ordered_at = gq_now_ms();
	gq_text_copy(job->end.by, by ?: "", sizeof(job->end.by));
	job_record_write_end(job);
}

static bool job_is_within(const struct job *job, const struct job *outer)
{
	while (job && job != outer)
		job = job->parent;
	return job;
}

void job_end_note_cause(struct job *job, bool whole, enum gq_result cause, const char *by)
{
	struct job *other;

	list_for_each(other, &jobs, node) {
		if (whole && job_is_within(other, job))
			cause_set(other, true, cause, by);
		else if (job_is_within(job, other))
			cause_set(other, false, cause, by);
	}
}

void job_end_count_failed(struct job *job, int change)
{
	for (; job && change; job = job->parent) {
		job->end.failed_members += change;
		job_record_write_end(job);
	}
}

/*
 * A job that catches SIGTERM and exits with 0 has still not finished. But a person who has
 * announced a kill may not have gone through with it, and a job can well outlive one member.
 */
static bool cause_has_ended(const struct job *job)
{
	const struct job_end *end = &job->end;
	bool soon = (end->exited_at ?: gq_now_ms()) - end->ordered_at < JOB_END_FOLLOWS_MS;
	bool succeeded = end->exited_at && !end->exit_code;

	if (!end->cause)
		return false;
	if (!end->whole)
		return soon && !succeeded;
	return soon || !succeeded || end->cause != GQ_RESULT_KILLED;
}

/* A program that fails may abort or crash, but these signals come from outside. */
static bool signal_is_sent(int sig)
{
	return sig == SIGINT || sig == SIGTERM || sig == SIGHUP || sig == SIGKILL;
}

static enum gq_result result_of(const struct job *job)
{
	const struct job_end *end = &job->end;

	if (cause_has_ended(job))
		return end->cause;
	if (!job_has_started(job))
		return job->state == JOB_REFUSED ? GQ_RESULT_NOT_STARTED : GQ_RESULT_CANCELLED;
	if (end->exited_at && !end->exit_code)
		return GQ_RESULT_OK;
	/* Until the command or the whole job is over, a member may yet recover. */
	if (end->failed_members > 0 && (end->exited_at || !job->refs) &&
	    !signal_is_sent(end->signal))
		return GQ_RESULT_OUT_OF_MEMORY;
	if (!end->exited_at)
		return GQ_RESULT_UNKNOWN;
	return end->signal ? GQ_RESULT_SIGNAL : GQ_RESULT_FAILED;
}

struct gq_job_end job_end_of(const struct job *job)
{
	const struct job_end *end = &job->end;
	enum gq_result result = result_of(job);

	return (struct gq_job_end){
		.result = result,
		.exit_code = end->exited_at && job_has_started(job) ? end->exit_code : -1,
		.signal = end->signal,
		.by = gq_result_is_cause(result) && *end->by ? end->by : NULL,
	};
}

/* A keeper that has stayed only for its report leaves as soon as it has the reply. */
int64_t job_end_ago_ms(const struct job *job)
{
	bool just_reported = gq_now_ms() - job->end.reported_at < REPORT_TO_EXIT_MS;

	return just_reported && !job->keeper_alive ? gq_now_ms() - job->end.exited_at : 0;
}

/* "gpuquota run" starts the keeper just before it asks for the job. */
int64_t job_end_wait_ms(const struct job *job)
{
	if (!job->keeper.pid)
		return -1;
	return (int64_t)sub_floor(job_has_started(job) ? job->started_at : gq_now_ms(),
				  gq_task_start_ms(job->keeper.start));
}
