/* SPDX-License-Identifier: MIT */
/*
 * A *unit* is what idle_kill ends as a whole: a job that has GPUs, with all that runs in it, or a
 * process outside such jobs. A claim takes the same units; see queue/reclaim.h.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Exactly one of @job and @process is set. A unit is valid only until the loop runs again. */
struct idle_unit {
	struct job *job;
	struct process *process;
	struct user *user; /* the person */
	struct termination *termination;
	int64_t quiet_ms; /* how long it has surely done nothing; -1 if it is never ended */
};

/* Returns an array for the caller to free, with every unit that is not being ended; or NULL. */
struct idle_unit *idle_units_list(size_t *count);

/* Returns the warning that stands for the unit of @process. Its @at is 0 if there is none. */
const struct idle_warning *idle_warning_of(const struct process *process);

/* Returns the GPU memory that @unit holds or has booked. */
uint64_t idle_unit_bytes(const struct idle_unit *unit);

/* Whether the directory has said who the owner of @unit is, and so which rule applies. */
bool idle_unit_has_known_rule(const struct idle_unit *unit);

/*
 * Whether @unit can be warned or ended just now: every shim in it that runs is connected, and so
 * would print a notice, and NVML rules out that it has a kernel running.
 */
bool idle_unit_is_in_reach(const struct idle_unit *unit);

/* Whether @unit or a relative has been seen to work after the time @since. */
bool idle_unit_has_worked(const struct idle_unit *unit, int64_t since);

/* Puts @text on the stderr of every process of @unit that has a shim, or else of its "run". */
void idle_unit_tell(const struct idle_unit *unit, const char *text);
