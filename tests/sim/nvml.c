/* SPDX-License-Identifier: MIT */
/* The simulated NVML: every GPU whatever CUDA_VISIBLE_DEVICES says, and the processes on each. */
#include <pthread.h>
#include <string.h>

#include "state.h"

#define NO_MIG_INSTANCE 0xffffffff
#define HANG_POLL_MS 10

#define EXPORT(name, ...)                                                     \
	__attribute__((visibility("default"))) enum result name(__VA_ARGS__); \
	enum result name(__VA_ARGS__)

enum result {
	SUCCESS = 0,
	UNINITIALIZED = 1,
	INVALID_ARGUMENT = 2,
	NOT_SUPPORTED = 3,
	INSUFFICIENT_SIZE = 7,
	DRIVER_NOT_LOADED = 9,
};

struct memory {
	unsigned long long total, free, used;
};

struct process_info {
	unsigned int pid;
	unsigned long long used;
	unsigned int gpu_instance, compute_instance;
};

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int users;

/* A hang lasts as long as the setting does. */
static void hang_if_told(void)
{
	while (sim->settings.nvml == SIM_NVML_HANG)
		sleep_ms(HANG_POLL_MS);
}

static enum result enter(bool arguments_valid)
{
	if (users <= 0)
		return UNINITIALIZED;
	hang_if_told();
	if (sim->settings.nvml == SIM_NVML_ABSENT)
		return DRIVER_NOT_LOADED;
	return arguments_valid ? SUCCESS : INVALID_ARGUMENT;
}

/* A handle is the address of the GPU in the shared state. */
static enum result enter_gpu(const struct sim_gpu *gpu, bool arguments_valid)
{
	enum result res = enter(arguments_valid);

	if (res)
		return res;
	for (uint64_t i = 0; i < sim->gpu_count; i++)
		if (gpu == &sim->gpus[i])
			return SUCCESS;
	return INVALID_ARGUMENT;
}

static enum result copy_text(char *to, unsigned int size, const char *text)
{
	if (strlen(text) >= size)
		return INSUFFICIENT_SIZE;
	memcpy(to, text, strlen(text) + 1);
	return SUCCESS;
}

EXPORT(nvmlInit_v2, void)
{
	int err;

	pthread_mutex_lock(&open_lock);
	err = state_open();
	pthread_mutex_unlock(&open_lock);
	if (err)
		return DRIVER_NOT_LOADED;
	hang_if_told();
	if (sim->settings.nvml == SIM_NVML_ABSENT)
		return DRIVER_NOT_LOADED;
	users++;
	return SUCCESS;
}

EXPORT(nvmlShutdown, void)
{
	if (users <= 0)
		return UNINITIALIZED;
	users--;
	return SUCCESS;
}

EXPORT(nvmlDeviceGetCount_v2, unsigned int *count)
{
	enum result res = enter(count);

	if (!res)
		*count = sim->gpu_count;
	return res;
}

EXPORT(nvmlDeviceGetHandleByIndex_v2, unsigned int index, const struct sim_gpu **gpu)
{
	enum result res = enter(gpu);

	if (res)
		return res;
	if (index >= sim->gpu_count)
		return INVALID_ARGUMENT;
	*gpu = &sim->gpus[index];
	return SUCCESS;
}

EXPORT(nvmlDeviceGetName, const struct sim_gpu *gpu, char *name, unsigned int size)
{
	enum result res = enter_gpu(gpu, name);

	return res ? res : copy_text(name, size, gpu->name);
}

EXPORT(nvmlDeviceGetUUID, const struct sim_gpu *gpu, char *uuid, unsigned int size)
{
	enum result res = enter_gpu(gpu, uuid);

	return res ? res : copy_text(uuid, size, gpu->uuid_text);
}

EXPORT(nvmlDeviceGetMemoryInfo, const struct sim_gpu *gpu, struct memory *memory)
{
	enum result res = enter_gpu(gpu, memory);

	if (res)
		return res;
	if (sim->settings.nvml == SIM_NVML_NO_MEMORY_INFO)
		return NOT_SUPPORTED;
	memory->total = gpu->size;
	memory->used = state_held(gpu - sim->gpus);
	memory->free = memory->total - memory->used;
	return SUCCESS;
}

EXPORT(nvmlDeviceGetComputeRunningProcesses_v2, const struct sim_gpu *gpu, unsigned int *count,
       struct process_info *list)
{
	struct sim_process found[SIM_PROCESSES];
	enum result res = enter_gpu(gpu, count && (list || !*count));
	unsigned int room;

	if (res)
		return res;
	room = *count;
	*count = state_processes(gpu - sim->gpus, found);
	if (*count > room)
		return INSUFFICIENT_SIZE;
	for (unsigned int i = 0; i < *count; i++) {
		list[i].pid = found[i].pid;
		list[i].used = found[i].usage.held - found[i].usage.managed;
		list[i].gpu_instance = list[i].compute_instance = NO_MIG_INSTANCE;
	}
	return SUCCESS;
}

EXPORT(nvmlDeviceGetComputeRunningProcesses_v3, const struct sim_gpu *gpu, unsigned int *count,
       struct process_info *list)
{
	return nvmlDeviceGetComputeRunningProcesses_v2(gpu, count, list);
}
