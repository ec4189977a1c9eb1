/* SPDX-License-Identifier: MIT */
/*
 * Whether a policy limits anybody at all. An empty file is a valid policy, and so is one that a
 * full disk has cut off in its opening comments. Only the loss of all limits gives them away.
 */
#pragma once

#include "core/policy/policy.h"

/* A text whose cover is lower than that of the policy in force has lost all its limits. */
enum gq_cover {
	GQ_COVER_NONE = 0,
	GQ_COVER_GRANTS = 1,  /* only running grants set limits */
	GQ_COVER_LASTING = 2, /* a section that is no grant sets a limit */
};

/* Returns the cover of @policy, which may be NULL, at @now in seconds since 1970. */
enum gq_cover gq_policy_cover(const struct gq_policy *policy, int64_t now);

/*
 * Whether @policy has a grant of this @kind that runs at @now, for @name or for another spelling of
 * @id, which may be GQ_NO_ID.
 */
bool gq_policy_grants(const struct gq_policy *policy, enum gq_section_kind kind, const char *name,
		      uint32_t id, int64_t now);

/* Whether @section of @old is a grant that runs at @now, to somebody who has none in @new. */
bool gq_grant_is_lost(const struct gq_policy *old, const struct gq_section *section,
		      const struct gq_policy *new, int64_t now);
