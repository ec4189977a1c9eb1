/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/untracked.h"

#include "ctl/daemon/access.h"
#include "ctl/daemon/config.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/notify.h"
#include "ctl/daemon/sampler.h"

#define LISTED_MAX 5

static enum gq_untracked rule; /* under which the reports that stand were made */

/* Whether a limit is passed that would not be without untracked processes. Returns its key. */
static const char *holding_offence(const struct process *process, unsigned int device)
{
	const struct gq_gpu *gpu = process->client.holdings[device].gpu;
	struct gq_verdict verdict = gq_client_room(&process->client, device);
	const struct gq_member *member;
	uint64_t untracked = 0;

	if (!gq_holding_current(&process->client, device))
		return NULL;
	if (access_is_barred(process, device))
		return "the GPUs that they may use";
	if (verdict.used <= verdict.limit.max || verdict.limit.scope == GQ_SCOPE_CARD)
		return NULL;
	list_for_each(member, &verdict.account->members, node)
		if (!process_of_member(member)->tracked)
			untracked += gq_client_current(member->client,
						       verdict.limit.per_gpu ? gpu : GQ_ALL_GPUS);
	return sub_floor(verdict.used, untracked) <= verdict.limit.max ?
		       gq_limit_name(&verdict.limit) :
		       NULL;
}

/* Returns false if there is nothing to say of @process. */
static bool offence_describe(const struct process *process, struct gq_error *text)
{
	const char *limit = NULL;

	if (process->tracked || rule == GQ_UNTRACKED_COUNT ||
	    process->user->rights.mode != GQ_MODE_ENFORCE ||
	    gq_is_display_server(process->conduct.command))
		return false;
	for (unsigned int i = 0; !limit && i < process->client.device_count; i++)
		limit = holding_offence(process, i);
	if (limit)
		gq_fail(text, 0, "pid %d (%s) holds %s without the shim, which takes %s beyond %s",
			process->life.pid, process->conduct.command,
			gq_size_human(gq_client_current(&process->client, GQ_ALL_GPUS)).str,
			process->user->name, limit);
	return limit;
}

static void offence_report(struct process *process, const struct gq_error *offence)
{
	struct gq_error text = *offence;

	if (rule == GQ_UNTRACKED_TERMINATE)
		gq_fail(&text, 0, "%s; it may be ended in %s", offence->text,
			gq_time_exact(gq_policy_grace_ms(config_policy())).str);
	process->reported_at = gq_now_ms();
	log_line("%s", text.text);
	notify("untracked", process->user, process, -1, text.text);
}

/* One at a time and the newest first, since its end may be enough. */
static bool is_next(const struct process *process)
{
	const struct process *other;

	list_for_each(other, &processes, node)
		if (other->reported_at && ((other->doom.since && !other->doom.killed) ||
					   (other->user == process->user && !other->doom.since &&
					    other->life.start > process->life.start)))
			return false;
	return !process->doom.since;
}

/* Never on a figure that is older than the end of the grace: it may have freed since. */
static bool grace_is_over(const struct process *process)
{
	int64_t end = process->reported_at + gq_policy_grace_ms(config_policy());

	return gq_now_ms() - sampler_age_ms() > end && !sampler_warning();
}

void untracked_tick(void)
{
	bool changed = rule != gq_policy_untracked(config_policy());
	struct process *process;
	struct gq_error offence;

	rule = gq_policy_untracked(config_policy());
	list_for_each(process, &processes, node) {
		if (!offence_describe(process, &offence))
			process->reported_at = 0;
		else if (!process->reported_at || changed)
			offence_report(process, &offence);
	}
	list_for_each(process, &processes, node)
		if (rule == GQ_UNTRACKED_TERMINATE && process->reported_at &&
		    grace_is_over(process) && is_next(process) &&
		    offence_describe(process, &offence))
			end_process(process, offence.text);
}

void untracked_warnings(json_t *list)
{
	const struct process *process;
	struct gq_error offence;
	size_t count = 0;

	list_for_each(process, &processes, node)
		if (offence_describe(process, &offence) && count++ < LISTED_MAX)
			json_array_append_new(list, json_string(offence.text));
	if (count > LISTED_MAX)
		json_array_append_new(
			list, json_sprintf("and %zu more such processes", count - LISTED_MAX));
}
