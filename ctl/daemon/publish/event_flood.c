/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/event_flood.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/clock.h"
#include "ctl/daemon/base/events.h"

/*
 * A budget has this many events, and gains one in each REFILL_MS. Failures have the least, because
 * a script that starts its program again can cause any number. The ends of work have the most,
 * because one command can end a whole sweep.
 */
#define BUDGET_FAILURES 20
#define BUDGET_OTHERS 50
#define BUDGET_ENDS 150
#define REFILL_MS 5000

/*
 * The first pause that ends a flood is short, so that the count is soon there. Each further one
 * must be twice as long, or a program that fails every few seconds would never be summed up.
 */
#define PAUSE_MS 1000
#define HOLD_MS 60000

/* These are added to the sort of an entry, which is otherwise a multiple of 4. */
#define SORT_FIRST_OF_JOB 1
#define SORT_SUM 2

/* The events that are held for one process, or for one budget. */
struct flood {
	struct list node;
	enum event_kind kind;
	int64_t uid, sort;
	pid_t pid;    /* 0 for a budget */
	uint64_t job; /* of that process, or 0 */

	int64_t full_at; /* when the budget will be full again */
	int64_t held_at, seen_at, pause_ms;
	uint64_t held;
	struct event_entry latest; /* of those that are held */

	/* The jobs of those that are held, as ranges. The last range is not yet in the text. */
	char jobs[160];
	uint64_t first_job, last_job;
};

static struct list floods = LIST_INIT(floods);

static struct flood *flood_find(const struct event_entry *entry, int64_t sort, pid_t pid)
{
	struct flood *flood;

	list_for_each(flood, &floods, node)
		if (flood->uid == entry->uid && flood->sort == sort && flood->pid == pid)
			break;
	return flood;
}

static struct flood *flood_add(const struct event_entry *entry, int64_t sort, pid_t pid)
{
	struct flood *flood = malloc(sizeof(*flood));

	if (!flood)
		return NULL;
	*flood = (struct flood){ .kind = entry->kind,
				 .uid = entry->uid,
				 .sort = sort,
				 .pid = pid,
				 .job = pid ? entry->job : 0,
				 .seen_at = gq_now_ms(),
				 .pause_ms = PAUSE_MS };
	list_add(&floods, &flood->node);
	return flood;
}

static void range_close(struct flood *flood)
{
	struct gq_text text = { flood->jobs, sizeof(flood->jobs), strlen(flood->jobs) };

	if (!flood->first_job)
		return;
	gq_text_add(&text, "%s%s", text.len ? "," : "", gq_job_name(flood->first_job).str);
	if (flood->last_job != flood->first_job)
		gq_text_add(&text, "-%s", gq_job_name(flood->last_job).str);
	flood->first_job = flood->last_job = 0;
}

static void flood_hold(struct flood *flood, const struct event_entry *entry)
{
	bool echo = entry->echo && (!flood->held || flood->latest.echo);

	flood->seen_at = gq_now_ms();
	if (!flood->held++)
		flood->held_at = flood->seen_at;
	flood->latest = *entry;
	flood->latest.echo = echo;
	if (flood->pid || !entry->job ||
	    (entry->job >= flood->first_job && entry->job <= flood->last_job))
		return;
	if (entry->job != flood->last_job + 1)
		range_close(flood);
	flood->first_job = flood->first_job ?: entry->job;
	flood->last_job = entry->job;
}

static void flood_pass_on(struct flood *flood)
{
	struct event_entry *entry = &flood->latest;
	char latest[sizeof(entry->sentence) - sizeof(flood->jobs) - 96],
		which[sizeof(flood->jobs) - 8];

	range_close(flood);
	entry->repeats = flood->held - 1;
	gq_text_shorten(latest, entry->sentence, sizeof(latest));
	gq_text_shorten(which, flood->jobs, sizeof(which));
	if (entry->repeats)
		gq_format(entry->sentence, sizeof(entry->sentence),
			  "%s; this is the last of %" PRIu64 " like it in %s%s%s", latest,
			  flood->held, gq_age_human(flood->seen_at - flood->held_at + 1000).str,
			  *which ? ", of jobs " : "", which);
	entry->sort = flood->sort + SORT_SUM;
	flood->held = 0;
	flood->jobs[0] = '\0';
	on_event(entry);
}

static bool budget_is_spent(const struct flood *budget)
{
	int64_t size = BUDGET_OTHERS;

	if (event_is_failure(budget->kind) && !(budget->sort & SORT_FIRST_OF_JOB))
		size = BUDGET_FAILURES;
	else if (budget->kind >= EVENT_WARNED && budget->kind <= EVENT_KILLED)
		size = BUDGET_ENDS;
	return budget->full_at - gq_now_ms() > (size - 1) * REFILL_MS;
}

/* Takes one event from the budget that @entry belongs to, or else holds it there. */
static bool budget_admit(const struct event_entry *entry)
{
	struct flood *budget =
		flood_find(entry, entry->sort, 0) ?: flood_add(entry, entry->sort, 0);

	if (!budget)
		return true;
	if (budget_is_spent(budget)) {
		flood_hold(budget, entry);
		return false;
	}
	budget->full_at = (int64_t)max_u64(budget->full_at, gq_now_ms()) + REFILL_MS;
	return true;
}

static bool job_has_failed_lately(const struct event_entry *entry)
{
	const struct flood *flood;

	list_for_each(flood, &floods, node)
		if (flood->job == entry->job && flood->kind == entry->kind)
			break;
	return flood;
}

static int64_t sort_of(const struct event_entry *entry)
{
	uint64_t hash = gq_hash_add(GQ_HASH_START, entry->name);

	return (int64_t)(uint32_t)gq_hash_add(gq_hash_add(hash, entry->cause), entry->group) * 4;
}

/* The first failure of each job has a budget of its own, so that no flood hides which jobs fail. */
void flood_submit(struct event_entry *entry)
{
	int64_t sort = sort_of(entry);
	bool failure = event_is_failure(entry->kind) && entry->pid;
	struct flood *flood = failure ? flood_find(entry, sort, entry->pid) : NULL;

	entry->sort = sort;
	if (flood) {
		flood_hold(flood, entry);
		return;
	}
	if (failure && entry->job && !job_has_failed_lately(entry))
		entry->sort += SORT_FIRST_OF_JOB;
	if (entry->uid >= 0 && !budget_admit(entry))
		return;
	if (failure)
		flood_add(entry, sort, entry->pid);
	on_event(entry);
}

bool flood_holds(enum event_kind kind, uid_t uid)
{
	const struct flood *flood;

	list_for_each(flood, &floods, node)
		if (flood->kind == kind && flood->uid == uid && budget_is_spent(flood))
			break;
	return flood;
}

void flood_end(pid_t pid)
{
	struct flood *flood;

	list_for_each(flood, &floods, node)
		if (flood->held && (!pid || flood->pid == pid))
			flood_pass_on(flood);
}

void flood_tick(void)
{
	struct flood *flood, *next;
	int64_t now = gq_now_ms();

	list_for_each_safe(flood, next, &floods, node) {
		if (flood->held && now - flood->seen_at >= flood->pause_ms) {
			flood->pause_ms = (int64_t)min_u64(2 * flood->pause_ms, HOLD_MS);
			flood_pass_on(flood);
		} else if (flood->held && now - flood->held_at >= HOLD_MS) {
			flood_pass_on(flood);
		} else if (now - flood->seen_at >= HOLD_MS && now >= flood->full_at) {
			list_del(&flood->node);
			free(flood);
		}
	}
}
