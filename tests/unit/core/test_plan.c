/* SPDX-License-Identifier: MIT */
/*
 * The planner and its claims. The first tests check the rules on random machines, and the rest are
 * single cases.
 */
#include "tests/unit/core/plan_lab.h"

static void random_machine(uint64_t seed)
{
	lab_begin(seed, GPUS);
	for (struct gq_plan_gpu *plan_gpu = lab.input.gpus; plan_gpu < lab.input.gpus + GPUS;
	     plan_gpu++)
		*plan_gpu = (struct gq_plan_gpu){ .usable = pick(12),
						  .owned = !pick(4),
						  .lend = pick(3),
						  .fair_share = pick(2),
						  .capacity = pick(4) ? CAPACITY : CAPACITY / 2 };
	for (int i = 0; i <= GROUP; i++)
		budget_limit(i, pick(2) ? 40 + pick(160) : GQ_UNLIMITED,
			     pick(3) ? GQ_UNLIMITED : 20 + pick(60));
	for (struct gq_plan_user *user = lab.users; user < lab.users + USERS; user++) {
		user->budget_count = 1 + pick(2);
		user->allowed = pick(4) ? 15 : pick(16);
		user->owns = pick(16);
		user->gpu_count = pick(2) ? 1 + pick(3) : GQ_UNLIMITED;
		user->weight = 1 + pick(3);
		user->unenforced = !pick(10);
	}
}

static void random_job(void)
{
	int user = (int)pick(USERS);
	uint64_t size = pick(10) ? 1 + pick(pick(2) ? 30 : 90) : 0;
	struct gq_plan_job *job = submit(user, size, pick(3) ? 1 : 1 + pick(3));

	job->candidates = pick(3) ? 15 : pick(16);
	job->borrow = pick(2);
	job->waits = pick(8);
}

/* Returns the GPUs on which @job could run if the machine were empty. */
static gq_gpu_mask model_places(const struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;
	gq_gpu_mask places = 0;

	for (int gpu = 0; gpu < GPUS; gpu++) {
		const struct gq_plan_gpu *plan_gpu = &lab.input.gpus[gpu];
		bool fits = plan_gpu->usable && job->size <= plan_gpu->capacity &&
			    (!plan_gpu->owned || user->owns >> gpu & 1 || user->unenforced ||
			     (plan_gpu->lend && job->borrow));

		for (size_t i = 0; i < user->budget_count; i++)
			fits &= job->size <= user->budgets[i]->max_on[gpu] &&
				job->size * job->count <= user->budgets[i]->max;
		places |= fits ? gq_gpu_bit(gpu) : 0;
	}
	return job->count <= user->gpu_count ? places & user->allowed & job->candidates : 0;
}

static void claim_check(const struct gq_plan_job *job)
{
	const struct gq_plan_user *user = job->user;

	assert_true(gq_gpu_mask_count(job->memory.claim) <= job->count);
	gq_for_each_gpu(gpu, job->memory.claim) {
		const struct gq_plan_gpu *plan_gpu = &lab.input.gpus[gpu];

		assert_true(plan_gpu->owned ? user->owns >> gpu & 1 : plan_gpu->fair_share);
		assert_true(plan_gpu->room < job->size);
		assert_true(user->held[gpu] + job->size <= user->entitlement[gpu]);
		assert_non_null(plan_gpu->claimant);
		assert_false(user->claimed >> gpu & 1);
	}
}

/* Checks the results of a pass, and returns how many jobs have a claim. */
static int pass_check(void)
{
	bool waits[USERS] = { 0 };
	int claims = 0;

	for (size_t i = 0; i < lab.input.job_count; i++) {
		const struct gq_plan_job *job = &lab.waiting[i];
		gq_gpu_mask places = model_places(job);
		bool never = gq_gpu_mask_count(places) < job->count;

		assert_int_equal(gq_outcome_is_never(job->outcome), never);
		if (job->outcome == GQ_START) {
			assert_int_equal(gq_gpu_mask_count(job->gpus), job->count);
			assert_true(!(job->gpus & ~places));
		}
		if (job->waits && !never) {
			bool passes = job->outcome == GQ_START && job->user->head &&
				      job->user->head->memory.lapsed_at;

			assert_true(passes || (job->outcome == GQ_WAIT_BEHIND) ==
						      waits[job->user - lab.users]);
			waits[job->user - lab.users] |= job->outcome != GQ_START;
		}
		claim_check(job);
		claims += !!job->memory.claim;
	}
	return claims;
}

