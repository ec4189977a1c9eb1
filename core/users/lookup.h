/* SPDX-License-Identifier: MIT */
/*
 * Looking up users and groups. These functions ask NSS, which can block for ever, so never call
 * them from an event loop.
 */
#pragma once

#include "core/policy/names.h"

/**
 * gq_identity_lookup() - look up the user to whom @uid belongs, and the ids of their groups
 * @policy: may be NULL; if it makes @uid an alias of another user, the result is that user
 *
 * A uid that has no entry, and is in the subordinate range of exactly one user, counts as an alias
 * of that user. Returns 0, even for a uid that has no name, or -errno. After a failure there is
 * nothing to release.
 */
int gq_identity_lookup(const struct gq_policy *policy, uint32_t uid, struct gq_identity *identity);

void gq_identity_release(struct gq_identity *identity);

/**
 * gq_identity_keep_groups() - put back the groups of @old that a new look-up may merely have missed
 *
 * When a directory is down or descriptors are short, NSS leaves groups out and still reports
 * success. So a user loses a group only if the group's entry can be read and does not list them.
 * Returns 0 or -ENOMEM.
 */
int gq_identity_keep_groups(struct gq_identity *identity, const struct gq_identity *old);

/* Adds a group that @identity does not have yet. Returns 0 or -ENOMEM. */
int gq_identity_add_group(struct gq_identity *identity, uint32_t gid);

/* Returns 0 or -ENOMEM, and the caller releases @copy in both cases. */
int gq_identity_copy(struct gq_identity *copy, const struct gq_identity *identity);

bool gq_identity_equal(const struct gq_identity *a, const struct gq_identity *b);

/*
 * Asks what @name stands for, and updates it. A directory that is down says that nothing exists, so
 * a missing name keeps its id until that id has an entry under another name.
 */
void gq_name_look_up(struct gq_name *name);

/*
 * Looks up the unanswered names of @policy, which may be NULL, and which no other thread may
 * use.
 */
void gq_names_look_up(struct gq_policy *policy);

/*
 * Looks up a user or a @group by name or, failing that, by id. Returns 0, and the caller frees
 * @who->name; -ENOENT for an unknown name; or another -errno.
 */
int gq_principal_lookup(const char *name, bool group, struct gq_principal *who);

/* As gq_principal_lookup(), for a user in a command, where "containers" is the pseudo user. */
int gq_user_lookup(const char *name, struct gq_principal *who);

/*
 * Writes the name to show for @who: the cleaned name, or the id if there is none. A real account
 * that is called "containers" also gets its id, to tell it from the pseudo user.
 */
void gq_user_name(const struct gq_principal *who, char *name, size_t size);

/* As gq_principal_lookup() for a group, and calls @visit for each member that its entry lists. */
int gq_group_lookup(const char *group, uint32_t *gid, void (*visit)(void *arg, const char *name),
		    void *arg);
