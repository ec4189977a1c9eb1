/* SPDX-License-Identifier: MIT */
/*
 * Control requests: {"verb": ...} in, one JSON object out, and the connection ends. A failure is
 * {"error": "..."}. None needs privilege: they show what nvidia-smi shows, re-read a file that only
 * its owner can change, or add a limit to the caller's own child.
 */
#include "ctl/daemon/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ctl/daemon/config.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/pins.h"
#include "ctl/daemon/process.h"
#include "ctl/daemon/sampler.h"
#include "ctl/daemon/status.h"
#include "ctl/daemon/watch.h"

/* For look-ups that hang, after which the reply goes out with what is known. */
#define WAIT_MS 2000
/* The same for look-ups that are not the caller's own business. */
#define OTHERS_MS 300

struct call {
	struct peer *peer;
	struct user *user;
	json_t *request;
	bool park; /* set instead of returning a reply */
};

static json_t *failure(const char *cause)
{
	return json_pack("{ss}", "error", cause);
}

static bool call_waits_for(struct call *call, bool pending)
{
	call->park = pending && peer_waited_ms(call->peer) < WAIT_MS;
	return call->park;
}

static json_t *verb_status(struct call *call)
{
	bool stale = peer_awaits_sample(call->peer, sampler_period_ms() / 10, WAIT_MS);

	if (call_waits_for(call, stale || !call->user->known ||
					 users_are_looking(true, OTHERS_MS) ||
					 config_is_busy(OTHERS_MS)))
		return NULL;
	return status_build(user_person(call->user));
}

/* The GPUs and the caller's pin, with no wait for anything else. */
static json_t *verb_gpus(struct call *call)
{
	if (call_waits_for(call, !call->user->known || sampler_is_coming(SAMPLE_FIRST)))
		return NULL;
	return status_gpus(user_person(call->user));
}

void control_reload(void)
{
	config_reload();
	users_look_up();
	pins_look_up();
	sampler_restart();
}

/* Answers once the policy holds for everyone, if it was good. */
static json_t *reload_finish(struct call *call)
{
	json_t *reply;

	if (call_waits_for(call, watch_sees_writer() && json_object_get(call->request, "change")))
		return NULL;
	if (config_error())
		return json_pack("{so}", "error", config_error_with_consequence());
	if (call_waits_for(call, users_are_looking(false, WAIT_MS) || config_is_busy(WAIT_MS) ||
					 pins_are_pending(WAIT_MS)))
		return NULL;
	pins_flush();
	reply = status_header();
	json_object_set_new(reply, "pending", json_boolean(pins_are_pending(INT64_MAX)));
	return reply;
}

static json_t *verb_reload(struct call *call)
{
	if (peer_waited_ms(call->peer) < 0)
		control_reload();
	return reload_finish(call);
}

/*
 * {"change": words for the log, "uid": whom it is about or null, "sudo_user": a name or null}
 *
 * The caller has edited the file. We cannot tell that, but the line is in their own name.
 */
static json_t *verb_changed(struct call *call)
{
	const char *change = json_string_value(json_object_get(call->request, "change"));
	const char *sudoer = json_string_value(json_object_get(call->request, "sudo_user"));
	json_t *uid = json_object_get(call->request, "uid");

	if (!change)
		return failure("the request is malformed");
	if (call->peer->acted)
		return reload_finish(call);
	if (call_waits_for(call, !call->user->known && peer_waited_ms(call->peer) < OTHERS_MS))
		return NULL;

	call->peer->acted = true;
	log_line("%s (uid %u%s%.64s) changed the policy: %s", user_person(call->user)->name,
		 call->peer->cred.uid, sudoer ? ", by sudo from " : "", sudoer ?: "", change);
	config_reload();
	users_look_up();
	/* In a thread of its own, which no other user's look-up can hold up. */
	if (json_is_integer(uid) && call->peer->cred.uid == geteuid())
		user_get((uid_t)json_integer_value(uid));
	return reload_finish(call);
}

/* {"keeper": the pid of the caller's child, "mem": bytes or null} */
static json_t *verb_job_start(struct call *call)
{
	struct roster_record record = { .type = ROSTER_JOB, .uid = call->user->identity.user.id };
	struct job *parent = job_of_pid(call->peer->cred.pid), *job;
	struct task_stat keeper;
	json_t *mem, *reply;

	if (json_unpack(call->request, "{siso}", "keeper", &record.pid, "mem", &mem) ||
	    !(json_is_null(mem) || (json_is_integer(mem) && json_integer_value(mem) >= 0)))
		return failure("the request is malformed");
	if (task_stat(record.pid, &keeper) || keeper.parent != call->peer->cred.pid)
		return failure(
			"the daemon cannot see this job's processes; is it in another pid namespace?");
	if (job_of_pid(record.pid) != parent)
		return failure("that process keeps a job already");

	record.start = keeper.start;
	record.bytes = json_is_null(mem) ? GQ_UNLIMITED : (uint64_t)json_integer_value(mem);
	record.job_parent = parent ? parent->id : 0;
	record.job = roster_next_job_id();
	job = job_add(&record);
	if (!job)
		return NULL;
	reply = status_job(job);
	json_object_set_new(reply, "policy", status_policy());
	json_object_set_new(reply, "warnings", json_array());
	job_put(job);
	return reply;
}

/* {"id": as job_start gave it} */
static json_t *verb_job_show(struct call *call)
{
	const char *id = json_string_value(json_object_get(call->request, "id"));
	struct job *job = id ? job_by_id(strtoull(id, NULL, 10)) : NULL;

	if (!job)
		return failure("the daemon does not know this job");
	gq_account_observe(&user_person(job->user)->account);
	return status_job(job);
}

static const struct verb {
	const char *name;
	json_t *(*handle)(struct call *call);
} verbs[] = {
	{ "status", verb_status },   { "gpus", verb_gpus },           { "reload", verb_reload },
	{ "changed", verb_changed }, { "job_start", verb_job_start }, { "job_show", verb_job_show },
};

static json_t *call_dispatch(struct call *call)
{
	const char *name = json_string_value(json_object_get(call->request, "verb"));

	if (!peer_is_served(call->peer))
		return failure("this daemon is another user's");
	call->user = user_get(task_real_uid(call->peer->cred.pid, call->peer->cred.uid));
	if (!call->user)
		return NULL;
	for (size_t i = 0; name && i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(name, verbs[i].name))
			return verbs[i].handle(call);
	return failure("the daemon does not know this request; restart it if it was upgraded");
}

/* In a file, so that a reply of any size takes one packet and no waiting. */
static void reply_send(struct peer *peer, const json_t *reply)
{
	char *text = json_dumps(reply, JSON_COMPACT);
	int fd = text ? memfd_create("gpuquota-reply", MFD_CLOEXEC) : -1;

	if (fd >= 0) {
		if (pwrite(fd, text, strlen(text), 0) == (ssize_t)strlen(text))
			peer_send(peer, "{", 1, fd);
		close(fd);
	}
	free(text);
}

int control(struct peer *peer, const char *json, size_t len)
{
	struct call call = { .peer = peer, .request = json_loadb(json, len, 0, NULL) };
	json_t *reply = call_dispatch(&call);

	if (reply)
		reply_send(peer, reply);
	json_decref(reply);
	json_decref(call.request);
	return call.park ? PEER_PARK : PEER_CLOSE;
}
