/* SPDX-License-Identifier: MIT */
/*
 * The groups of a report. The history has none, so a user counts in the groups that they are in
 * now. Groups that say nothing about a lab's people are left out unless the policy names them: a
 * user's private group, and the system's groups such as "sudo" and "docker".
 */
#pragma once

#include "ctl/cli/common/history.h"

/*
 * Returns a row for each group of the rows @users, with "name", "gid", "members" and "uids". Users
 * who are in none share a row whose name and gid are null. If the directory fails, that is added to
 * @warnings.
 */
json_t *groups_of_users(const struct gq_site *site, const json_t *users, json_t *warnings);
