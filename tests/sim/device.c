/* SPDX-License-Identifier: MIT */
/* Which GPUs a process sees, in which order, and what it can ask about them. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define CAPABILITY_MAJOR 8
#define CAPABILITY_MINOR 0

enum attribute {
	ATTRIBUTE_PCI_BUS = 33,
	ATTRIBUTE_UNIFIED_ADDRESSING = 41,
	ATTRIBUTE_CAPABILITY_MAJOR = 75,
	ATTRIBUTE_CAPABILITY_MINOR = 76,
	ATTRIBUTE_MANAGED_MEMORY = 83,
	ATTRIBUTE_VMM = 102,
	ATTRIBUTE_DESCRIPTORS = 103,
	ATTRIBUTE_POOLS = 115,
	ATTRIBUTE_POOL_HANDLE_TYPES = 119,
};

/* An A100's shape, by the numbers of the attributes. Frameworks divide by these figures. */
static const int shape[] = {
	[1] = 1024,      /* threads in a block, */
	[2] = 1024,      /* and along its x, */
	[3] = 1024,      /* y */
	[4] = 64,        /* and z */
	[5] = INT_MAX,   /* blocks along a grid's x, */
	[6] = 65535,     /* y */
	[7] = 65535,     /* and z */
	[8] = 48 << 10,  /* shared memory of a block */
	[10] = 32,       /* threads in a warp */
	[12] = 65536,    /* registers of a block */
	[13] = 1410000,  /* clock, in kHz */
	[16] = 108,      /* multiprocessors */
	[36] = 1215000,  /* memory clock, in kHz */
	[37] = 5120,     /* bits of the memory bus */
	[38] = 40 << 20, /* L2 cache */
	[39] = 2048,     /* threads on a multiprocessor */
	[81] = 167936,   /* shared memory of a multiprocessor */
	[82] = 65536,    /* registers of a multiprocessor */
	[97] = 166912,   /* shared memory that a block may ask for */
	[106] = 32,      /* blocks on a multiprocessor */
};

/* Fixed by cuInit. */
static int visible[SIM_GPUS];
static int visible_count;

/* Whether this is a container of podman's that has been passed NVIDIA's device files. */
static bool has_passed_files(void)
{
	return !access("/run/.containerenv", F_OK) && !access("/dev/nvidiactl", F_OK);
}

/*
 * A GPU is not there if it is lost, if a cgroup denies its device file, or if that file was left
 * outside the container. Only a booted machine's files are ours.
 */
static bool is_denied(uint64_t gpu)
{
	char path[32];

	snprintf(path, sizeof(path), "/dev/nvidia%d", (int)gpu);
	return (sim->settings.cuda_skips_lost && sim->settings.lost_gpus >> gpu & 1) ||
	       (!getenv("GPUSIM_STATE") && access(path, R_OK) &&
		(errno == EPERM || has_passed_files()));
}

static int gpu_by_uuid(const char *entry)
{
	size_t length = strcspn(entry, ",");
	int found = -1;

	for (uint64_t gpu = 0; gpu < sim->gpu_count; gpu++) {
		if (strncmp(entry, sim->gpus[gpu].uuid_text, length) || is_denied(gpu))
			continue;
		if (found >= 0)
			return -1;
		found = gpu;
	}
	return found;
}

/* Returns the GPU that has @number, or -1. By default the fastest GPU goes ahead of the others. */
static int gpu_numbered(long number)
{
	const char *order = getenv("CUDA_DEVICE_ORDER");
	uint64_t fast = order && !strcmp(order, "PCI_BUS_ID") ? 0 : sim->settings.fast_gpus;

	for (uint64_t pass = 0; pass < 2; pass++)
		for (uint64_t gpu = 0; gpu < sim->gpu_count; gpu++)
			if ((fast >> gpu & 1) != pass && !is_denied(gpu) && !number--)
				return gpu;
	return -1;
}

/* Blanks before the number and text after it are ignored. */
static int gpu_by_index(const char *entry)
{
	char *end;
	long index = strtol(entry, &end, 10);

	return end != entry ? gpu_numbered(index) : -1;
}

