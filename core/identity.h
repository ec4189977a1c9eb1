/* SPDX-License-Identifier: MIT */
/* Who a uid is. The functions here ask NSS, which can block for good: keep them off event loops. */
#pragma once

#include "core/policy.h"

/* A user or a group. */
struct gq_principal {
	uint32_t id;
	char *name; /* NULL if it has none */
};

struct gq_identity {
	struct gq_principal user;
	struct gq_principal *groups; /* primary and supplementary */
	size_t group_count;
};

/* Returns 0, also for a uid that has no name, or -errno. On failure there is nothing to release. */
int gq_identity_lookup(uint32_t uid, struct gq_identity *identity);
void gq_identity_release(struct gq_identity *identity);

/**
 * gq_policy_audit() - find sections that cannot mean what they say
 * @name: what to call the file
 * @report: gets "NAME:LINE: cause" for each user or group that does not exist, and for each key
 *	that is set both under a name and under its id
 *
 * Returns the number of reports.
 */
size_t gq_policy_audit(const struct gq_policy *policy, const char *name,
		       void (*report)(void *arg, const char *text), void *arg);
