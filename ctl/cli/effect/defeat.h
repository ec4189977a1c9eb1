/* SPDX-License-Identifier: MIT */
/*
 * Finding the rules that *defeat* an edit of the policy: those that keep it from doing for somebody
 * what it says, as a group's pool does to a larger grant. The edit is made all the same.
 */
#pragma once

#include <jansson.h>

#include "core/policy/edit.h"
#include "core/policy/identity.h"
#include "core/policy/policy.h"

struct defeat_query {
	const struct gq_edit *edit;
	const struct gq_principal *who; /* whose section is edited, or NULL */
	const struct gq_policy *policy; /* with the edit, and with its groups looked up */
	const char *file;               /* what to call the policy's main file */
	const struct gq_inventory *inventory;
	json_t *notes; /* gets a sentence if the edit's limits are only watched; may be NULL */
};

/* Appends a sentence to @warnings for each such rule. It asks NSS, and so can block. */
void defeats_find(const struct defeat_query *query, json_t *warnings);
