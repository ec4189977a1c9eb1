/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/terminate.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "core/protocol/notice.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/state/job_end.h"
#include "ctl/daemon/state/job_record.h"

#define REASON_LATE "it is being ended, for the reason logged before"
#define REASON_SURVIVOR "it keeps the memory of a process that was ended"
#define REASON_IGNORED "it has outlived SIGTERM by 5 s"

/* After this long we believe NVML about a process whose check has not come back. */
#define UNCHECKED_MS 10000

/* One signal, on its way to each process of a job or to a single process. */
struct signal_batch {
	const struct user *person;
	const char *reason;
	int sig; /* with 0, the processes are only counted */
	size_t count;
	const struct process *dead; /* whose survivors are being signalled, or NULL */
	int error;                  /* the first shortage, after which no more is sent */
};

static bool is_shared_server(const struct gq_task *stat)
{
	return gq_is_display_server(stat->command) || gq_is_mps_server(stat->command);
}

/* Notes @ret in @batch if it is a shortage. Returns @ret. */
static int batch_check(struct signal_batch *batch, int ret)
{
	if (gq_is_shortage(ret))
		batch->error = ret;
	return ret;
}

static void batch_log(const struct signal_batch *batch, const struct user *owner, pid_t target,
		      const struct job *job, int ret)
{
	struct log_number uid = log_number(owner->identity.user.id), pid = log_number(target);
	struct gq_job_name name = job_name(job);
	struct log_fields fields = {
		.event = ret ? "signal_failed" : "signal",
		.user = batch->person->name,
		.uid = uid.str,
		.pid = pid.str,
		.job = job ? name.str : NULL,
		.signal = batch->sig == SIGTERM ? "SIGTERM" : "SIGKILL",
	};

	log_event(&fields, "%s %s%s to pid %s of %s: %s", ret ? "could not send" : "sent",
		  fields.signal, batch->sig == SIGTERM ? " and SIGCONT" : "", pid.str, fields.user,
		  ret ? strerror(-ret) : batch->reason);
}

/*
 * Counts one process, and signals it if it is the batch's user's. A job can start a process as
 * another user, through sudo, and that process is not ours to end.
 */
static void batch_send(void *arg, pid_t pid, uint64_t start)
{
	struct signal_batch *batch = arg;
	const struct process *process = batch->dead ?: process_find(pid, start);
	uid_t uid = GQ_NO_ID;
	struct gq_task stat;
	struct user *owner;
	int ret;

	if (!process)
		batch_check(batch, gq_task_real_uid(pid, &uid));
	if (!batch_check(batch, gq_task_stat(pid, &stat)) && is_shared_server(&stat))
		return;
	if (batch->error)
		return;
	/*
	 * Since it was found, a survivor may have called exec() or turned out to be a GPU
	 * program.
	 */
	if (batch->dead && (stat.image != batch->dead->leftover.image || process_find(pid, start)))
		return;
	owner = process ? process->login : user_find(uid);
	batch->count++;
	if (!batch->sig || !owner || user_person(owner) != batch->person)
		return;
	ret = batch_check(batch, gq_task_signal(pid, start, batch->sig));
	if (!ret && batch->sig == SIGTERM)
		batch_check(batch, gq_task_signal(pid, start, SIGCONT));
	if (ret != -ESRCH && !gq_is_shortage(ret))
		batch_log(batch, owner, pid, process ? process->job : NULL, ret);
}

static bool survivors_are_certain(const struct process *process)
{
	return process->leftover.survivor_count && process->leftover.own_image;
}

/* The children of a process that we have ended get the usual time to leave by themselves. */
bool terminate_is_futile(const struct process *process)
{
	return process->dead && !survivors_are_certain(process) &&
	       (!process->termination.since || process->termination.killed);
}

