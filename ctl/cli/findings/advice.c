/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/advice.h"

#include <string.h>

#include "ctl/cli/common/json.h"

#define OVERSIZED \
	"Check the batch size, layer sizes and tensor shapes: the likely cause is one oversized tensor, as from a wide linear layer or an unintended broadcast."
#define KEEP_LESS "Look for a list or a table that gets an array from every step."
#define OPENS_EVERY_GPU \
	"It opens every GPU that it is shown. Name only those that it needs in CUDA_VISIBLE_DEVICES."
#define FEWER_LAYERS \
	"Put fewer layers on the GPU (-ngl), or use a shorter context (-c) or a smaller model file. llama-fit-params finds values that fit."

static const struct advice by_framework[GQ_FRAMEWORKS] = {
	[GQ_NO_FRAMEWORK] = {
		.title = "The program",
		.use_less = "Use a smaller batch or model, or a lower precision.",
		.too_large = OVERSIZED,
		.growth = "Look for what is allocated in each step and never freed. In PyTorch, store loss.item() or a .cpu() copy, not a tensor on the GPU.",
		.stray_context = "Choose the GPU before any other use of CUDA, as with torch.cuda.set_device(), or name it in CUDA_VISIBLE_DEVICES.",
		.free_cache = "",
	},
	[GQ_PYTORCH] = {
		.title = "PyTorch",
		.use_less = "Use a smaller batch or model, mixed precision or gradient checkpointing.",
		.too_large = OVERSIZED,
		.growth = "Look for a list or a sum that gets a GPU tensor in every step, and give it output.detach().cpu() or loss.item() instead.",
		.stray_context = "Call torch.cuda.set_device() before any other use of CUDA, and pass map_location to torch.load().",
		.free_cache = "PyTorch keeps what it has freed: in a notebook, first run torch.cuda.empty_cache() there.",
	},
	[GQ_JAX] = {
		.title = "JAX",
		.use_less = "Use a smaller batch, a lower precision or jax.checkpoint.",
		.too_large = OVERSIZED,
		.growth = KEEP_LESS,
		.stray_context = OPENS_EVERY_GPU,
		.free_cache = "JAX takes three quarters of your room at once, whatever it needs: start it with XLA_PYTHON_CLIENT_PREALLOCATE=false.",
		.pool = "The pool is held to three quarters of your room, unless you allow more, as with XLA_PYTHON_CLIENT_MEM_FRACTION=.9. To leave room for other programs, set XLA_PYTHON_CLIENT_PREALLOCATE=false.",
	},
	[GQ_TENSORFLOW] = {
		.title = "TensorFlow",
		.use_less = "Use a smaller batch or mixed precision.",
		.too_large = OVERSIZED,
		.growth = KEEP_LESS,
		.stray_context = OPENS_EVERY_GPU,
		.free_cache = "TensorFlow takes nearly all your room at once, whatever it needs: start it with TF_FORCE_GPU_ALLOW_GROWTH=true.",
		.pool = "The pool is held to what was free at the start, less a margin of up to several GiB, unless you narrow that, as with TF_DEVICE_MIN_SYS_MEMORY_IN_MB=512. To leave room for other programs, turn on memory growth with TF_FORCE_GPU_ALLOW_GROWTH=true.",
	},
	[GQ_LLAMA] = {
		.title = "llama.cpp",
		.use_less = FEWER_LAYERS,
		.too_large = FEWER_LAYERS,
		.growth = "",
		.stray_context = OPENS_EVERY_GPU,
		.free_cache = "",
	},
};

const struct advice *advice_for(enum gq_framework framework)
{
	return &by_framework[framework];
}

/*
 * PyTorch's default allocator cannot give back a block of which any part is in use. Nothing is
 * freed before the first backward pass, so only after it can such blocks hold much. Each failure
 * counts as two retries, so further retries show that PyTorch had emptied its cache before.
 */
void advice_add_fragmentation(struct diagnosis *diag)
{
	const struct record *record = diag->record;

	if (record->self.allocator == GQ_ALLOCATOR_NATIVE &&
	    (record->trained || record->retries > 2 * record->failures))
		finding_advise(
			diag,
			"If PyTorch's error shows much \"reserved but unallocated\", its memory is fragmented: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.");
}

#define note_add(notes, ...) \
	gq_format((notes)->list[(notes)->count++], sizeof((notes)->list[0]), __VA_ARGS__)

static void pytorch_notes_add(struct notes *notes, const struct record *record)
{
	struct gq_growth growth;

	if (record->retries)
		note_add(
			notes,
			"PyTorch reached its limit %llu time%s and got by, mostly by emptying its cache. That is normal, and costs only a little time.%s",
			(unsigned long long)record->retries, record->retries == 1 ? "" : "s",
			record->self.allocator == GQ_ALLOCATOR_NATIVE ?
				" PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True makes it rarer." :
				"");
	if (record->running && gq_trace_grows(&record->trace, &growth))
		note_add(
			notes,
			"Its memory has gone from %s to %s in %s. That includes PyTorch's cache, which grows with the largest batch so far. If torch.cuda.memory_allocated() also rises from step to step, the limit will be reached.",
			SIZE_BESIDE(growth.from, growth.to), SIZE_BESIDE(growth.to, growth.from),
			AGE(growth.ms));
}

void advice_notes(const struct record *record, struct notes *notes)
{
	const struct advice *advice = advice_for(record->self.framework);

	notes->count = 0;
	if (advice_limit_is_first(record))
		note_add(notes,
			 "The limit was lowered from unlimited to %s at %s, before this began.",
			 SIZE(record->limit.max), date_for_people(record->limit.lowered.time).text);
	if (record->self.framework == GQ_PYTORCH && !record->cause)
		pytorch_notes_add(notes, record);
	/* A process that recovered from its failure may have had a later one inside its pool. */
	if (!record_has_pool(record) ||
	    (record->cause && strcmp(record->outcome, "recovered") != 0))
		return;
	note_add(
		notes,
		"%s takes its memory as a pool, by default all at the start, and gpuquota cannot see inside that. If it stopped with RESOURCE_EXHAUSTED, it ran out inside the pool. %s",
		advice->title, advice->pool);
	if (record->retries && !record->cause)
		note_add(
			notes,
			"%s first asked for a larger pool than there was room for, and made do with less.",
			advice->title);
}
