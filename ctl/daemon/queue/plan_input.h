/* SPDX-License-Identifier: MIT */
/*
 * Copies the ledger into the form that the planner works on, and keeps the way back from each copy
 * to its GPU, user, job or account. core/queue/input.h defines the planner's words.
 */
#pragma once

#include "core/queue/plan.h"
#include "ctl/daemon/state/job.h"

struct plan_input {
	struct gq_plan_input plan;
	struct gpu *gpus[GQ_GPUS_MAX]; /* by index; NULL for a GPU that is not usable */
	struct user **users;           /* one for each of plan.users */
	struct job **jobs;             /* one for each of plan.jobs */
	struct user **waiters;         /* the users who have a job in the queue */
	size_t waiter_count;

	/* The sizes of each booking that was given back and is wanted again, by the GPU's index. */
	uint64_t (*former)[GQ_GPUS_MAX];
	size_t former_count;

	/* The budgets of the waiters and of their groups. */
	struct plan_input_budget {
		struct gq_plan_budget budget;
		const struct gq_account *account;
	} * budgets;
};

/* Whether @job waits to start, or waits for a booking that it has given back. */
bool job_waits(const struct job *job);

/*
 * Fills @input, with stock counted as room. @asker, unless NULL, gets budgets as if they had a job
 * in the queue. Returns 0 or -ENOMEM; release @input either way.
 */
int plan_input_build(struct plan_input *input, struct user *asker);
void plan_input_release(struct plan_input *input);

/*
 * As plan_input_build(), but as if the processes and jobs that are marked @supposed_gone had ended,
 * and @extra, unless it is NULL, had just been submitted.
 */
int plan_input_suppose(struct plan_input *input, struct job *extra);

/* Returns what @account uses or has booked on @gpu, less what is marked @supposed_gone. */
uint64_t plan_input_held_without_gone(const struct gq_account *account, const struct gq_gpu *gpu);

/* Stores the planner's "in and out" fields, which the next pass needs. */
void plan_input_keep(const struct plan_input *input);

/* Returns the planner's copy of @user, or NULL if they hold nothing and wait for nothing. */
struct gq_plan_user *plan_input_user(const struct plan_input *input, const struct user *user);

static inline struct job *plan_input_job(const struct plan_input *input,
					 const struct gq_plan_job *plan_job)
{
	return input->jobs[plan_job - input->plan.jobs];
}

static inline const struct gq_account *plan_input_account(const struct gq_plan_budget *budget)
{
	return container_of(budget, struct plan_input_budget, budget)->account;
}
