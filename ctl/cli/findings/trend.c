/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/trend.h"

#include <string.h>

#include "ctl/cli/findings/advice.h"

/* In a run shorter than this, a climb or a jump may be only the program starting up. */
#define START_UP_MS 60000

/*
 * The second step needs more than the first, for the optimizer's state, so both count as warm-up.
 * After the first backward pass, the warm-up lasts as long as WARM_UP_PASSES forward passes, and at
 * least WARM_UP_MS.
 */
#define WARM_UP_MS 500
#define WARM_UP_PASSES 4

/* A training run that has needed no more memory for this long has shown that it fits. */
#define STEADY_TRAINING_MS 1500

/* Any other program has shown that it fits after this long. */
#define STEADY_MS 3000

/*
 * This many stairs in the later half of a run are taken for a leak. Where batches vary in size,
 * each batch that is the largest so far makes a stair too. But those become rare: only one shuffled
 * run in thirty has this many in its later half.
 */
#define LEAK_STAIRS 3

#define JUMP_MIN (256 * GQ_MIB)

static int64_t run_ms(const struct record *record)
{
	return record->trace.step_ms * (int64_t)record->trace.count;
}

/* What the process would have held if the request had succeeded. */
static uint64_t wanted_bytes(const struct record *record)
{
	return record->trace.level + record->requested;
}

/*
 * The time in the result is 0 if the run never got beyond its warm-up. Without training, the first
 * eighth of the run counts as warm-up.
 */
static struct gq_stairs stairs_after_warm_up(const struct record *record)
{
	uint64_t warm_up_ms = max_u64(WARM_UP_MS, WARM_UP_PASSES * record->forward_ms);
	uint64_t ms = record->trained ? sub_floor(record->trained_ms, warm_up_ms) :
					(uint64_t)run_ms(record) / 8 * 7;

	return gq_trace_stairs(&record->trace, (int64_t)ms);
}

static bool has_trained_steadily(const struct record *record, const struct gq_stairs *stairs)
{
	return record->trained_ms >= STEADY_TRAINING_MS && stairs->growth.ms &&
	       wanted_bytes(record) > stairs->growth.to;
}

static uint64_t stairs_height(const struct gq_stairs *stairs)
{
	return stairs->growth.to - stairs->growth.from;
}

/* A few small stairs before one great jump are no leak: the jump is what needs explaining. */
static bool ends_in_jump(const struct record *record, const struct gq_stairs *stairs)
{
	return wanted_bytes(record) > stairs->growth.to + stairs_height(stairs);
}

/* In training, stairs that go on to the end are a leak, unless they are a slow validation's. */
static bool climbs_in_training(const struct record *record, const struct gq_stairs *stairs)
{
	if (!stairs->in_backward && stairs->flat_ms > stairs->growth.ms / 2)
		return false;
	return stairs->late >= LEAK_STAIRS ||
	       (stairs->late && stairs->count >= 2 && !stairs->sizes_vary &&
		!ends_in_jump(record, stairs));
}

/*
 * A program that has not trained yet makes stairs too: for the context, the model, a checkpoint,
 * and the layers of the first forward pass. A leak makes more of them, and keeps its pace.
 */
static bool climbs_evenly(const struct record *record, const struct gq_stairs *stairs)
{
	return stairs->count > 4 && stairs->growth.ms >= STEADY_TRAINING_MS &&
	       !ends_in_jump(record, stairs) &&
	       stairs->growth.to - stairs->halfway >= stairs_height(stairs) / 5 * 2;
}

/*
 * A leak may use up the cache without making any stair. A backward pass then fails on a request
 * that it has made before. Expandable segments keep too little spare memory to hide a leak.
 */
static bool leak_was_hidden(const struct record *record, const struct gq_stairs *stairs)
{
	return has_trained_steadily(record, stairs) && record->in_backward && !stairs->sizes_vary &&
	       record->self.allocator != GQ_ALLOCATOR_EXPANDABLE &&
	       record->trace.level <= stairs->growth.to + record->requested;
}

static bool grows(const struct record *record, const struct gq_stairs *stairs,
		  struct gq_growth *growth)
{
	/* Until it fails, a framework's cache or pool grows just as a leak does. */
	if (record->self.framework == GQ_LLAMA || (record->self.framework && !record->cause))
		return false;
	if (!record->self.framework && gq_trace_grows(&record->trace, growth))
		return true;
	*growth = stairs->growth;
	if (record->trained)
		return climbs_in_training(record, stairs) || leak_was_hidden(record, stairs);
	return record->cause && climbs_evenly(record, stairs);
}

static void rate_print(const struct gq_growth *growth, struct gq_text *text)
{
	static const struct {
		double ms;
		const char *name;
	} units[] = { { 3600e3, "an hour" }, { 60e3, "a minute" }, { 1e3, "a second" } };
	size_t i = 0;

	while (i + 1 < ARRAY_SIZE(units) && (double)growth->ms < units[i].ms)
		i++;
	gq_text_add(text, "%s %s",
		    SIZE((uint64_t)((double)(growth->to - growth->from) * units[i].ms /
				    (double)growth->ms)),
		    units[i].name);
}

