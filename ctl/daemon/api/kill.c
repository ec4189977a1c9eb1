/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/kill.h"

#include "core/os/task.h"
#include "core/protocol/wire.h"
#include "ctl/daemon/enforce/terminate.h"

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

static void job_announce(const struct call *call, const char *id, const struct end_order *order)
{
	struct job *job = job_by_id(gq_job_id_parse(id));
	const struct gq_member *member;
	bool may;

	if (!job)
		return;
	may = job->keeper_alive && caller_may_signal(call, job->keeper.pid);
	list_for_each(member, &job->account.members, node)
		may = may || (!job->keeper_alive && !process_of_member(member)->dead &&
			      caller_may_signal(call, process_of_member(member)->task.pid));
	if (may)
		terminate_announce(job, NULL, order);
}

/* The signals for a dead process go to its survivors. */
static void process_announce(const struct call *call, const json_t *target,
			     const struct end_order *order)
{
	struct process *process = process_find_dead_or_alive(
		(pid_t)json_integer_value(json_object_get(target, "pid")),
		json_integer_value(json_object_get(target, "start_ticks")));

	if (process && process->dead && !process->leftover.survivor_count)
		return;
	if (process && caller_may_signal(call, process->dead ? process->leftover.survivors[0].pid :
							       process->task.pid))
		terminate_announce(NULL, process, order);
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
	json_array_foreach(json_object_get(call->request, "targets"), i, target) {
		const char *job = json_string_value(json_object_get(target, "job"));

		if (job)
			job_announce(call, job, &order);
		else
			process_announce(call, target, &order);
	}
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
	return json_object();
}
