/* SPDX-License-Identifier: MIT */
/*
 * Printing the status for people: the warnings, the caller's own limits, and then a table for each
 * list in the daemon's reply. The columns of those tables are in columns.c.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/*
 * Prints @statuses, which is a list of this machine's status alone, or of the answers of other
 * hosts. It changes their rows. Unless @whole is set, long lists are cut to fit the screen. Unless
 * @all_users is set, users who hold nothing are left out. Returns 0 or -errno.
 */
int print_status(const json_t *statuses, bool whole, bool all_users);
