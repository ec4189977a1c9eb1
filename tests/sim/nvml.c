/* SPDX-License-Identifier: MIT */
/* The simulated NVML: every GPU whatever CUDA_VISIBLE_DEVICES says, and the processes on each. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "state.h"

#define NO_MIG_INSTANCE 0xffffffff
#define HANG_POLL_MS 10
#define NO_FIGURE (~0ULL)
#define PID_SHIFT (1 << 22) /* No kernel hands out a pid this high. */
#define PROHIBITED 2        /* compute modes */
#define EXCLUSIVE_PROCESS 3
#define GROWTHS 3
#define WORK_ENTRIES 100 /* the room that NVML asks for, however few processes work */
#define MEMORY_V2 0x02000028

#define EXPORT(name, ...)                                                     \
	__attribute__((visibility("default"))) enum result name(__VA_ARGS__); \
	enum result name(__VA_ARGS__)

enum result {
	SUCCESS = 0,
	UNINITIALIZED = 1,
	INVALID_ARGUMENT = 2,
	NOT_SUPPORTED = 3,
	NO_PERMISSION = 4,
	NOT_FOUND = 6,
	INSUFFICIENT_SIZE = 7,
	DRIVER_NOT_LOADED = 9,
	GPU_IS_LOST = 15,
	VERSION_MISMATCH = 25,
};

enum list {
	COMPUTE,
	GRAPHICS,
	MPS
};

struct memory {
	unsigned long long total, free, used;
};

struct memory_v2 {
	unsigned int version;
	unsigned long long total, reserved, free, used;
};

struct utilization {
	unsigned int gpu, memory;
};

struct process_work {
	unsigned int pid;
	unsigned long long time_us;
	unsigned int kernels, memory, encoder, decoder;
};

struct process_info {
	unsigned int pid;
	unsigned long long used;
	unsigned int gpu_instance, compute_instance;
};

struct process_info_v1 {
	unsigned int pid;
	unsigned long long used;
};

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int users;
static void *presence; /* Under open_lock: what Simulator.nvml_clients() sees. */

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

static bool is_in(uint64_t mask, const struct sim_gpu *gpu)
{
	return mask >> (gpu - sim->gpus) & 1;
}

static enum result loss_of(const struct sim_gpu *gpu)
{
	return is_in(sim->settings.lost_gpus, gpu) ? (enum result)sim->settings.lost_code : SUCCESS;
}

/* A handle is the address of the GPU in the shared state. */
static enum result enter_gpu(const struct sim_gpu *gpu, bool arguments_valid)
{
	enum result res = enter(arguments_valid);
	uintptr_t offset;

	if (res)
		return res;
	offset = (uintptr_t)gpu - (uintptr_t)sim->gpus;
	if (offset % sizeof(*gpu) || offset / sizeof(*gpu) >= sim->gpu_count)
		return INVALID_ARGUMENT;
	return loss_of(gpu);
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
	if (!users)
		sleep_ms(sim->settings.nvml_init_delay_ms);
	hang_if_told();
	if (sim->settings.nvml == SIM_NVML_ABSENT)
		return DRIVER_NOT_LOADED;
	pthread_mutex_lock(&open_lock);
	if (!users++)
		presence = state_lock(SIM_NVML_LOCKS + getpid());
	pthread_mutex_unlock(&open_lock);
	return SUCCESS;
}

EXPORT(nvmlInitWithFlags, unsigned int flags)
{
	return nvmlInit_v2();
}

EXPORT(nvmlShutdown, void)
{
	if (users <= 0)
		return UNINITIALIZED;
	pthread_mutex_lock(&open_lock);
	if (!--users && presence)
		state_unlock(presence);
	pthread_mutex_unlock(&open_lock);
	return SUCCESS;
}

EXPORT(nvmlSystemGetDriverVersion, char *version, unsigned int size)
{
	return enter(version) ?: copy_text(version, size, "595.45.04");
}

