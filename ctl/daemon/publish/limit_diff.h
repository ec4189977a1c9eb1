/* SPDX-License-Identifier: MIT */
/* How the limits of a user or the rules of a GPU differ between two policies, or two times. */
#pragma once

#include "core/policy/rights.h"

/* A set of keys, with the bit 1 << key for each. */
typedef uint64_t key_set;

/* A policy, and a time that says which of its grants are in force. */
struct policy_at {
	struct gq_policy *policy;
	int64_t now;
};

/* Returns the section with the header of @like if it is in force in @at, and otherwise NULL. */
const struct gq_section *section_at(const struct policy_at *at, const struct gq_section *like);

/* Returns the keys of limits that differ under the header of @like. @old may be NULL. */
key_set sections_differ(const struct policy_at *old, const struct policy_at *new,
			const struct gq_section *like);

/*
 * Returns those of @keys whose value for @identity differs between @old and @new. Unless @text is
 * NULL, it gets words such as "user_mem from 8G to 4G" for each.
 */
key_set limits_differ(const struct policy_at *old, const struct policy_at *new,
		      const struct gq_identity *identity, key_set keys, struct gq_text *text);

/* Adds to the empty @text words such as "owner from nobody to alice" for each rule that differs. */
void gpu_rules_differ(const struct gq_policy *old, const struct gq_policy *new, int index,
		      const struct gq_uuid *uuid, struct gq_text *text);
