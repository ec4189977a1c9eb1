/* SPDX-License-Identifier: MIT */
/*
 * Taking the shim into the containers of Apptainer and Singularity.
 *
 * These have no daemon: the command that the user types sets the container up, and the shim is
 * preloaded into that command as into any other. There it adds binds and variables to the
 * environment. Go reads the environment that the kernel gave it, so the shim then executes the same
 * program again, before any of the program's own code has run.
 *
 * Deciding for each command is what lets "build" and --writable work in the same script as "exec".
 * Binds in apptainer.conf would be skipped under --contain, and would stop every container from
 * starting once gpuquota is removed.
 */
#pragma once

#include "shim/util/prefix.h"

/* Whether the program @path has one of the two names. This runs in every process. */
static inline bool gq_is_apptainer(const char *path)
{
	const char *name = path, *rest;

	for (; *path; path++)
		if (*path == '/')
			name = path + 1;
	rest = gq_skip_prefix(name, "apptainer") ?: gq_skip_prefix(name, "singularity");
	return rest && !*rest;
}

/* Executes this program again if its environment must change, and otherwise returns. */
void gq_apptainer_restart(char **argv);
