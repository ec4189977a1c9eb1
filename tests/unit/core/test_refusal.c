/* SPDX-License-Identifier: MIT */
/* The messages that tell a user why they did not get memory, each compared in full. */
#include "core/protocol/refusal.h"
#include "tests/unit/unit.h"

static char message[1024];

/* Empties @message, and returns a text that writes to it. */
static struct gq_text *fresh(void)
{
	static struct gq_text text;

	text = gq_text_on(message, sizeof(message));
	return &text;
}

/* A request for 2 GiB on GPU 1, while 7 GiB of a limit of 8 GiB are in use. */
static struct gq_refusal refusal_by(enum gq_scope scope, const char *name)
{
	return (struct gq_refusal){ .requested = 2 * GQ_GIB,
				    .index = 1,
				    .ordinal = 1,
				    .limit = { 8 * GQ_GIB, 12, scope, false },
				    .name = name,
				    .policy = "/etc/gpuquota/policy.ini",
				    .used = 7 * GQ_GIB,
				    .own = 3 * GQ_GIB };
}

static const char *printed(const struct gq_refusal *refusal)
{
	gq_refusal_print(refusal, fresh());
	return message;
}

static const char *start_printed(struct gq_refusal refusal)
{
	gq_refusal_print_start(&refusal, fresh());
	return message;
}

static struct gq_holder *holder_add(struct gq_refusal *refusal, int pid, uint64_t mib)
{
	struct gq_holder *holder = &refusal->holders[refusal->holder_count++];

	*holder = (struct gq_holder){ .pid = pid, .bytes = mib * GQ_MIB, .command = "python" };
	return holder;
}

#define START "refused 2.0 GiB on GPU 1: "
#define NAME_ANOTHER \
	"  name another in CUDA_VISIBLE_DEVICES, or unset that and let 'gpuquota run --gpus 1' pick one\n"
#define FREE_SOME "  free some, or see 'gpuquota why'\n"
#define CONTACT "  for more: ops@example.org\n"
#define NO_SMALLER "; a smaller batch will not help\n"

static void test_the_start_names_the_request_and_the_gpu(void **state)
{
	assert_string_equal(start_printed((struct gq_refusal){ .requested = 512 }),
			    "refused 512 B on GPU 0: ");
	assert_string_equal(start_printed((struct gq_refusal){ .requested = GQ_MIB, .index = 3 }),
			    "refused 1 MiB on GPU 3 (cuda:0): ");
	assert_string_equal(start_printed((struct gq_refusal){ .index = -1, .ordinal = 2 }),
			    "refused 0 B on cuda:2: ");
	assert_string_equal(start_printed((struct gq_refusal){ .requested = UINT64_MAX }),
			    "refused 16384.0 PiB on GPU 0: ");
	assert_string_equal(
		start_printed((struct gq_refusal){ .requested = 2 * GQ_GIB, .taken = GQ_GIB }),
		"refused more than 1.0 GiB on GPU 0: ");
	assert_string_equal(start_printed((struct gq_refusal){ .for_context = true }),
			    "refused a new context on GPU 0: ");
	assert_string_equal(start_printed((struct gq_refusal){ .requested = 400 * GQ_MIB,
							       .for_context = true }),
			    "refused 400 MiB for a new context on GPU 0: ");
}

