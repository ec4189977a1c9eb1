/* SPDX-License-Identifier: MIT */
/* The policy in force. A broken file never replaces a good one. */
#pragma once

#include <jansson.h>

#include "core/file.h"
#include "core/policy.h"

/* Loads the policy, or else the last good one, and starts to watch the file. */
void config_init(void);

/* Reads the file again. What was wrong, if anything, is in config_error(). */
void config_reload(void);

/* Applies what reading the file gave: @file, which is taken over, or else @error. */
void config_apply(struct gq_file *file, const struct gq_error *error);

/* NULL if there is none. */
const struct gq_policy *config_policy(void);

/* Why the file, as last read, is not in force; or NULL. */
const char *config_error(void);
json_t *config_error_with_consequence(void);

/* A policy is named and none is in force, so all GPU use is refused. */
bool config_is_unusable(void);

/* Whether the policy's names are still being looked up, or its copy written. */
bool config_is_busy(void);

void config_warnings(json_t *list);
