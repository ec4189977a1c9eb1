/* SPDX-License-Identifier: MIT */
#include "ctl/cli/kill/terminate.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/task.h"
#include "core/protocol/messages.h"
#include "core/protocol/wire.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/kill/target.h"

#define GIVE_UP_MS 30000 /* a driver can take many seconds to tear a large process down */
#define POLL_MS 50

/* One signal that is sent to several processes, and what came of it. */
struct signal_batch {
	int sig; /* 0 only counts the processes */
	size_t reached, denied;
};

static void batch_send(void *arg, pid_t pid, uint64_t start)
{
	struct signal_batch *batch = arg;
	struct gq_task stat;
	int ret;

	/* We may be inside the job that we are ending, and must live to finish that. */
	if (pid <= 0 || pid == getpid())
		return;
	/* Under hidepid, another user's process can exist although /proc does not show it. */
	if (gq_task_stat(pid, &stat))
		ret = kill(pid, 0) ? -errno : -ESRCH;
	else
		ret = stat.state == 'Z' ? -ESRCH : gq_task_signal(pid, start, batch->sig);
	if (!ret && batch->sig == SIGTERM)
		gq_task_signal(pid, start, SIGCONT);
	batch->reached += !ret;
	batch->denied += ret && ret != -ESRCH;
}

/* Signals all that descend from a job's keeper. Returns false if @target has no living keeper. */
static bool descendants_signal(const struct target *target, struct signal_batch *batch)
{
	struct gq_task stat;

	return target->is_job && !gq_task_stat(target->id.pid, &stat) && stat.state != 'Z' &&
	       stat.start == target->id.start &&
	       !gq_task_each_descendant(target->id.pid, batch_send, batch);
}

/*
 * Continues @id if it is stopped. One that runs may be exiting already, and a SIGCONT then hangs
 * the leak check of a build with sanitizers.
 */
static void process_wake(struct gq_task_id id, struct signal_batch *batch)
{
	struct gq_task stat;

	batch->sig = !gq_task_stat(id.pid, &stat) && gq_task_is_stopped(&stat) ? SIGCONT : 0;
	batch_send(batch, id.pid, id.start);
}

static struct signal_batch target_signal(const struct target *target, int sig)
{
	struct signal_batch batch = { .sig = sig }, wake = { 0 };

	if (target->waiting) {
		batch_send(&batch, target->runner.pid, target->runner.start);
		/*
		 * The job may have started since it was listed. Its "gpuquota run" passes SIGTERM
		 * on, but cannot pass on SIGKILL.
		 */
		if (sig != SIGTERM)
			descendants_signal(target, &batch);
	} else if (!descendants_signal(target, &batch)) {
		for (size_t i = 0; i < target->member_count; i++)
			batch_send(&batch, target->members[i].pid, target->members[i].start);
	}
	/* The keeper and "gpuquota run" must report the job's end, so they are only woken. */
	if (target->is_job && sig == SIGTERM) {
		process_wake(target->id, &wake);
		process_wake(target->runner, &wake);
		batch.denied += !batch.reached && wake.denied;
	}
	return batch;
}

/* Looks whether a target that the daemon is ending is still there. */
static struct signal_batch target_watch(struct target *target)
{
	struct signal_batch batch = target_signal(target, 0);

	target->outcome = TARGET_SURVIVED;
	target->sent_kill = !target->waiting && gq_now_ms() - target->asked_at >= GQ_KILL_AFTER_MS;
	return (struct signal_batch){ .reached = batch.reached + batch.denied };
}

/*
 * Sends @sig to the targets that have not ended, and returns whether any is left. Each gets the
 * outcome that it would have if we gave up now.
 */
static bool targets_signal(struct list *targets, int sig)
{
	struct target *target;
	bool any_left = false;

	list_for_each(target, targets, node) {
		struct signal_batch batch;

		if (target->outcome != TARGET_UNTOUCHED && target->outcome != TARGET_SURVIVED)
			continue;
		batch = target->asked_at ? target_watch(target) : target_signal(target, sig);
		target->sent_kill |= batch.reached && batch.sig == SIGKILL;
		if (batch.reached)
			target->outcome = TARGET_SURVIVED;
		else if (batch.denied)
			target->outcome = TARGET_DENIED;
		else if (target->outcome == TARGET_UNTOUCHED)
			target->outcome = TARGET_GONE;
		else
			target->outcome = target->sent_kill ? TARGET_KILLED : TARGET_ENDED;
		any_left |= target->outcome == TARGET_SURVIVED;
	}
	return any_left;
}

