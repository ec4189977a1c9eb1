/* SPDX-License-Identifier: MIT */
/* How the files of a policy are merged, and how a line names its file. */
#include "core/policy/gpu_rules.h"
#include "core/policy/parse.h"
#include "core/policy/rights.h"
#include "tests/unit/unit.h"

#define UUID "GPU-11111111-1111-1111-1111-111111111111"

/* The first seconds of 2030, 2040 and 2050. */
#define IN_2030 INT64_C(1893456000)
#define IN_2040 INT64_C(2208988800)
#define IN_2050 INT64_C(2524608000)

static const struct gq_identity ann = { { 1000, (char[]){ "ann" } }, NULL, 0 };

/* Parses @first as p.ini and @second as p.d/a.ini. Returns NULL if that fails. */
static struct gq_policy *merged(const char *first, const char *second, struct gq_error *error)
{
	const struct gq_texts texts = {
		2,
		{ { NULL, { (char *)first, strlen(first), 0 } },
		  { (char *)"a.ini", { (char *)second, strlen(second), 0 } } },
	};
	struct gq_policy *policy = NULL;

	gq_policy_parse_all("p.ini", &texts, &policy, error);
	return policy;
}

static struct gq_rights rights_at(const struct gq_policy *policy, int64_t now)
{
	struct gq_rights rights;

	gq_rights_of(&(struct gq_subject){ policy, &ann, now }, &rights);
	return rights;
}

static void test_each_files_grant_keeps_its_own_end(void **state)
{
	const char *brief = "[grant ann]\nuser_mem = 2G\nweight = 2\nuntil = 2035-01-01\n";
	const char *lasting = "[grant ann]\nuser_mem = 3G\nuntil = 2045-01-01\n";

	for (int brief_wins = 0; brief_wins < 2; brief_wins++) {
		struct gq_policy *policy =
			brief_wins ? merged(lasting, brief, NULL) : merged(brief, lasting, NULL);
		AUTO_FREE char *printed = NULL;
		size_t len;
		FILE *out = open_memstream(&printed, &len);

		assert_int_equal(rights_at(policy, IN_2030).user.total.max,
				 (brief_wins ? 2 : 3) * GQ_GIB);
		assert_int_equal(rights_at(policy, IN_2030).weight, 2);
		assert_int_equal(rights_at(policy, IN_2040).user.total.max, 3 * GQ_GIB);
		assert_int_equal(rights_at(policy, IN_2040).weight, 100);
		assert_int_equal(rights_at(policy, IN_2050).user.total.max, GQ_UNLIMITED);

		gq_policy_print(policy, out);
		fclose(out);
		assert_contains(printed, "[grant ann]\nuser_mem = 3G\nuntil = 2045");
		assert_contains(printed, "\n; [grant ann]\n; user_mem = 2G\n; weight = 2\n; until");
		gq_policy_put(policy);
	}
}

static void test_a_later_grant_without_an_end_amends_the_earlier(void **state)
{
	struct gq_policy *policy = merged("[grant ann]\nuser_mem = 2G\nuntil = 2035-01-01\n",
					  "[grant ann]\nuser_mem = 3G\n", NULL);

	assert_int_equal(rights_at(policy, IN_2030).user.total.max, 3 * GQ_GIB);
	assert_int_equal(rights_at(policy, IN_2040).user.total.max, GQ_UNLIMITED);
	gq_policy_put(policy);
}

