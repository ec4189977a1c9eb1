/* SPDX-License-Identifier: MIT */
/* The steps in which the history keeps what a process held. */
#include <stdlib.h>

#include "ctl/daemon/history/steps.h"
#include "tests/unit/unit.h"

#define LOOKS 5000

static uint64_t level_at(const struct steps *steps, int64_t at_ms)
{
	unsigned int i = steps->count - 1;

	while (steps->list[i].at_ms > at_ms)
		i--;
	return steps->list[i].bytes;
}

static void test_steps_are_never_too_low_and_keep_a_large_change_exactly(void **state)
{
	static uint64_t levels[LOOKS];
	struct steps steps = { .last_ms = 0 };
	unsigned int seed = 1;
	uint64_t peak = 0;

	for (int i = 0; i < LOOKS; i++) {
		levels[i] = (i >= 2000 && i < 2010 ? 100000 : 1000) + rand_r(&seed) % 10;
		peak = max_u64(peak, levels[i]);
		steps_add(&steps, levels[i], i + 1);
		assert_in_range(steps.count, 1, STEPS_MAX);
	}
	for (int i = 0; i < LOOKS; i++)
		assert_in_range(level_at(&steps, i), levels[i], levels[i] + 9);
	assert_int_equal(steps.peak, peak);
	assert_false(steps.coarse);
}

static void test_slow_waves_make_the_steps_coarse(void **state)
{
	struct gq_text text = GQ_TEXT(STEPS_TEXT_SIZE);
	struct steps steps = { .last_ms = 7 };

	for (int64_t i = 1; i <= STEPS_MAX + 1; i++) {
		assert_false(steps.coarse);
		steps_add(&steps, i % 2 ? 9 : 1, 7 + i * 600000);
		if (i == 3)
			steps_print(&steps, &text);
	}
	assert_true(steps.coarse);
	assert_string_equal(text.buf, "0:9 600000:1 1200000:9");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_steps_are_never_too_low_and_keep_a_large_change_exactly),
		cmocka_unit_test(test_slow_waves_make_the_steps_coarse),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