/* Whether we have yet to find out if the signals for @process would reach those who hold memory. */
static bool signal_must_wait(const struct process *process)
{
	if (process->dead)
		return !process->leftover.measured;
	return process->unchecked_at && gq_now_ms() - process->unchecked_at < UNCHECKED_MS;
}

static void batch_send_to_member(struct signal_batch *batch, const struct process *process)
{
	const struct leftover *leftover = &process->leftover;

	if (!process->dead) {
		batch_send(batch, process->task.pid, process->task.start);
		return;
	}
	if (!survivors_are_certain(process))
		return;
	if (signal_must_wait(process)) {
		batch->count++;
		return;
	}
	batch->dead = process;
	for (size_t i = 0; i < leftover->survivor_count; i++)
		batch_send(batch, leftover->survivors[i].pid, leftover->survivors[i].start);
	batch->dead = NULL;
}

/*
 * Sends @sig to the descendants of @job's keeper. Members that have lost their keeper or are in a
 * container are no descendants, so they are signalled one by one. Returns 0 if the job has no
 * process left, a positive number if it may have, or -errno in a shortage.
 */
static ssize_t job_signal(const struct job *job, int sig, const char *reason)
{
	struct signal_batch batch = { .person = job_person(job), .reason = reason, .sig = sig };
	const struct gq_member *member;
	bool walked =
		job->keeper_alive &&
		!batch_check(&batch, gq_task_each_descendant(job->keeper.pid, batch_send, &batch));

	list_for_each(member, &job->account.members, node) {
		const struct process *process = process_of_member(member);

		if (!walked || (process->job && process->job->container.token))
			batch_send_to_member(&batch, process);
	}
	if (batch.error)
		return batch.error;
	return (ssize_t)batch.count + (job->keeper_alive && !walked);
}

/* Returns 0, or -errno if the signal has to be tried again. */
static int process_signal(const struct process *process, int sig, const char *reason)
{
	struct signal_batch batch = { .person = process->user, .reason = reason, .sig = sig };

	if (signal_must_wait(process))
		return -EAGAIN;
	batch_send_to_member(&batch, process);
	return batch.error;
}

static bool was_told_within(const struct termination *termination, int64_t ms)
{
	return termination->told_at && gq_now_ms() - termination->told_at < ms;
}

/* Whether @process has just been told of its end, and may have yet to print that. */
static bool notice_is_pending(const struct process *process)
{
	bool told = was_told_within(&process->termination, GQ_NOTICE_MS);

	for (const struct job *job = process->job; job; job = job->parent)
		told |= was_told_within(&job->termination, GQ_NOTICE_MS);
	return told && process->ledger.page && !process->activity.stopped_at &&
	       !gq_notice_is_printed(process->ledger.page);
}

/*
 * Tries to send SIGTERM, once the work has printed why. The time until SIGKILL counts from the try
 * that succeeds. The roster is written first, so that the next daemon knows of every SIGTERM that
 * was sent.
 */
static void job_sigterm(struct job *job, const char *reason)
{
	struct termination *termination = &job->termination;
	const struct gq_member *member;

	termination->since = gq_now_ms();
	termination->sigterm_pending = false;
	list_for_each(member, &job->account.members, node)
		termination->sigterm_pending |= notice_is_pending(process_of_member(member));
	if (termination->sigterm_pending)
		return;
	job_record_update(job);
	termination->sigterm_pending = job_signal(job, SIGTERM, reason) < 0;
	job_record_update(job);
}

/* Does for one process what job_sigterm() does for a job. */
static void process_sigterm(struct process *process, const char *reason)
{
	process->termination.since = gq_now_ms();
	process->termination.sigterm_pending = notice_is_pending(process);
	if (process->termination.sigterm_pending)
		return;
	process_record_termination(process);
	process->termination.sigterm_pending = process_signal(process, SIGTERM, reason) < 0;
	process_record_termination(process);
}

struct end_text end_order_rule(const struct end_order *order)
{
	struct end_text rule = { "" };

