/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/gpu_health.h"

#include "core/os/clock.h"
#include "ctl/daemon/base/events.h"

/* This many processes must have failed in a row. */
#define FAILURES_MIN 3

/* Each try costs somebody a program, so the pause doubles with every try that fails. */
#define PAUSE_MIN_MS 60000
#define PAUSE_MAX_MS 3600000

bool gpu_is_taken(const struct gpu *gpu)
{
	const struct process *process;
	const struct job *job;

	if (!gpu_is_exclusive(gpu))
		return false;
	if (gpu->computes)
		return true;
	list_for_each(job, &jobs, node)
		if (job_gpus(job) & gq_gpu_bit(gpu->index))
			return true;
	/* The last sample does not have the newest contexts. */
	list_for_each(process, &processes, node)
		for (unsigned int i = 0; !process->dead && i < process->ledger.device_count; i++)
			if (gpu_of(&process->ledger.usages[i]) == gpu &&
			    (process->overhead.on[i].contexts || process->overhead.on[i].creating))
				return true;
	return false;
}

static bool is_failing_for(const struct gpu *gpu, const struct user *user)
{
	const struct context_failures *failures = &gpu->failures;

	return gq_now_ms() < failures->retry_at && (!failures->user || failures->user == user);
}

enum gpu_health gpu_health_for(const struct gpu *gpu, const struct user *user)
{
	if (gpu->lost)
		return GPU_LOST;
	if (gpu_closed_by(gpu))
		return GPU_CLOSED;
	if (gpu->compute_mode == SAMPLE_PROHIBITED)
		return GPU_PROHIBITED;
	if (is_failing_for(gpu, user))
		return GPU_FAILING;
	return gpu_is_taken(gpu) ? GPU_TAKEN : GPU_FINE;
}

void gpu_health_print(const struct gpu *gpu, enum gpu_health health, struct gq_text *text)
{
	static const char *const words[] = {
		[GPU_LOST] = "is lost",
		[GPU_CLOSED] = "is closed: ",
		[GPU_PROHIBITED] = "admits no CUDA program (compute mode Prohibited)",
		[GPU_FAILING] = "keeps failing to make CUDA contexts",
		[GPU_TAKEN] = "is taken, and admits one process at a time (exclusive mode)",
	};

	gq_text_add(text, "GPU %d %s%s", gpu->index, words[health],
		    health == GPU_CLOSED ? gpu_closed_by(gpu)->text : "");
}

void gpu_health_context_failed(struct gpu *gpu, const struct process *process, int code)
{
	struct context_failures *failures = &gpu->failures;
	int64_t now = gq_now_ms();

	/* A program that tries again and again counts once. */
	if (failures->count && failures->pid == process->task.pid)
		return;
	if (!failures->count++)
		failures->user = process->user;
	else if (failures->user != process->user)
		failures->user = NULL;
	failures->pid = process->task.pid;
	failures->code = code;
	if (failures->count >= FAILURES_MIN && now >= failures->retry_at) {
		failures->pause_ms =
			(int64_t)min_u64(2 * failures->pause_ms ?: PAUSE_MIN_MS, PAUSE_MAX_MS);
		failures->retry_at = now + failures->pause_ms;
	}
	gpu_health_update();
}

void gpu_health_context_made(struct gpu *gpu)
{
	bool matters = gpu->failures.retry_at || gpu_is_exclusive(gpu);

	gpu->failures = (struct context_failures){ 0 };
	if (matters)
		gpu_health_update();
}

void gpu_health_update(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	bool changed = false;

	for (unsigned int i = gpus_list(gpus); i--;) {
		struct gpu *gpu = gpus[i];
		enum gpu_health for_all = gpu_health_for(gpu, NULL);
		enum gpu_health for_one =
			gpu->failures.user ? gpu_health_for(gpu, gpu->failures.user) : for_all;

		changed |= gpu->announced.for_all != for_all || gpu->announced.for_one != for_one;
		gpu->announced.for_all = for_all;
		gpu->announced.for_one = for_one;
	}
	if (changed)
		on_gpu_health_changed();
}
