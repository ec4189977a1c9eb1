/* SPDX-License-Identifier: MIT */
/* Which lines of a policy apply to whom and when, and the lists and dates that go into that. */

#include "core/policy/rights.h"
#include "core/users/lookup.h"
#include "core/users/subuid.h"
#include "tests/unit/unit.h"

#define NOW 1800000000 /* 2027-01-15 08:00 UTC */
#define UUID "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"

static struct gq_principal phd_and_staff[] = { { 50, (char *)"phd" }, { 60, (char *)"staff" } };

static struct gq_rights rights_at(const char *text, size_t groups, int64_t now)
{
	struct gq_identity alice = { { 1000, (char *)"alice" }, phd_and_staff, groups };
	struct gq_policy *policy = policy_of(text);
	struct gq_rights rights;

	gq_rights_of(&(struct gq_subject){ policy, &alice, now }, &rights);
	gq_policy_put(policy);
	return rights;
}

static struct gq_rights rights_of(const char *text, size_t groups)
{
	return rights_at(text, groups, NOW);
}

static void test_user_then_best_group_then_default(void **state)
{
	static const char text[] = "[user alice]\nprocess_mem = 1G\n"
				   "[group phd]\nuser_mem = 2G\nprocess_mem = 9G\n"
				   "[group 60]\nuser_mem = 3G\n"
				   "[default]\nuser_mem = 8G\nuser_mem_per_gpu = 4G\n"
				   "[user Alice]\nuser_mem = max\n";
	struct gq_rights rights = rights_of(text, 2);

	assert_int_equal(rights_of(text, 0).user.total.max, 8 * GQ_GIB);
	assert_int_equal(rights_of(text, 1).user.total.max, 2 * GQ_GIB);
	assert_int_equal(rights.user.total.max, 3 * GQ_GIB);
	assert_int_equal(rights.user.total.line, 7);
	assert_int_equal(rights.user.per_gpu.max, 4 * GQ_GIB);
	assert_int_equal(rights.process.total.max, GQ_GIB);
	assert_int_equal(rights.process.per_gpu.max, GQ_UNLIMITED);
	assert_int_equal(
		rights_of("[user 1000]\nuser_mem=0\n[group phd]\nuser_mem=max", 2).user.total.max,
		0);
}

static void test_containers_have_their_section_and_then_default(void **state)
{
	struct gq_policy *policy = policy_of(
		"[containers]\nuser_mem = 2G\n[default]\nuser_mem = 8G\nprocess_mem = 1G\n"
		"[user root]\nmode = off\naliases = daemon\n[group root]\nmode = off\n"
		"[user containers]\nmode = off\n"
		"[grant containers]\nprocess_mem = 5G\nuntil = 2099-01-01\n");
	struct gq_identity identity;
	struct gq_rights rights;

	assert_int_equal(gq_identity_lookup(policy, GQ_CONTAINERS_ID, &identity), 0);
	assert_string_equal(identity.user.name, "containers");
	assert_int_equal(identity.group_count, 0);
	gq_rights_of(&(struct gq_subject){ policy, &identity, NOW }, &rights);
	assert_int_equal(rights.mode, GQ_MODE_ENFORCE);
	assert_int_equal(rights.user.total.max, 2 * GQ_GIB);
	assert_int_equal(rights.process.total.max, GQ_GIB);
	assert_int_equal(rights_of("[containers]\nuser_mem = 2G", 2).user.total.max, GQ_UNLIMITED);
	gq_identity_release(&identity);
	gq_policy_put(policy);
}

/* Returns the strictest rights of alice, whose groups are not known, on a GPU of 16 GiB. */
static struct gq_rights strictest_of(const char *text, bool overdue)
{
	struct gq_identity alice = { .user.id = 1000 };
	struct gq_policy *policy = policy_of(text);
	struct gq_rights rights;

	gq_rights_strictest(&(struct gq_subject){ policy, &alice, NOW },
			    &(struct gq_doubt){ false, overdue, 16 * GQ_GIB }, &rights);
	gq_policy_put(policy);
	return rights;
}

static void test_the_strictest_rights_hold_under_any_answer(void **state)
{
	static const char text[] =
		"[default]\nmode = off\nuser_mem = 8G\n[user 1000]\nprocess_mem = 6G\n"
		"[group a]\nmode = enforce\nprocess_mem = 1G\nuser_mem_per_gpu = 5G\n"
		"allowed_gpus = 0-2\n"
		"[group b]\nuser_mem = 4G\nuser_mem_per_gpu = 25%\nallowed_gpus = 2,3\n"
		"[group c]\nuser_mem = max\nuser_gpu_count = 1\n[user bob]\nuser_mem = 2G\n"
		"[grant @d]\nuser_mem = 0\nuntil = 2020-01-01\n";
	static const char pool[] = "[group a]\ngroup_mem = 3G\n";
	struct gq_rights rights = strictest_of(text, true);

	assert_int_equal(rights.mode, GQ_MODE_ENFORCE);
	assert_int_equal(rights.user.total.max, 4 * GQ_GIB);
	assert_int_equal(rights.process.total.max, 6 * GQ_GIB);
	assert_int_equal(gq_quota_on_gpu(&rights.user, 16 * GQ_GIB).max, 4 * GQ_GIB);
	assert_true(!rights.gpus.all && rights.gpus.indices == 4);
	assert_int_equal(rights.gpu_count, 1);

	/* While there is time to wait, she may also be bob, or in a group that has no room left. */
	assert_int_equal(strictest_of(text, false).user.total.max, 2 * GQ_GIB);
	assert_int_equal(strictest_of(pool, false).user.total.max, 0);
	assert_int_equal(strictest_of(pool, true).user.total.max, 3 * GQ_GIB);
}

