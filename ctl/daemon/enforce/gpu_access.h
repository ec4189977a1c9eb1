/* SPDX-License-Identifier: MIT */
/*
 * Which GPUs a process may grow on, by closed, allowed_gpus, owner, user_gpu_count and claims. A
 * user is *on* a GPU while they have a context, memory or a job there. A desktop does not count.
 *
 * Stock must not get around these rules. So a process gets no stock on a barred GPU, and stock
 * counts as being on a GPU until a drain shows that it is unused.
 */
#pragma once

#include "core/policy/access.h"
#include "core/policy/gpu_rules.h"
#include "ctl/daemon/state/process.h"

enum gpu_access {
	GPU_ACCESS_OPEN,
	GPU_ACCESS_CLOSED,   /* the GPU is closed, and the process would be new work there */
	GPU_ACCESS_BARRED,   /* the GPU is not among the user's allowed_gpus */
	GPU_ACCESS_OWNED,    /* the GPU belongs to other users, and is not lent */
	GPU_ACCESS_CLAIMED,  /* the GPU is claimed from the user, and the process has nothing there
			      */
	GPU_ACCESS_TOO_MANY, /* the GPU would take the user beyond user_gpu_count */
};

/* Returns what the policy's [gpu] sections say about @gpu. None applies to a MIG instance. */
struct gq_gpu_rules gpu_access_rules(const struct gpu *gpu);

/* Asks gq_access_of() about @gpu, for a @user who is on the GPUs @in_use. */
struct gq_access gpu_access_of(const struct user *user, const struct gpu *gpu, gq_gpu_mask in_use);

/*
 * Returns GPU_ACCESS_OPEN if @process may take more memory on @device, or else the rule that
 * forbids it. A watched user gets the same answer as an enforced one; the caller decides whether to
 * refuse. This may take back the user's stock, to find out which GPUs they really use.
 */
enum gpu_access gpu_access_check(struct process *process, unsigned int device);

/* Whether @process has a context or memory on @gpu, and is no desktop there. */
bool gpu_access_works_on(const struct process *process, const struct gpu *gpu);

/* Whether allowed_gpus or the GPU's owner keeps the user of @process off @device. */
bool gpu_access_is_barred(const struct process *process, unsigned int device);

/* Says which GPUs an owner or a fault keeps from a user, if no other is left to them. */
struct none_open {
	char str[256]; /* "" if some GPU is open, or if allowed_gpus means to allow none */
};

struct none_open gpu_access_none_open(const struct gq_identity *identity);

/* Prints a clause such as "GPU 0 belongs to @phd" for @gpu, which has an owner. */
void gpu_access_print_owner(const struct gpu *gpu, struct gq_text *text);

/* Returns the GPUs that @user is on. With @with_stock, unused stock counts too. */
gq_gpu_mask gpu_access_in_use(const struct user *user, bool with_stock);

/* Returns the GPUs that the user of @asker is on, without stock. A round finds them only once. */
gq_gpu_mask gpu_access_in_use_for(const struct process *asker);

/* Takes back the stock that the rules do not allow, and tells the shim which GPUs it may not use.
 */
void gpu_access_enforce(struct process *process);
