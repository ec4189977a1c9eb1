/* SPDX-License-Identifier: MIT */
/*
 * Users whose limits depend on an answer that the directory has never given.
 *
 * Such a user is *in doubt*. For GQ_DOUBT_MS they *wait*: they get no stock, growth passes only if
 * it would under any answer, and their other requests and their jobs are put off. After that the
 * answer is *overdue*, and they have the strictest limits of any group that they may be in.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Call this when the person @user, or everybody if that is NULL, has just got new rights. */
void doubt_apply(struct user *user);

static inline bool doubt_waits(const struct user *user)
{
	return user->doubt.state == DOUBT_WAITING;
}

/* Whether @process must wait before it may take @bytes more on @device. */
bool doubt_holds_growth(struct process *process, unsigned int device, uint64_t bytes);

/* Whether the answer for which the person @user waits could change the GPUs that they are shown. */
bool doubt_holds_placement(const struct user *user);

/* Returns the status's warning about the users who are in doubt, or NULL. */
const char *doubt_warning(void);

void doubt_tick(void);
