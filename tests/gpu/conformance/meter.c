/* SPDX-License-Identifier: MIT */
/* Reads NVML's figures for the card that is cuda:0. */
#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/conformance/probe.h"

#define LIST_MAX 1024

static long long origin;

static void *nvml_find(const char *name)
{
	static void *library;

	if (!library && !(library = dlopen("libnvidia-ml.so.1", RTLD_NOW)))
		give_up("NVML", dlerror());
	return dlsym(library, name);
}

bool nvml_has(const char *name)
{
	return nvml_find(name);
}

void *nvml_function(const char *name)
{
	void *function = nvml_find(name);

	if (!function)
		give_up(name, "NVML lacks it");
	return function;
}

nvmlDevice_t nvml_card(void)
{
	static nvmlDevice_t dev;
	char uuid[96];

	if (dev)
		return dev;
	if (NVML(nvmlInit_v2))
		give_up("NVML", "it does not start");
	for (unsigned int i = 0, count = 0; !NVML(nvmlDeviceGetCount_v2, &count) && i < count; i++)
		if (!NVML(nvmlDeviceGetHandleByIndex_v2, i, &dev) &&
		    !NVML(nvmlDeviceGetUUID, dev, uuid, sizeof(uuid)) && !strcmp(uuid, card->uuid))
			return dev;
	give_up("NVML", "it does not list cuda:0");
}

long long listed_kib(const char *list, pid_t pid)
{
	/* Some drivers write longer entries than they should. */
	static nvmlProcessInfo_v2_t entries[2 * LIST_MAX];
	typeof(nvmlDeviceGetComputeRunningProcesses_v2) *query = nvml_function(list);
	unsigned int count = LIST_MAX;

	if (query(nvml_card(), &count, entries))
		return -1;
	for (unsigned int i = 0; i < count; i++)
		if (entries[i].pid == (unsigned int)pid && entries[i].usedGpuMemory != ULLONG_MAX)
			return (long long)(entries[i].usedGpuMemory / KIB);
	return -1;
}

long long process_kib(pid_t pid)
{
	return listed_kib("nvmlDeviceGetComputeRunningProcesses_v2", pid);
}

long long card_kib(void)
{
	nvmlMemory_t memory;

	if (NVML(nvmlDeviceGetMemoryInfo, nvml_card(), &memory))
		give_up("NVML", "it has no figure for the card");
	return (long long)(memory.used / KIB);
}

static long long meter_read(void)
{
	long long kib = card->lists_pids ? process_kib(getpid()) : card_kib();

	return kib < 0 ? 0 : kib;
}

void meter_reset(void)
{
	origin = meter_read();
}

long long meter_kib(void)
{
	return meter_read() - origin;
}
