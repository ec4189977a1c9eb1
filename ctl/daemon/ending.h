/* SPDX-License-Identifier: MIT */
/*
 * Ending a job or a process: TERM and CONT, then KILL after 5 s, each through a pidfd and logged
 * with its reason. A job's keeper and its "run" are left to report how it went.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct job;
struct process;

struct doom {
	int64_t since; /* 0 until it has been signalled */
	bool chosen;   /* scratch, for whoever picks victims */
	bool killed;
};

void end_job(struct job *job, const char *reason);
void end_process(struct process *process, const char *reason);
void endings_tick(void);
