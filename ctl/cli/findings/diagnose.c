/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/diagnose.h"

#include <string.h>

#include "ctl/cli/findings/gpu_choice.h"
#include "ctl/cli/findings/holders.h"
#include "ctl/cli/findings/own_use.h"
#include "ctl/cli/findings/trend.h"

/* How the findings about the job's own use bear on the other findings. */
struct own_fault {
	bool comes_first; /* they matter more than what other processes held */
	bool on_any_gpu;  /* they would follow the job to another GPU, so moving it is no advice */
};

static struct own_fault own_fault_find(struct diagnosis *diag)
{
	const struct record *record = diag->record;
	bool others_held_little = record->self.framework && diag->others <= record->limit.max / 5;
	/* A small process did not fill the limit, so how it got to its size does not matter. */
	bool large = diag->need >= record->limit.max / 5;
	bool grew = large && trend_find_growth(diag), jumped = false;

	/*
	 * A job that has trained on the same GPUs for a while did not fail because of how it is
	 * spread over them. So its spike is listed before an imbalance.
	 */
	if (large && !grew && record->trained && record->requested <= record->limit.max)
		jumped = trend_find_spike(diag);

	if (gpus_find_imbalance(diag))
		return (struct own_fault){ .comes_first = true, .on_any_gpu = true };
	if (grew)
		return (struct own_fault){ .comes_first = diag->own >= diag->others,
					   .on_any_gpu = true };
	if (own_use_find_too_large(diag) || jumped || (large && trend_find_spike(diag)))
		return (struct own_fault){ .comes_first = others_held_little };
	/* Before its first backward pass, a job is still far from the most that it will need. */
	if (large && own_use_find_size(diag))
		return (struct own_fault){ .comes_first = others_held_little && !record->trained };
	return (struct own_fault){ 0 };
}

/* Whether the request would have fitted but for other processes. */
static bool others_were_in_the_way(const struct diagnosis *diag)
{
	const struct record *record = diag->record;

	if (!record->has_limit || diag->need > record->limit.max)
		return false;
	/* The size of a context is not known before one has been made, so it shows no shortfall. */
	return diag->shortfall || record->for_context ||
	       record->limit.used >= record->limit.max / 10 * 9;
}

static void failure_diagnose(struct diagnosis *diag)
{
	struct findings own_findings = { 0 };
	struct diagnosis own = *diag;
	struct own_fault fault = { 0 };
	const struct record *record = diag->record;
	bool fitted = record->limit.lowered.fits, too_low;

	own.findings = &own_findings;
	own_use_find_ended_grant(diag);
	/* This finding tells of a lowered limit too. */
	too_low = record->has_limit && !record->fits_grant && own_use_find_limit_too_low(&own);
	if (fitted && !too_low)
		own_use_find_lowered_limit(diag);
	/* A job that stayed within its grant, or its former limit, has done nothing wrong. */
	if (record->has_limit && !record->fits_grant && !fitted && !too_low)
		fault = own_fault_find(&own);
	if (fault.comes_first)
		findings_append(diag->findings, &own_findings);
	if (others_were_in_the_way(diag))
		holders_find_in_the_way(diag);
	if (!fault.comes_first)
		findings_append(diag->findings, &own_findings);
	if (!fault.on_any_gpu)
		gpus_find_room_elsewhere(diag);
	if (!fitted && !too_low)
		own_use_find_lowered_limit(diag);
}

static void no_failure_diagnose(struct diagnosis *diag)
{
	if (diag->record->running || diag->record->self.living_survivor)
		holders_find_self_inactive(diag);
	if (!trend_find_growth(diag))
		trend_find_spike(diag);
	gpus_find_imbalance(diag);
}

/* Under a limit on all GPUs together, a job's ranks compete wherever they are, and count as one. */
static uint64_t own_bytes(const struct record *record)
{
	uint64_t own = record->self.bytes;

	for_each_holder(holder, record)
		if (holder->is_working_rank)
			own += holder->bytes;
	return own;
}

void diagnose(const struct record *record, struct findings *findings)
{
	uint64_t own = own_bytes(record);
	struct diagnosis diag = {
		.record = record,
		.findings = findings,
		.own = own,
		.others = sub_floor(record->limit.used, own),
		.need = own + record->requested,
		.shortfall = sub_floor(record->limit.used + record->requested, record->limit.max),
	};

	findings->count = 0;
	if (!record->cause) {
		no_failure_diagnose(&diag);
	} else if (!strcmp(record->cause, "framework")) {
		trend_find_growth(&diag);
		own_use_explain_framework_refusal(&diag);
	} else {
		failure_diagnose(&diag);
	}
	gpus_find_stray_context(&diag);
}
