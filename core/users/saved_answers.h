/* SPDX-License-Identifier: MIT */
/*
 * The text in which the daemon keeps the directory's last answers. It has a line for each name in
 * the policy and for each uid that has been seen:
 *
 *   user:TEXT:ID:STATE:CANONICAL    STATE is "found" or "missing"
 *   group:TEXT:ID:STATE:CANONICAL
 *   login:UID:PERSON:GIDS:NAME      PERSON is another uid for an alias; GIDS have commas
 *
 * A line that cannot be read is passed over, and the directory is asked as if it were not there.
 */
#pragma once

#include "core/users/members.h"

/* Enters the answers from the file @path in @policy, and in @logins unless that is NULL. */
void gq_saved_answers_load(const char *path, struct gq_policy *policy, struct gq_members *logins);

/* Makes the text. Returns false if memory is short. The caller frees @file->data in both cases. */
bool gq_saved_answers_print(const struct gq_policy *policy, const struct gq_members *logins,
			    struct gq_file *file);
