/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/gpu_choice.h"

#include <string.h>

#include "core/site/site.h"
#include "ctl/cli/findings/advice.h"

/* A job whose peak on a GPU is below this does not work on that GPU. */
#define WORKING_MIN (256 * GQ_MIB)

/* Returns the GPUs on which the job works, or on which the process holds anything. */
static gq_gpu_mask gpus_used(const struct record *record)
{
	gq_gpu_mask used = 0;

	for_each_gpu(gpu, record)
		if (gpu->current || gpu->peak)
			used |= gq_gpu_bit(gpu->index);
	return used;
}

void gpus_explain_sum(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	unsigned int count = gq_gpu_mask_count(gpus_used(record));

	if (record->limit.per_gpu || count < 2)
		return;
	finding_say(diag, "The limit is a sum over all GPUs, and the job was on %u.", count);
	finding_advise(
		diag,
		"More GPUs give no more room here, and each costs a context%s: name fewer in CUDA_VISIBLE_DEVICES.",
		record->self.framework == GQ_PYTORCH ?
			" and, with DataParallel or torchrun, a copy of the model" :
			"");
}

/* Looks for ranks that have each put a context and a checkpoint on the first rank's GPU. */
static bool misplaced_ranks_find(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	uint64_t bytes = 0;
	size_t count = 0;

	for_each_holder(holder, record) {
		count += holder->same_job;
		bytes += holder->same_job && holder->on_other_gpu ? holder->bytes : 0;
	}
	if (count && record->self.on_other_gpu)
		bytes += diag->need;
	if (!bytes || (bytes < diag->shortfall && bytes < record->limit.max / 20))
		return false;
	finding_begin(diag);
	finding_say(
		diag,
		"GPU %d carried more than the others: ranks of this job that have GPUs of their own put %s there too, as when each loads a checkpoint that was saved from it.",
		record->gpu, SIZE(bytes));
	finding_advise(diag, "%s", advice_for(record->self.framework)->stray_context);
	return finding_add(diag, "imbalance");
}

/*
 * Returns the GPU that failed or, with no failure, the fullest one. Returns NULL unless the job's
 * own use nearly fills that GPU.
 */
static const struct record_gpu *fullest_gpu(const struct record *record)
{
	const struct record_gpu *fullest = NULL;

	for_each_gpu(gpu, record) {
		if (record->cause && gpu->index == record->gpu) {
			bool full = gpu->peak + record->requested >= record->limit.max / 4 * 3;

			return record->limit.per_gpu && full ? gpu : NULL;
		}
		if (!fullest || gpu->peak > fullest->peak)
			fullest = gpu;
	}
	/* A framework's cache can fill a GPU though the program does not need that much. */
	if (record->cause || record->self.framework || !fullest)
		return NULL;
	return fullest->peak >= fullest->capacity / 20 * 17 ? fullest : NULL;
}

/*
 * Peaks say nothing if the process failed on several GPUs. Nor do they in the first step of
 * separate ranks: these start at different times, and a rank that is ahead only seems to carry
 * more.
 */
static bool peaks_are_comparable(const struct record *record)
{
	return record->failed_gpus <= 1 &&
	       (!record->self.framework || record->self.on_other_gpu || record->trained);
}

static bool uneven_peaks_find(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	const struct record_gpu *fullest = fullest_gpu(record);
	uint64_t load = fullest ? max_u64(fullest->peak, fullest->current + record->requested) : 0;
	bool has_room = false;

	if (!fullest || !peaks_are_comparable(record))
		return false;
	finding_begin(diag);
	finding_say(
		diag,
		"GPU %d carried far more than the others, likely because outputs are gathered there. "
		"Peaks: GPU %d %s",
		fullest->index, fullest->index, SIZE(fullest->peak));
	for_each_gpu(gpu, record) {
		if (gpu == fullest || gpu->peak < WORKING_MIN)
			continue;
		if (gpu->peak + gpu->peak / 4 > load)
			return false;
		gq_text_add(&diag->text, ", GPU %d %s", gpu->index, SIZE(gpu->peak));
		/* A smaller GPU that is full as well could not take a larger share. */
		has_room |= gpu->peak < gpu->max / 10 * 9;
	}
	gq_text_add(&diag->text, ".");
	if (record->cause)
		finding_say(diag, "GPU %d was then asked for %s more.", fullest->index,
			    SIZE(record->requested));
	if (record->self.framework &&
	    (record->self.framework != GQ_PYTORCH || !record->self.on_other_gpu))
		finding_advise(diag, "Give GPU %d a smaller share.", fullest->index);
	else
		finding_advise(
			diag,
			"Use DistributedDataParallel in place of DataParallel, or give GPU %d a smaller share.",
			fullest->index);
	return has_room && finding_add(diag, "imbalance");
}

