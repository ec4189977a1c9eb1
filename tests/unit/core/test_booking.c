/* SPDX-License-Identifier: MIT */
/*
 * The ledger with bookings, compared with a naive model that knows no stock. In the model a job
 * costs the larger of its booking and its use, and a request passes exactly if no limit is exceeded
 * after it.
 */

#include "core/ledger/booking.h"
#include "core/ledger/ledger.h"
#include "core/ledger/room.h"
#include "tests/unit/unit.h"

#define GPUS 2
#define JOBS 3      /* processes 2j and 2j + 1 are in job j, of user j % 2 */
#define PROCESSES 9 /* the rest are in no job, and the last is unenforced */
#define CAPACITY (8 * GQ_GIB)

enum {
	USER_0,
	USER_1,
	GROUP,
	MACHINE,
	ACCOUNTS
};

static struct {
	struct gq_gpu gpus[GPUS];
	struct gq_account accounts[ACCOUNTS], jobs[JOBS];
	struct gq_booking bookings[JOBS];
	struct gq_process processes[PROCESSES];
	struct gq_page pages[PROCESSES];
	uint64_t seed, used[PROCESSES][GPUS];
} world;

static uint64_t pick(uint64_t bound)
{
	return random_below(&world.seed, bound);
}

static int user_of(int p)
{
	return p < 2 * JOBS ? p / 2 % 2 : p % 2;
}

static void world_enforce(void)
{
	for (int p = 0; p < PROCESSES; p++)
		gq_process_enforce(&world.processes[p]);
}

static void world_begin(uint64_t seed)
{
	memset(&world, 0, sizeof(world));
	world.seed = seed;
	for (int g = 0; g < GPUS; g++)
		world.gpus[g] = (struct gq_gpu){ 3 * g, CAPACITY + GQ_GIB, GQ_GIB };
	for (int a = 0; a < ACCOUNTS; a++)
		gq_account_init(&world.accounts[a], a == MACHINE ? GQ_SCOPE_GPU : GQ_SCOPE_USER);
	for (int j = 0; j < JOBS; j++)
		gq_account_init(&world.jobs[j], GQ_SCOPE_JOB);
	for (int p = 0; p < PROCESSES; p++) {
		struct gq_account *accounts[] = { &world.jobs[p / 2 % JOBS],
						  &world.accounts[user_of(p)],
						  &world.accounts[GROUP],
						  &world.accounts[MACHINE] };
		struct gq_gpu_usage usages[] = { { .gpu = &world.gpus[0] },
						 { .gpu = &world.gpus[1] } };
		struct gq_process *process = &world.processes[p];
		bool without_job = p >= 2 * JOBS;

		gq_process_init(process);
		process->unenforced = p == PROCESSES - 1;
		process->booking = without_job ? NULL : &world.bookings[p / 2];
		assert_int_equal(
			gq_process_set_accounts(process, accounts + without_job, 4 - without_job),
			0);
		gq_process_set_usages(process, usages, GPUS, &world.pages[p]);
	}
}

static void world_end(void)
{
	for (int p = 0; p < PROCESSES; p++)
		gq_process_release(&world.processes[p]);
	for (int j = 0; j < JOBS; j++)
		gq_booking_release(&world.bookings[j]);
	assert_int_equal(world.accounts[MACHINE].issued, 0);
	assert_false(gq_account_is_booked(&world.accounts[MACHINE], &world.gpus[0], NULL));
}

/* Gives job @j a booking of @bytes on each of the first @count GPUs. */
static void book(int j, uint64_t bytes, unsigned int count)
{
	struct gq_account *accounts[] = { &world.accounts[j % 2], &world.accounts[GROUP],
					  &world.accounts[MACHINE] };

	gq_booking_release(&world.bookings[j]);
	world.bookings[j] = (struct gq_booking){ .job = &world.jobs[j],
						 .bytes = bytes,
						 .bytes_on = { bytes, bytes },
						 .gpus = { &world.gpus[0], &world.gpus[1] },
						 .gpu_count = count };
	world.jobs[j].quota.per_gpu.max = count ? bytes : GQ_UNLIMITED;
	world.jobs[j].quota.total.max = count ? bytes * count : GQ_UNLIMITED;
	assert_int_equal(gq_booking_set_accounts(&world.bookings[j], accounts, 3), 0);
	world_enforce();
}

static uint64_t job_used(size_t j, int g)
{
	return world.used[2 * j][g] + world.used[2 * j + 1][g];
}

static uint64_t job_booked(int j, int g)
{
	return g < (int)world.bookings[j].gpu_count ? world.bookings[j].bytes : 0;
}

static uint64_t model_cost(int a, int g)
{
	uint64_t sum = 0;

	for (int p = 0; p < PROCESSES; p += p < 2 * JOBS ? 2 : 1)
		if (a >= GROUP || a == user_of(p))
			sum += p < 2 * JOBS ? max_u64(job_used(p / 2, g), job_booked(p / 2, g)) :
					      world.used[p][g];
	return sum;
}

/*
 * Returns the cost to account @a over all GPUs, where a job's use on any GPU counts against its
 * booking. The job @own costs only what it uses.
 */
static uint64_t model_total(int a, int own)
{
	uint64_t sum = 0;

	for (int p = 2 * JOBS; p < PROCESSES; p++)
		if (a >= GROUP || a == user_of(p))
			sum += world.used[p][0] + world.used[p][1];
	for (int j = 0; j < JOBS; j++)
		if (a >= GROUP || a == j % 2)
			sum += max_u64(job_used(j, 0) + job_used(j, 1),
				       j == own ? 0 : job_booked(j, 0) + job_booked(j, 1));
	return sum;
}

