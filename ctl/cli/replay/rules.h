/* SPDX-License-Identifier: MIT */
/*
 * A policy as it bears on the users of a past, and how they fare under it in one replay. The policy
 * and its grants are taken as they are at one moment, for the whole past. Watched users are taken
 * as enforced, because a replay is how limits are chosen before they are enforced.
 */
#pragma once

#include "core/policy/rights.h"
#include "ctl/cli/replay/past.h"

/* A *gauge* is one limit, and the figures that a replay finds for it. */
struct gauge {
	enum gq_key key;
	int gpu;      /* or PAST_NO_GPU, for a limit over all GPUs */
	uint64_t max; /* bytes, or a number of GPUs; 0 on a GPU that the user may not use */
	uint64_t level, peak;
	uint32_t over;            /* how many are above it now, which can be several processes */
	uint32_t failed_runs;     /* that it would have refused */
	int64_t over_at, over_ms; /* since when some are above it, and for how long before that */
};

/* The gauges of a user or a pool begin with that of the total, and one for each GPU. */
#define GAUGE_ON(gpu) (1 + (gpu))

/* A group that has group_mem or group_mem_per_gpu. */
struct pool {
	uint32_t gid;
	struct gauge *gauges;
};

struct user_rules {
	enum gq_mode mode; /* as the policy has it */
	bool spreads, is_pinned;
	bool has_own_limit; /* no group's section can change the user's user_mem */
	gq_gpu_mask usable; /* the GPUs that a program is shown */
	gq_gpu_mask barred; /* those on which no work may start */

	struct gauge *gauges; /* all of the user's, which the next four point into */
	struct gauge *memory, *process;
	struct gauge *access; /* for each GPU, of the memory that is no desktop's */
	struct gauge *count;
	size_t gauge_count;
	struct pool **pools;
	size_t pool_count;

	/* What becomes of the user's runs. All that are not waiting or failed would have run. */
	uint32_t runs, waiting_runs, failed_runs;
	uint32_t unshown_runs; /* failed, because they ask for a cuda:N that they are not shown */
	uint32_t crowded_runs; /* failed, because other runs were moved and filled the card */
};

struct rules {
	const struct past *past;
	struct user_rules *users; /* as in the past */
	struct pool **pools;
	size_t pool_count;
	bool ends_idle;     /* some user has idle_kill, which is not replayed */
	bool has_grants;    /* a grant decides a key of some user */
	bool share_unknown; /* a limit is a percentage of a card whose size is not known */
};

/*
 * Works out the rules of @policy, with the grants that run at @now, in seconds since 1970. Returns
 * 0 or -ENOMEM; @rules must be released in both cases.
 */
int rules_init(struct rules *rules, const struct past *past, const struct gq_policy *policy,
	       int64_t now);

void rules_release(struct rules *rules);
