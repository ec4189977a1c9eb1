/* SPDX-License-Identifier: MIT */
/* Reading CUDA_VISIBLE_DEVICES, and narrowing it to a pin. */
#include "tests/unit/cli/cli_unit.h"

#include <errno.h>

#include "tests/unit/cli/caller.h"

static void test_the_variable_is_read_as_cuda_reads_it(void **state)
{
	static const struct {
		const char *value;
		unsigned int gpus;
		bool known;
	} cases[] = {
		{ NULL, 0xf, true },
		{ "", 0x0, true },
		{ "3,0", 0x9, true },
		{ " 1 , 2", 0x6, true },
		{ "0,2,-1,1", 0x5, true },
		{ "1,4,2", 0x2, true },
		{ "99999999999999999999", 0x0, true },
		{ "GPU-aa220000-0000-0000-0000-000000000000", 0x4, true },
		{ "GPU-aa1,GPU-aa3", 0xa, true },
		{ "0,GPU-aa,1", 0x1, true },
		{ "NoDevFiles", 0x0, true },
		{ "MIG-aa220000-0000-0000-0000-000000000000", 0x0, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct caller_gpus caller = caller_with(cases[i].value, 0);
		gq_gpu_mask gpus;

		assert_int_equal(visible_read(&caller, &gpus), cases[i].known);
		assert_int_equal(gpus & 0xf, cases[i].gpus);
	}
}

static void test_in_slurm_a_number_counts_only_reachable_gpus(void **state)
{
	static const struct {
		const char *value;
		unsigned int gpus;
	} cases[] = {
		{ NULL, 0xa }, { "0", 0x2 }, { "1", 0x8 }, { "2", 0x0 }, { "GPU-aa0,GPU-aa3", 0x8 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct caller_gpus caller = caller_with(cases[i].value, 0);
		gq_gpu_mask gpus;

		caller_enter_slurm(&caller, 0xa);
		assert_true(visible_read(&caller, &gpus));
		assert_int_equal(gpus, cases[i].gpus);
	}
}

static void test_a_pin_only_narrows_the_users_choice(void **state)
{
	static const struct {
		const char *before, *after;
		bool is_pin;
	} cases[] = {
		{ NULL, "1,2", true },     { "2,0,1", "2,1", false },   { "1,1", "1", false },
		{ "GPU-aa2", "2", false }, { "MIG-x", "MIG-x", false }, { "", "", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct caller_gpus caller = caller_with(cases[i].before, 0x6);

		assert_int_equal(visible_apply_pin(&caller, NULL), 0);
		assert_string_equal(getenv(GQ_ENV_VISIBLE), cases[i].after);
		assert_int_equal(gq_visible_is_pin(), cases[i].is_pin);
	}
}

static void test_an_old_pin_is_no_choice_of_the_users(void **state)
{
	struct caller_gpus caller = caller_with("0", 0x6);

	variable_set(GQ_ENV_PINNED, "0");
	assert_int_equal(visible_apply_pin(&caller, NULL), 0);
	assert_string_equal(getenv(GQ_ENV_VISIBLE), "1,2");

	caller.shown.count = 0;
	assert_int_equal(visible_apply_pin(&caller, NULL), 0);
	assert_null(getenv(GQ_ENV_VISIBLE));
}

static void test_a_choice_that_leaves_no_gpu_is_an_error(void **state)
{
	struct caller_gpus caller = caller_with("0,3", 0x6);
	struct gq_error error;

	assert_int_equal(visible_apply_pin(&caller, &error), -EPERM);
	assert_contains(error.text, "=0,3 has none of the GPUs that you may use (1,2)");

	caller = caller_with("0", 0x6);
	caller_enter_slurm(&caller, 0x8);
	assert_int_equal(visible_apply_pin(&caller, &error), -EPERM);
	assert_contains(error.text, "Slurm gave this job none of the GPUs that you may use (1,2)");

	variable_set(GQ_ENV_VISIBLE, "GPU-aa1");
	assert_int_equal(visible_apply_pin(&caller, &error), -EPERM);
	assert_contains(error.text, "has none of the GPUs that Slurm gave this job");
}

UNIT_MAIN(cmocka_unit_test(test_the_variable_is_read_as_cuda_reads_it),
	  cmocka_unit_test(test_in_slurm_a_number_counts_only_reachable_gpus),
	  cmocka_unit_test(test_a_pin_only_narrows_the_users_choice),
	  cmocka_unit_test(test_an_old_pin_is_no_choice_of_the_users),
	  cmocka_unit_test(test_a_choice_that_leaves_no_gpu_is_an_error))
