/* SPDX-License-Identifier: MIT */
/*
 * Finding the lowest limits under which 95% of a group's runs would have fitted, by replaying the
 * past against the policy as "gpuquota set" would leave it, once its grants are over.
 *
 * The limit is user_mem. If another limit on memory would fail too many runs whatever user_mem is,
 * that one is raised too. What still fails then, as by a pin or a member's own section, cannot be
 * helped from the group's section, and the suggestion says how many runs fit all the same.
 */
#pragma once

#include "ctl/cli/replay/past.h"

#define SUGGESTED_PERCENT 95

struct suggestion {
	/* The caller sets these: */
	struct gq_principal group; /* its name is the one for the command; GQ_NO_ID for [default] */
	const bool *members;       /* for each user of the past */

	char settings[256]; /* such as " user_mem=24G", or "" if no run could be limited */
	uint32_t runs, fitted_runs;
	const char *failed_by; /* the key that fails most of the other runs, or NULL */
};

/* Fills in @suggestion. @past and @policy are changed meanwhile. Returns 0 or -ENOMEM. */
int suggest(struct past *past, struct gq_policy *policy, struct suggestion *suggestion);

/* Sorts the @count @values, and returns the least that is not below @percent of them. */
uint64_t percentile(uint64_t *values, size_t count, unsigned int percent);
