/* SPDX-License-Identifier: MIT */
/* A copy of the last good policy, in the state folder, so that a restart cannot lift the limits. */
#pragma once

#include <limits.h>

#include "core/os/file.h"
#include "core/policy/parse.h"

/* Returns the policy in the copy, or NULL if there is no usable copy. */
struct gq_policy *last_good_load(void);

/* Gives the copy a name that no later copy replaces, and puts it in @out. Returns success. */
bool last_good_set_aside(char out[PATH_MAX]);

/* Saves @texts, which are left empty. A worker writes them, because the folder may be on NFS. */
void last_good_keep(struct gq_texts *texts);

/*
 * Returns the copy's time of modification in seconds since 1970, or 0. The end of each grant up to
 * that time has been recorded as an event.
 */
int64_t last_good_time(void);

/* Sets that time to now. */
void last_good_touch(void);

/* Whether a copy is being written. */
bool last_good_is_pending(void);

/* Writes a copy that a failure has held up. */
void last_good_tick(void);

/* Returns why the latest copy could not be written, or NULL. */
const char *last_good_error(void);
