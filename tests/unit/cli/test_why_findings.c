/* SPDX-License-Identifier: MIT */
/* The findings of "gpuquota why": each kind, their order, and healthy records that get none. */
#include "tests/unit/cli/cli_unit.h"

#include "ctl/cli/findings/advice.h"
#include "ctl/cli/findings/diagnose.h"

#define G GQ_GIB
#define M GQ_MIB
#define LIMIT (16 * G)
#define SLOTS 64

static struct record record;
static struct findings findings;

/* Sets the level of the trace from the slot @first to the end. A slot lasts one second. */
static void level_from(size_t first, uint64_t level)
{
	for (size_t i = first; i < SLOTS; i++)
		record.trace.slots[i] = (struct gq_trace_slot){ level, level, 0 };
	record.trace.level = level;
}

/* Makes the trace climb by @step every @every slots, to end at @top. */
static void climb(uint64_t top, uint64_t step, size_t every)
{
	for (size_t i = 0; i < SLOTS; i += every)
		level_from(i, top - step * ((SLOTS - 1 - i) / every));
}

/* Starts a record of a running process that has always held @bytes on GPU 0. GPU 1 has no room. */
static void healthy(uint64_t bytes)
{
	record = (struct record){
		.outcome = "running",
		.running = true,
		.self = { .user = "alice",
			  .command = "python",
			  .bytes = bytes,
			  .pid = 100,
			  .same_user = true },
		.gpus = { { 0, LIMIT, LIMIT, .current = bytes, .peak = bytes },
			  { 1, LIMIT, LIMIT } },
		.gpu_count = 2,
		.trace = { .step_ms = 1000, .count = SLOTS },
	};
	level_from(0, bytes);
}

/* Starts a record of a lone process that soon failed to add @requested to its @bytes. */
static void failed(uint64_t bytes, uint64_t requested)
{
	healthy(bytes);
	record.trace.count = 2;
	record.cause = "gpu_full";
	record.failures = record.failed_gpus = 1;
	record.requested = requested;
	record.has_limit = true;
	record.limit = (struct record_limit){ LIMIT, bytes, .per_gpu = true, .is_capacity = true };
}

static void trained_with_pytorch(void)
{
	record.self.framework = GQ_PYTORCH;
	record.self.allocator = GQ_ALLOCATOR_NATIVE;
	record.trace.count = SLOTS;
	record.trained = true;
	record.trained_ms = SLOTS * 1000 - 4000;
}

/* Adds a holder. Their pids count from 201. */
static void holder_add(struct record_holder holder)
{
	holder.user = holder.same_user ? "alice" : "bob";
	holder.command = holder.command ?: "python";
	holder.pid = 201 + (int)record.holder_count;
	record.holders[record.holder_count++] = holder;
	record.limit.used += holder.bytes;
}

#define HOLDER(...) holder_add((struct record_holder){ __VA_ARGS__ })

/* Returns the kinds of the record's findings, in their order. */
static const char *kinds(void)
{
	static char buf[256];
	struct gq_text text = gq_text_on(buf, sizeof(buf));

	diagnose(&record, &findings);
	for (size_t i = 0; i < findings.count; i++)
		gq_text_add(&text, "%s%s", i ? " " : "", findings.list[i].kind);
	return buf;
}

static void test_own_size(void **state)
{
	failed(14 * G, 4 * G);
	assert_string_equal(kinds(), "own_size");
	assert_contains(findings.list[0].text,
			"at least 18.0 GiB of 16.0 GiB, and this one request was 2.0 GiB short");

	record.self.framework = GQ_PYTORCH;
	assert_string_equal(kinds(), "own_size");
	assert_contains(findings.list[0].text, "How much it needs in all is not known");
}

static void test_too_large(void **state)
{
	failed(G, LIMIT + 1);
	assert_string_equal(kinds(), "too_large");
	failed(G, LIMIT);
	assert_string_equal(kinds(), "own_size");

	failed(5 * G, 12 * G);
	record.in_pieces = true;
	assert_string_equal(kinds(), "too_large");
}

