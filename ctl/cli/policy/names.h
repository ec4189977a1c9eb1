/* SPDX-License-Identifier: MIT */
/*
 * The ids for which the names in a policy stand. Asking the directory for thousands of names takes
 * seconds, so the tool starts from the answers of a daemon that runs, and so keeps them fresh.
 * The machine's memory, for which a percentage stands, comes from the daemon too.
 */
#pragma once

#include "core/policy/policy.h"
#include "core/site/site.h"

/*
 * Enters in @policy the answers that the daemon of @site has saved, if it is running; and the
 * machine's memory, if the policy needs that and a daemon has ever seen it.
 */
void policy_names_recall(const struct gq_site *site, struct gq_policy *policy);

/* As policy_names_recall(), and then looks up the other names. @policy may be NULL. */
void policy_names_resolve(const struct gq_site *site, struct gq_policy *policy);
