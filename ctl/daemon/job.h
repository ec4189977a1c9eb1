/* SPDX-License-Identifier: MIT */
/*
 * Jobs. "gpuquota run" starts its command under a keeper, a subreaper that stays for as long as it
 * has descendants. A process belongs to the job of its nearest ancestor that is a keeper or a
 * member, and to the jobs round that one. A job ends when its keeper and all members have died.
 */
#pragma once

#include "ctl/daemon/roster.h"
#include "ctl/daemon/task.h"
#include "ctl/daemon/user.h"

struct job {
	struct list node;
	struct gq_account account;
	uint64_t id;
	char name[24]; /* the id, as text */
	struct user *user;
	struct job *parent;
	struct life keeper;
	bool kept;         /* the keeper lives */
	unsigned int refs; /* the keeper, members and nested jobs */
	uint32_t cell;
};

extern struct list jobs;

/**
 * job_add() - start the job that @record describes, new or from the roster
 *
 * Returns it with a reference for the caller, even if the keeper is dead; NULL if memory is short.
 */
struct job *job_add(const struct roster_record *record);

/* These accept NULL. */
struct job *job_get(struct job *job);
void job_put(struct job *job);

struct job *job_by_id(uint64_t id);

/* The innermost job of @pid, by ancestry, or NULL. */
struct job *job_of_pid(pid_t pid);

/* Whether a job is running that does not itself wait for this daemon to leave. */
bool jobs_are_running(void);

void jobs_tick(void);
