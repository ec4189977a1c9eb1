/* SPDX-License-Identifier: MIT */
/*
 * Ending a job or a process. It gets SIGTERM and SIGCONT, and SIGKILL after GQ_KILL_AFTER_MS. Each
 * signal goes through a pidfd, and is logged with its reason. A job's keeper and its "run" get no
 * signal, so that they can report how it went. A signal that a shortage holds up is tried again at
 * each tick. For a dead process, its survivors get the signals, once a sample has shown that the
 * memory is still there. A display server or an MPS server never gets any.
 */
#pragma once

#include "core/types/result.h"
#include "ctl/daemon/state/process.h"

/* Why something is to be ended. Everybody can read these texts, which are copied. */
struct end_order {
	enum gq_result cause;    /* see gq_result_is_cause() */
	const char *by;          /* the person who ends it, or for whose sake it ends; or NULL */
	const char *key, *value; /* the rule, such as "reclaim" and "terminate"; or NULL */
	unsigned int line;       /* of the policy, where that rule is set; or 0 */
	const char *reason;      /* a clause to follow "is being ended: ", without the rule */
};

/* Whether @process is dead, and no signal of ours can be expected to free its memory. */
bool terminate_is_futile(const struct process *process);

/* Starts to end the running @job, and tells its user why. */
void terminate_job(struct job *job, const struct end_order *order);

/* Starts to end @process alone, and tells its user why. */
void terminate_process(struct process *process, const struct end_order *order);

/* Starts to end the survivors of @process, which has just died, if it was being ended. */
void terminate_survivors(struct process *process);

/* Sends the signals that are due, and releases the booking of a job that has no process left. */
void terminate_tick(void);
