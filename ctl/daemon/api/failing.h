/* SPDX-License-Identifier: MIT */
/* Whose work the limits in force will fail, so that "set", "revoke" and "reload" can say so. */
#pragma once

#include <jansson.h>

#include "ctl/daemon/api/call.h"
#include "ctl/daemon/state/user.h"

/*
 * Returns a list of sentences about the jobs and processes of @person, or with NULL everybody's.
 * Unless @gid is GQ_NO_ID, only that group's members count. If @change, in the tool's words, is
 * about GPUs, the users who have none left come first.
 */
json_t *failing_list(const struct user *person, uint32_t gid, const char *change);

/*
 * Answers with the GPUs and the waiting jobs as the planner sees them, so that --dry-run can run
 * the planner under another policy.
 */
json_t *verb_queue(struct call *call);
