/* SPDX-License-Identifier: MIT */
/* What the policy's [gpu] sections say about one GPU. */
#pragma once

#include "core/policy/identity.h"
#include "core/policy/policy.h"

struct gq_gpu_rules {
	const struct gq_policy *policy;
	const struct gq_setting *owner;  /* NULL if the GPU has none; points into the policy */
	const struct gq_setting *closed; /* NULL if the GPU is open; its text is the reason */
	bool lend, fair_share;
	bool terminate; /* reclaim = terminate */
	unsigned int reclaim_line;
};

/*
 * Returns the section that decides @key for one GPU, or NULL. A section that names the GPU by UUID
 * wins over one that has its index, and that wins over [gpu all].
 */
const struct gq_section *gq_source_of_gpu(const struct gq_policy *policy, int index,
					  const struct gq_uuid *uuid, enum gq_key key);

struct gq_gpu_rules gq_gpu_rules_of(const struct gq_policy *policy, int index,
				    const struct gq_uuid *uuid);

bool gq_gpu_is_owned_by(const struct gq_gpu_rules *rules, const struct gq_identity *identity);