static void test_each_limit_is_named_with_its_source(void **state)
{
	static const struct {
		enum gq_scope scope;
		bool per_gpu;
		const char *name, *who, *source;
	} cases[] = {
		{ GQ_SCOPE_PROCESS, false, NULL, "this process", "process_mem, policy.ini:12" },
		{ GQ_SCOPE_PROCESS, true, NULL, "this process",
		  "process_mem_per_gpu, policy.ini:12" },
		{ GQ_SCOPE_USER, false, "ann", "user ann", "user_mem, policy.ini:12" },
		{ GQ_SCOPE_USER, true, "ann", "user ann", "user_mem_per_gpu, policy.ini:12" },
		{ GQ_SCOPE_GROUP, false, "phd", "group phd", "group_mem, policy.ini:12" },
		{ GQ_SCOPE_GROUP, true, "phd", "group phd", "group_mem_per_gpu, policy.ini:12" },
		{ GQ_SCOPE_JOB, false, "5", "job 5", "gpuquota run --mem" },
		{ GQ_SCOPE_JOB, true, "5", "job 5", "gpuquota run --mem-per-gpu" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_refusal refusal = refusal_by(cases[i].scope, cases[i].name);
		char expected[sizeof(message)];

		refusal.limit.per_gpu = cases[i].per_gpu;
		refusal.contact = "ops@example.org";
		/* The user chose a job's limit, so the contact is left out. */
		gq_format(expected, sizeof(expected),
			  START "%s holds 7.0 GiB of 8.0 GiB (%s)\n" FREE_SOME "%s", cases[i].who,
			  cases[i].source, cases[i].scope == GQ_SCOPE_JOB ? "" : CONTACT);
		assert_string_equal(printed(&refusal), expected);
	}
}

static void test_freeing_is_advised_only_if_it_can_help(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");

	refusal.requested = 8 * GQ_GIB;
	assert_string_equal(
		printed(&refusal),
		"refused 8.0 GiB on GPU 1: "
		"user ann holds 7.0 GiB of 8.0 GiB (user_mem, policy.ini:12)\n" FREE_SOME);
	refusal.requested++;
	assert_string_equal(
		printed(&refusal),
		"refused 8589934593 B on GPU 1: "
		"user ann holds 7.0 GiB of 8.0 GiB (user_mem, policy.ini:12)\n"
		"  this one request is more than the whole limit; see 'gpuquota why'\n");
}

static void test_three_holders_are_listed_and_the_rest_counted(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_GROUP, "phd");

	refusal.overhead = 400 * GQ_MIB;
	refusal.booked = GQ_GIB;
	holder_add(&refusal, 12, 900)->user = "bob";
	holder_add(&refusal, 11, 500)->stopped = true;
	holder_add(&refusal, 13, 500)->idle_ms = INT64_C(3) * 3600000;
	refusal.holder_count += 2;
	assert_string_equal(printed(&refusal), START
			    "group phd holds 7.0 GiB of 8.0 GiB (group_mem, policy.ini:12)\n"
			    "  this process 3.0 GiB (400 MiB of it context and code); "
			    "1.0 GiB booked and not yet used; pid 12 (python, bob) 900 MiB; "
			    "pid 11 (python, stopped) 500 MiB; pid 13 (python, idle 3 h) 500 MiB; "
			    "and 2 more\n" FREE_SOME);
}

static void test_containers_without_an_owner_are_told_how_to_get_one(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "containers");

	refusal.containers = true;
	assert_string_equal(printed(&refusal),
			    START "containers with no owner together hold 7.0 GiB of 8.0 GiB "
				  "(user_mem, policy.ini:12)\n" FREE_SOME
				  "  under 'gpuquota docker run' or 'gpuquota podman run', "
				  "your own limits apply instead\n");
}

static void test_bookings_and_claims_say_who_is_in_the_way(void **state)
{
	struct gq_refusal booked = refusal_by(GQ_SCOPE_GPU, NULL);
	struct gq_refusal claimed = refusal_by(GQ_SCOPE_CLAIM, "job 5 of bob");

	booked.booked = 4 * GQ_GIB;
	assert_string_equal(
		printed(&booked),
		START "other jobs have booked 4.0 GiB of what is free, "
		      "which leaves 1.0 GiB (booked)\n"
		      "  see 'gpuquota jobs'; 'gpuquota run --mem SIZE --wait' queues for room\n");
	assert_string_equal(printed(&claimed), START
			    "you are borrowing it, and job 5 of bob is waiting for it (claimed)\n"
			    "  until then, this process cannot grow past its peak of 8.0 GiB\n");
	claimed.limit.max = 0;
	assert_string_equal(printed(&claimed), START
			    "you are borrowing it, and job 5 of bob is waiting for it (claimed)\n"
			    "  until then, you can start nothing new there\n");
}

