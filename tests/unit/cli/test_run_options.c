/* SPDX-License-Identifier: MIT */
/* The options of "gpuquota run", and the GPUs that follow from them. */
#include "tests/unit/cli/cli_unit.h"

#include "ctl/cli/run/options.h"
#include "tests/unit/cli/caller.h"

static struct run_options options;
static char printed[512];

/* Returns the exit status, and leaves what went to stderr in @printed. */
static int parse(const char *text, bool for_container)
{
	static const struct verb verb = { .name = "run" };
	static struct command_line line;
	FILE *real_stderr = stderr;
	int status;

	command_line_split(&line, text);
	*printed = '\0';
	stderr = fmemopen(printed, sizeof(printed), "w");
	optind = 0;
	status = run_options_parse(&options, &verb, for_container, line.argc, line.argv);
	fclose(stderr);
	stderr = real_stderr;
	return status;
}

static void test_options_end_at_the_command(void **state)
{
	assert_int_equal(parse("run -q -m 8G --name x --borrow --wait=90s python --gpus 2", false),
			 0);
	assert_true(options.quiet && options.borrow && options.one_gpu);
	assert_int_equal(options.size, 8 * GQ_GIB);
	assert_int_equal(options.wait_ms, 90000);
	assert_int_equal(options.count, 0);
	assert_string_equal(options.name, "x");
	assert_string_equal(options.argv[0], "python");

	assert_int_equal(parse("run -- -q", false), 0);
	assert_false(options.quiet || options.borrow || options.one_gpu);
	assert_true(options.size == GQ_UNLIMITED && options.wait_ms < 0);
}

static void test_wrong_usage(void **state)
{
	static const char *const cases[][2] = {
		{ "run --mem 1G", "run needs a command" },
		{ "run --mem lots x", "--mem: " },
		{ "run --mem-per-gpu 0% x", "a percentage must be above 0" },
		{ "run --mem 101% x", "is more than 100%" },
		{ "run --mem 50% --gpus 2 x", "--mem is for one GPU" },
		{ "run --mem 1G --mem-per-gpu 1G x", "not both" },
		{ "run --mem 1G --gpus 2 x", "--mem is for one GPU" },
		{ "run --mem 1G --on 0,1 x", "--mem is for one GPU" },
		{ "run --gpus 0 x", "--gpus takes how many" },
		{ "run --gpus 0,1 x", "--gpus takes how many" },
		{ "run --gpus 4294967297 x", "--gpus takes how many" },
		{ "run --on first x", "--on: " },
		{ "run --on none x", "--on needs at least one GPU" },
		{ "run --wait=soon x", "--wait: " },
		{ "run --wait 10min x", "write --wait=10min, with an equals sign" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(parse(cases[i][0], false), EXIT_USAGE);
		assert_contains(printed, cases[i][1]);
	}
}

static void test_percentages_and_whole_gpus(void **state)
{
	static const struct {
		const char *line;
		uint32_t ppm;
	} cases[] = {
		{ "run --mem 12.5% x", 125000 },
		{ "run --gpus 2 --wait x", GQ_WHOLE_PPM },
		{ "run --on 1 --wait=1h x", GQ_WHOLE_PPM },
		{ "run --mem max --wait x", GQ_WHOLE_PPM },
		{ "run --mem max x", 0 },
		{ "run --gpus 2 x", 0 },
		{ "run --wait x", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(parse(cases[i].line, false), 0);
		assert_int_equal(options.ppm, cases[i].ppm);
		assert_int_equal(options.size, GQ_UNLIMITED);
	}
}

static void test_no_shim_is_only_for_containers(void **state)
{
	assert_int_equal(parse("run --no-shim x", false), EXIT_USAGE);
	assert_contains(printed, "--no-shim is for containers");
	assert_int_equal(parse("run --no-shim x", true), 0);
	assert_true(options.no_shim);
}

static void test_the_count_the_candidates_and_the_cap(void **state)
{
	static const struct {
		const char *line, *visible;
		unsigned int pin, count, candidates;
		uint64_t cap;
	} cases[] = {
		{ "run x", NULL, 0, 0, 0xf, GQ_UNLIMITED },
		{ "run --mem 1G x", NULL, 0, 1, 0xf, GQ_GIB },
		{ "run --mem 1G x", "2,3", 0, 1, 0xc, GQ_GIB },
		{ "run --mem 1G x", "MIG-x", 0, 0, 0x0, GQ_GIB },
		{ "run --mem 1G --on all x", NULL, 0, 1, 0xf, GQ_GIB },
		{ "run --mem 1G --gpus 1 --on 0,2 x", NULL, 0, 1, 0x5, GQ_GIB },
		{ "run --mem-per-gpu 1G --gpus 3 x", NULL, 0, 3, 0xf, 3 * GQ_GIB },
		{ "run --mem-per-gpu 1G --on 1-2 x", NULL, 0, 2, 0x6, 2 * GQ_GIB },
		{ "run --on all x", "0,1,2", 0xe, 2, 0x6, GQ_UNLIMITED },
	};

	unsetenv(GQ_ENV_JOB_MEM);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct caller_gpus caller = caller_with(cases[i].visible, cases[i].pin);

		assert_int_equal(parse(cases[i].line, false), 0);
		assert_int_equal(run_options_resolve(&options, &caller, NULL), 0);
		assert_int_equal(options.count, cases[i].count);
		assert_int_equal(options.candidates & 0xf, cases[i].candidates);
		assert_int_equal(run_options_cap(&options).bytes, cases[i].cap);
	}
}

static void test_a_job_inside_a_job_keeps_the_lower_cap(void **state)
{
	setenv(GQ_ENV_JOB_MEM, "2G", true);
	assert_int_equal(parse("run --mem 8G x", false), 0);
	assert_int_equal(run_options_cap(&options).bytes, 2 * GQ_GIB);
}

static void test_gpus_that_the_caller_cannot_have(void **state)
{
	static const struct {
		const char *line, *visible;
		unsigned int slurm;
		const char *error;
	} cases[] = {
		{ "run --on 7 x", NULL, 0, "--on: " },
		{ "run --on 1 x", "0,2", 0, "GPU 1 is not in CUDA_VISIBLE_DEVICES=0,2" },
		{ "run --on all x", "", 0, "no such GPU is known" },
		{ "run --on 0 x", "0", 0x2, "Slurm did not give this job the machine's GPU 0" },
		{ "run --gpus 2 x", "0", 0x2, "that takes 2 GPUs, and Slurm gave this job 1" },
	};
	struct gq_error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct caller_gpus caller = caller_with(cases[i].visible, 0);

		if (cases[i].slurm)
			caller_enter_slurm(&caller, cases[i].slurm);
		assert_int_equal(parse(cases[i].line, false), 0);
		assert_true(run_options_resolve(&options, &caller, &error) < 0);
		assert_contains(error.text, cases[i].error);
	}
}

UNIT_MAIN(cmocka_unit_test(test_options_end_at_the_command), cmocka_unit_test(test_wrong_usage),
	  cmocka_unit_test(test_percentages_and_whole_gpus),
	  cmocka_unit_test(test_no_shim_is_only_for_containers),
	  cmocka_unit_test(test_the_count_the_candidates_and_the_cap),
	  cmocka_unit_test(test_a_job_inside_a_job_keeps_the_lower_cap),
	  cmocka_unit_test(test_gpus_that_the_caller_cannot_have))
