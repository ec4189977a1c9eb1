/* SPDX-License-Identifier: MIT */
/*
 * Applying the policy when one of its files is saved, and never while any is half written. We watch
 * the folders that hold the files with inotify, because most editors replace a file. Inotify does
 * not tell us when a path comes to lead elsewhere, through a link, a renamed folder or a mount. For
 * that we follow the paths again once a second.
 */
#pragma once

#include <stdbool.h>

/* Loads the policy, or else the last good one, and starts to watch the files. */
void reload_init(void);

/* Reads the files again and calls policy_apply(). If that fails, policy_error() says why. */
void reload_policy(bool confirmed);

/* Whether somebody has begun to write a file, and has not closed it yet. */
bool reload_sees_writer(void);

/*
 * Retries a watch whose folder was missing, reads again a file that was empty or unreadable, and
 * checks where the path leads.
 */
void reload_tick(void);

/* Returns why the file cannot be watched, or NULL. */
const char *reload_warning(void);