static void test_the_rules_hold_and_every_queue_drains(void **state)
{
	size_t started = 0, claims = 0;

	for (uint64_t seed = 0; seed < 400; seed++) {
		random_machine(seed);
		while (lab.now < 60 || lab.job_count) {
			for (int i = (int)pick(4); i && lab.now < 60 && lab.job_count < JOBS; i--)
				random_job();
			started += lab_pass();
			claims += pass_check();
			lab_tick();
			assert_true(lab.now < 60 + 10 * JOBS);
		}
	}
	assert_true(started > 4000 && claims > 1000);
}

/* The lab fails the test if a job passes a GPU's size or a limit. */
static void test_percentages_keep_the_limits_and_every_queue_drains(void **state)
{
	for (uint64_t seed = 0; seed < 400; seed++) {
		random_machine(seed);
		while (lab.now < 40 || lab.job_count) {
			if (lab.now < 40 && lab.job_count < JOBS)
				submit((int)pick(USERS), 0, 1 + pick(3))->ppm =
					GQ_WHOLE_PPM / (1 + pick(4));
			lab_pass();
			lab_tick();
			assert_true(lab.now < 40 + 10 * JOBS);
		}
	}
}

static void test_claims_do_not_flap(void **state)
{
	for (uint64_t seed = 0; seed < 600; seed++) {
		gq_gpu_mask claims[JOBS];

		random_machine(seed);
		for (int i = 0; i < 24; i++) {
			lab_tick();
			random_job();
			random_job();
			lab_pass();
		}
		for (int quiet_passes = 0; quiet_passes < 3;)
			quiet_passes = lab_pass() ? 0 : quiet_passes + 1;
		for (size_t i = 0; i < lab.job_count; i++)
			claims[i] = lab.jobs[i].plan_job.memory.claim;
		assert_int_equal(lab_pass(), 0);
		for (size_t i = 0; i < lab.job_count; i++)
			assert_int_equal(lab.jobs[i].plan_job.memory.claim, claims[i]);
	}
}

static void test_users_take_turns(void **state)
{
	static const int order[] = { 0, 1, 2, 0, 1, 2, 0, 0 };

	lab_begin(0, 1);
	for (int i = 0; i < 8; i++)
		submit(i < 4 ? 0 : i / 2 - 1, CAPACITY, 1);
	for (size_t served = 0; served < ARRAY_SIZE(order); lab_tick()) {
		served += lab_pass();
		assert_int_equal(lab.users[order[served - 1]].turn, served);
	}
}

/* Users 1 to 3 never run out of small jobs. User 0 joins them with a large one. */
static void stream_check(uint64_t size, unsigned int count)
{
	for (; lab.now < 300; lab_tick()) {
		bool waits[USERS] = { 0 };

		for (size_t i = 0; i < lab.job_count; i++)
			waits[lab.jobs[i].plan_job.user - lab.users] |= !lab.jobs[i].ends;
		if (lab.now > 20 && !waits[0])
			return;
		for (int i = 0; i < 9 && lab.job_count < JOBS - 1; i++)
			if (!waits[1 + i % 3])
				submit(1 + i % 3, 10 + pick(15), 1);
		if (lab.now == 20)
			submit(0, size, count);
		lab_pass();
	}
	fail_msg("the large job starves");
}

static void test_small_jobs_cannot_starve_a_large_one(void **state)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		lab_begin(seed, 3);
		for (int gpu = 0; gpu < 3; gpu++)
			lab.input.gpus[gpu].fair_share = seed & 1;
		stream_check(CAPACITY, 1 + seed % 3);
	}
}

/* One of four jobs ends every twelve hours, so the longest patience at first is too short. */
static void test_jobs_that_run_for_days_cannot_starve_a_large_one(void **state)
{
	const int day = 24 * 3600000 / TICK_MS;

	lab_begin(0, 1);
	submit(0, CAPACITY, 1);
	for (int i = 0; i < 4; i++) {
		hold_for_ever(1, CAPACITY / 4, 0);
		lab.jobs[1 + i].ends = (i + 1) * day / 2;
	}
	for (lab_pass(); !lab.jobs[0].ends; lab_pass()) {
		struct job *last = &lab.jobs[lab.job_count - 1];

		if (last->ends && last->started == lab.now)
			last->ends = lab.now + 2 * day;
		if (last->ends)
			submit(1, CAPACITY / 4, 1);
		lab_tick();
		assert_true(lab.now < 14 * day);
	}
}

