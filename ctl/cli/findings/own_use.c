/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/own_use.h"

#include <string.h>

#include "ctl/cli/common/json.h"
#include "ctl/cli/findings/advice.h"
#include "ctl/cli/findings/gpu_choice.h"

static const char *limit_name(const struct record *record)
{
	return record->limit.is_capacity ? "the card" : "the limit";
}

static void higher_limit_advise(struct diagnosis *diag)
{
	const struct record *record = diag->record;

	if (record->limit.is_shards)
		finding_advise(diag, "Or ask Slurm for more shards: --gres=shard:N.");
	else if (record->limit.is_most)
		finding_advise(
			diag,
			"The job had all that it could get on its GPUs; 'gpuquota show' lists your limits.");
	else if (!strcmp(record->cause, "job"))
		finding_advise(diag, "Or give 'gpuquota run' a larger --mem%s.",
			       record->limit.per_gpu ? "-per-gpu" : "");
	else if (!record->limit.is_capacity && record->contact)
		finding_advise(diag, "For a higher limit: %s", record->contact);
}

static void lowered_limit_say(struct diagnosis *diag)
{
	const struct record_limit *limit = &diag->record->limit;

	finding_say(diag, "The limit was lowered from %s to %s at %s%s.",
		    limit->lowered.from == GQ_UNLIMITED ?
			    "unlimited" :
			    SIZE_BESIDE(limit->lowered.from, limit->max),
		    SIZE_BESIDE(limit->max, limit->lowered.from),
		    date_for_people(limit->lowered.time).text,
		    limit->lowered.by_grant ? ", when a grant ran out" : "");
}

void own_use_find_lowered_limit(struct diagnosis *diag)
{
	const struct record *record = diag->record;

	if (!record->limit.lowered.time || record->ended_grant || advice_limit_is_first(record))
		return;
	finding_begin(diag);
	lowered_limit_say(diag);
	finding_say(diag, "%s",
		    record->limit.lowered.fits ?
			    "The old limit would have allowed this request." :
			    "This request was too large for the old limit as well.");
	finding_advise(diag,
		       "'gpuquota log' lists the change, and 'gpuquota show' your limits now.");
	finding_advise(diag, "Make your work fit them, or ask for more%s%s",
		       record->contact ? ": " : ".", record->contact ?: "");
	finding_add(diag, "limit_lowered");
}

void own_use_find_ended_grant(struct diagnosis *diag)
{
	const struct record *record = diag->record;

	if (!record->ended_grant)
		return;
	finding_begin(diag);
	finding_say(diag, "A grant has ended: %s, while this was running.", record->ended_grant);
	finding_say(diag, "%s",
		    record->fits_grant ? "It would have allowed this request." :
					 "This request was too large for the grant as well.");
	if (record->limit.lowered.time)
		lowered_limit_say(diag);
	finding_say(
		diag,
		"Since then, work can pass the usual limits only up to its booking, or else the peak that it had reached.");
	finding_advise(
		diag,
		"Make the job fit the limits that 'gpuquota show' lists, or ask for a new grant%s%s",
		record->contact ? ": " : ".", record->contact ?: "");
	finding_add(diag, "grant_ended");
}

bool own_use_find_limit_too_low(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	uint64_t context = record->for_context ? record->requested : record->overhead;

	if (record->limit.is_capacity || context < record->limit.max)
		return false;
	finding_begin(diag);
	if (record->limit.max)
		finding_say(
			diag,
			"The limit of %s leaves no room beside the %s that the program's context and code take.",
			SIZE(record->limit.max), SIZE(context));
	else
		finding_say(diag, "The limit is 0: no GPU memory is allowed%s.",
			    record->limit.per_gpu ? " on this GPU" : "");
	if (record->limit.lowered.time)
		lowered_limit_say(diag);
	finding_advise(diag, "No change to the program can help. Ask the administrator.");
	higher_limit_advise(diag);
	return finding_add(diag, "too_large");
}

