/* SPDX-License-Identifier: MIT */
/*
 * Some programs size themselves from NVML and not from CUDA, and vLLM does so before it calls
 * cuInit(). So a CUDA program is told what cuMemGetInfo() tells it, or would tell it. A monitor is
 * told the truth; framework/cuda_program.h says which is which.
 *
 * NVML calls its own exports, so one hook can be entered from inside the other. Capping twice is
 * harmless.
 */
#include "shim/hooks/nvml.h"

#include <dlfcn.h>
#include <string.h>

#include "core/site/site.h"
#include "shim/books/books.h"
#include "shim/framework/cuda_program.h"
#include "shim/hooks/meminfo.h"
#include "shim/link/share.h"
#include "shim/util/thread.h"

#define NVML_HOOKED "nvmlDeviceGetMemoryInfo"

void *gq_nvml_hook(const char *name)
{
	if (!strcmp(name, NVML_HOOKED))
		return nvmlDeviceGetMemoryInfo;
	return strcmp(name, NVML_HOOKED "_v2") ? NULL : nvmlDeviceGetMemoryInfo_v2;
}

void *gq_nvml_real(const char *name)
{
	void *handle = gq_real_dlopen()(GQ_NVML_SONAME, RTLD_LAZY | RTLD_NOLOAD);
	void *fn = handle ? gq_real_dlsym()(handle, name) : NULL;

	if (handle)
		dlclose(handle);
	dlerror();
	return fn;
}

/* Returns the function that a hook should call. That may be a stub which loads NVML. */
static void *next_function(const char *name)
{
	void *fn = gq_nvml_real(name) ?: gq_dlsym_past_shim(name);

	dlerror();
	return fn;
}

/* Returns the UUID of @dev as CUDA gives it, or zeros. */
static struct gq_uuid uuid_of(nvmlDevice_t dev)
{
	nvmlReturn_t (*uuid_get)(nvmlDevice_t, char *, unsigned int) =
		gq_nvml_real("nvmlDeviceGetUUID");
	struct gq_uuid uuid = { 0 };
	char text[96] = "", whole[sizeof(text)];

	if (!uuid_get || uuid_get(dev, text, sizeof(text)))
		return uuid;
	/* That of a MIG instance starts with "MIG". */
	gq_format(whole, sizeof(whole), "GPU%s", text + strlen("GPU"));
	gq_uuid_parse(whole, &uuid);
	return uuid;
}

/* Returns this process's caps on @dev, which has @capacity bytes. */
static struct gq_caps caps_find(nvmlDevice_t dev, uint64_t capacity)
{
	struct gq_wire_device gpu = { .uuid = uuid_of(dev), .capacity = capacity, .index = -1 };

	for (unsigned int i = 0; atomic_load(&gq_books_in_use) && i < gq_devices.count; i++)
		if (gq_uuid_equal(&gq_devices.list[i].uuid, &gpu.uuid))
			return gq_device_caps((CUdevice)i, true);
	return gq_share_find(&gpu);
}

/* Caps the figures, which still add up afterwards. Returns whether the total was lowered. */
static bool memory_cap(nvmlDevice_t dev, unsigned long long *total, unsigned long long *avail,
		       unsigned long long *used)
{
	struct gq_thread_state saved;
	struct gq_caps caps;

	if (!gq_is_cuda_program() || gq_getenv(GQ_ENV_REAL_NVML))
		return false;
	saved = gq_thread_state_save();
	caps = caps_find(dev, *total);
	gq_thread_state_restore(saved);

	*used += sub_floor(*avail, caps.avail);
	*avail = min_u64(*avail, caps.avail);
	if (caps.total >= *total)
		return false;
	*total = caps.total;
	*used = *total - *avail;
	return true;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t dev, nvmlMemory_t *memory)
{
	typeof(nvmlDeviceGetMemoryInfo) *real = next_function(NVML_HOOKED);
	nvmlReturn_t ret = real ? real(dev, memory) : NVML_ERROR_LIBRARY_NOT_FOUND;

	if (!ret && memory)
		memory_cap(dev, &memory->total, &memory->free, &memory->used);
	return ret;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t dev, nvmlMemory_v2_t *memory)
{
	typeof(nvmlDeviceGetMemoryInfo_v2) *real = next_function(NVML_HOOKED "_v2");
	nvmlReturn_t ret = real ? real(dev, memory) : NVML_ERROR_LIBRARY_NOT_FOUND;

	if (!ret && memory && memory_cap(dev, &memory->total, &memory->free, &memory->used))
		memory->reserved = 0;
	return ret;
}