	if (order->key)
		gq_format_clean(rule.str, sizeof(rule.str), "%s = %s, %s", order->key, order->value,
				policy_place(order->line).str);
	return rule;
}

struct end_text terminate_name_of(const struct job *job, const struct process *process)
{
	struct end_text name;

	if (process)
		gq_format(name.str, sizeof(name.str), "pid %d (%s)", process->task.pid,
			  process->command);
	else if (*job_public_name(job).str)
		gq_format(name.str, sizeof(name.str), "job %s (%s)", job_name(job).str,
			  job_public_name(job).str);
	else
		gq_format(name.str, sizeof(name.str), "job %s", job_name(job).str);
	return name;
}

gq_gpu_mask terminate_gpus_of(const struct process *process)
{
	gq_gpu_mask gpus = 0;

	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (gq_usage_current(&process->ledger, i))
			gpus |= gq_gpu_bit(gpu_of(&process->ledger.usages[i])->index);
	return gpus;
}

/* Returns the reason for @order with its rule, or "" if there is none. */
static struct end_text order_reason(const struct end_order *order)
{
	struct end_text reason;
	struct gq_text text = gq_text_on(reason.str, sizeof(reason.str));

	gq_text_add(&text, "%s", order->reason ?: "");
	if (order->key)
		gq_text_add(&text, " (%s)", end_order_rule(order).str);
	return reason;
}

/* Returns what follows "is being ended" or "was ended": who does it, if a person does, and why. */
static struct end_text order_grounds(const struct end_order *order)
{
	struct end_text grounds;
	struct gq_text text = gq_text_on(grounds.str, sizeof(grounds.str));

	if (order->cause == GQ_RESULT_KILLED)
		gq_text_add(&text, " by %s", order->by);
	if (order->sudo_user)
		gq_text_add(&text, " (%s)", order->sudo_user);
	if (order->reason)
		gq_text_add(&text, ": %s", order_reason(order).str);
	return grounds;
}

/* Returns what the log says of the first signal for @order. */
static struct end_text order_signal_reason(const struct end_order *order)
{
	struct end_text reason;

	if (order->cause != GQ_RESULT_KILLED)
		return order_reason(order);
	gq_format(reason.str, sizeof(reason.str), "it is being ended%s", order_grounds(order).str);
	return reason;
}

/* Has @job's "run" print @text, or if that is gone, the job's members. */
static void job_notify(struct job *job, const char *text)
{
	const struct gq_member *member;

	if (!job->message.listener)
		list_for_each(member, &job->account.members, node)
			process_tell(process_of_member(member), text);
	job_tell(job, text, true);
}

/* Returns the notice that the work has been given. */
static struct end_text victim_tell(struct job *job, struct process *process, const char *grounds)
{
	struct end_text notice;

	if (!process) {
		gq_format(notice.str, sizeof(notice.str), "job %s is being ended%s",
			  job_name(job).str, grounds);
		job_notify(job, notice.str);
		return notice;
	}
	gq_format(notice.str, sizeof(notice.str), "this process is being ended%s", grounds);
	process_tell(process, notice.str);
	gq_format(notice.str, sizeof(notice.str), "pid %d is being ended%s", process->task.pid,
		  grounds);
	if (process->job)
		job_tell(process->job, notice.str, true);
	return notice;
}

/* Whether @process, which may be NULL, or @job or a job around it is known to be ending. */
static bool is_announced(const struct job *job, const struct process *process)
{
	if (process && was_told_within(&process->termination, JOB_END_FOLLOWS_MS))
		return true;
	for (job = process ? process->job : job; job; job = job->parent)
		if (was_told_within(&job->termination, JOB_END_FOLLOWS_MS))
			return true;
	return false;
}

