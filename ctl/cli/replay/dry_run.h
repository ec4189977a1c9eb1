/* SPDX-License-Identifier: MIT */
/*
 * --dry-run: who would be over a limit if a policy were in force now?
 *
 * The daemon never sees that policy. We take what everybody holds from its status, and count as it
 * does: the unused part of a job's booking counts as memory, and a job's GPUs count as in use.
 */
#pragma once

#include "core/policy/policy.h"
#include "core/site/site.h"

/* Lists who would be over a limit of @policy with what they hold now. Returns an exit status. */
int dry_run_print(const struct gq_site *site, const struct gq_policy *policy, bool json);
