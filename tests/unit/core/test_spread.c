/* SPDX-License-Identifier: MIT */
/* Choosing GPUs for programs that name none, and writing the choice as CUDA's numbers. */
#include "tests/unit/unit.h"

#include "core/queue/spread.h"

#define CAPACITY (8 * GQ_GIB)
#define PROGRAMS_MAX 32

struct program {
	unsigned int user;
	struct gq_gpu_order order;
	uint64_t held;
	bool is_users_first;
};

/* Equal programs on equal GPUs. All of them are still starting. */
struct crowd {
	unsigned int gpus, users, count;
	uint64_t limit;
	struct program programs[PROGRAMS_MAX];
};

static struct gq_spread spread_of(unsigned int gpus, uint64_t limit)
{
	struct gq_spread spread = { .usable = gq_gpu_bit((int)gpus) - 1,
				    .limit = limit,
				    .grown = gq_spread_grown(CAPACITY) };

	for (unsigned int i = 0; i < gpus; i++)
		spread.gpus[i] = (struct gq_spread_gpu){ CAPACITY, .all.free = CAPACITY,
							 .own.free = GQ_UNLIMITED };
	return spread;
}

static void assert_chosen(const struct gq_spread *spread, const char *expected)
{
	struct gq_gpu_order order = gq_spread_choose(spread);
	struct gq_text text = GQ_TEXT(GQ_VISIBLE_TEXT_SIZE);

	gq_visible_print(&order, ~(gq_gpu_mask)0, false, &text);
	assert_string_equal(text.buf, expected);
}

static void crowd_place(struct crowd *crowd, unsigned int user)
{
	struct gq_spread spread = spread_of(crowd->gpus, crowd->limit);
	gq_gpu_mask on[PROGRAMS_MAX] = { 0 }, shown[PROGRAMS_MAX] = { 0 };
	struct program *program;

	for (program = crowd->programs; program < crowd->programs + crowd->count; program++) {
		struct gq_spread_gpu *gpu = &spread.gpus[program->order.gpus[0]];

		gpu->all.free = sub_floor(gpu->all.free, program->held);
		gpu->all.starting++;
		gpu->all.starting_held += program->held;
		gpu->users += program->is_users_first;
		spread.size_unknown |= !program->held;
		if (program->held >= gq_spread_grown(CAPACITY)) {
			spread.smallest = min_u64(spread.smallest ?: program->held, program->held);
			spread.largest = max_u64(spread.largest, program->held);
		}
		on[program->user] |= gq_gpu_bit(program->order.gpus[0]);
		if (crowd->limit < crowd->gpus)
			shown[program->user] |= gq_gpu_order_mask(&program->order);
	}
	for (unsigned int i = 0; i < crowd->users; i++)
		gq_for_each_gpu(gpu, shown[i] & ~on[i])
			spread.gpus[gpu].promised++;
	spread.on = on[user];
	spread.kept = shown[user] & ~on[user];

	*program = (struct program){ .user = user, .order = gq_spread_choose(&spread) };
	program->is_users_first = !(on[user] & gq_gpu_bit(program->order.gpus[0]));
	crowd->count++;
	assert_int_equal(program->order.count, min_u64(crowd->limit, crowd->gpus));
	assert_true(gq_gpu_mask_count(on[user] | gq_gpu_order_mask(&program->order)) <=
		    crowd->limit);
}

