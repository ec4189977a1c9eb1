/* SPDX-License-Identifier: MIT */
/*
 * Keeps over a restart how long each process and booking has done nothing, and the warning that its
 * owner has had. With that time, the roster gets the counters of the last look. The next daemon's
 * first look compares with those, so work that was done while no daemon ran is seen like any other.
 * owner/relatives.c does the same for the relatives.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Brings the roster up to date. Call this after each look at all processes. */
void idle_clocks_save(void);

/* Takes the records of @process, which is going, out of the roster. */
void idle_clock_drop_process(struct process *process);

/* Takes the records of @job, which has ended, out of the roster. */
void idle_clock_drop_job(struct job *job);

/* Takes over the clocks among @records, for the jobs and processes that have been restored. */
void idle_clocks_restore(const union roster_record *records, size_t count);
