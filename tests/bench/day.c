/* SPDX-License-Identifier: MIT */
/*
 * A simulation, minute by minute, of 24 hours of 30 users on 8 GPUs of 80G. The workload is
 * invented and seeded; the ledger, the queue and the choice of victims are the real ones.
 *
 * In the first 12 hours, 5 users submit two sweeps of 8 to 16 similar jobs each, and 25 submit four
 * single jobs. A job runs on one GPU for 20 to 240 minutes. It holds 50 to 90% of its peak of 4 to
 * 60G, and the peak for one minute in every 10 to 30. Its user expects 100 to 130% of the peak. One
 * job in twenty leaks, up to twice its size by its end. A job dies of the first allocation that
 * fails, and is not submitted again.
 *
 * With no policy, users are careful: a job starts when the emptiest GPU has as much free as they
 * expect it to need. With caps alone, each user has 160G, and also waits for room under that. With
 * fair shares, on top of the caps, jobs book what is expected and queue; all GPUs have fair_share
 * and reclaim = terminate, with 5 minutes of grace. Shares alone are the same without the caps, and
 * with reclaim = wait. Contexts, and ceilings under a claim, are left out.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/ledger/booking.h"
#include "core/ledger/ledger.h"
#include "core/queue/plan.h"

#define GPUS 8
#define USERS 30
#define SWEEP_USERS 5
#define JOBS_MAX (SWEEP_USERS * 32 + (USERS - SWEEP_USERS) * 4)
#define MINUTES (24 * 60)
#define GRACE 5
#define CAPACITY (80 * GQ_GIB)
#define CAP (160 * GQ_GIB)

enum scenario {
	NO_POLICY,
	CAPS,
	FAIR,
	SHARES,
	SCENARIOS
};

enum state {
	WAITS, /* not started yet */
	RUNS,
	FINISHED,
	KILLED,    /* by lack of memory that other jobs hold or have booked */
	OUTGREW,   /* it leaked until the GPU was full */
	CAPPED,    /* by its own limit or its user's */
	RECLAIMED, /* ended to make room for a claim */
	STATES
};

struct job {
	int user, arrives, lasts, period;
	uint64_t steady, peak, expected;
	bool leaks;

	enum state state;
	int started, gpu;
	int claiming; /* minutes for which its claim has stood */
	uint64_t held;
	double used; /* the sum of @held over its minutes */
	struct gq_plan_job plan_job;
	struct gq_account account;
	struct gq_booking booking;
	struct gq_process process;
	struct gq_page page;
};

struct result {
	double states[STATES], in_use, in_vain, booked, wait[2], wait_max, jain;
};

static struct {
	struct job jobs[JOBS_MAX], *end;
	struct gq_gpu gpus[GPUS];
	struct gq_account users[USERS], machine;
	struct gq_plan_input input;
	struct gq_plan_user plan_users[USERS];
	struct gq_share shares[USERS];
	struct gq_plan_budget budgets[USERS], *budget_of[USERS];
	struct gq_plan_job plan_jobs[JOBS_MAX];
	struct gq_plan_holding holdings[JOBS_MAX];
	uint64_t seed, capacity;
	enum scenario scenario;
	int now;
} day;

static int random_between(int low, int high)
{
	day.seed = day.seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return low + (int)((day.seed >> 33) % (high - low + 1));
}

static void jobs_generate(int user, int count)
{
	static const uint64_t peaks[] = { 4, 8, 12, 16, 24, 40, 60 };
	uint64_t peak = peaks[random_between(0, ARRAY_SIZE(peaks) - 1)] * GQ_GIB;
	int arrives = random_between(0, MINUTES / 2 - 1);

	for (; count--; day.end++) {
		day.end->user = user;
		day.end->arrives = arrives;
		day.end->peak = peak;
		day.end->lasts = random_between(20, 240);
		day.end->period = random_between(10, 30);
		day.end->steady = peak * random_between(50, 90) / 100;
		day.end->expected = peak * random_between(100, 130) / 100;
		day.end->leaks = !random_between(0, 19);
	}
}

static int job_compare(const void *left, const void *right)
{
	const struct job *a = left, *b = right;

	if (a->arrives != b->arrives)
		return a->arrives - b->arrives;
	if (a->user != b->user)
		return a->user - b->user;
	return a->lasts - b->lasts ?: a->period - b->period;
}

