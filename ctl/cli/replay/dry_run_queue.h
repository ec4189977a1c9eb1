/* SPDX-License-Identifier: MIT */
/* The part of --dry-run that is about the queue. It runs the daemon's planner on the new policy. */
#pragma once

#include <jansson.h>

#include "core/policy/policy.h"
#include "core/site/site.h"

/*
 * Appends to @rows the "job", "name" and "user" of each waiting job that could never fit under
 * @policy. Returns an exit status.
 */
int dry_run_queue(const struct gq_site *site, const struct gq_policy *policy, json_t *rows);
