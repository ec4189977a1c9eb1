/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/overhead.h"

#include "core/ledger/overhead.h"
#include "core/ledger/peaks.h"
#include "core/os/clock.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/measure/first_context.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/nvml/warnings.h"
#include "ctl/daemon/state/context_cost.h"

/* Only this many replies a second wait for a sample, in case a program makes contexts in a loop. */
#define WAITS_PER_SECOND 4

static unsigned int creating; /* the contexts that all processes are creating */

void overhead_reset(struct process *process, const struct gq_wire_device *devices,
		    unsigned int count)
{
	struct overhead_state *state = &process->overhead;

	for (unsigned int i = 0; i < GQ_DEVICES_MAX; i++) {
		creating -= state->on[i].creating;
		first_context_end(process, i, false);
	}
	*state = (struct overhead_state){ 0 };
	for (unsigned int i = 0; i < count; i++)
		state->on[i].contexts = devices[i].contexts;
}

void overhead_sample_begin(struct process *process)
{
	struct gq_process *ledger = &process->ledger;

	process->overhead.open = true;
	for (unsigned int i = 0; i < ledger->device_count; i++) {
		struct overhead_gpu *on_gpu = &process->overhead.on[i];

		on_gpu->sample_stale = false;
		on_gpu->context_pending = on_gpu->creating;
		if (ledger->page)
			gq_window_open(&ledger->page->devices[i]);
	}
}

static struct gq_window usage_window(const struct gq_process *ledger, unsigned int device)
{
	uint64_t issued = ledger->usages[device].issued;

	return ledger->page ? gq_window_close(&ledger->page->devices[device]) :
			      (struct gq_window){ issued, issued };
}

/*
 * Sets the overhead on @device from NVML's figure. @use is NULL if NVML does not list the process.
 */
static void usage_measure(struct process *process, unsigned int device,
			  const struct sample_use *use)
{
	struct gq_gpu_usage *usage = &process->ledger.usages[device];
	struct gq_window window = usage_window(&process->ledger, device);
	struct overhead_gpu *on_gpu = &process->overhead.on[device];
	struct gpu *gpu = gpu_of(usage);
	bool missed = !use && window.low && process->peer;
	uint64_t overhead;

	/* We warn only at the second miss in a row, because the process may just be dying. */
	if (missed && on_gpu->missed)
		nvml_warnings_add(
			"NVML does not list all processes on GPU %d, so their contexts are not "
			"charged",
			gpu->index);
	on_gpu->missed = missed;
	on_gpu->sampled = true;
	on_gpu->lists = use ? use->lists : 0;
	if (on_gpu->sample_stale || (use && use->bytes == SAMPLE_NO_FIGURE))
		return;

	overhead = gq_overhead_estimate(usage->overhead, use ? use->bytes : 0, window);
	if (on_gpu->context_pending)
		overhead = max_u64(overhead, usage->overhead);
	else if (on_gpu->contexts && use && window.low == window.high)
		context_cost_learn(gpu, (struct context_cost){ overhead, on_gpu->only_context });
	gq_process_set_overhead(&process->ledger, device, overhead);
	on_gpu->peak = max_u64(on_gpu->peak, gq_usage_current(&process->ledger, device));
}

void overhead_sample_end(struct process *process, const struct sample *sample)
{
	const struct sample_use *uses[GQ_DEVICES_MAX] = { 0 }, *use;
	struct gq_process *ledger = &process->ledger;
	uint64_t before = ledger->self.issued;
	bool rose = false;
	unsigned int count;

	if (!process->overhead.open)
		return;
	for (use = sample_find(sample, process->task.pid, &count); count--; use++) {
		int device = process_usage_on(process, &sample->gpus[use->gpu].device);

		if (device >= 0)
			uses[device] = use;
	}
	for (unsigned int i = 0; i < ledger->device_count; i++) {
		if (gpu_of(&ledger->usages[i])->listed)
			usage_measure(process, i, uses[i]);
		if (!process->overhead.on[i].context_pending)
			first_context_end(process, i, true);
		rose |= ledger->self.issued > before;
		before = ledger->self.issued;
	}
	if (rose)
		gq_process_enforce(ledger);
}

int overhead_context_begin(struct process *process, unsigned int device, uint64_t cost,
			   struct gq_room *room)
{
	struct gq_gpu_usage *usage = &process->ledger.usages[device];
	struct overhead_gpu *on_gpu = &process->overhead.on[device];
	/* The few MiB that the driver takes when it starts count as a part of the context. */
	bool only_context = usage->overhead < CONTEXT_MIN && !on_gpu->contexts && !on_gpu->creating;
	int ret = gq_process_charge_overhead(&process->ledger, device, cost, room);

	if (ret < 0)
		return ret;
	on_gpu->creating++;
	creating++;
	on_gpu->context_pending = true;
	on_gpu->only_context = only_context;
	first_context_begin(process, device);
	return ret;
}

static bool may_wait(struct overhead_state *state)
{
	if (gq_now_ms() - state->waits_since >= 1000) {
		state->waits_since = gq_now_ms();
		state->waits = 0;
	}
	return state->waits++ < WAITS_PER_SECOND;
}

/* The count can be 0 already, if the creation began under an earlier daemon. */
static void creation_end(struct overhead_gpu *on_gpu)
{
	creating -= !!on_gpu->creating;
	on_gpu->creating -= !!on_gpu->creating;
	sampler_hold(creating);
}

bool overhead_context_made(struct process *process, unsigned int device)
{
	struct overhead_gpu *on_gpu = &process->overhead.on[device];

	if (!on_gpu->asks_again) {
		creation_end(on_gpu);
		on_gpu->contexts++;
	}
	on_gpu->asks_again = false;
	return may_wait(&process->overhead);
}

/* After the reply the program loads code, which we must not take for the cost of a context. */
void overhead_context_answered(struct process *process, unsigned int device)
{
	process->overhead.on[device].only_context = false;
}

static void overhead_lower(struct process *process, unsigned int device, uint64_t overhead)
{
	first_context_end(process, device, false);
	process->overhead.on[device].sample_stale = true;
	process->overhead.on[device].only_context = false;
	gq_process_set_overhead(&process->ledger, device, overhead);
	on_figures_changed();
}

void overhead_context_failed(struct process *process, unsigned int device, uint64_t cost)
{
	creation_end(&process->overhead.on[device]);
	overhead_lower(process, device, sub_floor(process->ledger.usages[device].overhead, cost));
}

/*
 * The last context takes all overhead with it. While others remain, only the cost of a bare context
 * is sure to be freed, and the next sample shows the rest.
 */
bool overhead_context_gone(struct process *process, unsigned int device)
{
	const struct gq_gpu_usage *usage = &process->ledger.usages[device];
	struct overhead_gpu *on_gpu = &process->overhead.on[device];
	struct context_cost known = context_cost_of(gpu_of(usage));
	uint64_t cost = known.exact ? known.bytes : 0, left;
	unsigned int others;

	on_gpu->contexts -= !!on_gpu->contexts;
	others = on_gpu->contexts + on_gpu->creating;
	left = max_u64(sub_floor(usage->overhead, cost), min_u64(usage->overhead, others * cost));
	gq_account_observe(&process->user->account);
	overhead_lower(process, device, others ? left : 0);
	return others && may_wait(&process->overhead);
}