static void day_begin(enum scenario scenario, uint64_t capacity, uint64_t seed)
{
	memset(&day, 0, sizeof(day));
	day.scenario = scenario;
	day.capacity = capacity;
	day.seed = seed;
	day.end = day.jobs;
	day.input = (struct gq_plan_input){ .gpu_count = GPUS,
					    .users = day.plan_users,
					    .shares = day.shares,
					    .user_count = USERS,
					    .jobs = day.plan_jobs,
					    .holdings = day.holdings };
	gq_account_init(&day.machine, GQ_SCOPE_GPU);
	for (int gpu = 0; gpu < GPUS; gpu++)
		day.gpus[gpu] = (struct gq_gpu){ .id = gpu, .capacity = day.capacity };
	for (int user = 0; user < USERS; user++) {
		gq_account_init(&day.users[user], GQ_SCOPE_USER);
		day.users[user].quota.total.max =
			scenario == CAPS || scenario == FAIR ? CAP : GQ_UNLIMITED;
		day.budget_of[user] = &day.budgets[user];
		day.plan_users[user] = (struct gq_plan_user){ .budgets = &day.budget_of[user],
							      .budget_count = 1,
							      .allowed = 0xff,
							      .gpu_count = GQ_UNLIMITED,
							      .weight = 1 };
		for (int i = 0; i < (user < SWEEP_USERS ? 2 : 4); i++)
			jobs_generate(user, user < SWEEP_USERS ? random_between(8, 16) : 1);
	}
	qsort(day.jobs, day.end - day.jobs, sizeof(struct job), job_compare);
	for (struct job *job = day.jobs; job < day.end; job++)
		job->plan_job = (struct gq_plan_job){ .user = &day.plan_users[job->user],
						      .size = job->expected,
						      .candidates = 0xff,
						      .count = 1,
						      .waits = true };
}

static uint64_t used_or_booked(const struct gq_account *account, const struct gq_gpu *gpu)
{
	return gq_account_current(account, gpu) +
	       gq_account_unused(account, gpu, gq_account_current);
}

static void job_end(struct job *job, enum state state)
{
	job->state = state;
	gq_process_release(&job->process);
	gq_booking_release(&job->booking);
}

/*
 * Runs @job for a minute. Its allocation goes first to the ledger, as in the shim, and then to the
 * GPU.
 */
static void job_step(struct job *job)
{
	int age = day.now - job->started;
	uint64_t wants = (age + 1) % job->period ? job->steady : job->peak;
	struct gq_room room;

	wants += job->leaks ? wants * age / job->lasts : 0;
	if (age == job->lasts) {
		job_end(job, FINISHED);
	} else if (wants <= job->held) {
		gq_stock_add(job->page.devices, job->held - wants);
	} else if (!gq_stock_take(job->page.devices, wants - job->held) &&
		   gq_process_charge(&job->process, 0, wants - job->held, &room)) {
		job_end(job, room.limit.scope == GQ_SCOPE_GPU ? KILLED : CAPPED);
	} else if (gq_account_current(&day.machine, &day.gpus[job->gpu]) > day.capacity) {
		job_end(job, wants > job->expected ? OUTGREW : KILLED);
	}
	job->held = wants;
	job->used += job->state == RUNS ? (double)wants : 0;
}

static void job_start(struct job *job, int gpu)
{
	struct gq_account *accounts[] = { &job->account, &day.users[job->user], &day.machine };

	job->state = RUNS;
	job->started = day.now;
	job->gpu = gpu;
	gq_account_init(&job->account, GQ_SCOPE_JOB);
	gq_process_init(&job->process);
	gq_process_set_usages(&job->process, &(struct gq_gpu_usage){ .gpu = &day.gpus[gpu] }, 1,
			      &job->page);
	if (gq_process_set_accounts(&job->process, accounts, 3))
		abort();
	if (day.scenario >= FAIR) {
		job->account.quota.total.max = job->account.quota.per_gpu.max = job->expected;
		job->booking.job = &job->account;
		gq_booking_add(&job->booking, &day.gpus[gpu], job->expected);
		job->process.booking = &job->booking;
		if (gq_booking_set_accounts(&job->booking, accounts + 1, 2))
			abort();
		for (struct job *other = day.jobs; other < day.end; other++)
			if (other->state == RUNS)
				gq_process_enforce(&other->process);
	}
	job_step(job);
}