/* NVIDIA's NVML loads libcuda for this, so that libcuda is in monitors too. */
EXPORT(nvmlSystemGetCudaDriverVersion_v2, int *version)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_LAZY);
	int (*version_get)(int *) = cuda ? dlsym(cuda, "cuDriverGetVersion") : NULL;

	if (!version_get || version_get(version))
		*version = 13020;
	return SUCCESS;
}

EXPORT(nvmlSystemGetCudaDriverVersion, int *version)
{
	return nvmlSystemGetCudaDriverVersion_v2(version);
}

/* XLA calls this after any failure, without looking whether it exists. */
__attribute__((visibility("default"))) const char *nvmlErrorString(enum result res);
const char *nvmlErrorString(enum result res)
{
	return res == NOT_SUPPORTED ? "the simulator lacks this call" : "a simulated fault";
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
	index = (index + sim->gpu_count - sim->settings.nvml_index_shift) % sim->gpu_count;
	res = loss_of(&sim->gpus[index]);
	if (!res)
		*gpu = &sim->gpus[index];
	return res;
}

EXPORT(nvmlDeviceGetHandleByUUID, const char *uuid, const struct sim_gpu **gpu)
{
	enum result res = enter(uuid && gpu);

	if (res || !uuid)
		return res;
	for (*gpu = sim->gpus; *gpu < sim->gpus + sim->gpu_count; ++*gpu)
		if (!strcmp((*gpu)->uuid_text, uuid))
			return loss_of(*gpu);
	return NOT_FOUND;
}

/* The id is DOMAIN:BUS:DEVICE.FUNCTION, and the simulated cards differ only in the bus. */
EXPORT(nvmlDeviceGetHandleByPciBusId_v2, const char *id, const struct sim_gpu **gpu)
{
	const char *colon = id ? strchr(id, ':') : NULL;
	enum result res = enter(colon && gpu);

	if (res || !colon)
		return res;
	for (*gpu = sim->gpus; *gpu < sim->gpus + sim->gpu_count; ++*gpu)
		if ((*gpu)->pci_bus == strtoul(colon + 1, NULL, 16))
			return SUCCESS;
	return NOT_FOUND;
}

EXPORT(nvmlDeviceGetIndex, const struct sim_gpu *gpu, unsigned int *index)
{
	enum result res = enter_gpu(gpu, index);

	if (!res)
		*index = (gpu - sim->gpus + sim->settings.nvml_index_shift) % sim->gpu_count;
	return res;
}

EXPORT(nvmlDeviceGetMinorNumber, const struct sim_gpu *gpu, unsigned int *minor)
{
	enum result res = enter_gpu(gpu, minor);

	if (!res)
		*minor = gpu - sim->gpus;
	return res;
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
	memory->used = state_held(gpu - sim->gpus) + sim->settings.nvml_reserved;
	memory->free = memory->total - memory->used;
	return SUCCESS;
}

EXPORT(nvmlDeviceGetMemoryInfo_v2, const struct sim_gpu *gpu, struct memory_v2 *memory)
{
	struct memory plain;
	enum result res = nvmlDeviceGetMemoryInfo(gpu, memory ? &plain : NULL);

	if (res || !memory)
		return res;
	if (memory->version != MEMORY_V2)
		return VERSION_MISMATCH;
	*memory = (struct memory_v2){ MEMORY_V2, plain.total, sim->settings.nvml_reserved,
				      plain.free, plain.used - sim->settings.nvml_reserved };
	return SUCCESS;
}

/* Fills @found with the processes that have a kernel running on @gpu, and returns their number. */
static unsigned int workers_find(const struct sim_gpu *gpu, struct sim_process *found)
{
	unsigned int kept = 0, count;

	if (!sim->settings.working_pid && !sim->settings.working_pid_2)
		return 0;
	count = state_processes(gpu - sim->gpus, found);
	for (unsigned int i = 0; i < count; i++)
		if (found[i].pid == sim->settings.working_pid ||
		    found[i].pid == sim->settings.working_pid_2)
			found[kept++] = found[i];
	return kept;
}