static void test_a_slurm_job_is_told_about_shards(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_JOB, "slurm-42");

	assert_string_equal(
		printed(&refusal),
		START "Slurm job 42 holds 7.0 GiB of 8.0 GiB (its shards, --gres=shard)\n" FREE_SOME
		      "  for more: ask Slurm for more shards, with --gres=shard:N\n");

	/* A user may have a name that looks like a Slurm job's. */
	refusal.limit.scope = GQ_SCOPE_USER;
	assert_string_equal(
		printed(&refusal), START
		"user slurm-42 holds 7.0 GiB of 8.0 GiB (user_mem, policy.ini:12)\n" FREE_SOME);

	refusal = refusal_by(GQ_SCOPE_GPU, NULL);
	refusal.in_slurm = true;
	refusal.booked = 4 * GQ_GIB;
	refusal.used = 9 * GQ_GIB;
	assert_string_equal(printed(&refusal),
			    START "other jobs have booked 4.0 GiB of what is free, "
				  "which leaves 0 B (booked)\n"
				  "  see 'gpuquota jobs'; Slurm's --gres=shard:N books room\n");
}

static void test_without_the_daemon_nobody_is_sent_to_why(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, NULL);

	refusal.daemon_down = refusal.cap_is_slurms = true;
	refusal.policy = "";
	refusal.limit.line = 0;
	assert_string_equal(printed(&refusal),
			    START "this process holds 7.0 GiB of 8.0 GiB (user_mem, policy)\n"
				  "  free some\n");

	refusal.limit.scope = GQ_SCOPE_JOB;
	refusal.limit.max = GQ_GIB;
	refusal.used = 0;
	assert_string_equal(printed(&refusal),
			    START "this process holds 0 B of 1.0 GiB "
				  "(its Slurm job's shards, --gres=shard)\n"
				  "  this one request is more than the whole limit\n");

	gq_refusal_print_full(&refusal, -1, 0, fresh());
	assert_string_equal(message, "GPU 1 is full (not your quota): asked for 2.0 GiB\n");
}

static void test_a_full_gpu_lists_its_users_and_offers_another(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_GPU, NULL);

	holder_add(&refusal, 11, 3072)->user = "bob";
	holder_add(&refusal, 10, 600);
	gq_refusal_print_full(&refusal, 0, 20 * GQ_GIB, fresh());
	assert_string_equal(message,
			    "GPU 1 is full (not your quota): asked for 2.0 GiB, 1.0 GiB free\n"
			    "  this process 3.0 GiB; bob 3.0 GiB (pid 11, python); "
			    "pid 10 (python) 600 MiB; GPU 0 has 20.0 GiB free\n"
			    "  see 'gpuquota why'\n");
}

static void test_a_request_that_seemed_to_fit_is_not_called_full(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_GPU, NULL);

	refusal.requested = GQ_GIB;
	gq_refusal_print_full(&refusal, -1, 0, fresh());
	assert_string_equal(message, "GPU 1 is out of memory, says the driver (not your quota): "
				     "asked for 1.0 GiB, 1.0 GiB seemed free\n"
				     "  this process 3.0 GiB\n  see 'gpuquota why'\n");

	/* The size of a context is only a guess. */
	refusal.for_context = true;
	gq_refusal_print_full(&refusal, -1, 0, fresh());
	assert_string_equal(
		message, "GPU 1 is full (not your quota): asked for a new context, 1.0 GiB free\n"
			 "  this process 3.0 GiB\n  see 'gpuquota why'\n");
}

static void test_a_forbidden_gpu_is_explained_by_its_rule(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");
	struct gq_gpu_set allowed = { .indices = 0x1c }, none = { 0 };

	refusal.contact = "ops@example.org";
	gq_refusal_print_not_allowed(&refusal, &allowed, fresh());
	assert_string_equal(
		message,
		"GPU 1 is not allowed for ann (allowed_gpus = 2-4, policy.ini:12)" NO_SMALLER
		"  'gpuquota env' prints the CUDA_VISIBLE_DEVICES to use\n" CONTACT);
	gq_refusal_print_not_allowed(&refusal, &none, fresh());
	assert_string_equal(message, "GPU 1 is not allowed for ann "
				     "(allowed_gpus = none, policy.ini:12)" NO_SMALLER CONTACT);
	gq_refusal_print_owned(&refusal, "bob,@lab", fresh());
	assert_string_equal(message,
			    "GPU 1 belongs to others, and is not lent "
			    "(owner = bob,@lab, policy.ini:12)" NO_SMALLER NAME_ANOTHER CONTACT);

	/* While the daemon is down, the shim knows neither the user's name nor the values. */
	refusal = refusal_by(GQ_SCOPE_USER, NULL);
	gq_refusal_print_not_allowed(&refusal, NULL, fresh());
	assert_string_equal(
		message, "GPU 1 is not allowed for you (allowed_gpus, policy.ini:12)" NO_SMALLER);
	gq_refusal_print_owned(&refusal, NULL, fresh());
	assert_string_equal(
		message,
		"GPU 1 belongs to others, and is not lent (owner, policy.ini:12)" NO_SMALLER
			NAME_ANOTHER);
}

