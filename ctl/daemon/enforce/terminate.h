/* SPDX-License-Identifier: MIT */
/*
 * Ending a job or a process. It gets SIGTERM and SIGCONT, and SIGKILL after GQ_KILL_AFTER_MS. Each
 * signal goes through a pidfd, and is logged with its reason. A job's keeper and its "run" get no
 * signal, so that they can report how it went. SIGTERM waits up to GQ_NOTICE_MS for the shim to
 * print why. A signal that this or a shortage holds up is tried again at each tick. For a dead
 * process, its survivors get the signals, once a sample has shown that the memory is still there. A
 * display server or an MPS server never gets any.
 */
#pragma once

#include "core/types/result.h"
#include "ctl/daemon/state/process.h"

/* Why something is to be ended. Everybody can read these texts, which are copied. */
struct end_order {
	enum gq_result cause;    /* see gq_result_is_cause() */
	const char *by;          /* the person who ends it, or for whose sake it ends; or NULL */
	const char *sudo_user;   /* the person who acted as root, if @by is root; or NULL */
	const char *key, *value; /* the rule, such as "reclaim" and "terminate"; or NULL */
	unsigned int line;       /* of the policy, where that rule is set; or 0 */
	const char *reason;      /* a clause to follow "is being ended: ", without the rule */
};

struct end_text {
	char str[GQ_NOTICE_SIZE];
};

/* Returns the rule of @order, as in "reclaim = terminate, policy.ini:7"; or "". */
struct end_text end_order_rule(const struct end_order *order);

/* Names @process, or if that is NULL @job, in words that everybody may read. */
struct end_text terminate_name_of(const struct job *job, const struct process *process);

/* Returns the GPUs on which @process holds anything. */
gq_gpu_mask terminate_gpus_of(const struct process *process);

/* Whether @process is dead, and no signal of ours can be expected to free its memory. */
bool terminate_is_futile(const struct process *process);

/* Starts to end the running @job, and tells its user why. */
void terminate_job(struct job *job, const struct end_order *order);

/* Starts to end @process alone, and tells its user why. */
void terminate_process(struct process *process, const struct end_order *order);

/*
 * Tells of @order and records it, but sends no signal, because the person who gave it does that.
 * It is about @process, or if that is NULL, the whole @job. Work that has just been told of one
 * order is not told of another.
 */
void terminate_announce(struct job *job, struct process *process, const struct end_order *order);

/* Whether work that has just been told of its end may have yet to print that. */
bool terminate_notice_is_pending(void);

/* Starts to end the survivors of @process, which has just died, if it was being ended. */
void terminate_survivors(struct process *process);

/* Sends the signals that are due, and releases the booking of a job that has no process left. */
void terminate_tick(void);
