/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/sample.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "ctl/daemon/nvml.h"

#define NVML_SONAME "libnvidia-ml.so.1"
#define PIDS_PER_GPU 1024 /* the kernel module lists at most 950 */

static struct {
#define X(name, ...) nvmlReturn_t (*(name))(__VA_ARGS__);
	NVML_CALLS(X)
#undef X
} nvml;

/* Any call may be missing, which counts as its failing. */
#define NVML(name, ...) (nvml.name ? (int)nvml.name(__VA_ARGS__) : -1)

static int nvml_open(struct gq_error *error)
{
	void *handle = dlopen(NVML_SONAME, RTLD_LAZY);
	int ret;

	if (!handle)
		return gq_fail(error, -1, "%s", dlerror());
#define X(name, ...) nvml.name = dlsym(handle, #name);
	NVML_CALLS(X)
#undef X
	ret = NVML(nvmlInit_v2);
	return ret ? gq_fail(error, -1, "it failed to start, with code %d", ret) : 0;
}

static void pids_read(nvmlDevice_t dev, struct sample *sample)
{
	/* Twice the room: some 535 drivers write larger entries from the _v3 call. */
	static nvmlProcessInfo_v2_t list[2 * PIDS_PER_GPU];
	unsigned int count = PIDS_PER_GPU;

	if (nvml.nvmlDeviceGetComputeRunningProcesses_v2 ?
		    NVML(nvmlDeviceGetComputeRunningProcesses_v2, dev, &count, list) :
		    NVML(nvmlDeviceGetComputeRunningProcesses_v3, dev, &count, list))
		return;
	for (unsigned int i = 0; i < count && sample->pid_count < SAMPLE_PIDS_MAX; i++)
		sample->pids[sample->pid_count++] = (pid_t)list[i].pid;
}

/* A GPU that is lost or closed to us is left out, and keeps its number. */
static void gpu_read(unsigned int index, struct sample *sample)
{
	struct gq_wire_device *gpu = &sample->gpus[sample->gpu_count];
	nvmlMemory_t memory;
	nvmlDevice_t dev;
	char uuid[96];

	if (NVML(nvmlDeviceGetHandleByIndex_v2, index, &dev) ||
	    NVML(nvmlDeviceGetUUID, dev, uuid, sizeof(uuid)) || gq_uuid_parse(uuid, &gpu->uuid))
		return;
	gpu->index = (int)index;
	gpu->capacity = NVML(nvmlDeviceGetMemoryInfo, dev, &memory) ? 0 : memory.total;
	if (NVML(nvmlDeviceGetName, dev, gpu->name, sizeof(gpu->name)))
		gq_format(gpu->name, sizeof(gpu->name), "unknown");
	sample->gpu_count++;
	pids_read(dev, sample);
}

static void sample_take(struct sample *sample)
{
	unsigned int count = 0;
	int ret = NVML(nvmlDeviceGetCount_v2, &count);

	if (ret)
		gq_fail(&sample->error, -1, "it cannot count the GPUs, with code %d", ret);
	for (unsigned int i = 0; !ret && i < count && i < GQ_GPUS_MAX; i++)
		gpu_read(i, sample);
}

int sample_main(void)
{
	static struct sample sample;
	bool opened, written;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, "gpuquotad-nvml");

	opened = !nvml_open(&sample.error);
	if (opened)
		sample_take(&sample);
	written = fwrite(&sample, sizeof(sample), 1, stdout) == 1 && !fflush(stdout);
	if (opened)
		(void)NVML(nvmlShutdown);
	return written ? EXIT_SUCCESS : EXIT_FAILURE;
}
