/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/not_started.h"

#include <string.h>

#include "core/types/result.h"
#include "ctl/daemon/publish/event.h"

void not_started_job(const struct job *job)
{
	const char *message = job->message.text, *how = "";
	struct event event = { EVENT_NOT_STARTED, .job = job, .cause = "refused" };

	if (job_has_started(job))
		return;
	if (job->state != JOB_REFUSED) {
		event.cause = "cancelled";
		how = *message ? "it was cancelled while it waited for " : "it was cancelled";
	}
	/* The event "killed" has told of a job that "gpuquota kill" took from the queue. */
	event.echo = job->end.cause == GQ_RESULT_KILLED;
	if (event.echo) {
		event.cause = gq_result_word(GQ_RESULT_KILLED);
		how = "it was killed";
		message = "";
	}
	event_record(&event, "job %s (%s) was not started: %s%.*s", job_name(job).str,
		     *job->label ? job->label : job_program(job).str, how,
		     (int)strcspn(message, "\n"), message);
}

void not_started_request(const struct user *person, const char *name, const char *why)
{
	event_record(&(struct event){ EVENT_NOT_STARTED, .user = person, .cause = "refused" },
		     "a job (%.63s) was not started: %.*s", name, (int)strcspn(why, "\n"), why);
}
