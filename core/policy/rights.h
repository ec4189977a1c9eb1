/* SPDX-License-Identifier: MIT */
/*
 * A user's *rights* are the values that the policy's personal keys have for that user, each with
 * the line that set it.
 *
 * For each key, the first of these levels that sets it decides:
 *
 * 1. the user's grant;
 * 2. the grants of the user's groups;
 * 3. the user's section;
 * 4. the sections of the user's groups;
 * 5. [default];
 * 6. [global], which can set only idle_after.
 *
 * Within a level the most generous value wins, and lists of GPUs are united. The pseudo user
 * "containers" has [containers] in place of the first four.
 */
#pragma once

#include "core/policy/identity.h"
#include "core/policy/policy.h"
#include "core/types/limit.h"

#define GQ_SOURCES_MAX 16

/* Whose rights are wanted, under which policy, and when. */
struct gq_subject {
	const struct gq_policy *policy;
	const struct gq_identity *identity;
	int64_t now; /* in seconds since 1970, for grants */
};

/*
 * The sections that decide one key for one user. Usually there is one. A limit for each GPU can
 * have two, one with a size and one with a percentage; so can a summed limit while the machine's
 * memory is not known. allowed_gpus has one for each list that was united, of which only the first
 * GQ_SOURCES_MAX are recorded.
 */
struct gq_sources {
	const struct gq_section *sections[GQ_SOURCES_MAX];
	size_t count;
};

/* What becomes of a user's work that does nothing. Both times count from its last work. */
struct gq_idle_rule {
	int64_t after_ms; /* until it is idle; see gq_idle_after_ms() */
	int64_t kill_ms;  /* until it is ended, or GQ_NEVER */
	enum gq_idle_when when;
	unsigned int kill_line;
};

/* A line is 0 if its key is not set. A user whose mode is "off" has no limits. */
struct gq_rights {
	struct gq_gpu_set gpus;
	struct gq_quota user, process;
	struct gq_idle_rule idle;
	uint64_t gpu_count;
	int64_t grant_until; /* when the first grant that decides a key runs out, or 0 */
	uint32_t weight;
	enum gq_mode mode;
	enum gq_unified unified;
	enum gq_placement placement;
	unsigned int gpus_line, gpu_count_line, unified_line;
};

struct gq_sources gq_sources_of(const struct gq_subject *subject, enum gq_key key);
void gq_rights_of(const struct gq_subject *subject, struct gq_rights *rights);

struct gq_name;

/* Whether an answer that is still to come could show that @name stands for the user or a group. */
bool gq_name_is_in_doubt(const struct gq_subject *subject, bool identified,
			 const struct gq_name *name);

/*
 * Whether the rights may yet change with an answer from the directory: one about a name in the
 * policy or, unless the user is @identified, the one about their name and groups.
 */
bool gq_rights_are_in_doubt(const struct gq_subject *subject, bool identified);

/* How long a program or a job waits for such an answer. */
#define GQ_DOUBT_MS 30000

struct gq_doubt {
	bool identified;   /* the user's name and groups are known */
	bool overdue;      /* the rights are to be enforced, because nobody can wait any longer */
	uint64_t capacity; /* of the GPU on which a size is compared with a percentage */
};

/*
 * Fills @rights with what the user has for sure, whatever the directory is going to answer. If the
 * answer is overdue, only the groups count, and each as if the user were its only member.
 */
void gq_rights_strictest(const struct gq_subject *subject, const struct gq_doubt *doubt,
			 struct gq_rights *rights);

/* Returns the least time between the warning that idle work will be ended by @rule, and its end. */
int64_t gq_idle_notice_ms(const struct gq_idle_rule *rule);

/* Returns idle_after, or less if that would leave too little time between warning and end. */
int64_t gq_idle_after_ms(const struct gq_idle_rule *rule);

/* Whether the user's idle work is ever ended. */
static inline bool gq_rights_end_idle(const struct gq_rights *rights)
{
	return rights->mode == GQ_MODE_ENFORCE && rights->idle.kill_ms != GQ_NEVER;
}

/* Whether the user is *pinned*, which means that their programs are shown only @rights->gpus. */
static inline bool gq_rights_are_pinned(const struct gq_rights *rights)
{
	return rights->mode == GQ_MODE_ENFORCE && !rights->gpus.all;
}

/* Whether the user's programs are shown the GPU with most room first, and no more than they may
 * use. */
static inline bool gq_rights_spread(const struct gq_rights *rights)
{
	if (rights->mode != GQ_MODE_ENFORCE)
		return false;
	if (rights->placement == GQ_PLACEMENT_UNSET)
		return rights->gpu_count != GQ_UNLIMITED;
	return rights->placement == GQ_PLACEMENT_SPREAD;
}

/*
 * Returns the section that decides @key, which is group_mem or group_mem_per_gpu, for @group; or
 * NULL. The identity in @subject is not used.
 */
const struct gq_section *gq_source_of_group(const struct gq_subject *subject,
					    const struct gq_principal *group, enum gq_key key);

/* Returns the limits on what all members of @group hold together. */
struct gq_quota gq_quota_of_group(const struct gq_subject *subject,
				  const struct gq_principal *group);