static void order_announce(struct job *job, struct process *process, const struct end_order *order)
{
	static const enum event_kind kinds[GQ_RESULTS] = {
		[GQ_RESULT_RECLAIMED] = EVENT_RECLAIMED,
		[GQ_RESULT_IDLE] = EVENT_IDLE_ENDED,
		[GQ_RESULT_UNTRACKED] = EVENT_UNTRACKED_ENDED,
		[GQ_RESULT_KILLED] = EVENT_KILLED,
	};
	struct end_text grounds = order_grounds(order);
	struct end_text notice = victim_tell(job, process, grounds.str);
	struct event event = { .kind = EVENT_TERMINATING,
			       .process = process,
			       .job = job,
			       .gpus = process ? terminate_gpus_of(process) : 0,
			       .cause = gq_result_word(order->cause),
			       .by = order->by,
			       .echo = true };

	(process ? &process->termination : &job->termination)->told_at = gq_now_ms();
	job_end_note_cause(process ? process->job : job, !process, order->cause, order->by);
	on_end_ordered(job, process, order);
	if (order->cause != GQ_RESULT_KILLED)
		event_record(&event, "%s", notice.str);
	event.kind = kinds[order->cause];
	event.echo = false;
	event_record(&event, "%s was %s%s", terminate_name_of(job, process).str,
		     order->cause == GQ_RESULT_KILLED ? "killed" : "ended", grounds.str);
}

void terminate_announce(struct job *job, struct process *process, const struct end_order *order)
{
	assert(job || process);
	if (!is_announced(job, process))
		order_announce(job, process, order);
}

/* A "run" prints a message before it listens again. */
bool terminate_notice_is_pending(void)
{
	const struct process *process;
	const struct job *job;

	list_for_each(job, &jobs, node)
		if (was_told_within(&job->termination, GQ_NOTICE_MS) && job_is_pending(job) &&
		    !job->message.listener && !job->queue.stopped)
			return true;
	list_for_each(process, &processes, node)
		if (notice_is_pending(process))
			return true;
	return false;
}

void terminate_job(struct job *job, const struct end_order *order)
{
	job->state = JOB_ENDING;
	terminate_announce(job, NULL, order);
	job_sigterm(job, order_signal_reason(order).str);
}

void terminate_process(struct process *process, const struct end_order *order)
{
	terminate_announce(NULL, process, order);
	process_sigterm(process, order_signal_reason(order).str);
}

static void job_tick(struct job *job)
{
	bool kill_due = gq_now_ms() - job->termination.since >= GQ_KILL_AFTER_MS;
	ssize_t left;

	if (job->termination.sigterm_pending) {
		job_sigterm(job, REASON_LATE);
		return;
	}
	/* Counting takes a walk of all processes, so it waits until no member is left. */
	if (!kill_due && !list_empty(&job->account.members))
		return;
	left = job_signal(job, kill_due ? SIGKILL : 0, REASON_IGNORED);
	if (left) {
		/* A child that was forked during the walk is killed in the next round. */
		if (kill_due && left > 0)
			job->termination.since = gq_now_ms();
		return;
	}
	/* Its "gpuquota run" may be stopped, and would then hold the booking for good. */
	job->state = JOB_KILLED;
	job->termination = (struct termination){ 0 };
	job_release_booking(job);
	on_room_changed();
}

static void process_tick(struct process *process)
{
	if (process->termination.sigterm_pending)
		process_sigterm(process, process->dead ? REASON_SURVIVOR : REASON_LATE);
	else if (gq_now_ms() - process->termination.since >= GQ_KILL_AFTER_MS)
		process->termination.killed = !process_signal(process, SIGKILL, REASON_IGNORED);
}

void terminate_survivors(struct process *process)
{
	process->termination.sigterm_pending = process->termination.since;
	process->termination.killed = false;
}

void terminate_tick(void)
{
	struct process *process;
	struct job *job;

	list_for_each(job, &jobs, node)
		if (job->state == JOB_ENDING)
			job_tick(job);
	list_for_each(process, &processes, node)
		if (process->termination.since && !process->termination.killed)
			process_tick(process);
}
