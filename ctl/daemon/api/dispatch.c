/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/dispatch.h"

#include <string.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/host.h"
#include "ctl/daemon/api/call.h"
#include "ctl/daemon/api/failing.h"
#include "ctl/daemon/api/gpus.h"
#include "ctl/daemon/api/jobs.h"
#include "ctl/daemon/api/kill.h"
#include "ctl/daemon/api/metrics.h"
#include "ctl/daemon/api/slurm.h"
#include "ctl/daemon/api/status.h"
#include "ctl/daemon/api/why.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/place/pins.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/losses.h"
#include "ctl/daemon/policy/names.h"
#include "ctl/daemon/policy/numbers.h"
#include "ctl/daemon/policy/reload.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/publish/limit_events.h"
#include "ctl/daemon/publish/limits_file.h"
#include "ctl/daemon/publish/notify_check.h"
#include "ctl/daemon/publish/notify_program.h"
#include "ctl/daemon/publish/people.h"
#include "ctl/daemon/trouble/gpus.h"

/*
 * What a reload is charged to its caller's throttle. Its look-ups and its writes happen in other
 * threads, where the throttle cannot measure them.
 */
#define RELOAD_US 20000

void dispatch_reload(bool confirmed)
{
	reload_policy(confirmed);
	users_look_up();
	people_look_up();
	sampler_restart();
}

/* A grant that the caller says they have revoked is no loss to warn of. */
static void revoked_note(const struct call *call)
{
	const char *name;
	json_int_t id;
	int group;

	if (!json_unpack(json_object_get(call->request, "revoked"), "{sb ss sI}", "group", &group,
			 "name", &name, "id", &id) &&
	    caller_is_admin(call))
		losses_forget(group, name, (uint32_t)id);
}

/* Answers with the error if the policy is bad, and otherwise once it is in force for everyone. */
static json_t *reload_finish(struct call *call)
{
	const char *change = json_string_value(json_object_get(call->request, "change"));
	json_t *uid = json_object_get(call->request, "uid"), *reply;
	json_t *gid = json_object_get(call->request, "gid");
	struct user *about = json_is_integer(uid) ? user_find(json_integer_value(uid)) : NULL;

	if (call_waits_for(call, reload_sees_writer() && json_object_get(call->request, "change")))
		return NULL;
	revoked_note(call);
	if (policy_error())
		return json_pack("{so}", "error", policy_error_with_consequence());
	if (call_waits_for(call, user_lookups_are_running(false, CALL_WAIT_MS) ||
					 names_are_pending(CALL_WAIT_MS) ||
					 policy_is_settling(CALL_WAIT_MS) ||
					 people_are_pending(CALL_WAIT_MS)))
		return NULL;
	limit_events_tell();
	pins_flush();
	limits_file_flush();
	if (call_waits_for(call, limits_file_is_pending() || status_warnings_are_stale(call)))
		return NULL;
	reply = status_header();
	json_object_set_new(reply, "pending",
			    json_boolean(people_are_pending(INT64_MAX) ||
					 (policy_current() && policy_current()->unanswered)));
	if (about || !json_is_integer(uid))
		json_object_set_new(
			reply, "failing",
			failing_list(about ? user_person(about) : NULL,
				     json_is_integer(gid) ? json_integer_value(gid) : GQ_NO_ID,
				     change ?: ""));
	return reply;
}

static json_t *verb_reload(struct call *call)
{
	const struct policy_lift *lift = policy_last_lift();
	unsigned int lifted_before = lift->edition;
	json_t *reply;

	/* A parked call comes here again, and must not start another reload. */
	if (peer_waited_ms(call->peer) < 0) {
		bool confirmed = caller_is_admin(call);

		throttle_spend(call->peer->throttle, RELOAD_US);
		dispatch_reload(confirmed);
		/* An edit that has changed nothing asks for a reload too, but confirms nothing. */
		confirmed &= !json_object_get(call->request, "change");
		if (confirmed && !policy_error())
			numbers_confirm(user_person(call->user)->name);
		if (confirmed)
			gpu_troubles_confirm();
		call->peer->acted = lift->edition != lifted_before;
	}
	reply = reload_finish(call);
	if (reply && call->peer->acted)
		json_array_insert_new(json_object_get(reply, "warnings"), 0,
				      json_string(lift->text));
	return reply;
}

/* Anybody can send the request, so only somebody who may write the policy is believed. */
static void author_credit(const struct call *call, const char *sudoer)
{
	struct gq_text by = GQ_TEXT(128);

	gq_text_add(&by, "%s", user_person(call->user)->name);
	if (sudoer)
		gq_text_add(&by, " (sudo from %s)", sudoer);
	if (caller_is_admin(call))
		limit_events_credit(by.buf);
}

/*
 * The caller says that they have edited the policy. We cannot check that, but the line in the log
 * bears their own name. The request has "change", the words for the log; "uid" or "gid", whom the
 * change is about, or null; "sudo_user", a name or null; and from revoke, "revoked".
 */