/* Whether process @p may hold what the model has just given it on GPU @g. */
static bool model_allows(int p, int g)
{
	const struct gq_gpu_usage *usage = &world.processes[p].usages[g];
	bool ok = !usage->claimed || world.used[p][g] <= usage->ceiling, others_booked = false;
	int own = p / 2;
	/* If a limit is lowered below its booking, a job may still use what the limit leaves. */
	uint64_t idle = own < JOBS ? sub_floor(job_booked(own, g), job_used(own, g)) : 0;

	for (int a = 0; a <= GROUP; a++)
		if (a == GROUP || a == user_of(p))
			ok &= model_cost(a, g) - idle <= world.accounts[a].quota.per_gpu.max &&
			      model_total(a, own) <= world.accounts[a].quota.total.max;
	if (own < JOBS)
		ok &= job_used(own, g) <= world.jobs[own].quota.per_gpu.max &&
		      job_used(own, 0) + job_used(own, 1) <= world.jobs[own].quota.total.max;
	for (int j = 0; j < JOBS; j++)
		others_booked |= j != own && job_booked(j, g);
	if (others_booked && !(own < JOBS && job_used(own, g) <= job_booked(own, g)))
		ok &= model_cost(MACHINE, g) <= CAPACITY;
	return ok || world.processes[p].unenforced;
}

static void release(int p, int g, uint64_t bytes)
{
	world.used[p][g] -= bytes;
	gq_stock_add(&world.pages[p].devices[g], bytes);
}

/* Allocates as the shim does, and checks that the model gives the same answer. */
static bool allocate(int p, int g, uint64_t bytes)
{
	struct gq_room room;
	bool issued = gq_stock_take(&world.pages[p].devices[g], bytes) ||
		      gq_process_charge(&world.processes[p], g, bytes, &room) >= 0;

	world.used[p][g] += bytes;
	assert_int_equal(issued, model_allows(p, g));
	world.used[p][g] -= issued ? 0 : bytes;
	return issued;
}

static void claim_change(int p, int g)
{
	world.processes[p].usages[g].claimed = !pick(3);
	world.processes[p].usages[g].ceiling = pick(2 * GQ_GIB);
	gq_process_drain(&world.processes[p], g);
	gq_process_enforce(&world.processes[p]);
}

/*
 * Takes one random step. Returns 1 if it was an allocation that passed, -1 if it was one that was
 * refused, and otherwise 0.
 */
static int step(void)
{
	int p = (int)pick(PROCESSES), g = (int)pick(GPUS), kind = (int)pick(100);
	uint64_t room = gq_process_room(&world.processes[p], g).left;
	uint64_t bytes = 1 + pick(GQ_MIB << pick(14));
	struct gq_quota *quota = &world.accounts[pick(MACHINE)].quota;

	if (kind < 10 && room < 64 * GQ_GIB) {
		bytes = max_u64(room + pick(2), 1); /* the last byte, or one more */
		assert_int_equal(allocate(p, g, bytes), bytes <= room);
	} else if (kind < 50) {
		if (!allocate(p, g, bytes))
			return -1;
		release(p, g, pick(4) ? 0 : bytes); /* the driver has failed it */
		return 1;
	} else if (kind < 91) {
		release(p, g, world.used[p][g] >> pick(2));
	} else if (kind < 95) {
		book(p % JOBS, 1 + pick(3 * GQ_GIB), pick(3));
	} else if (kind < 97) {
		claim_change(p, g);
	} else {
		quota->total.max = pick(2) ? pick(24 * GQ_GIB) : GQ_UNLIMITED;
		quota->per_gpu.max = pick(2) ? pick(12 * GQ_GIB) : GQ_UNLIMITED;
		world_enforce();
	}
	return 0;
}

static void test_bookings_match_the_model(void **state)
{
	int outcomes[3] = { 0 };

	for (uint64_t seed = 0; seed < 60; seed++) {
		world_begin(seed);
		for (int i = 0; i < 1500; i++)
			outcomes[step() + 1]++;
		world_end();
	}
	assert_true(outcomes[0] > 5000 && outcomes[2] > 5000);
}

static void test_earlier_stock_does_not_reach_a_booking(void **state)
{
	world_begin(0);
	assert_true(allocate(7, 0, CAPACITY));
	release(7, 0, CAPACITY);
	book(0, 6 * GQ_GIB, 1);
	assert_false(allocate(7, 0, 2 * GQ_GIB + 1));
	assert_true(allocate(7, 0, 2 * GQ_GIB));
	assert_true(allocate(0, 0, 6 * GQ_GIB));
	world_end();
}

static void test_stock_from_a_failed_allocation_does_not_reach_a_booking(void **state)
{
	world_begin(0);
	assert_true(allocate(7, 0, 20 * GQ_GIB));
	book(0, 6 * GQ_GIB, 1);
	release(7, 0, 20 * GQ_GIB);
	assert_false(allocate(7, 0, 3 * GQ_GIB));

	assert_true(allocate(0, 0, 6 * GQ_GIB));
	assert_false(allocate(7, 0, 3 * GQ_GIB));
	release(0, 0, 6 * GQ_GIB);
	assert_false(allocate(7, 0, 3 * GQ_GIB));
	world_end();
}

UNIT_MAIN(cmocka_unit_test(test_bookings_match_the_model),
	  cmocka_unit_test(test_earlier_stock_does_not_reach_a_booking),
	  cmocka_unit_test(test_stock_from_a_failed_allocation_does_not_reach_a_booking))
