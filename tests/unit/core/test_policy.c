/* SPDX-License-Identifier: MIT */
/* Reading a policy. */
#include "core/policy/ini.h"
#include "core/policy/parse.h"
#include "tests/unit/unit.h"

static const char clean[] =
	"[global]\ncontact = ask in #gpu-help; or mail\non_daemon_down = deny\n\n"
	"[default]\nprocess_mem_per_gpu = 50%\nuser_mem = 12G\n\n"
	"[group domain users]\ngroup_mem = max\n\n"
	"[user 1000]\n";

/* Returns the normal form of the policy @text, for the caller to free. */
static char *normal_form(const char *text)
{
	struct gq_policy *policy = policy_of(text);
	size_t size;
	char *form;
	FILE *out = open_memstream(&form, &size);

	gq_policy_print(policy, out);
	fclose(out);
	gq_policy_put(policy);
	return form;
}

static void assert_reads_as(const char *text, const char *expected)
{
	char *form = normal_form(text);

	assert_string_equal(form, expected);
	free(form);
}

static void assert_fails(const char *text, size_t len, const char *message)
{
	struct gq_policy *policy = NULL;
	struct gq_error error;

	assert_true(gq_policy_parse("p.ini", text, len, &policy, &error) < 0);
	assert_null(policy);
	assert_contains(error.text, message);
}

static void test_untidy_files_read_as_clean_ones(void **state)
{
	assert_reads_as(clean, clean);
	assert_reads_as("\xef\xbb\xbf[ USER  1000 ] # empty\r\n"
			"[Default];c\r\n"
			"\tUser_Mem:'12 gb'# c\r\n"
			"    process_mem_per_gpu\xc2\xa0=\xc2\xa0\"50%\" ; c\r\n"
			"  [group \"domain users\"]\r"
			"  group_mem = UNLIMITED\r"
			"[global]\n"
			"contact = \"ask in #gpu-help; or mail\"\n"
			"[default]\n[global]\n"
			"on_daemon_down=Deny",
			clean);
	assert_reads_as("", "");
	assert_reads_as("[global]\ncontact = '\"a\" or \"b\"'\n",
			"[global]\ncontact = \"\"a\" or \"b\"\"\n");
}

static void test_lists_dates_and_grants_have_a_normal_form(void **state)
{
	static const char form[] =
		"[user a]\nallowed_gpus = 0-2\nmode = watch\naliases = b c,07\n\n"
		"[grant @007]\nuntil = 2027-01-05 08:00\nreason = a; b\n";

	assert_reads_as(form, form);
	assert_reads_as(
		"[ GRANT @007 ]\nuntil: '2027-1-5T8:00:00' ; x\nreason = \"a; b\"\n"
		"[user a]\nMode=WATCH\nallowed_gpus = \"2, 1 ,0\"\naliases = 'b c', '07', # y",
		form);
	assert_reads_as("[user a]\naliases = \"b, c\"", "[user a]\naliases = b,c\n");
}

/* Alone, inih would take the tail of the comment for a setting, and cut the value and name. */
static void test_long_lines_and_names_stay_whole(void **state)
{
	static char text[4 * GQ_INI_LINE_MAX], expected[sizeof(text)];

	for (int width = 150; width < 8100; width += width < 420 ? 1 : 1531) {
		gq_format(text, sizeof(text), "[default]\n#%*suser_mem = 9G\nprocess_mem%*s= 1G\n",
			  width, "", width, "");
		assert_reads_as(text, "[default]\nprocess_mem = 1G\n");

		gq_format(text, sizeof(text), "[global]\ncontact = a%*sz\n", width, "");
		assert_reads_as(text, text);
	}
	gq_format(text, sizeof(text),
		  "[user u%0100d]\nuser_mem = 1G\n\n[user u%0100d]\nuser_mem = 2G\n", 1, 2);
	assert_reads_as(text, text);

	gq_format(expected, sizeof(expected), "#%*s\n[default]\nx = 1\n", 5000, "");
	assert_fails(expected, strlen(expected), "p.ini:3: unknown key 'x'");
	gq_format(text, sizeof(text), "\n#%*s\n", GQ_INI_LINE_MAX, "");
	assert_fails(text, strlen(text), "p.ini:2: the line is longer than 8 KiB");
}