static bool job_waits(const struct job *job)
{
	return job->state == WAITS && job->arrives <= day.now;
}

static void start_by_hand(struct job *job)
{
	const struct gq_account *user = &day.users[job->user];
	int best = 0;

	for (int gpu = 1; gpu < GPUS; gpu++)
		if (used_or_booked(&day.machine, &day.gpus[gpu]) <
		    used_or_booked(&day.machine, &day.gpus[best]))
			best = gpu;
	if (used_or_booked(&day.machine, &day.gpus[best]) + job->expected <= day.capacity &&
	    used_or_booked(user, GQ_ALL_GPUS) + job->expected <= user->quota.total.max)
		job_start(job, best);
}

static int64_t minute_ms(int minute)
{
	return (minute + 1) * INT64_C(60000);
}

static void input_fill(void)
{
	for (int gpu = 0; gpu < GPUS; gpu++)
		day.input.gpus[gpu] = (struct gq_plan_gpu){
			.usable = true,
			.fair_share = true,
			.terminates = day.scenario == FAIR,
			.capacity = day.capacity,
			.room = day.capacity - used_or_booked(&day.machine, &day.gpus[gpu])
		};
	for (int user = 0; user < USERS; user++) {
		memset(&day.budgets[user], 0xff, sizeof(day.budgets[user]));
		day.budgets[user].max = day.users[user].quota.total.max;
		day.budgets[user].room =
			day.budgets[user].max - used_or_booked(&day.users[user], GQ_ALL_GPUS);
		for (int gpu = 0; gpu < GPUS; gpu++)
			day.plan_users[user].held[gpu] =
				used_or_booked(&day.users[user], &day.gpus[gpu]);
	}
	day.input.now = minute_ms(day.now);
	day.input.job_count = day.input.holding_count = 0;
	for (struct job *job = day.jobs; job < day.end; job++) {
		if (job_waits(job))
			day.plan_jobs[day.input.job_count++] = job->plan_job;
		if (job->state == RUNS)
			day.holdings[day.input.holding_count++] =
				(struct gq_plan_holding){ job->gpu, job->expected,
							  minute_ms(job->started), NULL };
	}
}

static void gpu_reclaim(int gpu, uint64_t need)
{
	struct gq_victim victims[JOBS_MAX];
	uint64_t borrowed[USERS];
	size_t count = 0;

	for (int user = 0; user < USERS; user++)
		borrowed[user] = gq_plan_user_borrowed(&day.plan_users[user], gpu);
	for (struct job *job = day.jobs; job < day.end; job++)
		if (job->state == RUNS && job->gpu == gpu)
			victims[count++] = (struct gq_victim){ job->expected,
							       (uint64_t)job->started * JOBS_MAX +
								       (job - day.jobs),
							       &borrowed[job->user], job, false };
	gq_victims_choose(victims, count, need);
	for (size_t i = 0; i < count; i++)
		if (victims[i].chosen)
			job_end(victims[i].owner, RECLAIMED);
}

static void start_by_plan(void)
{
	struct job *claimants[GPUS] = { 0 };
	struct gq_plan_job *plan_job = day.plan_jobs;

	input_fill();
	gq_plan(&day.input);
	for (struct job *job = day.jobs; job < day.end; job++) {
		if (!job_waits(job))
			continue;
		job->claiming =
			plan_job->memory.claim & job->plan_job.memory.claim ? job->claiming + 1 : 0;
		gq_for_each_gpu(gpu, plan_job->memory.claim)
			if (day.input.gpus[gpu].claimant == plan_job && job->claiming >= GRACE)
				claimants[gpu] = job;
		job->plan_job = *plan_job++;
		if (job->plan_job.outcome == GQ_START)
			job_start(job, gq_gpu_mask_first(job->plan_job.gpus));
	}
	for (int gpu = 0; gpu < GPUS; gpu++)
		if (claimants[gpu] && day.input.gpus[gpu].terminates)
			gpu_reclaim(gpu, claimants[gpu]->expected - day.input.gpus[gpu].room);
}

/* Returns @byte_minutes as a percentage of all GPUs for the whole day. */
static double percent_of_day(double byte_minutes)
{
	return 100 * byte_minutes / (double)(day.capacity * GPUS * MINUTES);
}

