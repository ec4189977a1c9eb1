/* SPDX-License-Identifier: MIT */
/*
 * Checking a notify program without running it. Only the daemon can do that well, since the program
 * runs as the daemon's user and inside the unit's sandbox. A thread does it, as a disk may hang.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "core/util/text.h"

struct notify_check {
	char program[PATH_MAX];
	int64_t at;            /* when the check began */
	uint64_t version;      /* differs once the file has been changed or replaced */
	struct gq_error fault; /* why the program would not be run, or "" */
	char path[PATH_MAX];   /* @program without links */
};

/* Fills in @check for its @program. This may block, and drops the calling thread's capabilities. */
void notify_check_run(struct notify_check *check);

/*
 * Returns a check of @program that began at @at or later. If there is none yet, this returns NULL
 * and has one made; on_figures_changed() follows.
 */
const struct notify_check *notify_check_get(const char *program, int64_t at);

/* Returns the last check of the policy's own program, or NULL. */
const struct notify_check *notify_check_in_force(void);
