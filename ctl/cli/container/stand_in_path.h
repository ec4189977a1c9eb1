/* SPDX-License-Identifier: MIT */
/* Putting the engines' stand-ins in PATH, and taking them out; see ctl/cli/run/stand_in.h. */
#pragma once

#include "core/util/text.h"

/* Puts a stand-in before each engine that PATH has. Returns 0, or -errno and a message. */
int stand_in_path_add(struct gq_error *error);

/*
 * Takes the folders out of PATH in which @name is this tool, so that the next look-up finds the
 * real program. Returns 0, or -1 and errno.
 */
int stand_in_path_remove(const char *name);
