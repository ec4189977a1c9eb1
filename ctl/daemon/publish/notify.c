/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/notify.h"

#include <jansson.h>
#include <stdlib.h>
#include <time.h>

#include "core/os/clock.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/notify_program.h"

/*
 * How often one event about one user may be sent in one window. Failures have the lower bound,
 * because a framework can fail hundreds of times in a row.
 */
#define WINDOW_MS 60000
#define FAILURES_PER_WINDOW 1
#define OTHERS_PER_WINDOW 8

/* A grant's end is announced halfway through what is left of it, but at most this long before. */
#define GRANT_NOTICE_S 86400

static const char *const names[] = {
	[EVENT_REFUSED] = "refused",
	[EVENT_GPU_FULL] = "gpu_full",
	[EVENT_NOT_STARTED] = "not_started",
	[EVENT_JOB_ENDED] = "job_ended",
	[EVENT_IDLE] = "idle",
	[EVENT_UNTRACKED] = "untracked",
	[EVENT_CLAIMED] = "claimed",
	[EVENT_GIVEN_BACK] = "given_back",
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
};

struct message {
	enum event_kind kind;
	const char *text;
	const char *user_name, *group_name; /* either may be NULL */
	const struct user *user;            /* or NULL */
	const struct process *process;      /* or NULL */
	const struct job *job;              /* or NULL */
	int gpu;                            /* an index, or -1 */
	unsigned int repeats; /* how many were held back since the last that was sent */
};

/* How often one event about one user has come in the window that began at @since. */
struct rate {
	struct list node;
	enum event_kind event;
	const struct user *user;
	int64_t since;
	unsigned int sent, held_back;
};

/* When the end of one grant is to be announced. */
struct reminder {
	struct list node;
	struct gq_header_text grant;
	int64_t until, due; /* seconds since 1970; @due is 0 after sending */
	bool in_policy;     /* this tick has found the grant */
};

static struct list rates = LIST_INIT(rates), reminders = LIST_INIT(reminders);

static const char *program(void)
{
	return gq_policy_path(policy_current(), GQ_KEY_NOTIFY);
}

static struct rate *rate_of(enum event_kind event, const struct user *user)
{
	struct rate *rate;

	list_for_each(rate, &rates, node)
		if (rate->user == user && rate->event == event)
			return rate;
	rate = calloc(1, sizeof(*rate));
	if (rate) {
		*rate = (struct rate){ .event = event, .user = user };
		list_add(&rates, &rate->node);
	}
	return rate;
}

static bool rate_is_spent(const struct rate *rate)
{
	bool failure = rate->event == NOTIFY_REFUSED || rate->event == NOTIFY_GPU_FULL;

	return rate->sent == (failure ? FAILURES_PER_WINDOW : OTHERS_PER_WINDOW) &&
	       gq_now_ms() - rate->since < WINDOW_MS;
}

/*
 * Counts one event, and returns whether it may be sent. If so, *@repeats is how many were held back
 * since the last one that was sent.
 */
static bool rate_admit(enum event_kind event, const struct user *user, unsigned int *repeats)
{
	struct rate *rate = rate_of(event, user);

	if (!rate)
		return false;
	if (rate_is_spent(rate)) {
		rate->held_back++;
		return false;
	}
	if (!rate->sent || gq_now_ms() - rate->since >= WINDOW_MS) {
		rate->since = gq_now_ms();
		rate->sent = 0;
	}
	rate->sent++;
	*repeats = rate->held_back;
	rate->held_back = 0;
	return true;
}

bool notify_would_send(enum event_kind event, const struct user *user)
{
	const struct rate *rate = program() ? rate_of(event, user) : NULL;

	return !rate || !rate_is_spent(rate);
}

/* Joins @lines into one line, which is safe for a terminal and for the header of a mail. */
static json_t *text_json(const char *lines)
{
	struct gq_text text = GQ_TEXT(1024);

	while (*lines) {
		size_t len = strcspn(lines, "\n");

		gq_text_add(&text, "%s%.*s", text.len ? "; " : "", (int)len, lines);
		lines += len + strspn(lines + len, "\n ");
	}
	return json_string(gq_text_clean(text.buf));
}

/* Every event has every field, with null for those that do not apply. */
static void event_send(const struct message *event)
{
	const struct process *process = event->process;
	/* clang-format off */
	json_t *json = json_pack("{si ss ss ss? so? ss? so? ss? ss? so? so si}",
		"version", 1, "event", names[event->kind], "time", gq_date_utc(time(NULL)).text,
		"user", event->user_name,
		"uid", event->user ? json_integer(event->user->identity.user.id) : NULL,
		"group", event->group_name,
		"pid", process ? json_integer(process->task.pid) : NULL,
		"command", process ? process->command : NULL,
		"job", event->job ? job_name(event->job).str : NULL,
		"gpu", event->gpu < 0 ? NULL : json_integer(event->gpu),
		"text", text_json(event->text), "repeats", event->repeats);
	/* clang-format on */

	notify_program_queue(program(), json ? json_dumps(json, JSON_COMPACT) : NULL);
	json_decref(json);
}

