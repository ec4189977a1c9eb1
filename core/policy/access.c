/* SPDX-License-Identifier: MIT */
#include "core/policy/access.h"

#include "core/policy/gpu_rules.h"

void gq_access_tighten(struct gq_access *access, const struct gq_quota *quota, uint64_t capacity)
{
	gq_limit_tighten(&access->total, quota->total);
	gq_limit_tighten(&access->per_gpu, gq_quota_on_gpu(quota, capacity));
}

struct gq_access gq_access_of(const struct gq_access_query *query)
{
	const struct gq_rights *rights = query->rights;
	struct gq_gpu_rules rules = gq_gpu_rules_of(query->unnumbered ? NULL : query->policy,
						    query->index, query->uuid);
	struct gq_access access = { .total.max = GQ_UNLIMITED, .per_gpu.max = GQ_UNLIMITED };

	access.owns = gq_gpu_is_owned_by(&rules, query->identity);
	access.guest = rules.owner && !access.owns;
	if (rules.closed) {
		access.closed = true;
		access.rule = GQ_ACCESS_CLOSED;
		access.line = rules.closed->line;
	}
	if (rights->mode == GQ_MODE_OFF)
		return access;
	gq_access_tighten(&access, &rights->process, query->capacity);
	gq_access_tighten(&access, &rights->user, query->capacity);

	if (!query->unnumbered && !gq_gpu_set_has(&rights->gpus, query->index, query->uuid)) {
		access.rule = GQ_ACCESS_NOT_ALLOWED;
		access.line = rights->gpus_line;
	} else if (rules.owner && !access.owns && !rules.lend) {
		access.rule = GQ_ACCESS_OWNED;
		access.line = rules.owner->line;
	} else if (gq_gpu_bit(query->index) &
		   ~gq_gpus_within_count(query->in_use, rights->gpu_count)) {
		access.rule = GQ_ACCESS_TOO_MANY;
		access.line = rights->gpu_count_line;
	}
	return access;
}
