/* SPDX-License-Identifier: MIT */
/*
 * Which GPUs a process may grow on: allowed_gpus and user_gpu_count. A user is *on* a GPU while any
 * of their processes has a context or memory there.
 *
 * Stock must not get round either rule. A barred GPU's words stay closed, and stock counts as being
 * on a GPU until a drain shows otherwise.
 */
#pragma once

#include "ctl/daemon/process.h"

enum access {
	ACCESS_OPEN,
	ACCESS_BARRED,
	ACCESS_TOO_MANY,
};

/* Whatever the user's mode. */
enum access access_check(struct process *process, unsigned int device);
bool access_is_barred(const struct process *process, unsigned int device);

/* The GPUs on which @user has a context, memory or stock. */
gq_gpu_mask access_in_use(const struct user *user);

/* After a change of the rules: takes back the stock that they do not allow, and tells the shim. */
void access_enforce(struct process *process);