static void test_the_later_file_wins_under_any_spelling(void **state)
{
	struct gq_policy *policy =
		merged("[user ann]\nuser_mem = 1G\naliases = a, b\n[gpu " UUID "]\nlend = yes\n"
		       "[gpu 1-2]\nfair_share = yes\n",
		       "[user 1000]\nuser_mem = 2G\n[user ann]\naliases = b\n[user a]\nweight = 1\n"
		       "[gpu 0-1]\nlend = no\nfair_share = no\n",
		       NULL);
	struct gq_uuid uuid;

	memset(&uuid, 0x11, sizeof(uuid));
	assert_int_equal(rights_at(policy, 0).user.total.max, 2 * GQ_GIB);
	assert_null(gq_policy_alias_owner(policy, "a"));
	assert_non_null(gq_policy_alias_owner(policy, "b"));
	assert_false(gq_gpu_rules_of(policy, 1, &uuid).lend);
	assert_false(gq_gpu_rules_of(policy, 1, &uuid).fair_share);
	assert_true(gq_gpu_rules_of(policy, 2, &uuid).lend);
	assert_true(gq_gpu_rules_of(policy, 2, &uuid).fair_share);
	gq_policy_put(policy);
}

static void test_the_normal_form_leaves_a_key_the_gpus_that_it_still_decides(void **state)
{
	struct gq_policy *policy =
		merged("[gpu 1-]\nowner = ann\nlend = yes\n[gpu 0]\nowner = ann\n",
		       "[gpu 0,2]\nowner = bob\n", NULL);
	AUTO_FREE char *printed = NULL;
	size_t len;
	FILE *out = open_memstream(&printed, &len);

	gq_policy_print(policy, out);
	fclose(out);
	assert_string_equal(printed, "[gpu 0]\n\n[gpu 0,2]\nowner = bob\n\n[gpu 1-]\nlend = yes\n\n"
				     "[gpu 1,3-]\nowner = ann\n");
	gq_policy_put(policy);
}

static void test_a_fault_names_its_file(void **state)
{
	static const char *const cases[][3] = {
		{ "[default]\n", "mode = off\n", "p.d/a.ini:1: 'mode' stands before any section" },
		{ "[default]\nmode = off\n", "[default]\nmode = off\nmode = watch\n",
		  "p.d/a.ini:3: 'mode' is given twice (first on line 2)" },
		{ "[user ann]\naliases = a\n", "\n\n[user a]\n",
		  "p.d/a.ini:3: 'a' is an alias of ann (line 2 of p.ini)" },
		{ "[user a]\n", "[user ann]\naliases = a\n",
		  "p.ini:1: 'a' is an alias of ann (line 2 of a.ini)" },
		{ "", "[grant ann]\nweight = 2\n", "p.d/a.ini:1: [grant ann] needs an end" },
		{ "", "[gpu 0]\nlend = no\n[gpu 0-1]\nlend = no\n",
		  "p.d/a.ini:1: 'lend' is given twice" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_error error;

		assert_null(merged(cases[i][0], cases[i][1], &error));
		assert_contains(error.text, cases[i][2]);
	}
}

static void test_places(void **state)
{
	uint32_t line = gq_line_make(2, 7);

	assert_string_equal(gq_line_place("/a.ini/p.ini", "x.ini/y.ini/", line).str,
			    "/a.ini/p.d/y.ini:7");
	assert_string_equal(gq_line_place("p.conf", "x.ini/y.ini/", line).str, "p.conf.d/y.ini:7");
	assert_string_equal(gq_line_place("p.ini", "x.ini/y.i", line).str, "p.d");
	assert_string_equal(gq_line_place("p.ini", NULL, 7).str, "p.ini:7");
	assert_string_equal(gq_line_place("p.ini", NULL, 0).str, "p.ini");
	assert_null(strchr(gq_line_place("p.ini", "x/\033.ini/", line).str, '\033'));
}

UNIT_MAIN(cmocka_unit_test(test_each_files_grant_keeps_its_own_end),
	  cmocka_unit_test(test_a_later_grant_without_an_end_amends_the_earlier),
	  cmocka_unit_test(test_the_later_file_wins_under_any_spelling),
	  cmocka_unit_test(test_the_normal_form_leaves_a_key_the_gpus_that_it_still_decides),
	  cmocka_unit_test(test_a_fault_names_its_file), cmocka_unit_test(test_places))