static void test_one_gpu_too_many_lists_those_in_use(void **state)
{
	static const struct {
		unsigned int max, in_use;
		const char *expected;
	} cases[] = {
		{ 0, 0x0,
		  "GPU 1 is one GPU too many for ann (user_gpu_count = 0, policy.ini:12)" NO_SMALLER },
		{ 1, 0x4,
		  "GPU 1 is one GPU too many for ann (user_gpu_count = 1, policy.ini:12)" NO_SMALLER
		  "  you are on GPU 2; work there, or see 'gpuquota status' for what to end\n" },
		{ 2, 0x5,
		  "GPU 1 is one GPU too many for ann (user_gpu_count = 2, policy.ini:12)" NO_SMALLER
		  "  you are on GPUs 0,2; work there, or see 'gpuquota status' for what to end\n" },
	};
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		refusal.limit.max = cases[i].max;
		gq_refusal_print_gpu_count(&refusal, cases[i].in_use, fresh());
		assert_string_equal(message, cases[i].expected);
	}
}

static void test_failures_that_are_not_about_a_size(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");

	refusal.contact = "ops@example.org";
	gq_refusal_print_managed(&refusal, fresh());
	assert_string_equal(
		message,
		START "managed memory is not allowed for ann "
		      "(unified_memory = deny, policy.ini:12)\n"
		      "  a smaller batch will not help; allocate plain device memory\n" CONTACT);
	gq_refusal_print_no_policy(&refusal, "p.ini:2: unknown key 'x'", fresh());
	assert_string_equal(
		message,
		START "there is no usable policy\n  p.ini:2: unknown key 'x'\n"
		      "  a smaller batch will not help; mend the file, see 'gpuquota check'\n");
	gq_refusal_print_unasked(&refusal, fresh());
	assert_string_equal(message,
			    "PyTorch gave up on GPU 1 without asking the driver: "
			    "it needs more than the 8.0 GiB that you may use there, "
			    "or than a fraction that the program has set\n  see 'gpuquota why'\n");
}

static void test_a_message_is_cut_to_fit_its_buffer(void **state)
{
	static const char whole[] =
		START "user ann holds 7.0 GiB of 8.0 GiB (user_mem, policy.ini:12)\n" FREE_SOME;
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");

	for (size_t size = 1; size <= sizeof(whole); size++) {
		struct gq_text text;

		memset(message, '#', sizeof(message));
		text = gq_text_on(message, size);
		gq_refusal_print(&refusal, &text);
		assert_int_equal(text.len, size - 1);
		assert_memory_equal(message, whole, size - 1);
		assert_memory_equal(message + size - 1, "\0#", 2);
	}
}

static void test_a_long_rule_or_file_name_is_cut_and_the_advice_stays(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");
	char owners[300], policy[300], expected[sizeof(message)];

	gq_format(owners, sizeof(owners), "%0250d", 0);
	gq_format(policy, sizeof(policy), "/etc/\033%0250d", 0);
	refusal.policy = policy;
	gq_refusal_print_owned(&refusal, owners, fresh());
	gq_format(expected, sizeof(expected),
		  "GPU 1 belongs to others, and is not lent (owner = %0151d, ?%0126d:12)" NO_SMALLER
			  NAME_ANOTHER,
		  0, 0);
	assert_string_equal(message, expected);
}

