/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/untracked.h"

#include "core/os/clock.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/grant_end.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/state/desktop.h"

#define LISTED_MAX 5

static enum gq_untracked rule; /* as it was when the current reports were made */

/*
 * A *violation* is a limit that is exceeded, but would be met if the untracked processes that may
 * be ended were gone. If desktops and dead processes put it out of reach, it is judged without
 * them.
 * @limit is NULL if there is no violation.
 */
struct violation {
	const char *limit;
	const struct gq_account *account; /* NULL on a GPU that is barred */
	const struct gq_gpu *gpu;         /* or GQ_ALL_GPUS */
	uint64_t excess;
};

/* A violation in words. */
struct violation_text {
	char str[512];
};

/*
 * Until the look-up of a user has succeeded, we do not know their mode, and end nothing of theirs.
 */
static bool may_be_ended(const struct process *process)
{
	return !process->tracked && !process->dead && user_is_certain(process->login) &&
	       process->user->rights.mode == GQ_MODE_ENFORCE && !process_is_spared(process);
}

/* Only a sample from after the end of the grace counts, since the process may have freed memory. */
static bool grace_is_over(const struct process *process)
{
	int64_t end = process->over_limit_at + gq_policy_grace_ms(policy_current());

	return process->over_limit_at && !process->termination.since &&
	       gq_now_ms() - sampler_age_ms() > end && !sampler_warning();
}

/*
 * Returns the violation by @process on @device. Processes that are being ended count as gone. With
 * @after_grace, so do those whose grace is not over.
 */
static struct violation violation_on(const struct process *process, unsigned int device,
				     bool after_grace)
{
	struct gq_room room = gq_process_room(&process->ledger, device);
	const struct gq_gpu *gpu =
		room.limit.per_gpu ? process->ledger.usages[device].gpu : GQ_ALL_GPUS;
	uint64_t held = room.used - room.booked, endable = 0, stuck = 0;
	const struct gq_member *member;

	if (!gq_usage_current(&process->ledger, device) || grant_end_covers(process, device))
		return (struct violation){ 0 };
	if (gpu_access_is_barred(process, device) && !usage_is_desktop(process, device))
		return (struct violation){ .limit = "the GPUs that they may use" };
	if (held <= room.limit.max || room.limit.scope == GQ_SCOPE_GPU)
		return (struct violation){ 0 };
	list_for_each(member, &room.account->members, node) {
		const struct process *other = process_of_member(member);
		uint64_t bytes = gq_process_current(member->process, gpu);

		if ((other->termination.since && !terminate_is_futile(other)) ||
		    (after_grace && may_be_ended(other) && !grace_is_over(other)))
			held = sub_floor(held, bytes);
		else if (may_be_ended(other))
			endable += bytes;
		else if (other->dead || process_is_spared(other))
			stuck += bytes;
	}
	if (held > add_ceil(room.limit.max, endable))
		held = sub_floor(held, stuck);
	if (held <= room.limit.max || held - room.limit.max > endable)
		return (struct violation){ 0 };
	return (struct violation){ gq_limit_name(&room.limit), room.account, gpu,
				   held - room.limit.max };
}

static struct violation violation_of(const struct process *process, bool after_grace)
{
	struct violation violation = { 0 };

	if (rule == GQ_UNTRACKED_COUNT || !may_be_ended(process))
		return violation;
	for (unsigned int i = 0; !violation.limit && i < process->ledger.device_count; i++)
		violation = violation_on(process, i, after_grace);
	return violation;
}

/* With a NULL @subject, the text begins with the name of @process. */
static struct violation_text violation_text(const char *subject, const struct process *process,
					    const char *limit)
{
	struct violation_text text;

	gq_format_clean(text.str, sizeof(text.str),
			"%s holds %s without the shim, which takes %s beyond %s",
			subject ?: terminate_name_of(NULL, process).str,
			gq_size_human(gq_process_current(&process->ledger, GQ_ALL_GPUS)).str,
			process->user->name, limit);
	return text;
}

/* The grace begins only once the event can be sent, because the user may hear nothing else. */
static void violation_report(struct process *process, const char *limit)
{
	struct violation_text violation = violation_text(NULL, process, limit), text = violation;
	int64_t grace_ms = gq_policy_grace_ms(policy_current());
	struct event event = { .kind = EVENT_UNTRACKED,
			       .process = process,
			       .echo = rule == GQ_UNTRACKED_TERMINATE };

	if (!event_would_be_told(EVENT_UNTRACKED, process->user))
		return;
	if (rule == GQ_UNTRACKED_TERMINATE)
		gq_format(text.str, sizeof(text.str), "%s; it may be ended in %s", violation.str,
			  gq_time_exact(grace_ms).str);
	process->over_limit_at = gq_now_ms();
	event_record(&event, "%s", text.str);
	if (rule != GQ_UNTRACKED_TERMINATE)
		return;
	event = (struct event){ .kind = EVENT_WARNED,
				.process = process,
				.cause = gq_result_word(GQ_RESULT_UNTRACKED),
				.ends_at = (gq_wall_ms() + grace_ms) / 1000 };
	event_record(&event, "%s, at %s", text.str, gq_date_at(event.ends_at).text);
}

/* Returns the newest process whose end would cure @violation, or else the largest. */
static struct process *victim_of(const struct violation *violation, struct process *victim)
{
	const struct gq_member *member;
	uint64_t most = 0;

	if (!violation->account)
		return victim;
	list_for_each(member, &violation->account->members, node) {
		struct process *other = process_of_member(member);
		uint64_t helps = min_u64(gq_process_current(member->process, violation->gpu),
					 violation->excess);

		if (!grace_is_over(other) || helps < most ||
		    (helps == most && other->task.start < victim->task.start))
			continue;
		victim = other;
		most = helps;
	}
	return victim;
}

static void violation_end(struct process *process)
{
	struct violation violation = violation_of(process, true);
	const struct gq_section *global =
		gq_policy_section(policy_current(), GQ_SECTION_GLOBAL, "");
	struct violation_text text;
	struct end_order order = { .cause = GQ_RESULT_UNTRACKED,
				   .key = "untracked",
				   .value = "terminate" };

	if (!violation.limit)
		return;
	process = victim_of(&violation, process);
	text = violation_text("it", process, violation.limit);
	order.reason = text.str;
	order.line = gq_section_setting(global, GQ_KEY_UNTRACKED)->line;
	terminate_process(process, &order);
}

void untracked_tick(void)
{
	bool changed = rule != gq_policy_untracked(policy_current());
	struct process *process;

	rule = gq_policy_untracked(policy_current());
	list_for_each(process, &processes, node) {
		const char *limit;

		/* A process that a sample has just found may have outlived a grant. */
		if (!process->tracked && !process->dead)
			grant_end_apply(process);
		limit = violation_of(process, false).limit;

		if (!limit || changed)
			process->over_limit_at = 0;
		if (limit && !process->over_limit_at && !process->termination.since)
			violation_report(process, limit);
	}
	list_for_each(process, &processes, node)
		if (rule == GQ_UNTRACKED_TERMINATE && grace_is_over(process))
			violation_end(process);
}

void untracked_warnings(json_t *list)
{
	const struct process *process;
	size_t count = 0;

	list_for_each(process, &processes, node) {
		const char *limit = violation_of(process, false).limit;

		if (limit && count++ < LISTED_MAX)
			json_array_append_new(
				list, json_string(violation_text(NULL, process, limit).str));
	}
	if (count > LISTED_MAX)
		json_array_append_new(
			list, json_sprintf("and %zu more such processes", count - LISTED_MAX));
}