/* The large job's own user never runs out of small jobs either, with or without a limit. */
static void test_its_users_later_jobs_cannot_starve_a_large_one(void **state)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		lab_begin(seed, 3);
		budget_limit(0, seed & 1 ? CAPACITY + 5 : GQ_UNLIMITED, GQ_UNLIMITED);
		submit(0, CAPACITY, 1);
		hold_for_ever(4, 10, 0);
		for (int gpu = 1; gpu < 3; gpu++) {
			hold_for_ever(4, 10, gpu);
			lab.jobs[lab.job_count - 1].ends = 10 * gpu;
		}
		for (lab_pass(); !lab.jobs[0].ends; lab_pass()) {
			int waiting[USERS] = { 0 };

			lab_tick();
			for (size_t i = 0; i < lab.job_count; i++)
				waiting[lab.jobs[i].plan_job.user - lab.users] += !lab.jobs[i].ends;
			for (int user = 0; user < 2; user++)
				while (waiting[user]++ < 3)
					submit(user, seed & 2 ? 10 + pick(10) : 2, 1);
			assert_true(lab.now < 60);
		}
	}
}

static void test_a_large_job_starts_although_its_best_gpu_never_comes_free(void **state)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		lab_begin(seed, 3);
		lab.users[0].gpu_count = seed & 1 ? 1 : GQ_UNLIMITED;
		hold_for_ever(4, 1, 0);
		stream_check(CAPACITY, 1);
	}
}

static void test_a_large_job_starts_in_a_group_with_a_limit_on_each_gpu(void **state)
{
	for (uint64_t seed = 0; seed < 20; seed++) {
		lab_begin(seed, 2);
		budget_limit(GROUP, GQ_UNLIMITED, 70);
		for (int i = 0; i < USERS; i++)
			lab.users[i].budget_count = 2;
		hold_for_ever(4, 1, 0);
		stream_check(70, 1);
	}
}

static void test_a_job_that_waits_for_its_users_limit_keeps_no_room(void **state)
{
	struct gq_plan_job *wide, *other;

	lab_begin(0, 3);
	budget_limit(GROUP, 170, GQ_UNLIMITED);
	lab.users[0].budget_count = lab.users[1].budget_count = 2;
	lab.users[0].gpu_count = 2;
	hold_for_ever(0, 10, 0);
	wide = submit(0, CAPACITY, 2);
	other = submit(1, CAPACITY, 2);
	lab_pass();
	assert_int_equal(wide->outcome, GQ_WAIT_GPU_COUNT);
	assert_int_equal(other->outcome, GQ_WAIT_QUOTA);

	/*
	 * Before, more room on GPU 0 would have let the job start. Now its user would have to leave
	 * that GPU.
	 */
	wide->candidates = 6;
	lab_pass();
	assert_int_equal(other->outcome, GQ_START);
}

static void test_a_job_that_waits_for_its_users_limit_lowers_no_entitlement(void **state)
{
	lab_begin(0, 2);
	lab.input.gpus[1].fair_share = true;
	lab.users[0].gpu_count = 1;
	hold_for_ever(0, 70, 0);
	hold_for_ever(1, 70, 1);
	submit(0, 40, 1);
	lab_pass();
	assert_int_equal(lab.users[1].entitlement[1], CAPACITY);
}

static void test_jobs_without_a_size_spread(void **state)
{
	lab_begin(0, GPUS);
	hold_for_ever(4, 30, 0);
	for (int i = 0; i < GPUS; i++)
		submit(0, 0, 1)->waits = false;
	assert_int_equal(lab_pass(), GPUS);
	assert_int_equal(lab.users[0].on, 15);
}

static void test_an_owner_claims_what_was_lent(void **state)
{
	struct gq_plan_job *guest, *owner;

	lab_begin(0, 1);
	lab.input.gpus[0].owned = true;
	lab.users[0].owns = 1;
	guest = submit(1, 50, 1);
	guest->borrow = true;
	lab_pass();
	assert_int_equal(guest->outcome, GQ_NEVER_OWNED);
	lab.input.gpus[0].lend = true;
	guest->borrow = false;
	lab_pass();
	assert_int_equal(guest->outcome, GQ_NEVER_OWNED);
	guest->borrow = true;
	assert_int_equal(lab_pass(), 1);
	assert_int_equal(gq_plan_user_borrowed(&lab.users[1], 0), 50);

	owner = submit(0, 40, 1);
	lab_pass();
	assert_int_equal(owner->memory.claim, 1);
	assert_int_equal(lab.users[1].claimed, 1);
	guest = submit(2, 0, 1);
	guest->borrow = true;
	lab_pass();
	assert_int_equal(guest->outcome, GQ_WAIT_CLAIMED);
}

