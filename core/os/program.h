/* SPDX-License-Identifier: MIT */
/* Finding out whether a program could be started, without starting it. */
#pragma once

#include <limits.h>

#include "core/util/text.h"

/* Looks for the program @name as env(1) would, and sets @path to it. Returns 0 or -errno. */
int gq_program_find(const char *name, char path[PATH_MAX]);

/*
 * Checks that we may execute the file @path and, if it is a script, its interpreter. That may block
 * on a slow disk. Returns 0, or -errno with a message that starts with @path.
 */
int gq_program_check(const char *path, struct gq_error *error);
