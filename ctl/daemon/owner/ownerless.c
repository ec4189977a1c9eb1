/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/owner/ownerless.h"

#include <errno.h>

#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/state/process.h"

#define CHECKS_MAX 64 /* in one run of the worker */

static struct {
	struct sample_use uses[SAMPLE_USES_MAX];
	unsigned int count;
} ownerless;

/* These belong to the worker's thread while that runs. */
static struct check {
	struct gq_task_id task;
	bool lacks_driver;
} checks[CHECKS_MAX];
static size_t check_count;

void ownerless_add(const struct sample_use *use)
{
	if (ownerless.count < SAMPLE_USES_MAX)
		ownerless.uses[ownerless.count++] = *use;
}

/* Returns the part of @use that is still ownerless, of the @before bytes that were. */
static uint64_t ownerless_part(const struct sample_use *use, uint64_t before)
{
	const struct gpu *gpu = gpu_by_index((int)use->gpu);
	const struct process *process;
	struct gq_task stat;
	int ret = gq_task_stat(use->pid, &stat);

	process = process_find(use->pid, stat.start);
	if (!process)
		return ret == -ESRCH || stat.state == 'Z' ? use->bytes :
							    min_u64(before, use->bytes);
	/* A process that /proc hides from us has joined since, and was the owner all along. */
	if (!stat.start || !gpu || use->bytes == SAMPLE_NO_FIGURE)
		return 0;
	return min_u64(before,
		       sub_floor(use->bytes, gq_process_current(&process->ledger, &gpu->ledger)));
}

pid_t ownerless_take(struct sample *sample)
{
	unsigned int kept = 0, count;

	for (unsigned int i = 0; i < ownerless.count; i++) {
		struct sample_use old = ownerless.uses[i];
		size_t first = sample_find(sample, old.pid, &count) - sample->uses;

		for (struct sample_use *use = sample->uses + first; count--; use++) {
			if (use->gpu != old.gpu || !use->lists)
				continue;
			old.bytes = ownerless_part(use, old.bytes);
			sample_use_take(use, old.bytes);
			if (old.bytes || !use->lists)
				ownerless.uses[kept++] = old;
		}
	}
	ownerless.count = kept;
	return kept ? ownerless.uses[0].pid : 0;
}

static bool checker_prepare(struct worker *worker)
{
	const struct process *process;

	check_count = 0;
	list_for_each(process, &processes, node)
		if (process->unchecked_at && !process->dead && check_count < CHECKS_MAX)
			checks[check_count++] =
				(struct check){ { process->task.pid, process->task.start }, false };
	return check_count;
}

static void checker_run(struct worker *worker)
{
	for (size_t i = 0; i < check_count; i++)
		checks[i].lacks_driver = gq_task_lacks_driver(checks[i].task.pid);
}

static void process_disown(struct process *process)
{
	for (unsigned int i = 0; i < process->ledger.device_count; i++) {
		const struct gq_gpu_usage *usage = &process->ledger.usages[i];

		ownerless_add(&(struct sample_use){ process->task.pid, gpu_of(usage)->index,
						    usage->overhead, 0, 0 });
	}
	process_end(process);
}

/* If no thread could be started, the next sample brings another try. */
static void checker_done(struct worker *worker, bool ran)
{
	for (size_t i = 0; ran && i < check_count; i++) {
		struct process *process = process_find(checks[i].task.pid, checks[i].task.start);

		if (!process)
			continue;
		process->unchecked_at = 0;
		if (checks[i].lacks_driver && !process->tracked)
			process_disown(process);
	}
	if (ran && check_count == CHECKS_MAX)
		worker_request(worker);
}

void ownerless_check(void)
{
	static struct worker checker = { .prepare = checker_prepare,
					 .run = checker_run,
					 .done = checker_done };

	worker_request(&checker);
}