/* Returns the size that stands after @lead in @message, as a reader would take it. */
static long double size_after(const char *lead)
{
	static const char units[] = "BKMGT";
	const char *at = strstr(message, lead);
	long double size;
	char *end;

	assert_non_null(at);
	size = strtold(at + strlen(lead), &end);
	assert_int_equal(*end, ' ');
	return size * (UINT64_C(1) << 10 * (strchr(units, end[1]) - units));
}

/* Returns a size of any magnitude below 2^@bits. */
static uint64_t random_size(uint64_t *seed, unsigned int bits)
{
	return 1 + random_below(seed, UINT64_C(1) << random_below(seed, bits));
}

/* Fails unless @more is above @less by more than the error of reading a tenth into binary. */
static void assert_above(long double more, long double less)
{
	if (more < less + 0.05L)
		fail_msg("it contradicts itself: %s", message);
}

static void test_no_refusal_shows_figures_that_would_fit(void **state)
{
	uint64_t seed = 16;

	for (int i = 0; i < 20000; i++) {
		struct gq_refusal refusal = refusal_by(GQ_SCOPE_USER, "ann");
		uint64_t max = i % 2 ? random_size(&seed, 42) : (1 + i % 80) * GQ_GIB;
		uint64_t total = max + random_size(&seed, 30);
		uint64_t small = min_u64(random_size(&seed, 42), total - 1);

		refusal.limit.max = max;
		refusal.requested = i % 3 ? max_u64(small, 1) : total - small;
		refusal.used = total - refusal.requested;
		printed(&refusal);
		assert_above(size_after("refused ") + size_after(" holds "), size_after("B of "));
		if (refusal.used > max)
			assert_above(size_after(" holds "), size_after("B of "));
		if (strstr(message, "more than the whole limit"))
			assert_above(size_after("refused "), size_after("B of "));

		refusal.limit.scope = GQ_SCOPE_GPU;
		printed(&refusal);
		assert_above(size_after("refused "), size_after("leaves "));
		gq_refusal_print_full(&refusal, 2, refusal.requested, fresh());
		assert_above(size_after("asked for "), size_after("B, "));
		assert_true(size_after("GPU 2 has ") >= size_after("asked for "));
	}
}

static void test_figures_get_only_as_fine_as_they_must(void **state)
{
	struct gq_refusal refusal = refusal_by(GQ_SCOPE_GPU, NULL);

	refusal.used = 6 * GQ_GIB + 2 * GQ_MIB;
	gq_refusal_print_full(&refusal, -1, 0, fresh());
	assert_contains(message, "asked for 2048 MiB, 2046 MiB free");
	refusal.used = 6 * GQ_GIB + 200 * GQ_MIB;
	gq_refusal_print_full(&refusal, -1, 0, fresh());
	assert_contains(message, "asked for 2.0 GiB, 1.8 GiB free");
}

UNIT_MAIN(cmocka_unit_test(test_no_refusal_shows_figures_that_would_fit),
	  cmocka_unit_test(test_figures_get_only_as_fine_as_they_must),
	  cmocka_unit_test(test_the_start_names_the_request_and_the_gpu),
	  cmocka_unit_test(test_each_limit_is_named_with_its_source),
	  cmocka_unit_test(test_freeing_is_advised_only_if_it_can_help),
	  cmocka_unit_test(test_three_holders_are_listed_and_the_rest_counted),
	  cmocka_unit_test(test_containers_without_an_owner_are_told_how_to_get_one),
	  cmocka_unit_test(test_bookings_and_claims_say_who_is_in_the_way),
	  cmocka_unit_test(test_a_slurm_job_is_told_about_shards),
	  cmocka_unit_test(test_without_the_daemon_nobody_is_sent_to_why),
	  cmocka_unit_test(test_a_full_gpu_lists_its_users_and_offers_another),
	  cmocka_unit_test(test_a_request_that_seemed_to_fit_is_not_called_full),
	  cmocka_unit_test(test_a_forbidden_gpu_is_explained_by_its_rule),
	  cmocka_unit_test(test_one_gpu_too_many_lists_those_in_use),
	  cmocka_unit_test(test_failures_that_are_not_about_a_size),
	  cmocka_unit_test(test_a_message_is_cut_to_fit_its_buffer),
	  cmocka_unit_test(test_a_long_rule_or_file_name_is_cut_and_the_advice_stays))
