/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/notify.h"

#include <jansson.h>
#include <stdlib.h>

#include "core/os/clock.h"
#include "core/os/host.h"
#include "core/types/result.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/notify_check.h"
#include "ctl/daemon/publish/notify_program.h"

#define WINDOW_MS 60000
#define CHECK_MS 2000

/*
 * How often one kind of event about one user may be sent in one window, or 0 for no bound. Failures
 * have the lowest, because a framework can fail hundreds of times in a row.
 */
static const unsigned int per_window[EVENT_KINDS] = {
	[EVENT_REFUSED] = 1,    [EVENT_GPU_FULL] = 1,   [EVENT_IDLE] = 8,
	[EVENT_CLAIMED] = 8,    [EVENT_UNTRACKED] = 8,  [EVENT_TERMINATING] = 8,
	[EVENT_GIVEN_BACK] = 8, [EVENT_OVERBOOKED] = 8,
};

/* How often one kind of event about one user has come in the window that began at @since. */
struct rate {
	struct list node;
	enum event_kind kind;
	int64_t uid, since;
	unsigned int sent;
	uint64_t held;
	struct event_entry latest; /* of those that are held back */
};

static struct list rates = LIST_INIT(rates);

static const char *program(void)
{
	return gq_policy_path(policy_current(), GQ_KEY_NOTIFY);
}

static const char *text_or_null(const char *text)
{
	return *text ? text : NULL;
}

static json_t *number_or_null(int64_t number)
{
	return number < 0 ? json_null() : json_integer(number);
}

static bool is_trouble(enum event_kind kind)
{
	return kind == EVENT_TROUBLE || kind == EVENT_TROUBLE_ENDED;
}

/* A trouble is told only once, and may be when the network is not up, as just after a boot. */
static enum notify_run run_kind(enum event_kind kind)
{
	if (kind == EVENT_TEST)
		return NOTIFY_TEST;
	return is_trouble(kind) ? NOTIFY_PERSISTENT : NOTIFY_ONCE;
}

/* The fields after "repeats" are left out where they do not apply. */
static void entry_send(const struct event_entry *entry, uint64_t repeats)
{
	/* clang-format off */
	json_t *json = json_pack("{si ss ss ss ss? so ss? so ss? ss? so ss sI ss* ss* ss* ss* so*}",
		"version", 1, "host", gq_host_name().str, "event", entry->name,
		"time", gq_date_utc(entry->time_ms / 1000).text,
		"user", text_or_null(entry->user), "uid", number_or_null(entry->uid),
		"group", text_or_null(entry->group), "pid", number_or_null(entry->pid ?: -1),
		"command", entry->pid ? entry->command : NULL,
		"job", entry->job ? gq_job_name(entry->job).str : NULL,
		"gpu", number_or_null(entry->gpu), "text", entry->text, "repeats", (json_int_t)repeats,
		"result", entry->kind == EVENT_JOB_ENDED ? entry->cause : NULL,
		"cause", is_trouble(entry->kind) ? entry->cause : NULL,
		"by", text_or_null(entry->by),
		"ends", entry->ends_at ? gq_date_utc(entry->ends_at).text : NULL,
		"echo", entry->echo ? json_true() : NULL);
	/* clang-format on */

	notify_program_queue(run_kind(entry->kind), entry->uid,
			     json ? json_dumps(json, JSON_COMPACT) : NULL);
	json_decref(json);
}

static struct rate *rate_find(enum event_kind kind, int64_t uid)
{
	struct rate *rate;

	list_for_each(rate, &rates, node)
		if (rate->uid == uid && rate->kind == kind)
			break;
	return rate;
}

static struct rate *rate_add(enum event_kind kind, int64_t uid)
{
	struct rate *rate = malloc(sizeof(*rate));

	if (!rate)
		return NULL;
	*rate = (struct rate){ .kind = kind, .uid = uid, .since = gq_now_ms() };
	list_add(&rates, &rate->node);
	return rate;
}

bool notify_holds(enum event_kind kind, uid_t uid)
{
	const struct rate *rate = program() ? rate_find(kind, uid) : NULL;

	return rate && rate->sent == per_window[kind];
}

void notify_event(const struct event_entry *entry)
{
	struct rate *rate = NULL;

	if (!program())
		return;
	/* A program that mails every event must not do so for each run of a sweep. */
	if (entry->kind == EVENT_JOB_ENDED && gq_result_parse(entry->cause) == GQ_RESULT_OK)
		return;
	if (per_window[entry->kind])
		rate = rate_find(entry->kind, entry->uid) ?: rate_add(entry->kind, entry->uid);
	if (rate && rate->sent == per_window[entry->kind]) {
		rate->held += 1 + entry->repeats;
		rate->latest = *entry;
		return;
	}
	if (rate)
		rate->sent++;
	entry_send(entry, entry->repeats);
}

bool notify_look(int64_t at)
{
	return program() && !notify_check_get(program(), at);
}

void notify_tick(void)
{
	struct rate *rate, *next;

	notify_look(gq_now_ms() - CHECK_MS);
	notify_program_tick();
	list_for_each_safe(rate, next, &rates, node) {
		if (gq_now_ms() - rate->since < WINDOW_MS)
			continue;
		if (!rate->held || !program()) {
			list_del(&rate->node);
			free(rate);
			continue;
		}
		entry_send(&rate->latest, rate->held - 1);
		rate->since = gq_now_ms();
		rate->sent = 1;
		rate->held = 0;
	}
}

const char *notify_warning(void)
{
	const struct notify_check *check = notify_check_in_force();
	static struct gq_error warning;
	const char *text = check && *check->fault.text ? check->fault.text : notify_program_error();

	if (!check || !text)
		return NULL;
	gq_error_set(&warning, "notify: %s", text);
	return warning.text;
}
