/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/jobs.h"

#include "core/ledger/peaks.h"
#include "ctl/daemon/api/status.h"
#include "ctl/daemon/history/holdings.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/queue/not_started.h"
#include "ctl/daemon/queue/queue.h"
#include "ctl/daemon/state/gpu_health.h"
#include "ctl/daemon/state/job_end.h"
#include "ctl/daemon/why/ends.h"

#define TRIAL_SIZE_MAX (2 * GQ_GIB) /* a larger job is recorded, whatever it calls itself */
#define JOBS_MAX 2000               /* of one user, running or waiting */

/* Returns @job as its own "run" gets it, with the latest message. */
static json_t *job_report(const struct job *job)
{
	json_t *reply = status_job(job, job_person(job));

	json_object_update_new(reply,
			       json_pack("{so s[] ss si sb}", "policy", status_policy(), "warnings",
					 "news", job->message.text, "news_count",
					 job->message.count, "ended", job->state >= JOB_ENDING));
	json_object_set_new(reply, "killed", json_boolean(job->end.cause == GQ_RESULT_KILLED));
	return reply;
}

void jobs_answer_listener(struct job *job)
{
	struct peer *listener = job->message.listener;

	if (!listener)
		return;
	call_reply(listener, job_report(job));
	peer_close(listener);
}

/* Returns false if the request is malformed. */
static bool request_parse(const json_t *request, struct job_request *wanted)
{
	const json_t *mem = json_object_get(request, "mem"),
		     *gpus = json_object_get(request, "gpus");
	json_int_t count = json_integer_value(json_object_get(request, "count"));
	json_int_t ppm = json_integer_value(json_object_get(request, "ppm"));
	json_t *index;
	size_t i;

	*wanted = (struct job_request){
		.candidates = json_is_array(gpus) ? 0 : ~(gq_gpu_mask)0,
		.size = json_is_null(mem) ? GQ_UNLIMITED : (uint64_t)json_integer_value(mem),
		.ppm = count ? ppm : 0,
		.count = count,
		.borrow = json_is_true(json_object_get(request, "borrow")),
		.waits = json_is_true(json_object_get(request, "wait")),
	};
	wanted->trial =
		json_is_true(json_object_get(request, "trial")) && wanted->size <= TRIAL_SIZE_MAX;
	json_array_foreach(gpus, i, index)
		wanted->candidates |= gq_gpu_bit((int)json_integer_value(index));
	return count >= 0 && count <= GQ_DEVICES_MAX && ppm >= 0 &&
	       ppm <= (json_is_null(mem) ? GQ_WHOLE_PPM : 0) &&
	       (json_is_null(mem) || (json_is_integer(mem) && json_integer_value(mem) >= 0));
}

/*
 * Parks the call until room can be judged. That needs a recent sample, which shows the untracked
 * processes, and the user's identity, which gives their limits. A job that follows another on an
 * exclusive GPU needs a new sample.
 */
static bool placing_must_wait(struct call *call)
{
	bool stale = sampler_is_coming(SAMPLE_FIRST) ||
		     ((sampler_age_ms() > sampler_period_ms() / 4 || gpus_seem_taken()) &&
		      peer_awaits_sample(call->peer, 0, CALL_WAIT_MS));

	return call_waits_for(call, stale || user_awaits_name(call->user));
}

/* Returns the reply for a user who has as many jobs as one may have, or else NULL. */
static json_t *too_many_jobs(const struct user *person, bool waits)
{
	size_t all = 0, waiting = 0;
	const struct job *job;

	list_for_each(job, &jobs, node) {
		all += job_person(job) == person;
		waiting += job_person(job) == person && job_is_pending(job);
	}
	waits = waits && waiting >= QUEUE_MAX;
	if (!waits && all < JOBS_MAX)
		return NULL;
	return json_pack("{so}", "error",
			 json_sprintf("you have %zu jobs%s, which is the most; let some %s first",
				      waits ? waiting : all, waits ? " waiting" : "",
				      waits ? "start" : "end"));
}

static bool job_is_callers(const struct job *job, const struct call *call)
{
	return job_person(job) == user_person(call->user);
}

/* Returns the string @key of the request, or "" if there is none. */
static const char *text_of(const struct call *call, const char *key)
{
	return json_string_value(json_object_get(call->request, key)) ?: "";
}

static json_t *job_submit(struct job *job, const struct call *call, struct job_request wanted)
{
	job->request = wanted;
	job->container.token = gq_token_parse(text_of(call, "container"));
	job->runner = call->peer->cred.pid;
	gq_text_copy(job->label, text_of(call, "name"), sizeof(job->label));
	gq_text_copy(job->command, text_of(call, "command"), sizeof(job->command));
	queue_submit(job);
	return job_report(job);
}

