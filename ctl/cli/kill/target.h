/* SPDX-License-Identifier: MIT */
/*
 * A *target* is a process or a job that "gpuquota kill" or top is to end. It is made from the
 * daemon's status, and names each process by its pid and its start time. So it can be kept for as
 * long as the user takes to answer, with no risk of signalling a later process with the same pid.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "core/os/task.h"
#include "core/policy/keys.h"
#include "core/util/list.h"

enum target_outcome {
	TARGET_UNTOUCHED, /* no signal has been tried */
	TARGET_GONE,      /* it had ended before the first signal */
	TARGET_ENDED,     /* SIGTERM ended it */
	TARGET_KILLED,    /* SIGKILL ended it */
	TARGET_DENIED,    /* we may not signal it */
	TARGET_SURVIVED,  /* it has been signalled, and is still there */
};

struct target {
	struct list node;
	json_t *row;                   /* what the table and --json show of it */
	char name[GQ_NAME_SIZE + 160]; /* for messages: "pid 4172 (python) of alice" */
	char user[GQ_NAME_SIZE];
	char login[GQ_NAME_SIZE]; /* the alias of @user that it runs as, or "" */
	char job[24];             /* the id of the job that it is or is in, or "" */
	uint64_t current;         /* the GPU memory that it holds */

	struct gq_task_id id; /* of the process, which may be dead; or of a job's keeper */
	bool is_job, dead;
	bool waiting;             /* it is a job whose command has not started */
	struct gq_task_id runner; /* of a job: its "gpuquota run"; start is 0 if that has died */

	enum target_outcome outcome;
	bool sent_kill;
	int64_t asked_at; /* when the daemon took over a target that we may not signal, or 0 */
	uint64_t kept;    /* the part of @current that its survivors keep after its end */

	size_t member_count;
	struct gq_task_id members[]; /* its processes on a GPU, and the survivors of dead ones */
};

/*
 * Returns the process that has the row @chosen in @status as a target for target_free(), or
 * NULL.
 */
struct target *target_of_row(const json_t *status, const json_t *chosen);

/*
 * Returns the process @pid as a target for target_free(), or NULL if @status does not list it. A
 * survivor's pid stands for its dead process, and a living process goes before a dead one.
 */
struct target *target_of_process(const json_t *status, pid_t pid);

/*
 * Returns the job @id as a target for target_free(), or NULL if @status does not list it. The
 * "jobs" of @status must include the waiting ones.
 */
struct target *target_of_job(const json_t *status, const char *id);

/* Frees @target, which may be NULL, and takes it out of its list. */
void target_free(struct target *target);
void targets_free(struct list *targets);

/* Whether the list @targets has the same process or job as @target. */
bool targets_have(const struct list *targets, const struct target *target);

/* Tells the user if @status, which may be NULL, shows survivors of the ended process @target. */
void target_note_leftover(struct target *target, const json_t *status);

/* Returns the GPU memory that was held by those of @targets that we have ended. */
uint64_t targets_freed_bytes(const struct list *targets);

/* Prints a line for each target that has ended, and one for the memory that was freed. */
void targets_report(const struct list *targets);