static void test_a_limit_with_no_room_beside_the_context(void **state)
{
	failed(0, 300 * M);
	record.for_context = true;
	record.contact = "ops@example.org";
	record.limit = (struct record_limit){ .max = 200 * M };
	assert_string_equal(kinds(), "too_large");
	assert_contains(findings.list[0].advice,
			"Ask the administrator. For a higher limit: ops@example.org");
}

static void test_a_refusal_by_pytorch_itself(void **state)
{
	healthy(G);
	record.cause = "framework";
	record.self.framework = GQ_PYTORCH;
	record.self.allocator = GQ_ALLOCATOR_EXPANDABLE;
	assert_string_equal(kinds(), "too_large");
	record.self.allocator = GQ_ALLOCATOR_NATIVE;
	assert_string_equal(kinds(), "own_size");
}

static void test_growth(void **state)
{
	healthy(8 * G);
	climb(8 * G, 100 * M, 1);
	assert_string_equal(kinds(), "growth");
	assert_contains(findings.list[0].text, "about 100 MiB a second");

	failed(LIMIT - 100 * M, 200 * M);
	trained_with_pytorch();
	climb(LIMIT - 100 * M, 200 * M, 8);
	assert_string_equal(kinds(), "growth");
}

static void test_a_leak_that_the_cache_hid(void **state)
{
	failed(LIMIT - 100 * M, 200 * M);
	trained_with_pytorch();
	record.in_backward = true;
	assert_string_equal(kinds(), "growth");
	assert_contains(findings.list[0].text, "no more room for a usual step");

	record.self.allocator = GQ_ALLOCATOR_EXPANDABLE;
	assert_string_equal(kinds(), "spike");
}

static void test_what_only_looks_like_growth(void **state)
{
	/* The program warms up and levels off. */
	healthy(8 * G);
	climb(8 * G, 100 * M, 1);
	level_from(SLOTS / 4, record.trace.slots[SLOTS / 4].peak);
	assert_string_equal(kinds(), "");

	/* It frees what it has gathered, again and again. */
	for (size_t i = 0; i < SLOTS; i++)
		level_from(i, G + i % 8 * 100 * M);
	assert_string_equal(kinds(), "");

	/* PyTorch's cache grows, and nothing has failed. */
	climb(8 * G, 100 * M, 1);
	record.self.framework = GQ_PYTORCH;
	assert_string_equal(kinds(), "");
}

static void test_spike(void **state)
{
	failed(10 * G, 8 * G);
	trained_with_pytorch();
	assert_string_equal(kinds(), "spike");
	assert_contains(findings.list[0].text, "It ran steadily in 10.0 GiB");

	healthy(6 * G);
	record.trace.slots[40].peak = record.gpus[0].peak = 13 * G;
	assert_string_equal(kinds(), "spike");
	assert_contains(findings.list[0].text, "its exact peak was 13.0 GiB");
}

static void test_what_only_looks_like_a_spike(void **state)
{
	/* The jump stays far from the limit. */
	healthy(4 * G);
	record.trace.slots[40].peak = record.gpus[0].peak = 9 * G;
	assert_string_equal(kinds(), "");

	/* It is a workspace that a library tries out at the start. */
	healthy(6 * G);
	record.trace.slots[1].peak = record.gpus[0].peak = 13 * G;
	assert_string_equal(kinds(), "");

	/* The program goes on at the higher level. */
	level_from(0, 6 * G);
	level_from(SLOTS - 4, 13 * G);
	assert_string_equal(kinds(), "");
}

static void test_imbalance(void **state)
{
	failed(15 * G, 2 * G);
	record.gpus[1].peak = 6 * G;
	assert_string_equal(kinds(), "imbalance");
	assert_contains(findings.list[0].text, "Peaks: GPU 0 15.0 GiB, GPU 1 6.0 GiB.");

	failed(12 * G, 2 * G);
	HOLDER(.bytes = 3 * G, .same_user = true, .same_job = true, .on_other_gpu = true,
	       .is_misplaced_rank = true);
	assert_string_equal(kinds(), "imbalance");
	assert_contains(findings.list[0].text, "put 3.0 GiB there too");
}

