/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/event.h"

#include <string.h>

#include "core/os/clock.h"
#include "core/users/lookup.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/publish/event_flood.h"
#include "ctl/daemon/publish/notify.h"

static const char *const names[EVENT_KINDS] = {
	[EVENT_REFUSED] = "refused",
	[EVENT_GPU_FULL] = "gpu_full",
	[EVENT_NOT_STARTED] = "not_started",
	[EVENT_JOB_ENDED] = "job_ended",
	[EVENT_IDLE] = "idle",
	[EVENT_UNTRACKED] = "untracked",
	[EVENT_CLAIMED] = "claimed",
	[EVENT_GIVEN_BACK] = "given_back",
	[EVENT_OVERBOOKED] = "overbooked",
	[EVENT_WARNED] = "warned",
	[EVENT_SPARED] = "spared",
	[EVENT_TERMINATING] = "terminating",
	[EVENT_RECLAIMED] = "reclaimed",
	[EVENT_IDLE_ENDED] = "idle_ended",
	[EVENT_UNTRACKED_ENDED] = "untracked_ended",
	[EVENT_KILLED] = "killed",
	[EVENT_LIMIT_CHANGED] = "limit_changed",
	[EVENT_GRANT_EXPIRING] = "grant_expiring",
	[EVENT_GRANT_ENDED] = "grant_ended",
	[EVENT_TROUBLE] = "trouble",
	[EVENT_TROUBLE_ENDED] = "trouble_ended",
	[EVENT_TEST] = "test",
};

void event_log(const struct event_entry *entry)
{
	struct log_number uid = log_number(entry->login), pid = log_number(entry->pid),
			  gpu = log_number(entry->gpu), bytes = log_number(entry->bytes);
	struct gq_job_name job = gq_job_name(entry->job);
	struct log_fields fields = {
		.event = entry->name,
		.user = *entry->user ? entry->user : NULL,
		.uid = entry->login < 0 ? NULL : uid.str,
		.pid = entry->pid ? pid.str : NULL,
		.job = entry->job ? job.str : NULL,
		.gpu = entry->gpu < 0 ? NULL : gpu.str,
		.bytes = entry->bytes ? bytes.str : NULL,
		.cause = *entry->cause ? entry->cause : NULL,
		.by = *entry->by ? entry->by : NULL,
	};

	log_event(&fields, "%s%s%s", entry->user, *entry->user ? ": " : "", entry->sentence);
}

static void audience_take(struct event_entry *entry, const struct event_audience *audience)
{
	if (audience->user) {
		entry->uid = entry->login = audience->user->id;
		gq_user_name(audience->user, entry->user, sizeof(entry->user));
	}
	if (audience->group) {
		entry->gid = audience->group->id;
		gq_text_copy(entry->group, audience->group->name, sizeof(entry->group));
	}
	entry->except = audience->except;
}

/* Says in @entry whose event it is. Returns false if it is nobody's business. */
static bool subject_take(struct event_entry *entry, const struct event *event,
			 const struct job *job)
{
	const struct process *process = event->process;
	const struct user *user = event->user ?: process ? process->user : NULL;

	if (!user && !job)
		return false;
	user = user ?: job_person(job);
	entry->uid = user->identity.user.id;
	entry->login = process ? process->login->identity.user.id : entry->uid;
	gq_text_copy(entry->user, user->name, sizeof(entry->user));
	entry->job = job ? job->id : 0;
	if (process) {
		entry->pid = process->task.pid;
		gq_text_copy(entry->command, process->command, sizeof(entry->command));
	}
	return user_is_governed(user) && !(job && job->request.trial);
}

/*
 * The text of a failure is what its process was told. So it does not name that process, and its
 * later lines are advice for the moment.
 */
static void text_take(struct event_entry *entry, const char *lines, const struct job *job,
		      bool lowered)
{
	struct gq_text text = gq_text_on(entry->text, sizeof(entry->text));
	struct gq_text sentence = GQ_TEXT(sizeof(entry->text));

	for (const char *line = lines; *line;) {
		size_t len = strcspn(line, "\n");

		gq_text_add(&text, "%s%.*s", text.len ? "; " : "", (int)len, line);
		line += len + strspn(line + len, "\n ");
	}
	gq_text_clean(entry->text);

	if (event_is_failure(entry->kind)) {
		gq_text_add(&sentence, "pid %d (%s)", entry->pid, entry->command);
		if (job)
			gq_text_add(&sentence, " of job %s", job_name(job).str);
		if (job && *job->label)
			gq_text_add(&sentence, " (%s)", job->label);
		gq_text_add(&sentence, ": %.*s%s", (int)strcspn(lines, "\n"), lines,
			    lowered ? "; this limit had been lowered" : "");
	}
	gq_text_shorten(entry->sentence, sentence.len ? sentence.buf : entry->text,
			sizeof(entry->sentence));
}

void event_record(const struct event *event, const char *fmt, ...)
{
	const struct job *job = event->job ?: event->process ? event->process->job : NULL;
	gq_gpu_mask gpus = event->gpus ?: event->job ? job->placement.gpus : 0;
	struct event_entry entry = {
		.kind = event->kind,
		.name = names[event->kind],
		.time_ms = event->at_ms ?: gq_wall_ms(),
		.uid = -1,
		.gid = -1,
		.login = -1,
		.gpu = gpus ? gq_gpu_mask_first(gpus) : -1,
		.ends_at = event->ends_at,
		.bytes = event->bytes,
		.echo = event->echo,
	};
	struct gq_text lines = GQ_TEXT(sizeof(entry.text));
	va_list args;

	if (event->audience)
		audience_take(&entry, event->audience);
	else if (!subject_take(&entry, event, job))
		return;
	gq_text_copy(entry.cause, event->cause ?: "", sizeof(entry.cause));
	gq_text_copy(entry.by, event->by ?: "", sizeof(entry.by));

	va_start(args, fmt);
	gq_text_vadd(&lines, fmt, args);
	va_end(args);
	text_take(&entry, lines.buf, job, event->lowered);
	if (entry.kind == EVENT_TEST)
		notify_event(&entry);
	else
		flood_submit(&entry);
}

bool event_would_be_told(enum event_kind kind, const struct user *user)
{
	return !flood_holds(kind, user->identity.user.id) &&
	       !notify_holds(kind, user->identity.user.id);
}