static json_t *verb_changed(struct call *call)
{
	const char *change = json_string_value(json_object_get(call->request, "change"));
	const char *sudoer = json_string_value(json_object_get(call->request, "sudo_user"));
	json_t *uid = json_object_get(call->request, "uid");

	if (!change)
		return call_failure("the request is malformed");
	if (call->peer->acted)
		return reload_finish(call);
	if (call_waits_for(call, !call->user->lookup.ended &&
					 peer_waited_ms(call->peer) < CALL_BRIEF_WAIT_MS))
		return NULL;

	call->peer->acted = true;
	throttle_spend(call->peer->throttle, RELOAD_US);
	log_line("%s (uid %u%s%.64s) changed the policy: %s", user_person(call->user)->name,
		 call->peer->cred.uid, sudoer ? ", by sudo from " : "", sudoer ?: "", change);
	history_policy_changed(user_person(call->user), change);
	reload_policy(caller_is_admin(call));
	author_credit(call, sudoer);
	users_look_up();
	/* That uid may be new to us. Its look-up has a thread that no other user's can hold up. */
	if (json_is_integer(uid) && (!call->peer->cred.uid || call->peer->cred.uid == geteuid()))
		user_get((uid_t)json_integer_value(uid));
	return reload_finish(call);
}

static json_t *verb_numbers(struct call *call)
{
	return json_pack("{so}", "numbers", numbers_json());
}

/* Answers once the events so far are in the history, where "gpuquota log" is about to look. */
static json_t *verb_sync(struct call *call)
{
	int64_t waited = peer_waited_ms(call->peer), now = gq_now_ms();

	if (waited < 0)
		history_catch_up(now);
	/* Events that keep coming must not hold the caller up, but those of a change must. */
	if (limit_events_are_pending())
		call->peer->acted = true;
	if (call_waits_for(
		    call,
		    limit_events_are_pending() ||
			    !history_sync(waited < 0 || call->peer->acted ? now : now - waited)))
		return NULL;
	return json_object();
}

/*
 * Says whether the daemon could run "program", or else the policy's own. The answer shows what the
 * daemon's user can see, so another program is checked only for somebody who could name it anyway.
 */
static json_t *verb_notify_check(struct call *call)
{
	const char *own = gq_policy_path(policy_current(), GQ_KEY_NOTIFY);
	const char *program = json_string_value(json_object_get(call->request, "program")) ?: own;
	const struct notify_check *check;

	if (!program)
		return json_object();
	if (*program != '/' || strlen(program) >= PATH_MAX)
		return call_failure("the request is malformed");
	if (strcmp(program, own ?: "") != 0 && !caller_is_admin(call))
		return call_failure("it says so only to somebody who may write the policy");
	check = notify_check_get(program, call_began_at(call));
	if (call_waits_for(call, !check))
		return NULL;
	if (!check)
		return call_failure("the program's disk does not answer");
	return json_pack("{ss ss?}", "program", program, "fault",
			 *check->fault.text ? check->fault.text : NULL);
}

/* Sends the notify program a test event, and answers when the program has ended. */
static json_t *verb_notify_test(struct call *call)
{
	const struct notify_test *test = notify_program_test();

	if (!call->peer->acted) {
		if (!caller_is_admin(call))
			return call_failure(
				"only somebody who may write the policy can send a test");
		if (!gq_policy_path(policy_current(), GQ_KEY_NOTIFY))
			return call_failure("the policy names no program");
		/* Callers who come during a test share its result. */
		if (!test->pending)
			event_record(&(struct event){ .kind = EVENT_TEST,
						      .audience = &(struct event_audience){ 0 },
						      .by = user_person(call->user)->name },
				     "on %s, %s has sent this test with 'gpuquota doctor --notify'",
				     gq_host_name().str, user_person(call->user)->name);
		call->peer->acted = true;
	}
	call->park = test->pending;
	if (call->park)
		return NULL;
	return json_pack("{ss? ss}", "fault", *test->error.text ? test->error.text : NULL, "output",
			 test->output.text);
}

static const struct verb {
	const char *name;
	json_t *(*handle)(struct call *call);
} verbs[] = {
	{ "status", verb_status },
	{ "top", verb_top },
	{ "gpus", verb_gpus },
	{ "reload", verb_reload },
	{ "changed", verb_changed },
	{ "job_start", verb_job_start },
	{ "job_watch", verb_job_watch },
	{ "job_show", verb_job_show },
	{ "jobs", verb_jobs },
	{ "queue", verb_queue },
	{ "why", verb_why },
	{ "metrics", verb_metrics },
	{ "slurm_sync", verb_slurm_sync },
	{ "numbers", verb_numbers },
	{ "job_exit", verb_job_exit },
	{ "kill", verb_kill },
	{ "sync", verb_sync },
	{ "not_started", verb_not_started },
	{ "titles", verb_titles },
	{ "notify_check", verb_notify_check },
	{ "notify_test", verb_notify_test },
};

static json_t *call_dispatch(struct call *call)
{
	const char *name = json_string_value(json_object_get(call->request, "verb"));

	/* A connection that listens to a job may send no other request. */
	if (call->peer->job)
		return NULL;
	if (!settings.serves_all && call->peer->cred.uid != geteuid())
		return call_failure("this daemon is another user's");
	if (owner_read_origin(call->peer->cred.pid, &call->peer->origin) ||
	    owner_find_user(call->peer->cred.pid, call->peer->cred.uid, &call->peer->origin,
			    &call->user))
		return NULL;
	for (size_t i = 0; name && i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(name, verbs[i].name))
			return verbs[i].handle(call);
	return call_failure("the daemon does not know this request; restart it if it was upgraded");
}

int dispatch_request(struct peer *peer, const char *json, size_t len)
{
	struct call call = { .peer = peer, .request = json_loadb(json, len, 0, NULL) };
	json_t *reply = call_dispatch(&call);

	if (reply)
		call_reply(peer, reply);
	json_decref(call.request);
	if (call.park)
		return PEER_PARK;
	return call.listen ? PEER_SERVED : PEER_CLOSE;
}
