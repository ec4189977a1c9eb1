/* SPDX-License-Identifier: MIT */
/*
 * --dry-run: who would be over a limit if a policy were in force now?
 *
 * The daemon never sees that policy. We take what everybody holds from its status, and count as it
 * does: the unused part of a job's booking counts as memory, and a job's GPUs count as in use.
 */
#pragma once

#include <jansson.h>

#include "core/policy/policy.h"
#include "core/site/site.h"

/**
 * dry_run() - list who would be over a limit of @policy with what they hold now
 * @since_ms: unless this is 0, the history from then on is replayed instead; see dry_run_past.h
 * @answer: gets the list as JSON, for the caller to print; if it is NULL, the list is printed
 *
 * Returns an exit status.
 */
int dry_run(const struct gq_site *site, struct gq_policy *policy, int64_t since_ms,
	    json_t **answer);
