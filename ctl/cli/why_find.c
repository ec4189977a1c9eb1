/* SPDX-License-Identifier: MIT */
/*
 * The diagnosis, and its findings about the process's own use. The shim sees no tensors, so these
 * are guesses from the shape of that use, and are worded as likely.
 */
#include "ctl/cli/why_find.h"

#include <string.h>

/* A climb or a jump within this much of the start may be only the program getting going. */
#define YOUNG_MS 60000
#define WORKING_MIN (256 * GQ_MIB)

void finding_init(struct finding *finding)
{
	finding->text = gq_text_on(finding->bufs[0], sizeof(finding->bufs[0]));
	finding->advice = gq_text_on(finding->bufs[1], sizeof(finding->bufs[1]));
	finding->command = gq_text_on(finding->bufs[2], sizeof(finding->bufs[2]));
}

bool finding_add(struct diagnosis *d, const char *kind, struct finding *finding)
{
	const char *command = finding->command.len ? finding->command.buf : NULL;

	if (command)
		gq_text_add(&finding->advice, ": %s", command);
	json_array_append_new(d->findings,
			      json_pack("{ss ss ss ss?}", "kind", kind, "text",
					gq_text_clean(finding->text.buf), "advice",
					gq_text_clean(finding->advice.buf), "command", command));
	return true;
}

static const char *limit_name(const struct why_case *why)
{
	return why->card ? "the card" : "the limit";
}

static bool is_young(const struct why_case *why)
{
	return why->trace.step_ms * (int64_t)why->trace.count < YOUNG_MS;
}

static void higher_limit_advise(const struct why_case *why, struct gq_text *advice)
{
	if (why->shards)
		gq_text_add(advice, " Or ask Slurm for more shards: --gres=shard:N.");
	else if (!strcmp(why->cause, "job"))
		gq_text_add(advice, " Or give 'gpuquota run' a larger --mem.");
	else if (!why->card && why->contact)
		gq_text_add(advice, " For a higher limit: %s", why->contact);
}

static bool no_allowance_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	struct finding finding;

	if (why->max || why->card)
		return false;
	finding_init(&finding);
	gq_text_add(&finding.text, "The limit is 0: no GPU memory is allowed%s.",
		    why->per_gpu ? " on this GPU" : "");
	gq_text_add(&finding.advice, "No change to the program can help. Ask the administrator.");
	higher_limit_advise(why, &finding.advice);
	return finding_add(d, "too_large", &finding);
}

static bool too_large_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	struct finding finding;

	if (why->for_context || why->requested <= why->max)
		return false;
	finding_init(&finding);
	gq_text_add(&finding.text, "One request, for %s, is larger than all of %s (%s).",
		    SIZE(why->requested), limit_name(why), SIZE(why->max));
	gq_text_add(
		&finding.advice,
		"Freeing memory cannot help. Check layer sizes and tensor shapes: "
		"the likely cause is one oversized tensor, as from a wide linear layer or an unintended broadcast.");
	/* No limit is high enough for what the card could not hold. */
	for (const struct case_gpu *gpu = why->gpus; gpu < why->gpus + why->gpu_count; gpu++)
		if (gpu->index == why->gpu && why->requested <= gpu->capacity)
			higher_limit_advise(why, &finding.advice);
	return finding_add(d, "too_large", &finding);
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

static bool growth_find(struct diagnosis *d)
{
	struct gq_growth growth;
	struct finding finding;

	if (!gq_trace_grows(&d->why->trace, &growth))
		return false;
	finding_init(&finding);
	gq_text_add(&finding.text, "Its memory climbed steadily, from %s to %s in %s: about ",
		    SIZE(growth.from), SIZE(growth.to), AGE(growth.ms));
	rate_print(&growth, &finding.text);
	gq_text_add(&finding.text, ". It likely keeps something from every step.");
	gq_text_add(&finding.advice,
		    "Sum loss.item(), not the loss tensor; detach what you store; "
		    "delete temporaries. A smaller batch only delays the failure.");
	if (is_young(d->why))
		gq_text_add(&finding.advice,
			    " If it was still loading, the model is simply too big.");
	return finding_add(d, "growth", &finding);
}