static void test_what_only_looks_like_an_imbalance(void **state)
{
	/* Both GPUs carry about as much. */
	healthy(15 * G);
	record.gpus[1].peak = 13 * G;
	assert_string_equal(kinds(), "");

	/* The other GPU is smaller, and full too. */
	record.gpus[1].peak = record.gpus[1].max = 8 * G;
	assert_string_equal(kinds(), "");

	/* Neither GPU is nearly full. */
	healthy(8 * G);
	record.gpus[1].peak = G;
	assert_string_equal(kinds(), "");
}

static void test_each_class_of_holder(void **state)
{
	static const struct {
		struct record_holder holder;
		const char *kind, *command;
	} cases[] = {
		{ { .same_user = false }, "neighbour", "" },
		{ { .same_user = true }, "own_processes", "gpuquota kill 201" },
		{ { .same_user = true, .same_job = true }, "own_processes", "" },
		{ { .same_user = true, .ended = true }, "own_processes", "" },
		{ { .same_user = true, .command = "Xorg" }, "own_processes", "" },
		{ { .same_user = true, .idle_ms = 1, .job = "7" }, "idle", "gpuquota kill 201" },
		{ { .same_user = true, .idle_ms = 1, .orphan = true },
		  "orphan",
		  "gpuquota kill 201" },
		{ { .same_user = true, .stopped_ms = 1, .job = "7" },
		  "stopped",
		  "gpuquota kill --job 7" },
		{ { .same_user = true, .stopped_ms = 1, .job = "7;x" },
		  "stopped",
		  "gpuquota kill 201" },
		{ { .same_user = true, .stray_context = true }, "stray_context", "" },
		{ { .same_user = false, .idle_ms = 1 }, "idle neighbour", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct record_holder holder = cases[i].holder;

		failed(G, 2 * G);
		holder.bytes = 14 * G;
		holder_add(holder);
		assert_string_equal(kinds(), cases[i].kind);
		assert_string_equal(findings.list[0].command, cases[i].command);
	}
}

static void test_a_kill_frees_no_more_than_was_missing(void **state)
{
	failed(0, 7 * G);
	for (uint64_t size = 5; size; size--)
		HOLDER(.bytes = size * G, .same_user = true);
	assert_string_equal(kinds(), "own_processes");
	assert_contains(findings.list[0].text, "held 3.0 GiB; 2 more held 3.0 GiB.");
	assert_string_equal(findings.list[0].command, "gpuquota kill 201 202");
}

static void test_a_small_neighbour_is_not_blamed(void **state)
{
	failed(15 * G, 900 * M);
	HOLDER(.bytes = 200 * M, .command = "Xorg");
	assert_string_equal(kinds(), "own_size");
}

static void test_an_inactive_process_with_no_failure(void **state)
{
	healthy(4 * G);
	assert_string_equal(kinds(), "");
	record.self.idle_ms = 3600000;
	assert_string_equal(kinds(), "idle");
	assert_string_equal(findings.list[0].command, "gpuquota kill 100");
	record.running = false;
	assert_string_equal(kinds(), "");
}

static void test_fits_elsewhere(void **state)
{
	failed(G, 2 * G);
	HOLDER(.bytes = 14 * G);
	record.gpus[1].room = 3 * G - 1;
	assert_string_equal(kinds(), "neighbour");
	record.gpus[1].room = 3 * G;
	assert_string_equal(kinds(), "neighbour fits_elsewhere");
	assert_string_equal(findings.list[1].command, "gpuquota run --on 1 -- COMMAND");

	record.shell_chooses_gpus = true;
	assert_string_equal(kinds(), "neighbour fits_elsewhere");
	assert_contains(findings.list[1].command, "env -u CUDA_VISIBLE_DEVICES gpuquota run");
}

static void test_a_stray_context_of_its_own(void **state)
{
	healthy(4 * G);
	record.gpus[1].current = 300 * M;
	record.gpus[1].stray_context = true;
	assert_string_equal(kinds(), "stray_context");
	assert_contains(findings.list[0].text, "does not need on GPU 1 (300 MiB).");

	record.self.framework = GQ_JAX;
	assert_string_equal(kinds(), "");
}

static void test_holders_that_do_no_work_come_first(void **state)
{
	failed(0, 2 * G);
	HOLDER(.bytes = 5 * G);
	HOLDER(.bytes = 4 * G, .same_user = true);
	HOLDER(.bytes = 3 * G, .same_user = true, .idle_ms = 1);
	HOLDER(.bytes = 2 * G, .same_user = true, .idle_ms = 1, .orphan = true);
	HOLDER(.bytes = G, .same_user = true, .stopped_ms = 1);
	record.gpus[1].room = LIMIT;
	assert_string_equal(kinds(), "stopped orphan idle own_processes neighbour fits_elsewhere");
}

static void test_a_leak_comes_first_if_it_is_the_larger_part(void **state)
{
	static const struct {
		uint64_t own;
		const char *kinds;
	} cases[] = { { 9 * G, "growth neighbour" }, { 7 * G, "neighbour growth" } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		failed(cases[i].own, 100 * M);
		record.trace.count = SLOTS;
		climb(cases[i].own, 100 * M, 1);
		HOLDER(.bytes = LIMIT - cases[i].own);
		/* The leak would follow the job there, so this room is not mentioned. */
		record.gpus[1].room = LIMIT;
		assert_string_equal(kinds(), cases[i].kinds);
	}
}

static void test_a_pool_gets_a_note_and_no_finding(void **state)
{
	struct notes notes;

	healthy(12 * G);
	record.self.framework = GQ_TENSORFLOW;
	record.self.allocator = GQ_ALLOCATOR_POOL;
	record.retries = 1;
	assert_string_equal(kinds(), "");
	advice_notes(&record, &notes);
	assert_int_equal(notes.count, 2);
	/* This is the end of the longest note. */
	assert_contains(notes.list[0], "TF_FORCE_GPU_ALLOW_GROWTH=true.");
}

static void test_a_record_is_read_from_json(void **state)
{
	json_t *json = json_loads(
		"{\"cause\": \"gpu_full\", \"requested\": 400, \"self\": {\"bytes\": 100, \"framework\": \"jax\"},"
		" \"limit\": {\"max\": 1000, \"used\": 900, \"booked\": 50, \"per_gpu\": true, \"card\": true},"
		" \"holders\": [{\"bytes\": 200}, {\"bytes\": -5, \"user\": 7}, null], \"gpus\": \"damaged\"}",
		0, NULL);

	record_read(&record, json);
	assert_int_equal(record.self.framework, GQ_JAX);
	assert_int_equal(record.holders[1].bytes, 0);
	assert_string_equal(record.holders[1].user, "?");
	assert_int_equal(record.limit.unseen, 550);
	assert_string_equal(kinds(), "neighbour");
	json_decref(json);

	record_read(&record, NULL);
	assert_string_equal(kinds(), "");
}

UNIT_MAIN(cmocka_unit_test(test_own_size), cmocka_unit_test(test_too_large),
	  cmocka_unit_test(test_a_limit_with_no_room_beside_the_context),
	  cmocka_unit_test(test_a_refusal_by_pytorch_itself), cmocka_unit_test(test_growth),
	  cmocka_unit_test(test_a_leak_that_the_cache_hid),
	  cmocka_unit_test(test_what_only_looks_like_growth), cmocka_unit_test(test_spike),
	  cmocka_unit_test(test_what_only_looks_like_a_spike), cmocka_unit_test(test_imbalance),
	  cmocka_unit_test(test_what_only_looks_like_an_imbalance),
	  cmocka_unit_test(test_each_class_of_holder),
	  cmocka_unit_test(test_a_kill_frees_no_more_than_was_missing),
	  cmocka_unit_test(test_a_small_neighbour_is_not_blamed),
	  cmocka_unit_test(test_an_inactive_process_with_no_failure),
	  cmocka_unit_test(test_fits_elsewhere), cmocka_unit_test(test_a_stray_context_of_its_own),
	  cmocka_unit_test(test_holders_that_do_no_work_come_first),
	  cmocka_unit_test(test_a_leak_comes_first_if_it_is_the_larger_part),
	  cmocka_unit_test(test_a_pool_gets_a_note_and_no_finding),
	  cmocka_unit_test(test_a_record_is_read_from_json))