static void test_a_shared_gpu_is_claimed_only_within_an_entitlement(void **state)
{
	struct gq_plan_job *job;

	lab_begin(0, 1);
	lab.input.gpus[0].fair_share = true;
	hold_for_ever(1, 70, 0);
	job = submit(0, 41, 1);
	lab_pass();
	assert_int_equal(job->memory.claim, 0);
	lab.users[0].weight = 3;
	lab_pass();
	assert_int_equal(job->memory.claim, 1);
	assert_int_equal(gq_plan_user_borrowed(&lab.users[1], 0), 31);
}

/* Runs a pass, and returns the outcome of the job that was submitted last. */
static enum gq_outcome last_outcome(void)
{
	lab_pass();
	return lab.jobs[lab.job_count - 1].plan_job.outcome;
}

static void test_kept_room_lapses_until_those_in_the_way_have_left(void **state)
{
	lab_begin(0, 2);
	hold_for_ever(4, 20, 0);
	submit(0, 70, 2);
	submit(1, 20, 1);
	assert_int_equal(last_outcome(), GQ_WAIT_KEPT);
	assert_ptr_equal(lab.waiting[1].ahead, &lab.waiting[0]);

	/* Jobs that come and go beside the notebook are no reason to keep room again. */
	while (lab.now < 30) {
		lab_tick();
		assert_int_equal(last_outcome(), GQ_START);
		submit(1, 15, 1);
	}
	lab.jobs[0].ends = 1;
	lab_tick();
	assert_true(last_outcome() != GQ_START);
	for (int i = 0; i < 9 && !lab.jobs[0].ends; i++) {
		lab_tick();
		lab_pass();
	}
	assert_true(lab.jobs[0].ends && lab.jobs[0].plan_job.count == 2);
}

static void test_kept_room_stays_while_more_comes_free(void **state)
{
	lab_begin(0, 1);
	for (int i = 0; i < 4; i++) {
		hold_for_ever(4, 15, 0);
		lab.jobs[i].ends = i + 1;
	}
	submit(0, CAPACITY, 1);
	submit(1, 10, 1);
	for (; lab.now < 4; lab_tick())
		assert_int_equal(last_outcome(), GQ_WAIT_KEPT);
	assert_int_equal(lab_pass(), 1);
	assert_true(lab.jobs[0].ends);
}

static void test_room_that_is_kept_in_a_group_lapses_too(void **state)
{
	lab_begin(0, 2);
	budget_limit(GROUP, 60, GQ_UNLIMITED);
	for (int i = 0; i < USERS; i++)
		lab.users[i].budget_count = 2;
	hold_for_ever(4, 20, 0);
	submit(0, 50, 1);
	submit(1, 10, 1);
	assert_int_equal(last_outcome(), GQ_WAIT_QUOTA);
	assert_ptr_equal(lab.waiting[1].ahead, &lab.waiting[0]);
	while (lab.now < 3) {
		lab_tick();
		assert_int_equal(last_outcome(), GQ_START);
		submit(1, 10, 1);
	}
}

static void test_room_does_not_lapse_while_it_is_being_reclaimed(void **state)
{
	for (int terminates = 0; terminates < 2; terminates++) {
		lab_begin(0, 1);
		lab.input.gpus[0].owned = true;
		lab.input.gpus[0].terminates = terminates;
		lab.users[0].owns = lab.users[1].owns = 1;
		hold_for_ever(4, 50, 0);
		submit(0, 70, 1);
		submit(1, 20, 1);
		lab_pass();
		lab_tick();
		assert_int_equal(last_outcome(), terminates ? GQ_WAIT_KEPT : GQ_START);
	}
}

static void test_later_jobs_pass_only_a_job_that_has_waited_in_vain(void **state)
{
	lab_begin(0, 1);
	hold_for_ever(4, 20, 0);
	submit(0, 70, 1);
	submit(0, 10, 1);
	assert_int_equal(last_outcome(), GQ_WAIT_BEHIND);
	lab_tick();
	assert_int_equal(last_outcome(), GQ_START);
}

static void test_a_stopped_job_is_passed_over(void **state)
{
	lab_begin(0, 1);
	submit(0, CAPACITY, 1)->stopped = true;
	submit(0, CAPACITY, 1);
	assert_int_equal(last_outcome(), GQ_START);
	assert_int_equal(lab.waiting[0].outcome, GQ_WAIT_STOPPED);
}

/* GPUs 0 and 2 are large, and 1 and 3 are half their size. */
static void unlike_machine(void)
{
	lab_begin(0, GPUS);
	for (int gpu = 0; gpu < GPUS; gpu++)
		lab.input.gpus[gpu].card_size = lab.input.gpus[gpu].capacity = CAPACITY >> gpu % 2;
}