/* Marks the targets that the daemon is ending. Its @reply has their places in the list. */
static void targets_mark(struct list *targets, const json_t *reply, int64_t asked_at)
{
	struct target *target;
	json_int_t place = 0;

	list_for_each(target, targets, node) {
		field_for_each(ending, reply, "ending")
			if (json_integer_value(ending) == place)
				target->asked_at = asked_at;
		place++;
	}
}

/* Sends the list @named and empties it. Returns whether the daemon has taken it. */
static bool announcement_send(const struct gq_site *site, struct list *targets, json_t *named,
			      const char *reason, bool last)
{
	char text[KILL_REASON_MAX + 1], sudo_user[64];
	const int64_t asked_at = gq_now_ms();
	json_auto_t *reply = NULL;
	struct gq_error error;

	gq_text_copy(text, reason ?: "", sizeof(text));
	gq_text_copy(sudo_user, getenv("SUDO_USER") ?: "", sizeof(sudo_user));
	reply = daemon_ask(site,
			   json_pack("{ss sO ss ss sb}", "verb", "kill", "targets", named, "reason",
				     text, "sudo_user", sudo_user, "wait", last),
			   false, &error);
	json_array_clear(named);
	if (!reply)
		print_error(0, GQ_MESSAGE_WARNING "this kill is not recorded: %s", error.text);
	targets_mark(targets, reply, asked_at);
	return reply;
}

/* Tells the daemon of those @targets that our signals would reach, and asks it to end the rest. */
static void targets_announce(const struct gq_site *site, struct list *targets, const char *reason)
{
	json_auto_t *named = json_array();
	const struct target *target;
	bool any_denied = false;
	json_int_t place = -1;

	list_for_each(target, targets, node) {
		struct signal_batch batch = target_signal(target, 0);
		json_t *entry;

		place++;
		if (!batch.reached && !batch.denied)
			continue;
		if (json_array_size(named) == GQ_KILL_TARGETS_MAX &&
		    !announcement_send(site, targets, named, reason, false))
			return;
		entry = target->is_job ? json_pack("{ss}", "job", target->job) :
					 json_pack("{si sI}", "pid", target->id.pid, "start_ticks",
						   (json_int_t)target->id.start);
		if (!batch.reached)
			json_object_set_new(entry, "end", json_integer(place));
		any_denied |= !batch.reached;
		json_array_append_new(named, entry);
	}
	if (!json_array_size(named))
		return;
	/*
	 * After a wait, the daemon may have forgotten what it has ended and leave that out of its
	 * reply. So we ask for the ends in one request, and for the wait in another.
	 */
	if (!any_denied || announcement_send(site, targets, named, reason, false))
		announcement_send(site, targets, named, reason, true);
}

int terminate_targets(const struct gq_site *site, struct list *targets, const char *reason)
{
	int status = EXIT_SUCCESS;
	struct target *target;
	sigset_t all, before;
	int64_t began;
	bool any_left;

	/* What has been announced must happen, so Ctrl-C takes effect only after the signals. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	targets_announce(site, targets, reason);
	any_left = targets_signal(targets, SIGTERM);
	sigprocmask(SIG_SETMASK, &before, NULL);
	began = gq_now_ms();

	/* SIGKILL is sent again in every round, to catch what a job has forked meanwhile. */
	for (int64_t waited = 0; any_left && waited < GIVE_UP_MS; waited = gq_now_ms() - began) {
		poll(NULL, 0, POLL_MS);
		any_left = targets_signal(targets, waited < GQ_KILL_AFTER_MS ? 0 : SIGKILL);
	}
	list_for_each(target, targets, node) {
		if (target->outcome == TARGET_DENIED && *target->login)
			status = print_error(
				EXIT_FAILURE,
				"cannot end %s: it runs as %s, and only that login or root may",
				target->name, target->login);
		else if (target->outcome == TARGET_DENIED)
			status = print_error(EXIT_FAILURE,
					     "cannot end %s: only its owner or root may",
					     target->name);
		if (target->outcome == TARGET_SURVIVED)
			status = print_error(
				EXIT_FAILURE,
				"%s has outlived SIGKILL; it may be stuck in the driver",
				target->name);
	}
	return status;
}
