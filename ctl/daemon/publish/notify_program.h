/* SPDX-License-Identifier: MIT */
/*
 * Runs the policy's notify program: once for each event and one run at a time, from a thread, with
 * no shell and under a time limit. Users take turns, so that the events of one user's sweep do not
 * make another's warning come too late.
 */
#pragma once

#include <stdint.h>

/*
 * Queues a run of @program for the user @uid, with @input on its stdin. @input is taken over. If it
 * is NULL, this run is dropped, and if too many runs wait, the last in line. Both give a warning.
 */
void notify_program_queue(const char *program, int64_t uid, char *input);

/* Returns what went wrong with the last run, or NULL. */
const char *notify_program_error(void);
