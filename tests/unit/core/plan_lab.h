/* SPDX-License-Identifier: MIT */
/*
 * A small simulated machine for testing the planner. As in the daemon, the input of each pass is
 * worked out anew from the jobs that run.
 */
#pragma once

#include "core/queue/keep.h"
#include "core/queue/plan.h"
#include "core/queue/size.h"
#include "tests/unit/unit.h"

#define GPUS 4
#define USERS 5
#define JOBS 64
#define CAPACITY 80
#define TICK_MS (10 * GQ_KEEP_MIN_MS)
#define GROUP USERS /* the index of the last budget, which is a group's */

struct job {
	struct gq_plan_job plan_job;
	int started;
	int ends; /* the tick at which the job ends, or 0 while it waits */
};

static struct {
	struct gq_plan_input input;
	struct gq_plan_user users[USERS];
	struct gq_share shares[USERS];
	struct gq_plan_budget budgets[USERS + 1], *budgets_of[USERS][2];
	struct gq_plan_job waiting[JOBS];
	struct job jobs[JOBS];
	struct gq_plan_holding holdings[2 * JOBS * GPUS];
	size_t job_count;
	uint64_t seed;
	int now;
} lab;

static inline uint64_t pick(uint64_t bound)
{
	return random_below(&lab.seed, bound);
}

static inline int64_t tick_ms(int tick)
{
	return (tick + 2) * (int64_t)TICK_MS;
}

static inline void budget_limit(int budget, uint64_t max, uint64_t per_gpu)
{
	lab.budgets[budget].max = max;
	for (int gpu = 0; gpu < GPUS; gpu++)
		lab.budgets[budget].max_on[gpu] = per_gpu;
}

static inline void lab_begin(uint64_t seed, unsigned int gpus)
{
	memset(&lab, 0, sizeof(lab));
	lab.seed = seed;
	lab.input.gpu_count = gpus;
	lab.input.users = lab.users;
	lab.input.shares = lab.shares;
	lab.input.user_count = USERS;
	lab.input.jobs = lab.waiting;
	lab.input.holdings = lab.holdings;
	for (unsigned int gpu = 0; gpu < gpus; gpu++)
		lab.input.gpus[gpu] = (struct gq_plan_gpu){ .usable = true, .capacity = CAPACITY };
	for (int i = 0; i <= GROUP; i++)
		budget_limit(i, GQ_UNLIMITED, GQ_UNLIMITED);
	for (int i = 0; i < USERS; i++) {
		lab.budgets_of[i][0] = &lab.budgets[i];
		lab.budgets_of[i][1] = &lab.budgets[GROUP];
		lab.users[i] = (struct gq_plan_user){ .budgets = lab.budgets_of[i],
						      .budget_count = 1,
						      .allowed = ~(gq_gpu_mask)0,
						      .gpu_count = GQ_UNLIMITED,
						      .weight = 1 };
	}
}

/* Queues a job. The result is valid until the next lab_tick(). */
static inline struct gq_plan_job *submit(int user, uint64_t size, unsigned int count)
{
	assert_true(lab.job_count < JOBS);
	lab.jobs[lab.job_count] = (struct job){ .plan_job = { .user = &lab.users[user],
							      .size = size,
							      .candidates = ~(gq_gpu_mask)0,
							      .count = count,
							      .waits = true } };
	return &lab.jobs[lab.job_count++].plan_job;
}

static inline void hold_for_ever(int user, uint64_t size, int gpu)
{
	struct gq_plan_job *job = submit(user, size, 1);

	job->gpus = gq_gpu_bit(gpu);
	job->sizes[0] = size;
	lab.jobs[lab.job_count - 1].started = lab.now - 1;
	lab.jobs[lab.job_count - 1].ends = INT32_MAX;
}

static inline void take(uint64_t *room, uint64_t size)
{
	assert_true(*room >= size);
	*room -= size;
}

/* Adds up the jobs that run, and fails if they exceed a GPU, a limit or a count of GPUs. */
static inline void lab_recount(void)
{
	for (int i = 0; i <= GROUP; i++) {
		lab.budgets[i].room = lab.budgets[i].max;
		memcpy(lab.budgets[i].room_on, lab.budgets[i].max_on, GPUS * sizeof(uint64_t));
	}
	for (int i = 0; i < USERS; i++) {
		lab.users[i].on = 0;
		memset(lab.users[i].held, 0, GPUS * sizeof(uint64_t));
	}
	for (int gpu = 0; gpu < GPUS; gpu++) {
		lab.input.gpus[gpu].room =
			lab.input.gpus[gpu].capacity - lab.input.gpus[gpu].desktop;
		lab.input.gpus[gpu].fresh = 0;
		lab.input.gpus[gpu].busy = false;
	}
	lab.input.now = tick_ms(lab.now);
	lab.input.holding_count = 0;
	for (struct job *job = lab.jobs; job < lab.jobs + lab.job_count; job++) {
		struct gq_plan_user *user = job->plan_job.user;
		const uint64_t *sizes = job->plan_job.sizes;

		gq_for_each_gpu(gpu, job->ends ? job->plan_job.gpus : 0) {
			uint64_t size = *sizes++;

			take(&lab.input.gpus[gpu].room, size);
			for (size_t i = 0; i < user->budget_count; i++) {
				take(&user->budgets[i]->room, size);
				take(&user->budgets[i]->room_on[gpu], size);
			}
			user->held[gpu] += size;
			lab.input.gpus[gpu].busy = true;
			for (size_t i = 0; i < user->budget_count; i++)
				lab.holdings[lab.input.holding_count++] =
					(struct gq_plan_holding){ gpu, size, tick_ms(job->started),
								  i ? user->budgets[i] : NULL };
			user->on |= gq_gpu_bit(gpu);
			assert_true(gq_gpu_mask_count(user->on) <= user->gpu_count);
		}
	}
}

/* Runs the planner, and returns how many jobs started. Each of them runs for 3 to 8 ticks. */
static inline size_t lab_pass(void)
{
	size_t count = 0, started, seen = 0;

	lab_recount();
	for (size_t i = 0; i < lab.job_count; i++)
		if (!lab.jobs[i].ends)
			lab.waiting[count++] = lab.jobs[i].plan_job;
	lab.input.job_count = count;
	started = gq_plan(&lab.input);

	count = 0;
	for (struct job *job = lab.jobs; job < lab.jobs + lab.job_count; job++) {
		if (job->ends)
			continue;
		job->plan_job = lab.waiting[count++];
		if (job->plan_job.outcome != GQ_START)
			continue;
		job->started = lab.now;
		job->ends = lab.now + 3 + (int)pick(6);
		seen++;
	}
	assert_int_equal(started, seen);
	lab_recount();
	return started;
}

/* Advances the time, and removes the jobs that have ended or were refused. */
static inline void lab_tick(void)
{
	size_t count = 0;

	lab.now++;
	for (struct job *job = lab.jobs; job < lab.jobs + lab.job_count; job++)
		if (job->ends ? job->ends > lab.now :
				job->plan_job.waits && !gq_outcome_is_never(job->plan_job.outcome))
			lab.jobs[count++] = *job;
	lab.job_count = count;
}
