/* SPDX-License-Identifier: MIT */
/*
 * May this user use this GPU, and how much of it? The daemon, its limits file, the queue, "why"
 * and --dry-run all ask gq_access_of(), so the rules exist only once.
 *
 * The answer depends on the policy alone. How much of a limit is left is the ledger's business; see
 * core/ledger/room.h. A watched user gets the same answer as an enforced one, and the caller
 * decides whether to refuse. A GPU that is *closed* takes no new work from anybody, whatever their
 * mode. The caller decides whether the work is new.
 */
#pragma once

#include "core/policy/rights.h"

/* The rules, in the order in which they are tried. */
enum gq_access_rule {
	GQ_ACCESS_OPEN,
	GQ_ACCESS_NOT_ALLOWED, /* the GPU is not among the user's allowed_gpus */
	GQ_ACCESS_OWNED,       /* the GPU belongs to other users, and is not lent */
	GQ_ACCESS_TOO_MANY,    /* the GPU would take the user beyond user_gpu_count */
	GQ_ACCESS_CLOSED,      /* the GPU is closed, and no other rule stops running work there */
};

struct gq_access_query {
	const struct gq_policy *policy;
	const struct gq_identity *identity;
	const struct gq_rights *rights; /* what @policy gives @identity */
	gq_gpu_mask in_use;             /* the GPUs that the user is on, for GQ_ACCESS_TOO_MANY */

	/* The GPU: */
	int index; /* nvidia-smi's */
	const struct gq_uuid *uuid;
	uint64_t capacity;
	bool unnumbered; /* @index means nothing, as for a MIG instance, so no list can name it */
};

struct gq_access {
	enum gq_access_rule rule; /* the first rule that forbids the GPU */
	unsigned int line;        /* the line of the policy that sets @rule */
	bool closed;              /* the GPU is closed, even if @rule is an earlier one */
	bool owns;                /* the user is one of the GPU's owners */
	bool guest;               /* the GPU has owners, and the user is not one of them */
	struct gq_limit total;    /* the lowest limit on one process, over all GPUs */
	struct gq_limit per_gpu;  /* the lowest limit on one process, on this GPU */
};

/* The limits in the result are the user's own; add others with gq_access_tighten(). */
struct gq_access gq_access_of(const struct gq_access_query *query);

/* Lowers the limits in @access to those of a group's or a job's @quota, where these are lower. */
void gq_access_tighten(struct gq_access *access, const struct gq_quota *quota, uint64_t capacity);

/* Whether the user may hold nothing on the GPU, even if they leave all others. */
static inline bool gq_access_is_barred(const struct gq_access *access)
{
	return access->rule == GQ_ACCESS_NOT_ALLOWED || access->rule == GQ_ACCESS_OWNED;
}