EXPORT(nvmlDeviceGetUtilizationRates, const struct sim_gpu *gpu, struct utilization *rates)
{
	struct sim_process found[SIM_PROCESSES];
	enum result res = enter_gpu(gpu, rates);

	if (res)
		return res;
	if (is_in(sim->settings.mig_gpus, gpu))
		return NOT_SUPPORTED;
	rates->gpu = rates->memory = workers_find(gpu, found) ? 100 : sim->settings.utilization;
	return SUCCESS;
}

EXPORT(nvmlDeviceGetComputeMode, const struct sim_gpu *gpu, unsigned int *mode)
{
	enum result res = enter_gpu(gpu, mode);

	if (res)
		return res;
	*mode = is_in(sim->settings.exclusive_gpus, gpu) ? EXCLUSIVE_PROCESS : 0;
	if (is_in(sim->settings.prohibited_gpus, gpu))
		*mode = PROHIBITED;
	return SUCCESS;
}

EXPORT(nvmlDeviceGetMigMode, const struct sim_gpu *gpu, unsigned int *current,
       unsigned int *pending)
{
	enum result res = enter_gpu(gpu, current && pending);

	if (!res)
		*current = *pending = is_in(sim->settings.mig_gpus, gpu);
	return res;
}

static struct process_info process_describe(const struct sim_process *process)
{
	struct process_info info = { process->pid, process->usage.held, NO_MIG_INSTANCE,
				     NO_MIG_INSTANCE };

	if (!sim->settings.nvml_shows_managed)
		info.used -= process->usage.managed;
	if (sim->settings.nvml_shows_imports)
		info.used += process->usage.imported;
	if (sim->settings.nvml == SIM_NVML_NO_FIGURE)
		info.used = NO_FIGURE;
	if (sim->settings.nvml == SIM_NVML_FOREIGN_PIDS)
		info.pid += PID_SHIFT;
	return info;
}

static bool list_has(enum list kind, const struct sim_process *process)
{
	if (sim->settings.nvml_hides_dead && kill((pid_t)process->pid, 0) && errno == ESRCH)
		return false;
	if (kind == GRAPHICS)
		return process->graphics || sim->settings.graphics_too;
	return !process->graphics;
}

/* The driver adds up its clients by pid, so a dead process and a later one can share an entry. */
static unsigned int list_select(enum list kind, struct sim_process *found, unsigned int count)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		unsigned int at = 0;

		if (!list_has(kind, &found[i]))
			continue;
		while (at < kept && found[at].pid != found[i].pid)
			at++;
		if (at == kept) {
			found[kept++] = found[i];
			continue;
		}
		found[at].usage.held += found[i].usage.held;
		found[at].usage.managed += found[i].usage.managed;
		found[at].usage.imported += found[i].usage.imported;
	}
	return kept;
}

static unsigned int list_snapshot(int gpu, enum list kind, struct sim_process *found)
{
	enum list home = sim->settings.nvml == SIM_NVML_MPS ? MPS : COMPUTE;
	uint64_t delay = kind == GRAPHICS ? 0 : sim->settings.nvml_delay_ms;
	unsigned int count;

	if (kind != GRAPHICS && kind != home)
		return 0;
	sleep_ms(delay / 2);
	count = list_select(kind, found, state_processes(gpu, found));
	sleep_ms(delay - delay / 2);
	return count;
}

/* Whatever room the caller brings is too little, GROWTHS times before each answer. */
static bool list_outgrows(enum list kind)
{
	static _Atomic unsigned int calls;

	return kind == COMPUTE && sim->settings.nvml == SIM_NVML_GROWING && ++calls % (GROWTHS + 1);
}

static enum result list_fill(const struct sim_gpu *gpu, enum list kind, unsigned int *count,
			     struct process_info *list)
{
	struct sim_process found[SIM_PROCESSES] = { 0 };
	enum result res = enter_gpu(gpu, count && (list || !*count));
	unsigned int room;