static void test_errors_name_file_line_and_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "[default]\n\nuser_mm = 1G",
		  "p.ini:3: unknown key 'user_mm' (did you mean 'user_mem'?)" },
		{ "[defualt]", "p.ini:1: unknown section 'defualt' (did you mean 'default'?)" },
		{ "[default]\nuser_mem=1G\n[default]\nUSER_MEM=1G",
		  "p.ini:4: 'user_mem' is given twice (first on line 2)" },
		{ "user_mem = 1G", "p.ini:1: 'user_mem' stands before any section" },
		{ "[default]\nuser_mem = 1G\n  2G\n", "p.ini:3: '2G' is neither" },
		{ "[default]\r\nuser_mem", "p.ini:2: 'user_mem' is neither" },
		{ "[default]\nuser_mem ; = 1G", "p.ini:2: " },
		{ "[default]\n= 1G", "p.ini:2: unknown key ''" },
		{ "[default]\nuser_mem = ; later", "p.ini:2: user_mem: the size is empty" },
		{ "[default]\nuser_mem = 12", "p.ini:2: user_mem: '12' has no unit" },
		{ "[default]\nuser_mem = \"1G", "is not a size" },
		{ "[default]\nuser_mem = 101%", "user_mem: '101%'" },
		{ "[user bob]\ngroup_mem = 1G",
		  "'group_mem' cannot stand in [user], only in [group]" },
		{ "[global]\nuser_mem = 1G", "'user_mem' cannot stand in [global]" },
		{ "[global]\non_daemon_down = allow", "'allow' is not local or deny" },
		{ "[global]\npoll = 99ms", "poll: it must be 100ms or more" },
		{ "[global]\ncontact =", "contact is empty" },
		{ "[grant bob]\nuser_mem = 1G", "p.ini:1: [grant bob] needs an end" },
		{ "[grant bob]\ngroup_mem = 1G", "cannot stand in a user's [grant]" },
		{ "[grant @]", "[grant] needs a name" },
		{ "[grant bob]\nuntil = 01/02/2027", "until: '01/02/2027' is ambiguous" },
		{ "[default]\nuser_gpu_count = 1,5", "'1,5' is not a whole number" },
		{ "[user a]\naliases = b,,c", "'' cannot be the name" },
		{ "[user a]\naliases = a", "'a' is an alias of a" },
		{ "[user b]\n[user a]\naliases = b", "p.ini:1: 'b' is an alias of a (line 3)" },
		{ "[user]", "[user] needs a name" },
		{ "[user alice, bob]", "cannot be the name or id of one user" },
		{ "[user a,b]", "cannot be the name or id of one user" },
		{ "[default bob]", "[default] takes no name" },
		{ "[default", "has no closing ']'" },
		{ "[default] user_mem = 1G", "follows the section name" },
		{ "[default]\n\033[2J = 1", "unknown key '?[2J'" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_fails(cases[i][0], strlen(cases[i][0]), cases[i][1]);
	assert_fails("\xff\xfe[\0d\0", 6, "p.ini:1: NUL bytes: the file is UTF-16");
}

static void test_damaged_files_fail_or_print_a_fixed_point(void **state)
{
	static const char noise[] = "[]=:;#\"' \t\r\n0G%.u\xc2\xa0\xff";
	uint64_t seed = 2;
	int accepted = 0;

	for (int round = 0; round < 20000; round++) {
		char text[sizeof(clean)], *form;
		struct gq_policy *policy;
		struct gq_error error;

		memcpy(text, clean, sizeof(text));
		for (uint64_t n = 1 + random_below(&seed, 3); n; n--)
			text[random_below(&seed, sizeof(text) - 1)] =
				noise[random_below(&seed, sizeof(noise) - 1)];
		if (gq_policy_parse("p.ini", text, strlen(text), &policy, &error)) {
			assert_contains(error.text, "p.ini:");
			continue;
		}
		gq_policy_put(policy);
		form = normal_form(text);
		assert_reads_as(form, form);
		free(form);
		accepted++;
	}
	assert_true(accepted > 500);
}

UNIT_MAIN(cmocka_unit_test(test_untidy_files_read_as_clean_ones),
	  cmocka_unit_test(test_lists_dates_and_grants_have_a_normal_form),
	  cmocka_unit_test(test_long_lines_and_names_stay_whole),
	  cmocka_unit_test(test_errors_name_file_line_and_cause),
	  cmocka_unit_test(test_damaged_files_fail_or_print_a_fixed_point))
