/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/nvml/reader.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/nvml.h"
#include "core/site/site.h"
#include "core/types/driver_code.h"
#include "core/types/gpuset.h"
#include "ctl/daemon/base/privilege.h"
#include "ctl/daemon/state/sample.h"

#define LIST_ROOM 1024 /* the kernel module lists at most 950 */
#define LIST_TRIES 16

/* A timestamp of NVML's that is further from now than this is not by the wall clock. */
#define WORK_AGE_MAX_MS (INT64_C(400) * 86400000)

static struct gq_nvml nvml;

/* Some 535 drivers write entries of another size from the _v3 calls. */
#define LIST_CALL(kind)                                   \
	(nvml.nvmlDeviceGet##kind##RunningProcesses_v2 ?: \
		 nvml.nvmlDeviceGet##kind##RunningProcesses_v3)

typedef nvmlReturn_t list_fn(nvmlDevice_t dev, unsigned int *count, nvmlProcessInfo_v2_t *list);

static int nvml_open(struct gq_error *error)
{
	int ret = gq_nvml_load(&nvml, error);

	if (ret)
		return ret;
	ret = GQ_NVML(&nvml, nvmlInit_v2);
	return ret ? gq_fail(error, -1, "it failed to start: %s", gq_nvml_code_text(ret).str) : 0;
}

/*
 * Appends one of NVML's lists of processes to @sample, and returns NVML's code. It may take several
 * tries, because a list can grow between the call that gives its size and the next call.
 */
static int list_read(list_fn *call, enum sample_list kind, nvmlDevice_t dev, unsigned int index,
		     struct sample *sample)
{
	/* The list has twice the room, for drivers that write larger entries. */
	static nvmlProcessInfo_v2_t list[2 * SAMPLE_USES_MAX];
	int ret = call ? NVML_ERROR_INSUFFICIENT_SIZE : GQ_NVML_NO_SUCH_CALL;
	unsigned int count = 0;

	for (int i = 0; ret == NVML_ERROR_INSUFFICIENT_SIZE && i < LIST_TRIES; i++) {
		count = min_u64((uint64_t)count + LIST_ROOM, SAMPLE_USES_MAX);
		ret = call(dev, &count, list);
	}
	if (!ret && count > SAMPLE_USES_MAX - sample->use_count)
		ret = NVML_ERROR_INSUFFICIENT_SIZE;
	for (unsigned int i = 0; !ret && i < count; i++)
		sample->uses[sample->use_count++] =
			(struct sample_use){ (pid_t)list[i].pid, index, list[i].usedGpuMemory, kind,
					     0 };
	return ret;
}

static enum sample_compute_mode compute_mode_read(nvmlDevice_t dev)
{
	nvmlComputeMode_t mode;

	if (GQ_NVML(&nvml, nvmlDeviceGetComputeMode, dev, &mode) ||
	    mode == NVML_COMPUTEMODE_DEFAULT)
		return SAMPLE_SHARED;
	return mode == NVML_COMPUTEMODE_PROHIBITED ? SAMPLE_PROHIBITED : SAMPLE_EXCLUSIVE;
}

/* Returns the age of the work in @entry, at least 1. A @first answer can reach far back. */
static int64_t work_age_ms(const nvmlProcessUtilizationSample_t *entry, bool first)
{
	uint64_t age_ms = sub_floor(gq_wall_ms(), entry->timeStamp / 1000);

	return first && age_ms && age_ms < WORK_AGE_MAX_MS ? (int64_t)age_ms : 1;
}

/*
 * Notes which of the @use_count @uses of one GPU have run anything since we last asked. Returns
 * whether NVML can tell. Some drivers pad their answer with rubbish, or give the pids of another
 * namespace, so only the entries of listed processes count.
 */
static bool work_read(nvmlDevice_t dev, unsigned int index, struct sample_use *uses,
		      unsigned int use_count)
{
	static nvmlProcessUtilizationSample_t list[SAMPLE_USES_MAX];
	static uint64_t newest[GQ_GPUS_MAX];
	/* A timestamp in the future, as after the clock was set back, would hide all work. */
	uint64_t after = newest[index] / 1000 > (uint64_t)gq_wall_ms() + 1000 ? 0 : newest[index];
	unsigned int count = SAMPLE_USES_MAX;
	int ret = GQ_NVML(&nvml, nvmlDeviceGetProcessUtilization, dev, list, &count, after);

	newest[index] = after;
	for (unsigned int i = 0; !ret && i < min_u64(count, SAMPLE_USES_MAX); i++) {
		const nvmlProcessUtilizationSample_t *entry = &list[i];

		if (entry->timeStamp <= after ||
		    !(entry->smUtil || entry->memUtil || entry->encUtil || entry->decUtil))
			continue;
		for (struct sample_use *use = uses; use < uses + use_count; use++) {
			if (use->pid != (pid_t)entry->pid)
				continue;
			if (!use->work_age_ms || work_age_ms(entry, !after) < use->work_age_ms)
				use->work_age_ms = work_age_ms(entry, !after);
			newest[index] = max_u64(newest[index], entry->timeStamp);
		}
	}
	return !ret || ret == NVML_ERROR_NOT_FOUND;
}

static int gpu_read(unsigned int index, bool by_process, struct sample *sample)
{
	struct sample_gpu *gpu = &sample->gpus[index];
	unsigned int mode, pending, earlier_uses = sample->use_count, own_uses;
	nvmlUtilization_t rates;
	nvmlMemory_v2_t parts = { .version = GQ_NVML_MEMORY_V2 };
	nvmlMemory_t memory;
	nvmlDevice_t dev;
	char uuid[96];
	int ret;

	*gpu = (struct sample_gpu){ .device.index = (int)index, .used = SAMPLE_NO_FIGURE };
	ret = GQ_NVML(&nvml, nvmlDeviceGetHandleByIndex_v2, index, &dev);
	if (!ret)
		ret = GQ_NVML(&nvml, nvmlDeviceGetUUID, dev, uuid, sizeof(uuid));
	if (ret || gq_uuid_parse(uuid, &gpu->device.uuid))
		return ret ?: NVML_ERROR_NOT_SUPPORTED;
	gpu->described = true;

	if (GQ_NVML(&nvml, nvmlDeviceGetName, dev, gpu->device.name, sizeof(gpu->device.name)))
		gq_format(gpu->device.name, sizeof(gpu->device.name), "unknown");
	if (!GQ_NVML(&nvml, nvmlDeviceGetMemoryInfo, dev, &memory)) {
		gpu->device.capacity = memory.total;
		gpu->used = memory.used;
	}
	if (!GQ_NVML(&nvml, nvmlDeviceGetMemoryInfo_v2, dev, &parts))
		gpu->driver_own = parts.reserved;
	gpu->utilization = GQ_NVML(&nvml, nvmlDeviceGetUtilizationRates, dev, &rates) ?
				   SAMPLE_NO_FIGURE :
				   rates.gpu;
	gpu->mig = !GQ_NVML(&nvml, nvmlDeviceGetMigMode, dev, &mode, &pending) &&
		   mode == NVML_DEVICE_MIG_ENABLE;
	if (gpu->mig)
		return 0;

	gpu->compute_mode = compute_mode_read(dev);
	ret = list_read(LIST_CALL(Compute), SAMPLE_COMPUTE, dev, index, sample);
	if (ret)
		return ret;
	gpu->computes = sample->use_count > earlier_uses;
	/* Not every driver or GPU has the graphics list and the MPS list. */
	list_read(LIST_CALL(Graphics), SAMPLE_GRAPHICS, dev, index, sample);
	own_uses = sample->use_count;
	list_read(LIST_CALL(MPSCompute), SAMPLE_COMPUTE, dev, index, sample);
	/* What the clients of an MPS server run may be put down to the server. */
	if (by_process && sample->use_count == own_uses)
		gpu->by_process =
			work_read(dev, index, &sample->uses[earlier_uses], own_uses - earlier_uses);
	return 0;
}

/* Of one process's entries for one GPU, the largest figure comes first, and "no figure" last. */
static int use_compare(const void *left, const void *right)
{
	const struct sample_use *a = left, *b = right;

	if (a->pid != b->pid)
		return a->pid < b->pid ? -1 : 1;
	if (a->gpu != b->gpu)
		return a->gpu < b->gpu ? -1 : 1;
	return (a->bytes + 1 < b->bytes + 1) - (a->bytes + 1 > b->bytes + 1);
}

/* Keeps one entry for each process and GPU. Each list gives the whole use, so we never add them. */
static void uses_merge(struct sample *sample)
{
	struct sample_use *uses = sample->uses;
	unsigned int kept = 0;

	qsort(uses, sample->use_count, sizeof(*uses), use_compare);
	for (unsigned int i = 0; i < sample->use_count; i++) {
		if (!kept || uses[kept - 1].pid != uses[i].pid || uses[kept - 1].gpu != uses[i].gpu)
			uses[kept++] = uses[i];
		uses[kept - 1].lists |= uses[i].lists;
	}
	sample->use_count = kept;
}

/* Takes a sample, and asks which processes have worked on the GPUs @by_process. */
static void sample_take(gq_gpu_mask by_process, struct sample *sample)
{
	unsigned int count = 0;
	int ret = GQ_NVML(&nvml, nvmlDeviceGetCount_v2, &count);

	if (ret)
		gq_error_set(&sample->error, "it cannot count the GPUs: %s",
			     gq_nvml_code_text(ret).str);
	sample->gpu_count = ret ? 0 : min_u64(count, GQ_GPUS_MAX);
	sample->use_count = 0;
	for (unsigned int i = 0; i < sample->gpu_count; i++)
		sample->gpus[i].fault = gpu_read(i, by_process & gq_gpu_bit((int)i), sample);
	uses_merge(sample);
}

void nvml_reader_main(void)
{
	static struct sample sample;
	FILE *out = fdopen(STDIN_FILENO, "w");
	bool opened;
	gq_gpu_mask request;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, "gpuquotad-nvml");
	/* A preloaded shim must show us the real GPUs, whatever else is loaded. */
	setenv(GQ_ENV_REAL_NVML, "1", true);
	/* The daemon takes end of file for our death, so a helper of NVML must not inherit this. */
	fcntl(STDIN_FILENO, F_SETFD, FD_CLOEXEC);
	/* "pkill -USR1 gpuquotad" and "pkill -HUP gpuquotad" match our name too. */
	signal(SIGUSR1, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	/* We must live to shut NVML down, even if the daemon has stopped reading. */
	signal(SIGPIPE, SIG_IGN);

	if (privilege_shed(true))
		_exit(EXIT_FAILURE);
	opened = !nvml_open(&sample.error);
	if (privilege_shed(false))
		_exit(EXIT_FAILURE);
	while (out && read(STDIN_FILENO, &request, sizeof(request)) == sizeof(request)) {
		if (opened)
			sample_take(request, &sample);
		if (fwrite(&sample, sample_size(&sample), 1, out) != 1 || fflush(out))
			break;
	}
	if (opened)
		(void)GQ_NVML(&nvml, nvmlShutdown);
	/*
	 * We run no exit handlers, because the daemon's death could kill us in the middle of one.
	 */
	_exit(EXIT_SUCCESS);
}
