/* SPDX-License-Identifier: MIT */
/* The [gpu] sections, and the keys weight and grace. */
#include <errno.h>

#include "core/policy/gpu_rules.h"
#include "core/policy/parse.h"
#include "core/policy/rights.h"
#include "tests/unit/unit.h"

#define UUID "GPU-11111111-1111-1111-1111-111111111111"

static struct gq_principal groups[] = { { 50, (char[]){ "vision" } } };
static const struct gq_identity ann = { { 1000, (char[]){ "ann" } }, groups, 1 };
static const struct gq_identity nameless = { { 1001, NULL }, NULL, 0 };
static const struct gq_uuid other;

static void assert_refused(const char *text, const char *part)
{
	struct gq_policy *policy = NULL;
	struct gq_error error;

	assert_true(gq_policy_parse("p.ini", text, strlen(text), &policy, &error) < 0);
	assert_contains(error.text, part);
}

static void test_a_list_of_gpus_has_one_normal_form(void **state)
{
	struct gq_policy *policy = policy_of("[gpu 2, 0,1]\nlend = yes\n[gpu 0-2]\nowner = ann\n"
					     "[gpu all]\nfair_share = yes\nreclaim = terminate\n");
	struct gq_gpu_rules in = gq_gpu_rules_of(policy, 2, &other);
	struct gq_gpu_rules out = gq_gpu_rules_of(policy, 3, &other);

	assert_int_equal(policy->count, 2);
	assert_non_null(gq_policy_section(policy, GQ_SECTION_GPU, "0-2"));
	assert_true(in.owner && in.lend && in.fair_share && in.terminate);
	assert_true(!out.owner && !out.lend && out.fair_share);
	assert_false(gq_gpu_rules_of(NULL, 0, &other).fair_share);
	gq_policy_put(policy);
}

static void test_owners_go_by_name_id_or_group(void **state)
{
	struct gq_policy *policy =
		policy_of("[gpu 0]\nowner = bob, ann\n[gpu 1]\nowner = @vision\n"
			  "[gpu 2]\nowner = @50\n[gpu 3]\nowner = 1001, vision, @ann, 50\n");

	for (int gpu = 0; gpu < 4; gpu++) {
		struct gq_gpu_rules rules = gq_gpu_rules_of(policy, gpu, &other);

		assert_int_equal(gq_gpu_is_owned_by(&rules, &ann), gpu < 3);
		assert_int_equal(gq_gpu_is_owned_by(&rules, &nameless), gpu == 3);
	}
	gq_policy_put(policy);
}

static void test_a_key_is_given_once_for_a_gpu(void **state)
{
	struct gq_policy *policy = policy_of("[gpu " UUID "]\nlend = yes\n[gpu 0]\nlend = no\n");
	struct gq_inventory inventory = { .count = 1 };
	struct gq_error error;

	assert_refused("[gpu 0-2]\nlend = yes\n[gpu 2,3]\nlend = no\n", "given twice");
	assert_refused("[gpu 2-]\nowner = a\n[gpu 9]\nowner = b\n", "given twice");

	/* Only the inventory can show that the UUID and the index are the same GPU. */
	assert_int_equal(gq_section_clash(policy, policy->gpu_sections, &inventory, &error), 0);
	memset(&inventory.uuids[0], 0x11, sizeof(inventory.uuids[0]));
	assert_int_equal(gq_section_clash(policy, policy->gpu_sections, &inventory, &error),
			 -EEXIST);
	assert_true(gq_gpu_rules_of(policy, 0, &inventory.uuids[0]).lend);
	gq_policy_put(policy);
}

static void test_all_gives_way_to_a_list_in_any_order(void **state)
{
	static const char *const texts[] = {
		"[gpu all]\nlend = yes\n[gpu 2-]\nlend = no\n",
		"[gpu 2-]\nlend = no\n[gpu all]\nlend = yes\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		struct gq_policy *policy = policy_of(texts[i]);

		for (int gpu = 0; gpu < GQ_GPUS_MAX; gpu++)
			assert_int_equal(gq_gpu_rules_of(policy, gpu, &other).lend, gpu < 2);
		gq_policy_put(policy);
	}
}

static void test_weight_and_grace(void **state)
{
	struct gq_policy *policy = policy_of("[global]\ngrace = 90s\n[group vision]\nweight = 3\n");
	struct gq_rights rights;

	gq_rights_of(&(struct gq_subject){ policy, &ann, 0 }, &rights);
	assert_int_equal(rights.weight, 3);
	gq_rights_of(&(struct gq_subject){ policy, &nameless, 0 }, &rights);
	assert_int_equal(rights.weight, 100);
	assert_int_equal(gq_policy_grace_ms(policy), 90000);
	assert_int_equal(gq_policy_grace_ms(NULL), 300000);
	assert_refused("[default]\nweight = 0\n", "from 1 to");
	assert_refused("[default]\nweight = max\n", "from 1 to");
	assert_refused("[gpu 0]\nreclaim = kill\n", "wait or terminate");
	assert_refused("[gpu]\nlend = yes\n", "p.ini:1");
	gq_policy_put(policy);
}

UNIT_MAIN(cmocka_unit_test(test_a_list_of_gpus_has_one_normal_form),
	  cmocka_unit_test(test_owners_go_by_name_id_or_group),
	  cmocka_unit_test(test_a_key_is_given_once_for_a_gpu),
	  cmocka_unit_test(test_all_gives_way_to_a_list_in_any_order),
	  cmocka_unit_test(test_weight_and_grace))