	if (res)
		return res;
	sim->nvml_lists += kind == COMPUTE;
	if (is_in(sim->settings.mig_gpus, gpu))
		return NO_PERMISSION;
	room = *count;
	*count = list_snapshot(gpu - sim->gpus, kind, found);
	if (*count <= room && list_outgrows(kind))
		*count = room + 1;
	if (*count > room)
		return INSUFFICIENT_SIZE;
	for (unsigned int i = 0; list && i < *count; i++)
		list[i] = process_describe(&found[i]);
	return SUCCESS;
}

#define LIST(name, kind)                                                                        \
	EXPORT(name, const struct sim_gpu *gpu, unsigned int *count, struct process_info *list) \
	{                                                                                       \
		return list_fill(gpu, kind, count, list);                                       \
	}
LIST(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE)
LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, MPS)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS)

/* PyTorch words its out-of-memory error from this, the first version. */
EXPORT(nvmlDeviceGetComputeRunningProcesses, const struct sim_gpu *gpu, unsigned int *count,
       struct process_info_v1 *list)
{
	struct process_info rows[SIM_PROCESSES] = { 0 };
	enum result res = list_fill(gpu, COMPUTE, count, list ? rows : NULL);

	for (unsigned int i = 0; !res && list && i < *count; i++)
		list[i] = (struct process_info_v1){ rows[i].pid, rows[i].used };
	return res;
}

/* Only the processes that have worked since @after_us have an entry. MPS gives its server's pid. */
EXPORT(nvmlDeviceGetProcessUtilization, const struct sim_gpu *gpu, struct process_work *list,
       unsigned int *count, unsigned long long after_us)
{
	struct sim_process found[SIM_PROCESSES];
	enum result res = enter_gpu(gpu, count);
	unsigned long long time_us;
	struct timespec now;

	if (res)
		return res;
	if (is_in(sim->settings.mig_gpus, gpu) || !sim->settings.nvml_by_process)
		return NOT_SUPPORTED;
	if (!list || *count < WORK_ENTRIES) {
		*count = WORK_ENTRIES;
		return INSUFFICIENT_SIZE;
	}
	clock_gettime(CLOCK_REALTIME, &now);
	time_us = (now.tv_sec * 1000000ULL + now.tv_nsec / 1000);
	time_us -= time_us % sim->settings.nvml_work_step;
	*count = time_us > after_us ? workers_find(gpu, found) : 0;
	for (unsigned int i = 0; i < *count; i++) {
		list[i] = (struct process_work){
			process_describe(&found[i]).pid, time_us, 100 / *count, 0, 0, 0
		};
		if (sim->settings.nvml == SIM_NVML_MPS)
			list[i].pid = PID_SHIFT;
	}
	return *count ? SUCCESS : NOT_FOUND;
}

/* The rest of what monitors such as gpustat ask, and what PyTorch insists on finding. */
#define UNSUPPORTED(name)                                     \
	EXPORT(name, const struct sim_gpu *gpu)               \
	{                                                     \
		return enter_gpu(gpu, true) ?: NOT_SUPPORTED; \
	}
UNSUPPORTED(nvmlDeviceGetClockInfo)
UNSUPPORTED(nvmlDeviceGetDecoderUtilization)
UNSUPPORTED(nvmlDeviceGetDisplayActive)
UNSUPPORTED(nvmlDeviceGetDriverModel)
UNSUPPORTED(nvmlDeviceGetEncoderUtilization)
UNSUPPORTED(nvmlDeviceGetEnforcedPowerLimit)
UNSUPPORTED(nvmlDeviceGetFanSpeed)
UNSUPPORTED(nvmlDeviceGetMaxClockInfo)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
UNSUPPORTED(nvmlDeviceGetPciInfo_v3)
UNSUPPORTED(nvmlDeviceGetPerformanceState)
UNSUPPORTED(nvmlDeviceGetPersistenceMode)
UNSUPPORTED(nvmlDeviceGetPowerManagementLimit)
UNSUPPORTED(nvmlDeviceGetPowerUsage)
UNSUPPORTED(nvmlDeviceGetTemperature)
UNSUPPORTED(nvmlDeviceGetTemperatureV)
UNSUPPORTED(nvmlDeviceGetTotalEccErrors)