bool trend_find_growth(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	struct gq_stairs stairs = stairs_after_warm_up(record);
	struct gq_growth growth;

	if (!grows(record, &stairs, &growth))
		return false;
	finding_begin(diag);
	if (strcmp(SIZE(growth.from), SIZE(growth.to)) != 0) {
		finding_say(diag, "Its memory climbed steadily, from %s to %s in %s: about ",
			    SIZE(growth.from), SIZE(growth.to), AGE(growth.ms));
		rate_print(&growth, &diag->text);
		gq_text_add(&diag->text, ".");
	} else {
		finding_say(diag,
			    "It ran for %s, until its cache had no more room for a usual step.",
			    AGE(growth.ms));
	}
	finding_say(diag, "It likely keeps something from every step.");
	finding_advise(diag, "%s", advice_for(record->self.framework)->growth);
	finding_advise(diag, "A smaller batch only delays the failure.");
	if (record->trained && stairs.late < LEAK_STAIRS)
		finding_advise(
			diag,
			"If batches vary in size, it may instead be the largest that does not fit.");
	if (!record->trained && run_ms(record) < START_UP_MS)
		finding_advise(
			diag,
			"If it was still loading or in its first step, it is simply too big.");
	return finding_add(diag, "growth");
}

/*
 * Whether the jump to @peak came near the limit on some GPU. We take the lesser of two bounds:
 * @peak is a sum over all GPUs, and a GPU's own peak may date from the warm-up.
 */
static bool came_near_limit(const struct record *record, uint64_t peak)
{
	for_each_gpu(gpu, record)
		if (gpu->peak && min_u64(peak, gpu->peak) >= gpu->max / 4 * 3)
			return true;
	return false;
}

static bool is_about(uint64_t bytes, uint64_t usual)
{
	return bytes >= usual / 2 && bytes < usual + usual / 4;
}

/*
 * Whether memory returned to its @usual level after @peak. Freeing everything at the exit does not
 * count.
 */
static bool came_back_down(const struct gq_trace *trace, uint64_t usual, uint64_t peak)
{
	bool back = is_about(trace->level, usual), jumped = false;

	for (size_t i = 0; i < trace->count; i++) {
		back |= jumped && is_about(trace->slots[i].peak, usual);
		jumped |= trace->slots[i].peak == peak;
	}
	return back;
}

/* Returns the level from which the process jumped as it failed, or 0 if it did not. */
static uint64_t level_before_failure(const struct record *record, const struct gq_stairs *stairs)
{
	uint64_t usual = gq_trace_usual(&record->trace), wanted = wanted_bytes(record);

	/* A framework that is steady before it trains is only waiting, as for its data set. */
	if (record->self.framework)
		return has_trained_steadily(record, stairs) ? stairs->growth.from : 0;
	/* A context that waits for its model is steady too, but is not yet at work. */
	if (usual < wanted / 5 || wanted <= usual)
		return 0;
	return wanted >= usual + usual / 4 || run_ms(record) >= STEADY_MS ? usual : 0;
}

/*
 * Returns the level from which a process with no failure jumped to @peak, or 0. Such a jump is
 * worth reporting only if it was large and came near the limit.
 */
static uint64_t level_before_harmless_jump(const struct record *record, uint64_t peak)
{
	uint64_t usual = gq_trace_usual(&record->trace);

	if (record->self.framework || !usual || usual < peak / 5 ||
	    peak < usual + max_u64(usual / 2, JUMP_MIN))
		return 0;
	if (!came_near_limit(record, peak) || !came_back_down(&record->trace, usual, peak))
		return 0;
	return usual;
}

bool trend_find_spike(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	uint64_t peak = gq_trace_settled_peak(&record->trace);
	struct gq_stairs stairs = stairs_after_warm_up(record);
	uint64_t usual = record->cause ? level_before_failure(record, &stairs) :
					 level_before_harmless_jump(record, peak);

	if (!usual)
		return false;
	finding_begin(diag);
	if (record->cause)
		finding_say(
			diag,
			"It ran steadily in %s, and then something changed: it needed more than ever before.",
			SIZE(usual));
	else
		finding_say(diag, "It usually held %s, then jumped: its exact peak was %s.",
			    SIZE_BESIDE(usual, peak), SIZE_BESIDE(peak, usual));
	if (record->in_backward) {
		finding_say(diag, "That is likely one unusually large batch.");
		finding_advise(diag, "Limit the size of the largest batch.");
	} else {
		finding_say(
			diag,
			"That is likely a validation that has gradients on or keeps its results, or one unusually large batch.");
		finding_advise(
			diag,
			"Evaluate under torch.no_grad(), keep only .cpu() copies of the results, and limit the size of the largest batch.");
	}
	advice_add_fragmentation(diag);
	if (record->trained && stairs.sizes_vary)
		finding_advise(
			diag,
			"Batches that vary can hide a leak: see whether torch.cuda.memory_allocated() rises from step to step.");
	if (record->cause && run_ms(record) < START_UP_MS)
		finding_advise(
			diag,
			"If this was one of its first steps or the optimizer's first, the job is simply too big.");
	return finding_add(diag, "spike");
}