/* Starts @each programs for every user in a random order, while random ones grow in steps. */
static void crowd_fill(struct crowd *crowd, unsigned int each, uint64_t *seed)
{
	unsigned int total = crowd->users * each, started[PROGRAMS_MAX] = { 0 };
	unsigned int on_gpu[GQ_GPUS_MAX] = { 0 }, eagerness = random_below(seed, 4);
	uint64_t size = CAPACITY * crowd->gpus / total;

	while (crowd->count < total) {
		unsigned int user = random_below(seed, crowd->users);

		if (started[user] == each)
			continue;
		started[user]++;
		crowd_place(crowd, user);
		for (unsigned int i = 0; i < eagerness * eagerness; i++) {
			uint64_t *held = &crowd->programs[random_below(seed, crowd->count)].held;

			*held = min_u64(*held + random_below(seed, 2 * size), size);
		}
	}
	for (unsigned int i = 0; i < total; i++)
		assert_true(++on_gpu[crowd->programs[i].order.gpus[0]] <= total / crowd->gpus);
}

static void test_equal_programs_fill_gpus_that_just_hold_them(void **state)
{
	static const uint64_t limits[] = { 1, 2, GQ_UNLIMITED };
	uint64_t seed = 16;

	for (int round = 0; round < 3000; round++) {
		struct crowd crowd = { .gpus = 4, .users = 8, .limit = limits[round % 3] };

		crowd_fill(&crowd, 1 + round % 2, &seed);
	}
}

static void test_most_room_comes_first_and_the_users_gpus_are_kept(void **state)
{
	struct gq_spread spread = spread_of(4, GQ_UNLIMITED);

	spread.gpus[0].all.free = 2 * GQ_GIB;
	spread.gpus[1].all.free = 6 * GQ_GIB;
	spread.gpus[3].all.free = 4 * GQ_GIB;
	assert_chosen(&spread, "2,1,3,0");
	spread.gpus[2].own.free = 3 * GQ_GIB;
	assert_chosen(&spread, "1,2,3,0");
	spread.avoided = 0x2;
	assert_chosen(&spread, "3,2,0,1");

	spread.limit = 2;
	spread.on = 0x1;
	assert_chosen(&spread, "3,0");
	spread.on = 0x7;
	assert_chosen(&spread, "2,0");
	spread.usable = 0x8;
	assert_chosen(&spread, "");
}

static void test_a_gpu_that_is_kept_is_left_only_for_lack_of_room(void **state)
{
	struct gq_spread spread = spread_of(4, 2);

	spread.on = 0x1;
	spread.kept = 0x2;
	spread.smallest = spread.largest = 3 * GQ_GIB;
	spread.gpus[0].all.free = GQ_GIB;
	spread.gpus[1].all.free = 3 * GQ_GIB;
	spread.gpus[1].promised = 1;
	assert_chosen(&spread, "1,0");
	spread.gpus[1].all.free--;
	assert_chosen(&spread, "2,0");
}

static void test_one_large_program_does_not_make_small_ones_look_large(void **state)
{
	struct gq_spread spread = spread_of(2, GQ_UNLIMITED);

	spread.smallest = spread.largest = 7 * GQ_GIB;
	spread.gpus[0].all.free = GQ_GIB;
	spread.gpus[1].all.starting = 3;
	assert_chosen(&spread, "1,0");
}

static void test_a_number_is_a_position_among_the_counted_gpus(void **state)
{
	struct gq_gpu_order order = { 3, { 12, 0, 2 } };
	struct gq_text text = GQ_TEXT(GQ_VISIBLE_TEXT_SIZE);

	gq_visible_print(&order, 0xfffd, true, &text);
	assert_string_equal(text.buf, "+11,00,01");
	assert_int_equal(gq_visible_index(0xfffd, 11), 12);
	assert_int_equal(gq_visible_index(0xfffd, 15), -1);
}

UNIT_MAIN(cmocka_unit_test(test_equal_programs_fill_gpus_that_just_hold_them),
	  cmocka_unit_test(test_most_room_comes_first_and_the_users_gpus_are_kept),
	  cmocka_unit_test(test_a_gpu_that_is_kept_is_left_only_for_lack_of_room),
	  cmocka_unit_test(test_one_large_program_does_not_make_small_ones_look_large),
	  cmocka_unit_test(test_a_number_is_a_position_among_the_counted_gpus))
