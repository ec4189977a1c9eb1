/* SPDX-License-Identifier: MIT */
/*
 * The users and groups that a policy names, and the id that each name stands for.
 *
 * A directory may accept many *spellings* of one user or group: SSSD for Active Directory takes any
 * letter case and "name@domain", and answers with its own, *canonical* spelling. So a section
 * applies to whoever has the id of its name. A name of digits is a login or a group's name if there
 * is such a one, and otherwise an id, as for chown(1).
 *
 * Parsing lists the names, all unanswered. core/users/lookup.h asks the directory for them.
 */
#pragma once

#include "core/policy/identity.h"
#include "core/policy/policy.h"

enum gq_name_state {
	GQ_NAME_UNANSWERED, /* the directory has not been asked, or has only ever failed */
	GQ_NAME_FOUND,
	GQ_NAME_MISSING, /* the directory has no such entry, which it also says while it is down */
};

struct gq_name {
	const char *text; /* as written, without a group's '@'; points into the policy */
	bool group;

	enum gq_name_state state;
	int error;          /* the -errno of the latest look-up, or 0 */
	uint32_t id;        /* the last that was found, else what digits spell, else GQ_NO_ID */
	char canonical[64]; /* clean text, or "" */
};

#define gq_for_each_policy_name(name, policy)                             \
	for (struct gq_name * (name) = (policy) ? (policy)->names : NULL; \
	     (name) && (name) < (policy)->names + (policy)->name_count; (name)++)

/* Makes the list of a policy that has just been read. Returns 0 or -ENOMEM. */
int gq_names_list(struct gq_policy *policy);

/* Call this after changing the answers in @policy->names. */
void gq_names_index(struct gq_policy *policy);

/* Returns a policy with the same sections, whose answers can be changed, or NULL. */
struct gq_policy *gq_names_copy_policy(struct gq_policy *policy);

/* Gives each name of @policy the answer that it has in @old, which may be NULL. */
void gq_names_inherit(struct gq_policy *policy, const struct gq_policy *old);

/* Returns the entry for @text, or NULL if @policy does not have that name. */
struct gq_name *gq_names_find(const struct gq_policy *policy, bool group, const char *text);

/* Returns the canonical name of the user or @group @id, or NULL if @policy does not know it. */
const char *gq_names_canonical(const struct gq_policy *policy, bool group, uint32_t id);

/* Whether @policy names any of the groups of @identity. */
bool gq_names_have_group_of(const struct gq_policy *policy, const struct gq_identity *identity);

/* Returns the id that @text spells, or GQ_NO_ID if it is no number that can be one. */
uint32_t gq_name_as_id(const char *text, bool group);

/* Whether two names differ at most in letter case, and in a domain before or after them. */
bool gq_names_resemble(const char *a, const char *b);

/*
 * Returns the spelling number @n under which @policy may have @who, or NULL after the last. The
 * name in @who comes first, and the id last. A spelling may come twice.
 */
const char *gq_spelling(const struct gq_policy *policy, bool group, const struct gq_principal *who,
			size_t n);

#define gq_for_each_spelling(text, policy, group, who) \
	for (size_t n_ = 0; ((text) = gq_spelling(policy, group, who, n_)); n_++)

/* Returns the [user] section that has @who among its aliases, in any spelling, or NULL. */
const struct gq_section *gq_alias_owner_of(const struct gq_policy *policy,
					   const struct gq_principal *who);
