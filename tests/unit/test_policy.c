/* SPDX-License-Identifier: MIT */
/* Reading a policy, and which of its lines bind whom. */
#include "core/ini.h"
#include "core/quota.h"
#include "tests/unit/unit.h"

static const char clean[] =
	"[global]\ncontact = ask in #gpu-help; or mail\non_daemon_down = deny\n\n"
	"[default]\nprocess_mem_per_gpu = 50%\nuser_mem = 12G\n\n"
	"[group domain users]\ngroup_mem = max\n\n"
	"[user 1000]\n";

/* The caller frees it. */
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
	assert_reads_as("\xef\xbb\xbf[ USER  01000 ] # empty\r\n"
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

/* inih would take the tail of the comment for a setting, and cut the value and the name. */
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
		{ "[default]\nuser_mem = 0%", "takes no percentage; user_mem_per_gpu does" },
		{ "[user bob]\ngroup_mem = 1G",
		  "'group_mem' cannot stand in [user], only in [group]" },
		{ "[global]\nuser_mem = 1G", "'user_mem' cannot stand in [global]" },
		{ "[global]\non_daemon_down = allow", "'allow' is not local or deny" },
		{ "[global]\npoll = 99ms", "poll must be 100ms or more" },
		{ "[global]\ncontact =", "contact is empty" },
		{ "[user]", "[user] needs a name" },
		{ "[user alice, bob]", "cannot be the name or id of one user" },
		{ "[user 4294967296]", "cannot be the name or id of one user" },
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

static struct gq_principal phd_and_staff[] = { { 50, (char *)"phd" }, { 60, (char *)"staff" } };

static struct gq_quota quota_of(const char *text, enum gq_scope scope, size_t groups)
{
	struct gq_identity alice = { { 1000, (char *)"alice" }, phd_and_staff, groups };
	struct gq_policy *policy = policy_of(text);
	struct gq_quota quota = gq_quota_of_user(policy, &alice, scope);

	gq_policy_put(policy);
	return quota;
}

static void test_user_then_best_group_then_default(void **state)
{
	static const char text[] = "[user alice]\nprocess_mem = 1G\n"
				   "[group phd]\nuser_mem = 2G\nprocess_mem = 9G\n"
				   "[group 60]\nuser_mem = 3G\n"
				   "[default]\nuser_mem = 8G\nuser_mem_per_gpu = 4G\n"
				   "[user Alice]\nuser_mem = max\n";

	assert_int_equal(quota_of(text, GQ_SCOPE_USER, 0).total.max, 8 * GQ_GIB);
	assert_int_equal(quota_of(text, GQ_SCOPE_USER, 1).total.max, 2 * GQ_GIB);
	assert_int_equal(quota_of(text, GQ_SCOPE_USER, 2).total.max, 3 * GQ_GIB);
	assert_int_equal(quota_of(text, GQ_SCOPE_USER, 2).total.line, 7);
	assert_int_equal(quota_of(text, GQ_SCOPE_USER, 2).per_gpu.max, 4 * GQ_GIB);
	assert_int_equal(quota_of(text, GQ_SCOPE_PROCESS, 2).total.max, GQ_GIB);
	assert_int_equal(quota_of(text, GQ_SCOPE_PROCESS, 2).per_gpu.max, GQ_UNLIMITED);
	assert_int_equal(
		quota_of("[user 1000]\nuser_mem=0\n[group phd]\nuser_mem=max", GQ_SCOPE_USER, 2)
			.total.max,
		0);
}

static void test_the_more_generous_of_share_and_size_depends_on_the_card(void **state)
{
	struct gq_quota quota = quota_of("[group phd]\nuser_mem_per_gpu = 50%\n"
					 "[group staff]\nuser_mem_per_gpu = 20G\n",
					 GQ_SCOPE_USER, 2);

	assert_int_equal(gq_quota_on_gpu(&quota, 24 * GQ_GIB).max, 20 * GQ_GIB);
	assert_int_equal(gq_quota_on_gpu(&quota, 24 * GQ_GIB).line, 4);
	assert_int_equal(gq_quota_on_gpu(&quota, 80 * GQ_GIB).max, 40 * GQ_GIB);
	assert_int_equal(gq_quota_on_gpu(&quota, 80 * GQ_GIB).line, 2);
}

UNIT_MAIN(cmocka_unit_test(test_untidy_files_read_as_clean_ones),
	  cmocka_unit_test(test_long_lines_and_names_stay_whole),
	  cmocka_unit_test(test_errors_name_file_line_and_cause),
	  cmocka_unit_test(test_damaged_files_fail_or_print_a_fixed_point),
	  cmocka_unit_test(test_user_then_best_group_then_default),
	  cmocka_unit_test(test_the_more_generous_of_share_and_size_depends_on_the_card))
