/* SPDX-License-Identifier: MIT */
/*
 * A *view* is what "status", "top" and the metrics work out about the daemon's state before they
 * print it. It lasts for one reply.
 *
 * Looking must not change what is looked at. Taking a view refreshes the peaks and what /proc says,
 * and nothing else: no stock is drained, no word is closed, and the queue does not move.
 */
#pragma once

#include "ctl/daemon/queue/plan_input.h"
#include "ctl/daemon/state/process.h"

struct view {
	struct user *caller;
	struct gpu *gpus[GQ_GPUS_MAX]; /* sorted by index */
	unsigned int gpu_count;
	struct plan_input input; /* after a pass of the planner that nobody acts on */
	void *over; /* a tsearch() tree of the struct gq_process that are above a limit */
};

/* Returns 0 or -ENOMEM. Release @view either way. */
int view_take(struct view *view, struct user *caller);

void view_release(struct view *view);

/* Returns how much of @gpu is neither used nor booked. */
uint64_t view_gpu_free(const struct gpu *gpu);

/*
 * Returns how much a new program of the caller can have on @gpu now, whether it just allocates or
 * books first. Room that is kept for a waiting job is left out, though only a booking respects it.
 */
uint64_t view_gpu_free_for_caller(const struct view *view, const struct gpu *gpu);

/* Whether @user gets a row. The caller always does, so that they see their limits. */
bool view_lists_user(const struct view *view, const struct user *user);

/* Whether @process is in an account that is above a limit, or holds memory on a barred @device. */
bool view_usage_is_over(const struct view *view, const struct process *process,
			unsigned int device);

/* Whether any usage of @user is over, or they are on more GPUs than user_gpu_count allows. */
bool view_user_is_over(const struct view *view, const struct user *user);

/* Returns the limit on @user's total, which is 0 while the lack of a policy refuses everything. */
uint64_t view_user_max(const struct user *user);
