/* SPDX-License-Identifier: MIT */
/*
 * The processes in the books. End of file releases nothing, since programs close descriptors that
 * they do not own. An entry ends at death. It is replaced by a new join from the same process. And
 * it ends when it has been disconnected for 2 s and nothing speaks for it, as after an exec().
 */
#pragma once

#include "ctl/daemon/gpu.h"
#include "ctl/daemon/job.h"

struct process {
	struct list node;
	struct gq_client client;
	struct life life;
	struct user *user;
	struct job *job;       /* the innermost, or NULL */
	uint64_t cap;          /* of the job that it believes to be in */
	struct peer *peer;     /* NULL while it is disconnected */
	int64_t lost_at;       /* when that began */
	int64_t excused_until; /* and when we next ask whether it still holds anything */
	uint64_t asked;        /* a bit for each device on which it has wanted memory */
	uint32_t cell;
	uint32_t grant_cells[GQ_DEVICES_MAX];
};

extern struct list processes;

struct process *process_find(pid_t pid, uint64_t start);

/**
 * process_add() - a disconnected entry that holds nothing
 *
 * Returns 0, -ESRCH if the process is dead, or -ENOMEM.
 */
int process_add(pid_t pid, uint64_t start, struct user *user, struct job *job,
		struct process **process);

/* Returns 0 or -ENOMEM. */
int process_set_user(struct process *process, struct user *user);

/**
 * process_set_holdings() - replace all that @process holds with what @devices say
 * @page: taken over on success; NULL for figures from the roster
 *
 * Returns 0, -ERANGE for impossible figures, or -ENOSPC if there are too many different GPUs.
 */
int process_set_holdings(struct process *process, const struct gq_wire_device *devices,
			 unsigned int count, struct gq_page *page);

void process_disconnect(struct process *process);

/* Whether its figures are in doubt, and the doubt is young enough to be settled soon. */
bool process_is_unconfirmed(const struct process *process);

/* Puts @user's processes, or everyone's, in the right accounts and under the right limits. */
void processes_apply_policy(const struct user *user);

void processes_tick(void);
