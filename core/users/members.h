/* SPDX-License-Identifier: MIT */
/*
 * Finding all users to whom a policy applies, by name, as an alias or as a member of
 * a group. This asks NSS many times and can block, so never call it from an event loop.
 */
#pragma once

#include "core/users/lookup.h"

#define GQ_MEMBERS_SAMPLE 1000

struct gq_login {
	uint32_t uid;
	struct gq_identity identity; /* that of another uid, if @uid is an alias */
};

struct gq_members {
	struct gq_login *logins; /* sorted by uid, each uid once */
	size_t count, capacity;
	bool partial; /* some name could not be looked up */
};

/* Whether @policy has a key that can give anybody a pin. */
bool gq_policy_has_pins(const struct gq_policy *policy);

/* Whether such a pin can depend on being in the @group that @policy spells so. */
bool gq_group_affects_pins(const struct gq_policy *policy, const char *group);

/**
 * gq_members_find() - look up the users that @policy names, and the members of its groups
 * @all: without it, only GQ_MEMBERS_SAMPLE of each group, because a group can be a whole university
 *
 * A user who is in a group only because it is their primary group is found only if NSS lets us list
 * all users and, without @all, only if the group affects pins. A user who cannot be looked up is
 * left out. Returns 0 or -ENOMEM, and the caller releases @members in both cases.
 */
int gq_members_find(const struct gq_policy *policy, bool all, struct gq_members *members);

/*
 * Looks up as many as GQ_MEMBERS_SAMPLE members of one @group, which @policy need not name. The
 * caller releases @members.
 */
void gq_members_of_group(const struct gq_policy *policy, const char *group,
			 struct gq_members *members);

/*
 * Adds to @members those users of @old whom @policy named, or who were in a group that it names,
 * and looks them up anew. A search misses them if the directory is down, or if it hides the members
 * of groups, as SSSD does with ignore_group_members. Returns 0 or -ENOMEM.
 */
int gq_members_find_again(const struct gq_policy *policy, struct gq_members *members,
			  const struct gq_members *old);

/* Calls gq_identity_keep_groups() for each user who is also in @old, so this can block too. */
int gq_members_keep_groups(struct gq_members *members, const struct gq_members *old);

/*
 * Fills the gaps that an outage of the directory may have left in @members, by moving identities
 * over from the earlier result @old. It does so for users who have lost their name and, if @members
 * is partial, for users who are missing. This does not block.
 */
void gq_members_inherit(struct gq_members *members, struct gq_members *old);

/* Returns the identity that @members has for @uid, or NULL. */
const struct gq_identity *gq_members_identity(const struct gq_members *members, uint32_t uid);

/* Gives @uid, which is added if it is new, a copy of @identity. Returns 0 or -ENOMEM. */
int gq_members_put(struct gq_members *members, uint32_t uid, const struct gq_identity *identity);

bool gq_members_have(const struct gq_members *members, uint32_t uid);
void gq_members_release(struct gq_members *members);
