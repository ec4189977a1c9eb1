/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/past.h"

#include <string.h>
#include <sys/stat.h>

#include "core/policy/names.h"
#include "core/site/policy_file.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/policy/current.h"

/* A refusal visits each policy, and each section takes about a kilobyte. */
#define POLICIES_MAX 64
#define SECTIONS_MAX 10000

static struct past {
	struct gq_policy *policy;
	int64_t until; /* in seconds since 1970 */
} past[POLICIES_MAX];  /* the oldest first */
static size_t count, sections;

void past_add(struct gq_policy *policy, int64_t until)
{
	if (!policy)
		return;
	while (count == POLICIES_MAX || (count && sections + policy->count > SECTIONS_MAX)) {
		sections -= past[0].policy->count;
		gq_policy_put(past[0].policy);
		memmove(past, past + 1, --count * sizeof(*past));
	}
	past[count++] = (struct past){ gq_policy_get(policy), until };
	sections += policy->count;
}

void past_load(void)
{
	struct gq_policy *policy;
	char path[PATH_MAX];
	struct stat st;

	if (!state_file_find(GQ_STATE_EARLIER, path) || stat(path, &st) ||
	    gq_policy_load(path, &policy, NULL))
		return;
	gq_names_inherit(policy, policy_current());
	past_add(policy, st.st_mtime);
	gq_policy_put(policy);
}

/* Returns the limit of @query for @subject. @grant_until gets when a grant changes it next, or 0.
 */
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
	value.fits = value.from >= query->wanted;
	if (value.from > query->limit.max && (value.fits || !best->fits))
		*best = value;
}

/* This walks forward in time, through each policy and the ends of the user's grants in it. */
struct lowered_limit past_lowered_limit(const struct limit_query *query)
{
	struct gq_subject present = policy_subject(query->identity), then = present;
	struct lowered_limit best = { 0 };

	then.now = query->since;
	for (size_t i = 0; i <= count; i++) {
		int64_t until = i < count ? past[i].until : present.now, grant_until;
		uint64_t max;

		if (until < then.now)
			continue;
		then.policy = i < count ? past[i].policy : present.policy;
		while (max = limit_of(query, &then, &grant_until),
		       grant_until > then.now && grant_until <= until) {
			value_consider(query,
				       (struct lowered_limit){ max, grant_until, .by_grant = true },
				       &best);
			then.now = grant_until;
		}
		if (i < count)
			value_consider(query, (struct lowered_limit){ max, .at = until }, &best);
		then.now = until;
	}
	return best;
}