static bool nearly_fills(uint64_t bytes, const struct case_gpu *gpu)
{
	return bytes >= gpu->max / 4 * 3;
}

/* The trace's @peak is summed over all GPUs, and a GPU's own may date from the warm-up. */
static bool came_near_limit(const struct why_case *why, uint64_t peak)
{
	for (const struct case_gpu *gpu = why->gpus; gpu < why->gpus + why->gpu_count; gpu++)
		if (gpu->peak && nearly_fills(min_u64(peak, gpu->peak), gpu))
			return true;
	return false;
}

static bool is_about(uint64_t bytes, uint64_t usual)
{
	return bytes >= usual / 2 && bytes < usual + usual / 4;
}

/* To its usual level, that is: freeing everything on the way out does not count. */
static bool came_back_down(const struct gq_trace *trace, uint64_t usual, uint64_t peak)
{
	bool back = is_about(trace->level, usual), jumped = false;

	for (size_t i = 0; i < trace->count; i++) {
		back |= jumped && is_about(trace->slots[i].peak, usual);
		jumped |= trace->slots[i].peak == peak;
	}
	return back;
}

static bool is_spike(const struct why_case *why, uint64_t usual, uint64_t peak, uint64_t wanted)
{
	/* A context that waits for its model is steady too, but is not yet at work. */
	if (!usual || usual < (why->cause ? wanted : peak) / 5)
		return false;
	if (why->cause)
		return wanted >= usual + usual / 4;
	/* A jump that did no harm has to be larger, and a near thing, to be worth a word. */
	return peak >= usual + max_u64(usual / 2, WORKING_MIN) && came_near_limit(why, peak) &&
	       came_back_down(&why->trace, usual, peak);
}

static bool spike_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	uint64_t usual = gq_trace_usual(&why->trace), wanted = why->trace.level + why->requested;
	uint64_t peak = gq_trace_settled_peak(&why->trace);
	struct finding finding;

	if (!is_spike(why, usual, peak, wanted))
		return false;
	finding_init(&finding);
	gq_text_add(&finding.text, "It usually held %s, then jumped: its exact peak was %s",
		    SIZE(usual), SIZE(peak));
	if (why->cause)
		gq_text_add(&finding.text, ", and the failed request would have made %s",
			    SIZE(wanted));
	gq_text_add(&finding.text,
		    ". That is likely validation with gradients on, or one unusually large batch.");
	gq_text_add(&finding.advice,
		    "Evaluate under torch.no_grad(), and limit the size of the largest batch.");
	if (why->cause && is_young(why))
		gq_text_add(&finding.advice,
			    " If this was its first step, the job is simply too big.");
	return finding_add(d, "spike", &finding);
}

static void own_size_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	struct finding finding;

	if (!d->lacking ||
	    (d->need <= why->max && sub_floor(why->used, why->self.bytes) > why->max / 5))
		return;
	finding_init(&finding);
	gq_text_add(&finding.text,
		    "The job is too big for %s: it needed at least %s of %s, and was %s short. "
		    "This is GPU memory; more RAM will not help.",
		    limit_name(why), SIZE(d->need), SIZE(why->max), SIZE(d->lacking));
	gq_text_add(&finding.advice,
		    "Use a smaller batch, mixed precision or gradient checkpointing.");
	higher_limit_advise(why, &finding.advice);
	finding_add(d, "own_size", &finding);
}

/* The GPU that failed, or else the fullest, if the process's own use nearly fills it. */
static const struct case_gpu *fullest_gpu(const struct diagnosis *d)
{
	const struct why_case *why = d->why;
	const struct case_gpu *fullest = NULL;

	for (const struct case_gpu *gpu = why->gpus; gpu < why->gpus + why->gpu_count; gpu++) {
		if (why->cause && gpu->index == why->gpu)
			return why->per_gpu && gpu->peak + why->requested >= why->max / 4 * 3 ?
				       gpu :
				       NULL;
		if (!fullest || gpu->peak > fullest->peak)
			fullest = gpu;
	}
	return !why->cause && fullest && fullest->peak >= fullest->capacity / 20 * 17 ? fullest :
											NULL;
}

