/* SPDX-License-Identifier: MIT */
/*
 * Checking a policy against the machine: finding the users, groups and GPUs that it names and that
 * do not exist. Each fault goes to a callback, as "NAME:LINE: cause".
 */
#pragma once

#include "core/policy/policy.h"
#include "core/types/gpu_numbers.h"

struct gq_check {
	const struct gq_policy *policy;
	const char *name; /* of the file; if NULL, a fault is reported as the cause alone */
	void (*report)(void *arg, const char *text);
	void *arg;
	size_t faults; /* how many have been reported */
};

/*
 * Reports users, groups, aliases and owners that were not found, and keys that are set under two
 * spellings of one name. It checks @section, or all sections if that is NULL. It does not ask the
 * directory, and passes over the names that nobody has asked for.
 */
void gq_check_names(struct gq_check *check, const struct gq_section *section);

/*
 * Reports GPUs that are not in @inventory, and keys that two sections set for the same GPU. It
 * checks @section, or all sections if that is NULL.
 */
void gq_check_gpus(struct gq_check *check, const struct gq_section *section,
		   const struct gq_inventory *inventory);

/*
 * Reports each number that has moved and that the policy uses, with its lines, and then what to do.
 * These are warnings, and do not count as faults.
 */
void gq_check_numbers(const struct gq_check *check, const struct gq_gpu_numbers *numbers);

/* Returns the GPUs that @policy names by their numbers. */
gq_gpu_mask gq_policy_gpu_numbers(const struct gq_policy *policy);

/* Whether gq_check_gpus() has anything to look at. */
bool gq_policy_names_gpus(const struct gq_policy *policy);
