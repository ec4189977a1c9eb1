/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/terminate.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/publish/notify.h"
#include "ctl/daemon/state/job_record.h"

#define REASON_LATE "it is being ended, and the daemon was short of descriptors or memory"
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

/*
 * Tries to send SIGTERM. The time until SIGKILL counts from the try that succeeds. The roster is
 * written first, so that the next daemon knows of every SIGTERM that was sent.
 */
static void job_sigterm(struct job *job, const char *reason)
{
	job->termination.since = gq_now_ms();
	job->termination.sigterm_pending = false;
	job_record_update(job);
	job->termination.sigterm_pending = job_signal(job, SIGTERM, reason) < 0;
	job_record_update(job);
}

/* Does for one process what job_sigterm() does for a job. */
static void process_sigterm(struct process *process, const char *reason)
{
	process->termination.since = gq_now_ms();
	process->termination.sigterm_pending = false;
	process_record_termination(process);
	process->termination.sigterm_pending = process_signal(process, SIGTERM, reason) < 0;
	process_record_termination(process);
}

static void order_print(const struct end_order *order, struct gq_text *text)
{
	gq_text_add(text, "%s", order->reason);
	if (order->key)
		gq_text_add(text, " (%s = %s)", order->key, order->value);
}

void terminate_job(struct job *job, const struct end_order *order)
{
	struct gq_text text = GQ_TEXT(GQ_NOTICE_SIZE);
	const char *reason = text.buf;
	char notice[GQ_NOTICE_SIZE];

	order_print(order, &text);
	gq_format(notice, sizeof(notice), "job %s is being ended: %s", job_name(job).str, reason);
	job_tell(job, notice, true);
	notify_send(NOTIFY_TERMINATING, job_person(job), NULL, -1, notice);
	job->state = JOB_ENDING;
	job_sigterm(job, reason);
}

void terminate_process(struct process *process, const struct end_order *order)
{
	struct gq_text text = GQ_TEXT(GQ_NOTICE_SIZE);
	const char *reason = text.buf;
	char notice[GQ_NOTICE_SIZE];

	order_print(order, &text);
	gq_format(notice, sizeof(notice), "this process is being ended: %s", reason);
	process_tell(process, notice);
	gq_format(notice, sizeof(notice), "pid %d is being ended: %s", process->task.pid, reason);
	notify_send(NOTIFY_TERMINATING, process->user, process, -1, notice);
	if (process->job)
		job_tell(process->job, notice, true);
	process_sigterm(process, reason);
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