static bool imbalance_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	const struct case_gpu *top = fullest_gpu(d);
	bool has_room = false;
	struct finding finding;

	if (!top)
		return false;
	finding_init(&finding);
	gq_text_add(
		&finding.text,
		"GPU %d carried far more than the others, likely because outputs are gathered there. "
		"Peaks: GPU %d %s",
		top->index, top->index, SIZE(top->peak));
	for (const struct case_gpu *gpu = why->gpus; gpu < why->gpus + why->gpu_count; gpu++) {
		if (gpu == top || gpu->peak < WORKING_MIN)
			continue;
		if (gpu->peak + gpu->peak / 2 > top->peak)
			return false;
		gq_text_add(&finding.text, ", GPU %d %s", gpu->index, SIZE(gpu->peak));
		/* A smaller card that is full too could take no larger share. */
		has_room |= !nearly_fills(gpu->peak, gpu);
	}
	gq_text_add(&finding.text, ".");
	gq_text_add(
		&finding.advice,
		"Use DistributedDataParallel in place of DataParallel, or give GPU %d a smaller share.",
		top->index);
	return has_room && finding_add(d, "imbalance", &finding);
}

static void elsewhere_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	const struct case_gpu *best = NULL;
	uint64_t need = why->requested;
	struct finding finding;

	/* These rules hold on every card. */
	if (!strcmp(why->cause, "unified_memory") || !strcmp(why->cause, "no_policy"))
		return;
	for (const struct case_gpu *gpu = why->gpus; gpu < why->gpus + why->gpu_count; gpu++) {
		if (gpu->index == why->gpu)
			need += gpu->current;
		else if (!best || gpu->room > best->room)
			best = gpu;
	}
	if (!best || !best->room || best->room < need)
		return;
	finding_init(&finding);
	gq_text_add(&finding.text, "GPU %d had %s free for you", best->index, SIZE(best->room));
	if (need)
		gq_text_add(&finding.text, ", and this process needed at least %s", SIZE(need));
	gq_text_add(&finding.text, ".");
	gq_text_add(&finding.advice, "Run it there");
	gq_text_add(&finding.command, "gpuquota run --on %d -- COMMAND", best->index);
	finding_add(d, "fits_elsewhere", &finding);
}

/* Returns whether the process's own trouble would follow it to another card. */
static bool own_use_diagnose(struct diagnosis *d)
{
	/* How a small process got to its size is not what filled the card. */
	if (d->need < d->why->max / 5)
		return false;
	if (imbalance_find(d)) {
		growth_find(d);
		return true;
	}
	if (growth_find(d))
		return true;
	if (!spike_find(d))
		own_size_find(d);
	return false;
}

static void failure_diagnose(struct diagnosis *d)
{
	bool follows = false;

	if (d->crowded)
		crowd_diagnose(d);
	if (d->why->limited && !no_allowance_find(d) && !too_large_find(d))
		follows = own_use_diagnose(d);
	if (!follows)
		elsewhere_find(d);
}

static void health_diagnose(struct diagnosis *d)
{
	if (!strcmp(d->why->outcome, "running"))
		dormancy_diagnose(d);
	if (!growth_find(d))
		spike_find(d);
	imbalance_find(d);
}

json_t *case_findings(const struct why_case *why)
{
	struct diagnosis d = {
		.why = why,
		.findings = json_array(),
		.need = why->self.bytes + why->requested,
		.lacking = sub_floor(why->used + why->requested, why->max),
	};

	/* What a context costs is not known until one has been made. */
	d.crowded = why->limited && d.need <= why->max &&
		    (d.lacking || why->for_context || why->used >= why->max / 10 * 9);
	if (why->cause)
		failure_diagnose(&d);
	else
		health_diagnose(&d);
	own_stray_find(&d);
	return d.findings;
}