/* Jain's index is over the part of each user's work, in gigabytes times minutes, that finished. */
static void day_end(struct result *result)
{
	double asked[USERS] = { 0 }, done[USERS] = { 0 }, waits[2] = { 0 }, counts[2] = { 0 };
	double sum = 0, squares = 0;
	int longest = 0;

	for (struct job *job = day.jobs; job < day.end; job++) {
		int wait = (job->state == WAITS ? MINUTES : job->started) - job->arrives;

		asked[job->user] += (double)job->peak * job->lasts;
		done[job->user] += job->state == FINISHED ? (double)job->peak * job->lasts : 0;
		waits[job->user < SWEEP_USERS] += wait;
		counts[job->user < SWEEP_USERS]++;
		longest = wait > longest ? wait : longest;
		result->states[job->state == RUNS ? WAITS : job->state]++;
		result->in_vain += job->state > FINISHED ? percent_of_day(job->used) : 0;
		if (job->state == RUNS)
			job_end(job, WAITS);
	}
	for (int user = 0; user < USERS; user++) {
		sum += done[user] / asked[user];
		squares += done[user] / asked[user] * done[user] / asked[user];
	}
	result->jain += sum * sum / (USERS * squares);
	result->wait[0] += waits[0] / counts[0];
	result->wait[1] += waits[1] / counts[1];
	result->wait_max += longest;
}

/* Simulates one day, and adds its figures to @result. */
static void day_run(enum scenario scenario, uint64_t capacity, uint64_t seed, struct result *result)
{
	for (day_begin(scenario, capacity, seed); day.now < MINUTES; day.now++) {
		for (struct job *job = day.jobs; job < day.end; job++)
			if (job->state == RUNS)
				job_step(job);
		if (scenario >= FAIR)
			start_by_plan();
		for (struct job *job = day.jobs; job < day.end; job++)
			if (scenario < FAIR && job_waits(job))
				start_by_hand(job);
		result->in_use +=
			percent_of_day((double)gq_account_current(&day.machine, GQ_ALL_GPUS));
		result->booked += percent_of_day(
			(double)gq_account_unused(&day.machine, GQ_ALL_GPUS, gq_account_current));
	}
	day_end(result);
}

/* The results are the mean of this many days, since one seed may be lucky or unlucky. */
#define DAYS 10

#define ROW(label, digits, field)                                                           \
	printf("  %-34s %9.*f %11.*f %12.*f %13.*f\n", label, digits,                       \
	       results[NO_POLICY].field / DAYS, digits, results[CAPS].field / DAYS, digits, \
	       results[FAIR].field / DAYS, digits, results[SHARES].field / DAYS)

int main(void)
{
	struct result results[SCENARIOS] = { 0 }, ample = { 0 };

	for (int seed = 1; seed <= DAYS; seed++) {
		for (int scenario = 0; scenario < SCENARIOS; scenario++)
			day_run(scenario, CAPACITY, seed, &results[scenario]);
		day_run(FAIR, USERS * CAP, seed, &ample);
	}
	printf("A simulation of a day of %d users on %d GPUs (invented workload, mean of %d seeds):\n",
	       USERS, GPUS, DAYS);
	printf("  %-34s %9s %11s %12s %13s\n", "", "no policy", "caps alone", "fair shares",
	       "shares alone");
	ROW("jobs finished", 1, states[FINISHED]);
	ROW("killed by a neighbour", 1, states[KILLED]);
	ROW("leaked until the card was full", 1, states[OUTGREW]);
	ROW("stopped by their own cap", 1, states[CAPPED]);
	ROW("ended by reclaim", 1, states[RECLAIMED]);
	ROW("still waiting or running", 1, states[WAITS]);
	ROW("memory in use, %", 1, in_use);
	ROW("  of it, by jobs that then died", 1, in_vain);
	ROW("memory booked and unused, %", 1, booked);
	ROW("mean wait of single jobs, minutes", 0, wait[0]);
	ROW("mean wait in sweeps, minutes", 0, wait[1]);
	ROW("longest wait, minutes", 0, wait_max);
	ROW("Jain's index of work finished", 3, jain);
	printf("  Under fair shares on GPUs that never fill, sweeps wait %.0f minutes for their caps.\n",
	       ample.wait[1] / DAYS);
	return 0;
}