/* The first entry decides between indices and UUIDs, and the first invalid one ends the list. */
static CUresult select_listed(const char *entry)
{
	int (*find)(const char *) = strncmp(entry, "GPU-", 4) ? gpu_by_index : gpu_by_uuid;
	bool listed[SIM_GPUS] = { false };

	while (*entry && *entry != ',') {
		int gpu = find(entry);

		if (gpu < 0)
			break;
		if (listed[gpu])
			return CUDA_ERROR_INVALID_DEVICE;
		listed[gpu] = true;
		visible[visible_count++] = gpu;
		entry += strcspn(entry, ",");
		entry += *entry == ',';
	}
	return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult devices_select(void)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");

	if (list)
		return select_listed(list);
	for (int gpu; (gpu = gpu_numbered(visible_count)) >= 0;)
		visible[visible_count++] = gpu;
	return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int device_gpu(CUdevice dev)
{
	return dev >= 0 && dev < visible_count ? visible[dev] : -1;
}

CUresult gpu_device(int gpu, CUdevice *dev)
{
	for (*dev = ON_HOST; *dev < visible_count; ++*dev)
		if (device_gpu(*dev) == gpu)
			return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_DEVICE;
}

CUresult location_device(struct cu_location location, CUdevice *dev)
{
	REQUIRE(location.place >= CU_ON_DEVICE && location.place <= CU_ON_HOST_NODE);
	if (location.place == CU_ON_DEVICE && device_gpu(location.id) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	*dev = location.place == CU_ON_DEVICE ? location.id : ON_HOST;
	return CUDA_SUCCESS;
}

CUresult device_change(CUdevice dev, struct sim_usage change)
{
	if (dev == ON_HOST || !(change.held || change.imported))
		return CUDA_SUCCESS;
	return state_change(device_gpu(dev), change) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

/* The checks that every query starts with. */
static CUresult query(CUdevice dev, bool arguments_valid, const struct sim_gpu **gpu)
{
	if (!driver_ready())
		return CUDA_ERROR_NOT_INITIALIZED;
	if (!arguments_valid)
		return CUDA_ERROR_INVALID_VALUE;
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	*gpu = &sim->gpus[device_gpu(dev)];
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	const struct sim_gpu *gpu;
	CUresult res = query(0, count, &gpu);

	if (!res)
		*count = visible_count;
	return res;
}

CUresult cuDeviceGet(CUdevice *dev, int ordinal)
{
	const struct sim_gpu *gpu;
	CUresult res = query(ordinal, dev, &gpu);

	if (!res)
		*dev = ordinal;
	return res;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice dev)
{
	const struct sim_gpu *gpu;
	CUresult res = query(dev, name && size > 0, &gpu);

	if (!res)
		snprintf(name, size, "%s", gpu->name);
	return res;
}

CUresult cuDeviceGetUuid_v2(void *uuid, CUdevice dev)
{
	const struct sim_gpu *gpu;
	CUresult res = query(dev, uuid, &gpu);

	if (!res)
		memcpy(uuid, gpu->uuid, sizeof(gpu->uuid));
	return res;
}

CUresult cuDeviceGetUuid(void *uuid, CUdevice dev)
{
	return cuDeviceGetUuid_v2(uuid, dev);
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice dev)
{
	const struct sim_gpu *gpu;
	CUresult res = query(dev, id && size > 0, &gpu);

	if (!res)
		snprintf(id, size, "0000:%02X:00.0", (unsigned int)gpu->pci_bus);
	return res;
}

/* A feature that is not named here is absent. */
static int attribute_value(const struct sim_gpu *gpu, int attribute)
{
	switch (attribute) {
	case ATTRIBUTE_PCI_BUS:
		return gpu->pci_bus;
	case ATTRIBUTE_CAPABILITY_MAJOR:
		return CAPABILITY_MAJOR;
	case ATTRIBUTE_CAPABILITY_MINOR:
		return CAPABILITY_MINOR;
	case ATTRIBUTE_UNIFIED_ADDRESSING:
	case ATTRIBUTE_MANAGED_MEMORY:
	case ATTRIBUTE_VMM:
	case ATTRIBUTE_DESCRIPTORS:
	case ATTRIBUTE_POOLS:
	case ATTRIBUTE_POOL_HANDLE_TYPES:
		return 1;
	default:
		return attribute < (int)(sizeof(shape) / sizeof(*shape)) ? shape[attribute] : 0;
	}
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice dev)
{
	const struct sim_gpu *gpu;
	CUresult res = query(dev, value && attribute > 0, &gpu);

	if (!res)
		*value = attribute_value(gpu, attribute);
	return res;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice dev)
{
	CUresult res = cuDeviceGetAttribute(major, ATTRIBUTE_CAPABILITY_MAJOR, dev);

	return res ? res : cuDeviceGetAttribute(minor, ATTRIBUTE_CAPABILITY_MINOR, dev);
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	const struct sim_gpu *gpu;
	CUresult res = query(dev, total, &gpu);

	if (!res)
		*total = gpu->size;
	return res;
}

CUresult cuDeviceTotalMem(unsigned int *total, CUdevice dev)
{
	const struct sim_gpu *gpu;
	CUresult res = query(dev, total, &gpu);

	if (!res)
		*total = saturate(gpu->size);
	return res;
}