json_t *verb_job_start(struct call *call)
{
	struct job *parent, *job;
	int ret = owner_job_of_pid(call->peer->cred.pid, &parent);
	struct gq_task keeper;
	struct job_request wanted;
	json_t *reply;
	uint64_t id;
	pid_t pid;

	if (json_unpack(call->request, "{si}", "keeper", &pid) ||
	    !request_parse(call->request, &wanted))
		return call_failure("the request is malformed");
	if (gq_task_stat(pid, &keeper) || keeper.parent != call->peer->cred.pid)
		return call_failure(
			"the daemon cannot see this job's processes; is it in another pid namespace?");
	if (wanted.count && placing_must_wait(call))
		return NULL;
	if (ret || owner_job_of_pid(pid, &job))
		return NULL;
	/* The keeper has a job of its own if this request has been made before. */
	if (job != parent) {
		if (!job || job->keeper.pid != pid || !job_is_callers(job, call))
			return call_failure("that process is in a job already");
		if (job->state != JOB_RESTORED)
			return job_report(job);
		job->state = JOB_WAITING;
		return job_submit(job, call, wanted);
	}
	if (job_by_token(gq_token_parse(text_of(call, "container"))))
		return call_failure("another job has that container");
	reply = too_many_jobs(user_person(call->user), wanted.waits);
	if (reply) {
		not_started_request(user_person(call->user),
				    *text_of(call, "name") ? text_of(call, "name") : "unnamed",
				    json_string_value(json_object_get(reply, "error")) ?: "");
		return reply;
	}

	holdings_look_before_growth();
	/* The next id can be in use only if the roster was damaged. */
	do
		id = roster_next_job_id();
	while (job_by_id(id));
	job = job_add(id, call->user->identity.user.id, parent, pid, keeper.start);
	reply = job ? job_submit(job, call, wanted) : NULL;
	job_put(job);
	return reply;
}

json_t *verb_not_started(struct call *call)
{
	struct job *job = job_by_id(gq_job_id_parse(text_of(call, "id")));
	char why[GQ_NOTICE_SIZE];

	if (call_waits_for(call, !call->user->lookup.ended &&
					 peer_waited_ms(call->peer) < CALL_BRIEF_WAIT_MS))
		return NULL;
	gq_text_copy(why, text_of(call, "why"), sizeof(why));
	if (!*text_of(call, "id"))
		not_started_request(user_person(call->user), text_of(call, "name"), why);
	else if (job && job->runner == call->peer->cred.pid && job_is_pending(job))
		queue_refuse(job, why);
	return json_object();
}

json_t *verb_job_watch(struct call *call)
{
	struct job *job = job_by_id(gq_job_id_parse(text_of(call, "id")));

	/* A restored job has no runner, so this failure makes its "run" send the request again. */
	if (!job || job->runner != call->peer->cred.pid || !job_is_callers(job, call))
		return call_failure("the daemon does not know this job");
	if (json_integer_value(json_object_get(call->request, "seen")) != job->message.count)
		return job_report(job);
	if (job->message.listener)
		peer_close(job->message.listener);
	job->message.listener = call->peer;
	call->peer->job = job;
	call->listen = true;
	/* A "kill" may be waiting for that message to be printed. */
	if (job->end.cause)
		peers_wake();
	return NULL;
}

json_t *verb_job_exit(struct call *call)
{
	struct job *job = job_by_id(gq_job_id_parse(text_of(call, "id")));
	int exit_code, signal;
	json_int_t ago_ms;

	if (json_unpack(call->request, "{si si sI}", "exit_code", &exit_code, "signal", &signal,
			"ago_ms", &ago_ms) ||
	    exit_code != (uint8_t)exit_code || signal != (uint8_t)signal || ago_ms < 0)
		return call_failure("the request is malformed");
	if (!job || !job->keeper_alive || job->keeper.pid != call->peer->cred.pid ||
	    !job_is_callers(job, call))
		return call_failure("the daemon does not know this job");
	job_end_note_exit(job, exit_code, signal, ago_ms);
	ends_note_exit(job);
	return json_object();
}

json_t *verb_job_show(struct call *call)
{
	struct job *job = job_by_id(gq_job_id_parse(text_of(call, "id")));

	if (!job)
		return call_failure("the daemon does not know this job");
	gq_account_observe(&job_person(job)->account);
	return status_job(job, user_person(call->user));
}

json_t *verb_jobs(struct call *call)
{
	const struct job *job;
	json_t *reply, *list;

	if (call_waits_for(call, !call->user->lookup.ended || queue_is_starting()))
		return NULL;
	activity_update_all();
	reply = status_header();
	list = json_array();
	list_for_each(job, &jobs, node)
		if (job->state != JOB_REFUSED)
			json_array_append_new(list, status_job(job, user_person(call->user)));
	json_object_set_new(reply, "jobs", list);
	return reply;
}
