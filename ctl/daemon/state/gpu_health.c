/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/gpu_health.h"

#include "core/os/clock.h"
#include "core/types/driver_code.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"

/* A longer reason for closing a GPU is cut, so that two fit in the message of a job. */
#define REASON_SIZE 96

/* This many processes must have failed in a row. */
#define FAILURES_MIN 3

/* Each try costs somebody a program, so the pause doubles with every try that fails. */
#define PAUSE_MIN_MS 60000
#define PAUSE_MAX_MS 3600000

/* Failures are forgotten when there has been none for this long. */
#define FORGET_MS (2 * (int64_t)PAUSE_MAX_MS)

bool gpu_is_taken(const struct gpu *gpu)
{
	const struct process *process;
	const struct job *job;

	if (!gpu_is_exclusive(gpu))
		return false;
	if (gpu->computes)
		return true;
	list_for_each(job, &jobs, node)
		if (job_gpus_occupied(job) & gq_gpu_bit(gpu->index) && !job_has_waiting_child(job))
			return true;
	/* The last sample does not have the newest contexts. */
	list_for_each(process, &processes, node)
		for (unsigned int i = 0; !process->dead && i < process->ledger.device_count; i++)
			if (gpu_of(&process->ledger.usages[i]) == gpu &&
			    (process->overhead.on[i].contexts || process->overhead.on[i].creating))
				return true;
	return false;
}

bool gpus_seem_taken(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];

	for (unsigned int i = gpus_list(gpus); i--;)
		if (gpu_is_exclusive(gpus[i]) && gpus[i]->computes)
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

static const struct {
	const char *name, *words;
} states[] = {
	[GPU_FINE] = { "fine", "takes new work again" },
	[GPU_LOST] = { "lost", "is lost" },
	[GPU_CLOSED] = { "closed", "is closed: " },
	[GPU_PROHIBITED] = { "prohibited", "admits no CUDA program (compute mode Prohibited)" },
	[GPU_FAILING] = { "failing", "keeps failing to make CUDA contexts" },
	[GPU_TAKEN] = { "taken", "is taken, and admits one process at a time (exclusive mode)" },
};

void gpu_health_print(const struct gpu *gpu, enum gpu_health health, struct gq_text *text)
{
	char reason[REASON_SIZE];

	gq_text_shorten(reason, health == GPU_CLOSED ? gpu_closed_by(gpu)->text : "",
			sizeof(reason));
	gq_text_add(text, "GPU %d %s%s", gpu->index, states[health].words, reason);
}

const char *gpu_health_name(enum gpu_health health)
{
	return states[health].name;
}

static void failures_print(const struct gpu *gpu, struct gq_text *text)
{
	const struct context_failures *failures = &gpu->failures;

	gpu_health_print(gpu, GPU_FAILING, text);
	gq_text_add(text, ", although it has room (%u programs in a row%s%s), so ", failures->count,
		    failures->user ? ", all of " : "", failures->user ? failures->user->name : "");
	if (gq_now_ms() < failures->retry_at)
		gq_text_add(text, "%s avoids it for %s",
			    failures->user ? "their new work" : "new work",
			    gq_age_human(failures->pause_ms).str);
	else
		gq_text_add(text, "it was avoided, and is now being tried again");
	gq_text_add(text, ": %s", gq_cuda_code_text(failures->code).str);
}

/* trouble/gpus.c warns of a lost GPU, because it has NVML's code. */
bool gpu_health_warning(const struct gpu *gpu, struct gq_text *text)
{
	enum gpu_health health = gpu_health_for(gpu, NULL);

	if (health == GPU_CLOSED && gpu->mig) {
		gq_text_add(text,
			    "GPU %d is closed, but that does not reach its MIG instances; "
			    "remove them with 'sudo nvidia-smi mig'",
			    gpu->index);
	} else if (health == GPU_PROHIBITED) {
		gpu_health_print(gpu, health, text);
		gq_text_add(
			text,
			", so new work avoids it; 'sudo nvidia-smi -i %d -c DEFAULT' changes that",
			gpu->index);
	} else if (health != GPU_LOST && gpu->failures.count >= FAILURES_MIN) {
		failures_print(gpu, text);
	}
	return text->len;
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
	failures->last_at = now;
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

static bool is_usual(enum gpu_health health)
{
	return health == GPU_FINE || health == GPU_TAKEN;
}

/* An exclusive GPU is taken and left all day, and a lost one has NVML's warning in the log. */
static void change_log(const struct gpu *gpu, enum gpu_health from, enum gpu_health to)
{
	struct gq_text text = GQ_TEXT(GPU_WARNING_SIZE);

	if (from == to || to == GPU_LOST || (is_usual(from) && is_usual(to)))
		return;
	if (!gpu_health_warning(gpu, &text))
		gpu_health_print(gpu, to, &text);
	log_line("%s", text.buf);
}

/* Brings @gpu up to date, and returns whether its state has changed for anybody. */
static bool gpu_review(struct gpu *gpu, int64_t now)
{
	struct context_failures *failures = &gpu->failures;
	enum gpu_health for_all, for_one;
	bool changed;

	if (failures->count && now - failures->last_at > FORGET_MS)
		*failures = (struct context_failures){ 0 };

	for_all = gpu_health_for(gpu, NULL);
	for_one = failures->user ? gpu_health_for(gpu, failures->user) : for_all;
	changed = gpu->announced.for_all != for_all || gpu->announced.for_one != for_one;
	change_log(gpu, gpu->announced.for_one, for_one);
	gpu->announced.for_all = for_all;
	gpu->announced.for_one = for_one;
	return changed;
}

void gpu_health_update(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	int64_t now = gq_now_ms();
	bool changed = false;

	for (unsigned int i = gpus_list(gpus); i--;)
		changed |= gpu_review(gpus[i], now);
	if (changed)
		on_gpu_health_changed();
}
