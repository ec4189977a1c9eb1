/* SPDX-License-Identifier: MIT */
/* From the command line of set, grant and their like to an edit; and the parser of pids. */
#include "tests/unit/cli/cli_unit.h"

#include "ctl/cli/common/args.h"
#include "ctl/cli/policy/change.h"

static const struct verb verb = { .name = "set", .help = "Usage: gpuquota set\n" };

/* Parses @line as "gpuquota set" does, and returns the exit status. */
static int parse(struct change *change, const char *line)
{
	static struct command_line words;
	char **argv = command_line_split(&words, line);
	int argc = words.argc, status;

	optind = 0;
	change->verb = &verb;
	change_option_next(change, argc, argv, NULL);
	status = change_begin(change, argc, argv, 1, 2);
	if (status)
		return status;
	return change_set_all(change, argv + optind);
}

static void test_who_chooses_the_section(void **state)
{
	static const struct {
		const char *line;
		bool grant;
		int kind;
		const char *name;
	} cases[] = {
		{ "set alice user_mem=1G", false, GQ_SECTION_USER, "alice" },
		{ "set @phd user_mem=1G", false, GQ_SECTION_GROUP, "phd" },
		{ "set alice user_mem=1G", true, GQ_SECTION_USER_GRANT, "alice" },
		{ "set @phd user_mem=1G", true, GQ_SECTION_GROUP_GRANT, "phd" },
		{ "set containers user_mem=1G", false, GQ_SECTION_CONTAINERS, "" },
		{ "set global enforce=no", false, GQ_SECTION_GLOBAL, "" },
		{ "set gpu:6,7 lend=no", false, GQ_SECTION_GPU, "6,7" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct change change = { .grant = cases[i].grant };

		assert_int_equal(parse(&change, cases[i].line), 0);
		assert_int_equal(change.edit.header.kind, cases[i].kind);
		assert_string_equal(change.edit.header.name, cases[i].name);
		gq_edit_release(&change.edit);
	}
}

static void test_options_may_follow_and_keys_are_spelt_out_for_the_log(void **state)
{
	struct change change = { 0 };

	assert_int_equal(parse(&change, "set alice USER_MEM=8G -n mode=watch --json"), 0);
	assert_true(change.dry_run && change.json);
	assert_string_equal(change.edit.values[GQ_KEY_USER_MEM], "8G");
	assert_string_equal(change.description, "set alice user_mem=8G mode=watch");
	gq_edit_release(&change.edit);
}

static void test_wrong_usage_and_wrong_values_have_their_own_status(void **state)
{
	static const struct {
		const char *line;
		bool grant;
		int status;
	} cases[] = {
		{ "set alice", false, EXIT_USAGE },
		{ "set alice mode=off user_mem=1G weight=1", false, EXIT_USAGE },
		{ "set user_mem=1G mode=off", false, EXIT_USAGE },
		{ "set alice user_mem", false, EXIT_USAGE },
		{ "set alice =1G", false, EXIT_USAGE },
		{ "set alice user_mem=1G --since 7d", false, EXIT_USAGE },
		{ "set default user_mem=1G", true, EXIT_USAGE },
		{ "set alice user_mm=1G", false, EXIT_FAILURE },
		{ "set alice user_mem=12", false, EXIT_FAILURE },
		{ "set alice group_mem=1G", false, EXIT_FAILURE },
		{ "set gpu:x lend=no", false, EXIT_FAILURE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct change change = { .grant = cases[i].grant };

		if (parse(&change, cases[i].line) != cases[i].status)
			fail_msg("'%s' does not give %d", cases[i].line, cases[i].status);
		gq_edit_release(&change.edit);
	}
}

static void test_only_a_positive_number_is_a_pid(void **state)
{
	static const char *const bad[] = { "",    "0",   "-1",         "+1",
					   "12x", " 12", "2147483648", "4294967297" };

	assert_int_equal(args_parse_pid("1"), 1);
	assert_int_equal(args_parse_pid("2147483647"), INT32_MAX);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(args_parse_pid(bad[i]), 0);
}

UNIT_MAIN(cmocka_unit_test(test_who_chooses_the_section),
	  cmocka_unit_test(test_options_may_follow_and_keys_are_spelt_out_for_the_log),
	  cmocka_unit_test(test_wrong_usage_and_wrong_values_have_their_own_status),
	  cmocka_unit_test(test_only_a_positive_number_is_a_pid))
