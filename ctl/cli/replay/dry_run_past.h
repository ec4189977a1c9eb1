/* SPDX-License-Identifier: MIT */
/* --dry-run --since: who would have been over a limit, and which runs would have failed? */
#pragma once

#include <jansson.h>

#include "core/policy/policy.h"
#include "core/site/site.h"

/* Replays the history from @since_ms on against @policy, and answers as dry_run() does. */
int dry_run_past(const struct gq_site *site, struct gq_policy *policy, int64_t since_ms,
		 json_t **answer);
