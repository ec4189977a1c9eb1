/* SPDX-License-Identifier: MIT */
/*
 * What a new text of the policy has lost. An empty file is a valid part of a policy, and so is one
 * that a full disk has cut off in its opening comments. Only the loss of its limits gives it away.
 */
#pragma once

#include "core/policy/policy.h"

/* Whether @setting limits anybody. "max" and "all" only exempt from other sections' limits. */
bool gq_setting_is_limit(enum gq_key key, const struct gq_setting *setting);

/* How far the widest limit of a policy reaches. */
enum gq_reach {
	GQ_REACH_NONE,
	GQ_REACH_GRANTS,       /* only running grants set limits */
	GQ_REACH_FEW,          /* a user, the containers or some GPUs have a limit */
	GQ_REACH_MANY,         /* a group or [default] has a limit that is no size */
	GQ_REACH_GROUP_SIZE,   /* a group has a size */
	GQ_REACH_DEFAULT_SIZE, /* [default] has a size */
};

/* A summary of a policy's limits. The counts leave out grants, and keys that a later file sets. */
struct gq_cover {
	int reach; /* an enum gq_reach */
	int limits;
	int main_limits;   /* those of @limits that are in the main file */
	int files;         /* that have any of @limits */
	bool main_is_bare; /* the main file has no limit, not even one that a later file replaces */
};

/* Returns the cover of @policy, which may be NULL, at @now in seconds since 1970. */
struct gq_cover gq_policy_cover(const struct gq_policy *policy, int64_t now);

enum gq_loss {
	GQ_LOSS_NONE,
	GQ_LOSS_MAIN,     /* the main file has none left, and they have not moved to a fragment */
	GQ_LOSS_FRAGMENT, /* a fragment has none left, and the other files reach less far */
};

/*
 * Returns the loss in a step from @old to @new that looks like an accident. To remove a fragment is
 * the usual way to end its rules, so that is a loss only if it had the widest limits.
 */
enum gq_loss gq_cover_loss(struct gq_cover old, struct gq_cover new);

/* Returns words for what has had @loss in the policy at @path: a path, or "a file of FOLDER". */
struct gq_path gq_loss_place(enum gq_loss loss, const char *path);

/*
 * Whether @policy has a grant of this @kind that runs at @now, for @name or for another spelling of
 * @id, which may be GQ_NO_ID.
 */
bool gq_policy_grants(const struct gq_policy *policy, enum gq_section_kind kind, const char *name,
		      uint32_t id, int64_t now);

/* Whether @section of @old is a grant that runs at @now, to somebody who has none in @new. */
bool gq_grant_is_lost(const struct gq_policy *old, const struct gq_section *section,
		      const struct gq_policy *new, int64_t now);
