/* SPDX-License-Identifier: MIT */
/*
 * The programs that have been placed, and the GPUs that each was given.
 *
 * A *launch* is the ranks or workers of one command. They name their GPUs as cuda:0, cuda:1 and so
 * on, so all of them must see the same GPUs in the same order. Two processes of a user are of one
 * launch if they have any of these in common:
 *
 * - their job;
 * - a key that their shims have found, such as MASTER_PORT; see struct gq_launch;
 * - their *root*, which is the process that forked them or started their pool of workers.
 *
 * A key counts only while a process that has it lives, because the next launch may have it too.
 * Nothing here is stored. A new daemon learns it all from the processes as they join again.
 */
#pragma once

#include "core/os/task.h"
#include "core/types/visible.h"
#include "ctl/daemon/state/process.h"

/* Who asks for GPUs. */
struct launch_member {
	struct user *user; /* the person */
	struct gq_task_id task, parent, root;
	uint64_t job; /* the id of its innermost job, or 0 */
	struct gq_launch launch;
};

struct placed {
	struct list node, user_node; /* in placed_list, and in its user's list */
	struct launch_member member;
	struct gq_gpu_order order;
	unsigned int position;   /* in @order of the GPU that it is expected to work on */
	bool is_users_first;     /* its user was not on that GPU before */
	struct process *process; /* NULL until it has joined, and after its end */
	bool ended;              /* it stays only for the later workers of its job or root */
	int64_t placed_at, checked_at;
};

/* Of struct placed, the oldest first. */
extern struct list placed_list;

/* Fills in the tasks of @member from @pid and its launch. Returns 0, or -errno. */
int launch_identify(struct launch_member *member, pid_t pid);

/* Returns the latest program of @member's launch, a living one if there is any, or NULL. */
const struct placed *launch_find(const struct launch_member *member);

/* Notes that @member, whose user is on @on, was given @order. Returns NULL if memory is short. */
struct placed *launch_add(const struct launch_member *member, const struct gq_gpu_order *order,
			  gq_gpu_mask on);

/* Ties @process, which has joined, to its entry. If it has none, its page may tell of one. */
void launch_join(struct process *process);

/* Notes the end of @process. */
void launch_leave(const struct process *process);

/* Drops the entries that no longer matter. */
void launch_tidy(void);