static void test_only_a_name_that_looks_alike_leaves_a_known_user_in_doubt(void **state)
{
	static const char *const texts[] = { "[user Alice]",       "[user alice@corp]",
					     "[user CORP\\alice]", "[group any]",
					     "[user alice]",       "[user alice2]",
					     "[user ali]",         "[default]" };
	struct gq_identity alice = { .user = { 1000, (char *)"alice" } };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		struct gq_policy *policy = policy_of(texts[i]);

		assert_int_equal(
			gq_rights_are_in_doubt(&(struct gq_subject){ policy, &alice, NOW }, true),
			i < 4);
		gq_policy_put(policy);
	}
}

static void test_subuid_ranges(void **state)
{
	char text[] = "#old:100:10\nbelow:90:15\nabove:106:5\nnone:105:0\n:100:10\nshort:100\n"
		      "word:100:ten\nminus:100:-1\nlong:100:10:1\n"
		      "wraps:4294967295:200\nhuge:100:18446744073709551615\n\n"
		      "first:105:1\r\n202312345678:100:10\n1000:96:10";
	char *rest = text;

	assert_string_equal(gq_subuid_next_owner(&rest, 105), "first");
	assert_string_equal(gq_subuid_next_owner(&rest, 105), "202312345678");
	assert_string_equal(gq_subuid_next_owner(&rest, 105), "1000");
	assert_null(gq_subuid_next_owner(&rest, 105));
}

static void test_the_more_generous_of_percentage_and_size_depends_on_the_gpu(void **state)
{
	struct gq_quota quota = rights_of("[group phd]\nuser_mem_per_gpu = 50%\n"
					  "[group staff]\nuser_mem_per_gpu = 20G\n",
					  2)
					.user;

	assert_int_equal(gq_quota_on_gpu(&quota, 24 * GQ_GIB).max, 20 * GQ_GIB);
	assert_int_equal(gq_quota_on_gpu(&quota, 24 * GQ_GIB).line, 4);
	assert_int_equal(gq_quota_on_gpu(&quota, 80 * GQ_GIB).max, 40 * GQ_GIB);
	assert_int_equal(gq_quota_on_gpu(&quota, 80 * GQ_GIB).line, 2);
}

static void test_a_grant_comes_first_until_its_last_second(void **state)
{
	static const char text[] =
		"[user alice]\nuser_mem = 1G\nprocess_mem = 5G\n"
		"[grant @phd]\nuser_mem = 3G\nuntil = 2027-01-15 08:01Z\n"
		"[grant alice]\nuser_mem = 2G\nuntil = 2027-01-15 09:00:01 +01:00\n";

	assert_int_equal(rights_at(text, 1, NOW).user.total.max, 2 * GQ_GIB);
	assert_int_equal(rights_at(text, 1, NOW).grant_until, NOW + 1);
	assert_int_equal(rights_at(text, 1, NOW).process.total.max, 5 * GQ_GIB);
	assert_int_equal(rights_at(text, 1, NOW + 1).user.total.max, 3 * GQ_GIB);
	assert_int_equal(rights_at(text, 0, NOW + 1).user.total.max, GQ_GIB);
	assert_int_equal(rights_at(text, 1, NOW + 60).user.total.max, GQ_GIB);
	assert_int_equal(rights_at(text, 1, NOW + 60).grant_until, 0);
}

static void test_groups_unite_their_gpus_and_take_the_mildest_word(void **state)
{
	static const char text[] =
		"[default]\nallowed_gpus = 7\nuser_gpu_count = 9\nmode = off\n"
		"[group phd]\nallowed_gpus = 0-1\nuser_gpu_count = 2\nmode = enforce\n"
		"unified_memory = deny\n"
		"[group staff]\nallowed_gpus = 4," UUID "\nuser_gpu_count = 3\nmode = watch\n"
		"unified_memory = charge\n";
	struct gq_rights one = rights_of(text, 1), both = rights_of(text, 2),
			 none = rights_of(text, 0);

	assert_true(one.gpus.indices == 3 && gq_rights_are_pinned(&one));
	assert_int_equal(one.unified, GQ_UNIFIED_DENY);
	assert_true(both.gpus.indices == 0x13 && both.gpus.uuid_count == 1 &&
		    !gq_rights_are_pinned(&both));
	assert_int_equal(both.gpu_count, 3);
	assert_int_equal(both.mode, GQ_MODE_WATCH);
	assert_int_equal(both.unified, GQ_UNIFIED_CHARGE);
	assert_true(none.gpus.all && none.gpu_count == GQ_UNLIMITED);

	assert_int_equal(rights_of("[global]\nenforce=no\n[user alice]\nmode=enforce", 0).mode,
			 GQ_MODE_WATCH);
	assert_int_equal(rights_of("[global]\nenforce=no\n[user alice]\nmode=off", 0).mode,
			 GQ_MODE_OFF);
}

