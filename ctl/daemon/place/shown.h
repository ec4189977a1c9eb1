/* SPDX-License-Identifier: MIT */
/*
 * Which GPUs a program is *shown* if its user has named none, and in which order. The pins, the
 * tool and the shim's request at cuInit() all get their answer here.
 *
 * An enforced user's program is shown the GPUs that are *usable*: those in their allowed_gpus that
 * are neither other people's nor out of service. With placement = spread it is shown no more than
 * user_gpu_count of them, and the one with most room first. If no GPU would remain we hide none,
 * because a program that sees no GPU works on the CPU and is told nothing.
 */
#pragma once

#include "core/queue/spread.h"
#include "ctl/daemon/place/launch.h"

struct shown {
	struct gq_gpu_order order; /* empty if nothing is to be hidden or moved */
	bool spread;               /* the order goes by room, so a list of it is provisional */
};

/* Returns the GPUs that CUDA counts on the host. That is all bits while NVML has listed none. */
gq_gpu_mask shown_counted(void);

/* Returns the innermost job around @job that "run" has put on GPUs, or NULL. @job may be NULL. */
struct job *shown_job(struct job *job);

/* Sums up the load on the GPUs, in the fields of @load that are the same for all users. */
void shown_load(struct gq_spread *load);

/* Returns what a new program of @identity is shown. @user is that person, or NULL if unknown. */
struct shown shown_to(const struct gq_spread *load, const struct gq_identity *identity,
		      struct user *user);

/* As shown_to(), for the person @user and the load as it is now. */
struct shown shown_to_user(struct user *user);

/* Whether NVML has listed GPUs, and all are whole. Otherwise shown_place() changes nothing. */
bool shown_can_place(void);

/*
 * Returns what @member is shown, which is the same as for the rest of its launch, and counts it as
 * a starting program. Unless @count is 0, the order has exactly that many GPUs if the machine has.
 */
struct shown shown_place(const struct launch_member *member, unsigned int count);

/* Returns a number that changes when a provisional list could be improved on. */
uint64_t shown_fingerprint(void);
