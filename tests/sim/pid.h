/* SPDX-License-Identifier: MIT */
/*
 * The real driver tells a caller a process's pid in the caller's namespace. A process in a
 * container cannot learn that pid itself, so it leaves what is needed to find it from outside.
 */
#pragma once

#include <stdint.h>

struct sim_pid {
	uint64_t pid;   /* as it sees it */
	uint64_t space; /* the inode of its pid namespace */
	uint64_t start; /* in clock ticks after boot */
};

struct sim_pid pid_own(void);

/* The pid in the namespace of @viewer, who is the caller; or its own if it is not to be seen. */
unsigned int pid_seen_by(const struct sim_pid *process, const struct sim_pid *viewer);