bool gpus_find_imbalance(struct diagnosis *diag)
{
	return misplaced_ranks_find(diag) || uneven_peaks_find(diag);
}

/*
 * "gpuquota run" can only narrow the shell's choice of GPUs, so the command first unsets any such
 * choice.
 */
static void run_command_add(struct diagnosis *diag, gq_gpu_mask gpus)
{
	if (diag->record->shell_chooses_gpus)
		gq_text_add(&diag->command, "env -u " GQ_ENV_VISIBLE " ");
	gq_text_add(&diag->command, "gpuquota run --on ");
	gq_gpu_mask_print(gpus, false, &diag->command);
	gq_text_add(&diag->command, " -- COMMAND");
}

static bool too_many_gpus_find(struct diagnosis *diag, gq_gpu_mask opened)
{
	if (strcmp(diag->record->cause, "user_gpu_count") != 0 || !opened)
		return false;
	finding_begin(diag);
	finding_say(
		diag,
		"It likely opens every GPU that it is shown, as JAX, TensorFlow, llama.cpp and DataParallel do, and you may use only some at once.");
	finding_advise(diag, "Show it only those, by naming them in " GQ_ENV_VISIBLE " or with");
	run_command_add(diag, opened);
	return finding_add(diag, "fits_elsewhere");
}

static bool outside_job_find(struct diagnosis *diag)
{
	if (strcmp(diag->record->cause, "job_gpus") != 0)
		return false;
	finding_begin(diag);
	finding_say(diag, "Its script has chosen a GPU that its job was not given.");
	finding_advise(diag, "Take " GQ_ENV_VISIBLE " out of the script; 'gpuquota run' sets it.");
	return finding_add(diag, "fits_elsewhere");
}

static bool none_open_find(struct diagnosis *diag)
{
	const struct record *record = diag->record;

	if (!record->none_open)
		return false;
	finding_begin(diag);
	finding_say(diag, "No GPU was open to you: %s.", record->none_open);
	finding_advise(diag, "See in 'gpuquota status' whether that still holds, and ask %s%s",
		       record->contact ? "for another GPU: " : "the administrator for another GPU.",
		       record->contact ?: "");
	return finding_add(diag, "none_open");
}

void gpus_find_room_elsewhere(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	const struct record_gpu *best = NULL;
	uint64_t need = record->requested;
	gq_gpu_mask opened = 0, working = 0;

	/* Denied unified memory or a missing policy would refuse the process on every GPU. */
	if (!strcmp(record->cause, "unified_memory") || !strcmp(record->cause, "no_policy"))
		return;
	for_each_gpu(gpu, record) {
		if (gpu->index == record->gpu) {
			need += gpu->current;
			continue;
		}
		opened |= gpu->current ? gq_gpu_bit(gpu->index) : 0;
		working |= gpu->peak ? gq_gpu_bit(gpu->index) : 0;
		if (!best || gpu->room > best->room)
			best = gpu;
	}
	if (none_open_find(diag) || outside_job_find(diag) || too_many_gpus_find(diag, opened))
		return;
	/* A job that works on several GPUs would not run on one. */
	if (working || !best || !best->room || best->room < need)
		return;
	finding_begin(diag);
	finding_say(diag, "GPU %d had %s free for you", best->index, SIZE(best->room));
	if (need)
		gq_text_add(&diag->text, ", and this process needed at least %s", SIZE(need));
	gq_text_add(&diag->text, ".");
	finding_advise(diag, "Run it there");
	run_command_add(diag, gq_gpu_bit(best->index));
	finding_add(diag, "fits_elsewhere");
}

void gpus_find_stray_context(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	size_t count = 0;

	/* All frameworks but PyTorch open every GPU by design, which matters only in a failure. */
	if (!record->cause && record->self.framework && record->self.framework != GQ_PYTORCH)
		return;
	/* A model's replica that has failed and emptied its cache looks like a stray context. */
	if (record->failed_gpus > 1)
		return;
	finding_begin(diag);
	finding_say(diag,
		    "It works on another GPU, and keeps a context that it likely does not need on");
	for_each_gpu(gpu, record)
		if (gpu->stray_context)
			gq_text_add(&diag->text, "%s GPU %d (%s)", count++ ? "," : "", gpu->index,
				    SIZE(gpu->current));
	if (!count)
		return;
	gq_text_add(&diag->text, ".");
	finding_advise(diag, "%s", advice_for(record->self.framework)->stray_context);
	finding_add(diag, "stray_context");
}
