/* SPDX-License-Identifier: MIT */
/*
 * Which daemon and which policy the tool acts on. That pair is a *site*; see core/site/site.h. The
 * functions here add the tool's checks that the two belong together.
 */
#pragma once

#include <jansson.h>

#include "core/policy/cover.h"
#include "core/site/state_file.h"

/* Finds the site. Fails if the system daemon governs, and a variable names something else. */
int site_find(struct gq_site *site, struct gq_error *error);

/*
 * If @site has no policy, gives it the one that the daemon names in @reply. Fails if @site has a
 * policy and the daemon serves another.
 */
int site_adopt_policy(struct gq_site *site, const json_t *reply, struct gq_error *error);

/* Fails if @site has no policy, with a message that says how to get one. */
int site_needs_policy(const struct gq_site *site, struct gq_error *error);

/* Finds a file that the daemon keeps for the policy. Returns false if there is none. */
bool site_state_file(const struct gq_site *site, enum gq_state_file which, char path[PATH_MAX]);

/* Returns the policy that the daemon has last put in force, or NULL if it has kept no copy. */
struct gq_policy *site_last_good(const struct gq_site *site);

/* Returns the cover that this policy has now. */
struct gq_cover site_last_good_cover(const struct gq_site *site);

/* Adds to the "warnings" of @reply if the daemon serves another policy than @site names. */
void site_warn_of_mismatch(const struct gq_site *site, json_t *reply);