static void user_event_send(struct message *event)
{
	event->user_name = event->user->name;
	if (program() && user_is_governed(event->user) &&
	    rate_admit(event->kind, event->user, &event->repeats))
		event_send(event);
}

void notify_send(enum event_kind event, const struct user *user, const struct process *process,
		 int gpu, const char *text)
{
	user_event_send(&(struct message){ event, text, .user = user, .process = process,
					   .job = process ? process->job : NULL, .gpu = gpu });
}

void notify_send_job(enum event_kind event, const struct job *job, const char *text)
{
	user_event_send(
		&(struct message){ event, text, .user = job_person(job), .job = job,
				   .gpu = job_gpus(job) ? gq_gpu_mask_first(job_gpus(job)) : -1 });
}

void event_record(const struct event *event, const char *fmt, ...)
{
	const struct process *process = event->process;
	const struct job *job = event->job ?: process ? process->job : NULL;
	const struct user *user = event->user ?: process ? process->user : job_person(job);
	gq_gpu_mask gpus = event->gpus ?: event->job ? job->placement.gpus : 0;
	struct gq_text text = GQ_TEXT(1024);
	va_list args;

	va_start(args, fmt);
	gq_text_vadd(&text, fmt, args);
	va_end(args);
	log_event(&(struct log_fields){ .event = names[event->kind], .user = user->name }, "%s: %s",
		  user->name, text.buf);
	user_event_send(&(struct message){ event->kind, text.buf, .user = user, .process = process,
					   .job = job,
					   .gpu = gpus ? gq_gpu_mask_first(gpus) : -1 });
}

bool event_would_be_told(enum event_kind kind, const struct user *user)
{
	return notify_would_send(kind, user);
}

void notify_idle(const struct process *process, int64_t ms)
{
	char text[192];

	gq_format(text, sizeof(text),
		  "pid %d (%s%s) holds %s of GPU memory, and has done nothing for %s",
		  process->task.pid, process->command, process->dead ? ", dead" : "",
		  gq_size_human(gq_process_current(&process->ledger, GQ_ALL_GPUS)).str,
		  gq_time_exact(ms).str);
	if (process->user->rights.mode != GQ_MODE_OFF)
		notify_send(NOTIFY_IDLE, process->user, process, -1, text);
}

static struct reminder *reminder_of(const struct gq_section *grant, int64_t until, int64_t now)
{
	struct gq_header_text name = gq_header_text(grant->kind, grant->name);
	struct reminder *reminder;

	list_for_each(reminder, &reminders, node)
		if (reminder->until == until && !strcmp(reminder->grant.str, name.str))
			return reminder;
	reminder = calloc(1, sizeof(*reminder));
	if (reminder) {
		*reminder = (struct reminder){ .grant = name, .until = until };
		reminder->due = until - (int64_t)min_u64((until - now + 1) / 2, GRANT_NOTICE_S);
		list_add(&reminders, &reminder->node);
	}
	return reminder;
}

static void grant_remind(const struct gq_section *grant, int64_t now)
{
	int64_t until = grant->settings[GQ_KEY_UNTIL].date->at;
	struct reminder *reminder = reminder_of(grant, until, now);
	bool group = gq_kind_is_group(grant->kind);
	char text[GQ_NAME_SIZE + 96];

	if (!reminder)
		return;
	reminder->in_policy = true;
	if (!reminder->due || now < reminder->due)
		return;
	reminder->due = 0;
	gq_format(text, sizeof(text), "the grant of GPU memory to %s%s ends at %s",
		  group ? "@" : "", grant->name, gq_date_at(until).text);
	event_send(&(struct message){ NOTIFY_GRANT_EXPIRING, text,
				      .user_name = group ? NULL : grant->name,
				      .group_name = group ? grant->name : NULL, .gpu = -1 });
}

void notify_tick(void)
{
	static int64_t ticked_at;
	const struct gq_policy *policy = policy_current();
	struct reminder *reminder, *next;
	int64_t now = time(NULL);

	if (!program() || now == ticked_at)
		return;
	ticked_at = now;
	for (size_t i = 0; i < policy->count; i++)
		if (gq_kind_is_grant(policy->sections[i]->kind) &&
		    gq_section_is_in_force(policy->sections[i], now))
			grant_remind(policy->sections[i], now);

	/* Forget the grants that have ended or left the policy. */
	list_for_each_safe(reminder, next, &reminders, node) {
		if (reminder->in_policy) {
			reminder->in_policy = false;
			continue;
		}
		list_del(&reminder->node);
		free(reminder);
	}
}

const char *notify_warning(void)
{
	return program() ? notify_program_error() : NULL;
}
