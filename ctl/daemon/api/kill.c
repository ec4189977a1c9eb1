/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/kill.h"

#include "core/os/task.h"
#include "core/protocol/wire.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/queue/queue.h"

#define REASON_SIZE 201

/* Root in a container is not the machine's root, and is charged as another user. */
static bool caller_is_root(const struct call *call)
{
	return !call->peer->cred.uid && !call->user->identity.user.id;
}

/* Whoever has made a user namespace may signal all processes in it. */
static bool caller_may_signal(const struct call *call, pid_t pid)
{
	uid_t caller = call->peer->cred.uid, owner = GQ_NO_ID, creator = 0;

	if (!caller)
		return caller_is_root(call);
	gq_task_real_uid(pid, &owner);
	gq_origin_creator(pid, &creator);
	return caller == owner || caller == creator;
}

/* Returns the user who logged in and then became root, as the kernel has noted it; or NULL. */
static struct user *login_behind(const struct call *call)
{
	AUTO_FREE char *text = NULL;
	unsigned long uid;

	if (!caller_is_root(call) || gq_task_read(call->peer->cred.pid, "loginuid", &text))
		return NULL;
	uid = strtoul(text, NULL, 10);
	return uid && uid < (uid_t)-1 ? user_get((uid_t)uid) : NULL;
}

static struct job *job_of(const json_t *target)
{
	const char *id = json_string_value(json_object_get(target, "job"));

	return id ? job_by_id(gq_job_id_parse(id)) : NULL;
}

static struct process *process_of(const json_t *target)
{
	return process_find_dead_or_alive(
		(pid_t)json_integer_value(json_object_get(target, "pid")),
		json_integer_value(json_object_get(target, "start_ticks")));
}

static void job_announce(const struct call *call, struct job *job, const struct end_order *order)
{
	bool may = job->keeper_alive && caller_may_signal(call, job->keeper.pid);
	const struct gq_member *member;

	list_for_each(member, &job->account.members, node)
		may = may || (!job->keeper_alive && !process_of_member(member)->dead &&
			      caller_may_signal(call, process_of_member(member)->task.pid));
	if (may)
		terminate_announce(job, NULL, order);
}

/* The signals for a dead process go to its survivors. */
static void process_announce(const struct call *call, struct process *process,
			     const struct end_order *order)
{
	if (process->dead && !process->leftover.survivor_count)
		return;
	if (caller_may_signal(call, process->dead ? process->leftover.survivors[0].pid :
						    process->task.pid))
		terminate_announce(NULL, process, order);
}

/* Root's uid can be another user's alias, and another uid can be root's. */
static bool user_is_root(struct user *login)
{
	return !login->identity.user.id || !user_person(login)->identity.user.id;
}

/*
 * Whether we end @target for the caller. An admin is not root, so root's work is spared, and so are
 * the servers that everybody shares. Only Slurm can end one of its jobs as a whole.
 */
static bool target_is_ours(const struct call *call, const json_t *target)
{
	const struct job *job = job_of(target);
	const struct process *process = job ? NULL : process_of(target);

	if (!json_object_get(target, "end") || !settings.serves_all || !caller_is_admin(call))
		return false;
	if (job)
		return !gq_job_slurm(job->id) && !user_is_root(job->user);
	return process && !user_is_root(process->login) && !terminate_is_futile(process) &&
	       !gq_is_display_server(process->command) && !gq_is_mps_server(process->command);
}

static void job_end_now(struct job *job, const struct end_order *order)
{
	if (job->state == JOB_RUNNING) {
		terminate_job(job, order);
	} else if (job_is_pending(job)) {
		char why[128];

		terminate_announce(job, NULL, order);
		gq_format(why, sizeof(why), "%s has taken job %s out of the queue", order->by,
			  job_name(job).str);
		queue_refuse(job, why);
		queue_wake();
	}
}

static void target_handle(const struct call *call, const json_t *target,
			  const struct end_order *order)
{
	struct job *job = job_of(target);
	struct process *process = job ? NULL : process_of(target);

	/* The caller's own signals do not reach a target that has "end", so it ends only by ours.
	 */
	if (!json_object_get(target, "end")) {
		if (job)
			job_announce(call, job, order);
		else if (process)
			process_announce(call, process, order);
	} else if (target_is_ours(call, target)) {
		if (job)
			job_end_now(job, order);
		else if (process && !process->termination.since)
			terminate_process(process, order);
	}
}

/* Copies the string @key of the request to @buf. Returns @buf, or NULL if the string is empty. */
static const char *text_take(const struct call *call, const char *key, char *buf, size_t size)
{
	gq_text_copy(buf, json_string_value(json_object_get(call->request, key)) ?: "", size);
	return *buf ? buf : NULL;
}

/* Anybody can set SUDO_USER, so we believe it only from root, and only if the kernel is silent. */
static void targets_announce(const struct call *call, const struct user *login)
{
	char reason[REASON_SIZE], sudo_user[sizeof(login->name)];
	struct end_order order = { .cause = GQ_RESULT_KILLED,
				   .by = user_person(call->user)->name,
				   .reason = text_take(call, "reason", reason, sizeof(reason)) };
	json_t *target;
	size_t i;

	if (login)
		order.sudo_user = login->name;
	else if (caller_is_root(call))
		order.sudo_user = text_take(call, "sudo_user", sudo_user, sizeof(sudo_user));
	if (order.sudo_user && !strcmp(order.sudo_user, order.by))
		order.sudo_user = NULL;
	json_array_foreach(json_object_get(call->request, "targets"), i, target)
		target_handle(call, target, &order);
}

static json_t *reply_make(const struct call *call)
{
	json_t *ending = json_array(), *target;
	size_t i;

	json_array_foreach(json_object_get(call->request, "targets"), i, target)
		if (target_is_ours(call, target))
			json_array_append(ending, json_object_get(target, "end"));
	return json_pack("{so}", "ending", ending);
}

json_t *verb_kill(struct call *call)
{
	if (json_array_size(json_object_get(call->request, "targets")) > GQ_KILL_TARGETS_MAX)
		return call_failure("the request has too many targets");
	if (!call->peer->acted) {
		struct user *login = login_behind(call);
		bool named = call->user->lookup.ended && (!login || login->lookup.ended);

		if (call_waits_for(call, !named && peer_waited_ms(call->peer) < CALL_BRIEF_WAIT_MS))
			return NULL;
		call->peer->acted = true;
		targets_announce(call, login);
	}
	if (call_waits_for(call, json_is_true(json_object_get(call->request, "wait")) &&
					 terminate_notice_is_pending()))
		return NULL;
	return reply_make(call);
}
