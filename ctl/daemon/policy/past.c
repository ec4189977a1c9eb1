/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/past.h"

#include <string.h>
#include <sys/stat.h>

#include "core/os/clock.h"
#include "core/policy/names.h"
#include "core/site/policy_file.h"
#include "ctl/daemon/base/files.h"

/* A refusal visits each policy, and each section takes about a kilobyte. */
#define POLICIES_MAX 64
#define SECTIONS_MAX 10000

#define LATELY_MS (INT64_C(24) * 3600 * 1000)

/* The kernel rounds the start of a process down to a clock tick. */
#define START_ERROR_MS 10

static struct past {
	struct gq_policy *policy;
	int64_t until_ms;
} past[POLICIES_MAX]; /* the oldest first */
static size_t count, sections;

void past_add(struct gq_policy *policy, int64_t until_ms)
{
	if (!policy)
		return;
	while (count == POLICIES_MAX || (count && sections + policy->count > SECTIONS_MAX)) {
		sections -= past[0].policy->count;
		gq_policy_put(past[0].policy);
		memmove(past, past + 1, --count * sizeof(*past));
	}
	past[count++] = (struct past){ gq_policy_get(policy), until_ms };
	sections += policy->count;
}

void past_load(const struct gq_policy *last_good)
{
	struct gq_policy *policy;
	char path[PATH_MAX];
	struct stat st;

	if (!state_file_find(GQ_STATE_EARLIER, path) || stat(path, &st) ||
	    gq_policy_load(path, &policy, NULL))
		return;
	gq_names_inherit(policy, last_good);
	policy->memory = last_good->memory;
	past_add(policy, st.st_mtime * INT64_C(1000));
	gq_policy_put(policy);
}

/* Returns the limit of @query for @subject. @grant_until gets the end of a grant in it, or 0. */
static uint64_t limit_of(const struct limit_query *query, const struct gq_subject *subject,
			 int64_t *grant_until)
{
	bool per_gpu = query->limit.per_gpu;
	struct gq_rights rights;
	struct gq_quota quota;

	if (query->group) {
		const struct gq_setting *until = gq_section_setting(
			gq_source_of_group(subject, query->group,
					   per_gpu ? GQ_KEY_GROUP_MEM_PER_GPU : GQ_KEY_GROUP_MEM),
			GQ_KEY_UNTIL);

		quota = gq_quota_of_group(subject, query->group);
		*grant_until = until ? until->date->at : 0;
	} else {
		gq_rights_of(subject, &rights);
		quota = query->limit.scope == GQ_SCOPE_USER ? rights.user : rights.process;
		*grant_until = rights.grant_until;
	}
	return per_gpu ? gq_quota_on_gpu(&quota, query->capacity).max : quota.total.max;
}

static void value_consider(const struct limit_query *query, struct lowered_limit value,
			   struct lowered_limit *best)
{
	value.fits = value.from == GQ_UNLIMITED ? value.at_ms > query->began_ms + START_ERROR_MS :
						  value.from >= query->wanted;
	if (value.from == GQ_UNLIMITED && !value.fits && !value.by_grant &&
	    value.at_ms <= query->first_work_ms)
		return;
	if (value.from > query->limit.max && (value.fits || !best->fits))
		*best = value;
}

/* This walks forward in time, through each policy and the ends of the user's grants in it. */
struct lowered_limit past_lowered_limit(const struct limit_query *query)
{
	struct gq_subject present = query->subject, then = present;
	struct lowered_limit best = { 0 };

	then.now = (int64_t)min_u64(query->began_ms, gq_wall_ms() - LATELY_MS) / 1000;
	for (size_t i = 0; i <= count; i++) {
		int64_t until = i < count ? past[i].until_ms / 1000 : present.now, grant_until;
		struct lowered_limit value = { 0 };

		if (until < then.now)
			continue;
		then.policy = i < count ? past[i].policy : present.policy;
		value.from = limit_of(query, &then, &grant_until);
		while (grant_until > then.now && grant_until <= until) {
			value.at_ms = grant_until * 1000;
			value.by_grant = true;
			value_consider(query, value, &best);
			then.now = grant_until;
			value.from = limit_of(query, &then, &grant_until);
		}
		if (i < count)
			value_consider(
				query,
				(struct lowered_limit){ value.from, .at_ms = past[i].until_ms },
				&best);
		then.now = until;
	}
	return best;
}
