/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/gpu_work.h"

#include "core/os/clock.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/state/desktop.h"

static gq_gpu_mask gpus_of(const struct process *process)
{
	gq_gpu_mask mask = 0;

	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (activity_is_on(process, i))
			mask |= gq_gpu_bit(gpu_of(&process->ledger.usages[i])->index);
	return mask;
}

/* The last look may span only a moment, and a GPU's figures are one sample old. */
static bool is_recent(int64_t at)
{
	return at && gq_now_ms() - at < sampler_period_ms() + 2 * (int64_t)ACTIVITY_LOOK_MS;
}

static bool gpu_is_busy(const struct gpu *gpu)
{
	return gpu->utilization && gpu->utilization != SAMPLE_NO_FIGURE;
}

void gpu_work_take_sample(const struct sample *sample)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	struct process *process;

	list_for_each(process, &processes, node) {
		unsigned int count;
		const struct sample_use *use = sample_find(sample, process->task.pid, &count);

		for (; !process->dead && count--; use++) {
			struct gpu *gpu = use->work_age_ms ? gpu_by_index((int)use->gpu) : NULL;
			uint64_t worked_at = sub_floor(gq_now_ms(), use->work_age_ms);

			if (!gpu)
				continue;
			process->activity.active_at =
				(int64_t)max_u64(process->activity.active_at, worked_at);
			gpu->work.named_at = (int64_t)max_u64(gpu->work.named_at, worked_at);
		}
	}
	for (unsigned int i = gpus_list(gpus); i--;) {
		struct gpu *gpu = gpus[i];
		bool by_process =
			gpu->listed && sample->gpus[gpu->index].by_process && !gpu->has_mps_server;

		/* The figures for each process may lag behind the GPU's, so they get some time. */
		if (!gpu_is_busy(gpu))
			gpu->work.resting_at = by_process ? gq_now_ms() : 0;
		gpu->work.unnamed =
			gpu_is_busy(gpu) && !(by_process && is_recent(gpu->work.named_at));
		gpu->work.unexplained =
			gpu->work.unnamed && !(by_process && is_recent(gpu->work.resting_at));
		/* Copies, and programs that have just left, keep a GPU busy in nobody's name. */
		gpu->work.untrusted =
			gpu->work.unexplained &&
			!(by_process && gpu->work.named_at &&
			  gq_now_ms() - (int64_t)max_u64(gpu->work.named_at, gpu->work.resting_at) <
				  ACTIVITY_OUTAGE_MS);
	}
}

/*
 * Notes whether @process may have a kernel running although NVML has not named it. A long kernel
 * needs no processor time. If others have lately worked on the processor, which they have on the
 * GPUs @driven, the work there is most likely theirs; but that is too little to end anything by.
 */
static void gpus_judge(struct process *process, gq_gpu_mask driven, bool outage_excused)
{
	struct activity *activity = &process->activity;

	activity->gpu_busy = activity->gpu_unclear = false;
	if (process->dead || activity->stopped_at)
		return;
	for (unsigned int i = 0; i < process->ledger.device_count; i++) {
		const struct gpu *gpu = gpu_of(&process->ledger.usages[i]);
		bool no_figure = gpu->utilization == SAMPLE_NO_FIGURE, busy = gpu_is_busy(gpu);
		const struct overhead_gpu *on = &process->overhead.on[i];
		/* NVML can name only a process that it lists under our pid. */
		bool unlisted = on->sampled && !on->lists;

		if (!activity_is_on(process, i))
			continue;
		if (no_figure || (busy && (!on->lists || gpu->work.unnamed)))
			activity->gpu_unclear = true;
		if ((no_figure && !outage_excused) || (busy && (unlisted || gpu->work.untrusted)))
			activity->unsure_at = gq_now_ms();
		if (busy && (unlisted || gpu->work.unexplained) &&
		    (is_recent(activity->worked_at) || !(driven & gq_gpu_bit(gpu->index))))
			activity->gpu_busy = true;
	}
	if (activity->gpu_busy)
		activity->active_at = gq_now_ms();
}

/* Whether NVML is down or starting, but not for long enough to start the clocks anew. */
static bool outage_is_excused(void)
{
	static int64_t since;

	since = sampler_warning() || sampler_is_starting() ? (since ?: gq_now_ms()) : 0;
	return since && gq_now_ms() - since < ACTIVITY_OUTAGE_MS;
}

void gpu_work_judge(void)
{
	bool outage_excused = outage_is_excused();
	gq_gpu_mask driven = 0, wanted = 0;
	struct gpu *gpus[GQ_GPUS_MAX];
	struct process *process;

	list_for_each(process, &processes, node) {
		if (process->dead)
			continue;
		if (is_recent(process->activity.worked_at))
			driven |= gpus_of(process);
		if (!process->activity.working && !process_is_spared(process))
			wanted |= gpus_of(process);
	}
	for (unsigned int i = gpus_list(gpus); i--;)
		gpus[i]->work.unwanted = !(wanted & gq_gpu_bit(gpus[i]->index));
	list_for_each(process, &processes, node)
		gpus_judge(process, driven, outage_excused);
}