static struct gq_plan_job *submit_part(int user, uint32_t percent, unsigned int count)
{
	struct gq_plan_job *job = submit(user, 0, count);

	job->ppm = percent * (GQ_WHOLE_PPM / 100);
	return job;
}

static void test_a_job_gets_equal_gpus_where_there_are_such(void **state)
{
	struct gq_plan_job *job;

	unlike_machine();
	hold_for_ever(4, 75, 2);
	hold_for_ever(4, 20, 3);
	job = submit(0, 10, 2);
	lab_pass();
	assert_int_equal(job->gpus, 0xa);
	job = submit(0, 25, 2);
	lab_pass();
	assert_int_equal(job->gpus, 0x3);

	lab_begin(0, GPUS);
	lab.input.gpus[0].model = 1;
	job = submit(0, 10, 2);
	lab_pass();
	assert_int_equal(job->gpus, 0x6);
}

static void test_a_whole_job_books_each_gpu_as_far_as_its_limits_allow(void **state)
{
	static const struct {
		uint64_t max, per_gpu, sizes[3];
	} cases[] = {
		{ GQ_UNLIMITED, GQ_UNLIMITED, { 78, 40, 40 } },
		{ 150, GQ_UNLIMITED, { 50, 40, 40 } },
		{ 150, 30, { 30, 30, 30 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_plan_job *job;

		unlike_machine();
		lab.input.gpus[0].desktop = 2;
		budget_limit(0, cases[i].max, cases[i].per_gpu);
		hold_for_ever(4, 1, 2);
		job = submit_part(0, 100, 3);
		submit_part(1, 100, 1);
		assert_int_equal(last_outcome(), GQ_WAIT_ROOM);
		assert_int_equal(job->gpus, 0xb);
		assert_memory_equal(job->sizes, cases[i].sizes, sizeof(cases[i].sizes));
	}
	budget_limit(2, 0, GQ_UNLIMITED);
	submit_part(2, 100, 1);
	assert_int_equal(last_outcome(), GQ_NEVER_QUOTA);
}

static void test_two_halves_fit_although_the_desktop_has_grown(void **state)
{
	lab_begin(0, 1);
	lab.input.gpus[0].capacity = 8000;
	submit_part(0, 50, 1);
	lab_pass();
	lab.input.gpus[0].desktop = 20;
	submit_part(1, 50, 1);
	assert_int_equal(last_outcome(), GQ_START);
	assert_int_equal(lab.jobs[1].plan_job.sizes[0], 3980);
}

UNIT_MAIN(cmocka_unit_test(test_kept_room_lapses_until_those_in_the_way_have_left),
	  cmocka_unit_test(test_kept_room_stays_while_more_comes_free),
	  cmocka_unit_test(test_room_that_is_kept_in_a_group_lapses_too),
	  cmocka_unit_test(test_room_does_not_lapse_while_it_is_being_reclaimed),
	  cmocka_unit_test(test_later_jobs_pass_only_a_job_that_has_waited_in_vain),
	  cmocka_unit_test(test_a_stopped_job_is_passed_over),
	  cmocka_unit_test(test_a_job_gets_equal_gpus_where_there_are_such),
	  cmocka_unit_test(test_a_whole_job_books_each_gpu_as_far_as_its_limits_allow),
	  cmocka_unit_test(test_two_halves_fit_although_the_desktop_has_grown),
	  cmocka_unit_test(test_the_rules_hold_and_every_queue_drains),
	  cmocka_unit_test(test_percentages_keep_the_limits_and_every_queue_drains),
	  cmocka_unit_test(test_claims_do_not_flap), cmocka_unit_test(test_users_take_turns),
	  cmocka_unit_test(test_small_jobs_cannot_starve_a_large_one),
	  cmocka_unit_test(test_jobs_that_run_for_days_cannot_starve_a_large_one),
	  cmocka_unit_test(test_its_users_later_jobs_cannot_starve_a_large_one),
	  cmocka_unit_test(test_a_large_job_starts_although_its_best_gpu_never_comes_free),
	  cmocka_unit_test(test_a_large_job_starts_in_a_group_with_a_limit_on_each_gpu),
	  cmocka_unit_test(test_a_job_that_waits_for_its_users_limit_keeps_no_room),
	  cmocka_unit_test(test_a_job_that_waits_for_its_users_limit_lowers_no_entitlement),
	  cmocka_unit_test(test_jobs_without_a_size_spread),
	  cmocka_unit_test(test_an_owner_claims_what_was_lent),
	  cmocka_unit_test(test_a_shared_gpu_is_claimed_only_within_an_entitlement))
