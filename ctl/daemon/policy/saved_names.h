/* SPDX-License-Identifier: MIT */
/*
 * The directory's last answers, kept in the state folder so that a daemon that starts during an
 * outage knows as much as the one before. core/users/saved_answers.h has the format.
 */
#pragma once

#include "core/users/members.h"

/* Reads the file, and enters its answers in @policy, which is not yet in force. */
void saved_names_load(struct gq_policy *policy);

/* Keeps the answers in @policy, to which it takes a reference. */
void saved_names_put_policy(struct gq_policy *policy);

/* Keeps a copy of @identity for @uid. */
void saved_names_put_login(uint32_t uid, const struct gq_identity *identity);

/* Returns the identity that is kept for @uid, or NULL. It is valid until the next one is put. */
const struct gq_identity *saved_names_login(uint32_t uid);

/*
 * Returns the kept identity of the person whose alias @login is by a pattern of @policy, or NULL.
 * It is valid until the next one is put.
 */
const struct gq_identity *saved_names_person(const struct gq_policy *policy,
					     const struct gq_principal *login);

/* Adds all the identities that are kept to @members, as far as memory allows. */
void saved_names_copy_logins(struct gq_members *members);

/* Whether the file is being written. */
bool saved_names_are_pending(void);

/* Returns why the file could not be written, or NULL. */
const char *saved_names_warning(void);

void saved_names_tick(void);
