/* SPDX-License-Identifier: MIT */
/* Whose running work the limits in force will fail, so that "set" and "revoke" can say so. */
#pragma once

#include <jansson.h>

#include "ctl/daemon/state/user.h"

/*
 * Returns a list of sentences about the jobs and processes of @person, or with NULL everybody's.
 * If @change, in the tool's words, is about GPUs, the users who have none left come first.
 */
json_t *failing_list(const struct user *person, const char *change);