static void test_an_open_range_has_whatever_the_machine_has(void **state)
{
	struct gq_inventory inventory = { .count = 4 };
	struct gq_gpu_set set;

	gq_gpu_set_parse("0,2-", &set, NULL);
	assert_int_equal(gq_gpu_set_check(&set, &inventory, NULL), 0);
	assert_true(gq_gpu_set_resolve(&set, &inventory) == 0xd);
	gq_gpu_set_parse("4-", &set, NULL);
	assert_int_equal(gq_gpu_set_check(&set, &inventory, NULL), 0);
	assert_true(!set.all && !gq_gpu_set_resolve(&set, &inventory));
	gq_gpu_set_parse("5,7-", &set, NULL);
	assert_true(gq_gpu_set_check(&set, &inventory, NULL) < 0);
	gq_gpu_set_parse("2-127", &set, NULL);
	assert_true(gq_gpu_set_check(&set, &inventory, NULL) < 0);
}

static void test_a_summed_percentage_is_of_the_machine(void **state)
{
	static const struct {
		uint64_t memory, max;
		unsigned int line, sources;
	} cases[] = { { 400 * GQ_GIB, 100 * GQ_GIB, 2, 1 },
		      { 32 * GQ_GIB, 20 * GQ_GIB, 5, 1 },
		      { 0, 20 * GQ_GIB, 5, 2 } };
	struct gq_policy *policy =
		policy_of("[group phd]\nuser_mem = 25%\ngroup_mem = 50%\n"
			  "[group staff]\nuser_mem = 20G\nprocess_mem = 12.5%\n");
	struct gq_identity alice = { { 1000, (char *)"alice" }, phd_and_staff, 2 };
	struct gq_subject subject = { policy, &alice, NOW };
	struct gq_rights rights;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		policy->memory = cases[i].memory;
		gq_rights_of(&subject, &rights);
		assert_int_equal(rights.user.total.max, cases[i].max);
		assert_int_equal(rights.user.total.line, cases[i].line);
		assert_int_equal(rights.user.share_ppm, 0);
		assert_int_equal(rights.process.total.max, cases[i].memory / 8);
		assert_int_equal(gq_quota_of_group(&subject, phd_and_staff).total.max,
				 cases[i].memory / 2);
		assert_int_equal(gq_sources_of(&subject, GQ_KEY_USER_MEM).count, cases[i].sources);
	}
	gq_policy_put(policy);
}

static void test_gpu_lists_as_people_write_them(void **state)
{
	static const char *const cases[][2] = {
		{ "2, 3", "2,3" },
		{ "3 2", "2,3" },
		{ "1 - 4,0,", "0-4" },
		{ "ALL", "all" },
		{ "None", "none" },
		{ "127", "127" },
		{ "2-", "2-" },
		{ "0-", "0-" },
		{ "127-", "127-" },
		{ "5 - , 0, 4, 9-", "0,4-" },
		{ "2- " UUID, "2-," UUID },
		{ "gpu-8932F937-d72c-4106-c12f-20bd9faed9f6, 1," UUID, "1," UUID },
	};
	static const char *const wrong[] = { "",         "-1",    "3-1", "128", "1-99999999999",
					     "1,,2",     "0,all", "1.5", "2x",  "GPU-8932f937",
					     (UUID "0"), "MIG-1", "-",   "1--", "1-x",
					     "128-",     "1-GPU" };
	struct gq_gpu_set set;
	struct gq_error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char buf[GQ_SET_TEXT_SIZE];
		struct gq_text text = gq_text_on(buf, sizeof(buf));

		assert_int_equal(gq_gpu_set_parse(cases[i][0], &set, &error), 0);
		gq_gpu_set_print(&set, &text);
		assert_string_equal(buf, cases[i][1]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		assert_true(gq_gpu_set_parse(wrong[i], &set, &error) < 0);
}

UNIT_MAIN(cmocka_unit_test(test_user_then_best_group_then_default),
	  cmocka_unit_test(test_containers_have_their_section_and_then_default),
	  cmocka_unit_test(test_the_strictest_rights_hold_under_any_answer),
	  cmocka_unit_test(test_only_a_name_that_looks_alike_leaves_a_known_user_in_doubt),
	  cmocka_unit_test(test_subuid_ranges),
	  cmocka_unit_test(test_the_more_generous_of_percentage_and_size_depends_on_the_gpu),
	  cmocka_unit_test(test_a_grant_comes_first_until_its_last_second),
	  cmocka_unit_test(test_groups_unite_their_gpus_and_take_the_mildest_word),
	  cmocka_unit_test(test_an_open_range_has_whatever_the_machine_has),
	  cmocka_unit_test(test_a_summed_percentage_is_of_the_machine),
	  cmocka_unit_test(test_gpu_lists_as_people_write_them))