bool own_use_find_too_large(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	/*
	 * With expandable segments, PyTorch takes a tensor's memory page by page. We then see only
	 * the part that it got before the refusal, which is never more than the limit.
	 */
	bool nearly_all = record->in_pieces && record->requested >= record->limit.max / 4 * 3;

	if (record->for_context || (record->requested <= record->limit.max && !nearly_all))
		return false;
	finding_begin(diag);
	if (record->requested > record->limit.max) {
		finding_say(diag, "One request, for %s, is larger than all of %s (%s).",
			    SIZE_BESIDE(record->requested, record->limit.max), limit_name(record),
			    SIZE_BESIDE(record->limit.max, record->requested));
		finding_advise(diag, "Freeing memory cannot help.");
	} else {
		finding_say(
			diag,
			"One request had taken %s, most of %s (%s), when it was stopped. Its full size is not known, as it is taken piece by piece.",
			SIZE_BESIDE(record->requested, record->limit.max), limit_name(record),
			SIZE_BESIDE(record->limit.max, record->requested));
	}
	finding_advise(diag, "%s", advice_for(record->self.framework)->too_large);
	/* A higher limit is no help if the GPU itself could not hold the request. */
	for_each_gpu(gpu, record)
		if (gpu->index == record->gpu && record->requested <= gpu->capacity)
			higher_limit_advise(diag);
	return finding_add(diag, "too_large");
}

void own_use_explain_framework_refusal(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	enum gq_allocator allocator = record->self.allocator;
	bool may_expand = allocator != GQ_ALLOCATOR_NATIVE && allocator != GQ_ALLOCATOR_ASYNC;

	finding_begin(diag);
	finding_say(diag, "The request never reached the driver, so its size is not known.");
	if (may_expand)
		finding_say(
			diag,
			"With expandable_segments, PyTorch itself turns down one tensor that is larger than all that you may use.");
	finding_say(
		diag,
		"PyTorch keeps to a fraction of that, if one is set by torch.cuda.set_per_process_memory_fraction() or in PYTORCH_CUDA_ALLOC_CONF.");
	finding_advise(diag, "PyTorch's error gives the size. If a fraction is set, raise it.");
	finding_advise(diag, "%s",
		       may_expand ? advice_for(GQ_PYTORCH)->too_large :
				    advice_for(GQ_PYTORCH)->use_less);
	finding_add(diag, may_expand ? "too_large" : "own_size");
}

bool own_use_find_size(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	uint64_t max = record->limit.max;
	/* The driver refuses a little before the last byte of a GPU is used. */
	bool full = diag->shortfall || record->limit.used + record->requested >= max - max / 50;

	if (!full || (diag->need <= max && diag->others > max / 5))
		return false;
	finding_begin(diag);
	finding_say(diag, "The job is too big for %s:", limit_name(record));
	/* A framework makes many requests, so this one does not tell how much was missing. */
	if (record->self.framework || record->in_pieces || !diag->shortfall)
		finding_say(
			diag,
			"it held %s of %s, and asked for more. How much it needs in all is not known.",
			SIZE(diag->own), SIZE(max));
	else
		finding_say(diag, "it needed at least %s of %s, and this one request was %s short.",
			    SIZE_BESIDE(diag->need, max), SIZE_BESIDE(max, diag->need),
			    SIZE(diag->shortfall));
	finding_advise(diag, "%s", advice_for(record->self.framework)->use_less);
	gpus_explain_sum(diag);
	finding_say(diag, "This is GPU memory; more RAM will not help.");
	advice_add_fragmentation(diag);
	if (record->trained)
		finding_advise(
			diag,
			"If it had done several steps, look also for tensors that are kept from each, or a validation with gradients on.");
	if (record_has_pool(record))
		finding_advise(diag, "A leak inside its pool would look the same.");
	higher_limit_advise(diag);
	return finding_add(diag, "own_size");
}
