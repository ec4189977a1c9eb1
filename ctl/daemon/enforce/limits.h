/* SPDX-License-Identifier: MIT */
/*
 * Brings processes into line with their limits after something has changed: takes back the stock
 * that the limits no longer allow, and tells each shim through its page.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Applies the limits of the accounts that @process is in, and the rules of its GPUs. */
void limits_enforce_process(struct process *process);

/* Enforces the limits on each process of the person @user, or with NULL on every process. */
void limits_enforce(const struct user *user);

/*
 * Moves the jobs and processes of the person @user, or with NULL everybody's, to the accounts that
 * the policy now gives them, and then enforces the limits.
 */
void limits_apply_policy(const struct user *user);

/*
 * Finds the @max and the @room on @gpu that a new process of @login in @job would be shown. @job
 * may be NULL, and the index of @gpu may be -1. Returns 0 or -ENOMEM.
 */
int limits_preview(struct user *login, struct job *job, const struct gpu *gpu, uint64_t *max,
		   uint64_t *room);

/*
 * Has the next tick write every page again, as after the end of a booking that the pages
 * mention.
 */
void limits_outdate(void);

void limits_tick(void);

/* Returns how many processes could pass a limit that they share, if no daemon came back. */
size_t limits_count_sharers(void);
