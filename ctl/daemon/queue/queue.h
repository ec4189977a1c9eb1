/* SPDX-License-Identifier: MIT */
/*
 * The queue of jobs. In one *pass* it runs the planner over a copy of the ledger, and then starts,
 * refuses or keeps each waiting job. Choosing GPUs and booking them are one step of the event loop,
 * so two jobs never take the same room.
 */
#pragma once

#include "ctl/daemon/state/job.h"

#define QUEUE_MAX 1000 /* waiting jobs of one user */

int queue_init(void);

/* Decides on @job, whose request has just been set: starts it, refuses it, or lets it wait. */
void queue_submit(struct job *job);

/* Turns away @job, which has not started, and tells its "run" @why. */
void queue_refuse(struct job *job, const char *why);

/* Returns how long a waiting job stays in the queue after an edit with which it can never fit. */
int64_t queue_stay_ms(void);

/* Whether a new daemon still lacks its GPUs, its users or the requests of its restored jobs. */
bool queue_is_starting(void);

/*
 * Asks for a pass soon, because something has ended or changed. The daemon does not hear when a
 * process frees memory, so the queue also makes passes by itself while a job waits.
 */
void queue_wake(void);
