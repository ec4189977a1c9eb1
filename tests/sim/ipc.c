/* SPDX-License-Identifier: MIT */
/*
 * Plain and pooled memory that another process has exported. An export only describes the memory,
 * and an import holds no bytes of its own, so it does not keep the exporter's alive.
 */
#include <unistd.h>

#include "pool.h"

static CUresult export(struct cu_export *shared, const struct allocation *entry)
{
	*shared = (struct cu_export){ .pid = getpid(),
				      .address = entry->address,
				      .size = entry->size,
				      .gpu = device_gpu(entry->dev) };
	return CUDA_SUCCESS;
}

static CUresult import(struct allocation **entry, enum kind kind, const struct cu_export *shared)
{
	struct sim_usage usage = { .imported = shared->size };
	CUdevice dev;

	REQUIRE(shared->pid && shared->size);
	TRY(gpu_device(shared->gpu, &dev));
	TRY(allocation_new(entry, kind, dev, shared->size));
	device_change(dev, usage);
	(*entry)->usage = usage;
	(*entry)->origin_pid = shared->pid;
	(*entry)->origin = shared->address;
	return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(struct cu_export *shared, CUdeviceptr ptr)
{
	const struct allocation *entry;

	DRIVER_ENTER();
	entry = allocation_find(ptr);
	REQUIRE(shared && entry && entry->kind == PLAIN);
	return export(shared, entry);
}

static struct allocation *opened_find(const struct context *ctx, const struct cu_export *shared)
{
	for_each_allocation(entry)
		if (entry->kind == OPENED && entry->ctx == ctx &&
		    entry->origin_pid == shared->pid && entry->origin == shared->address)
			return entry;
	return NULL;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *ptr, struct cu_export shared, unsigned int flags)
{
	struct allocation *entry;
	struct context *ctx;

	DRIVER_ENTER();
	REQUIRE(ptr);
	TRY(context_current(&ctx));
	if (shared.pid == (uint64_t)getpid())
		return CUDA_ERROR_INVALID_CONTEXT;
	entry = opened_find(ctx, &shared);
	if (!entry)
		TRY(import(&entry, OPENED, &shared));
	entry->ctx = ctx;
	entry->users++;
	*ptr = entry->address;
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *ptr, struct cu_export shared, unsigned int flags)
{
	return cuIpcOpenMemHandle_v2(ptr, shared, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr ptr)
{
	struct allocation *entry;

	DRIVER_ENTER();
	entry = allocation_find(ptr);
	REQUIRE(entry && entry->kind == OPENED);
	if (!--entry->users)
		allocation_end(entry);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(int *shared, CUmemoryPool pool, int type, uint64_t flags)
{
	DRIVER_ENTER();
	REQUIRE(shared && pool_is_valid(pool) && (pool->props.handle_types & type));
	*shared = descriptor_make(pool->dev, 0);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *shared, int type,
					    uint64_t flags)
{
	struct cu_pool_props props = { .type = CU_PINNED, .handle_types = type };
	size_t size;

	DRIVER_ENTER();
	REQUIRE(pool && type == CU_HANDLE_DESCRIPTOR);
	TRY(descriptor_read(shared, &props.location, &size));
	REQUIRE(!size);
	TRY(pool_new(pool, &props));
	(*pool)->imported = true;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(struct cu_export *shared, CUdeviceptr ptr)
{
	const struct allocation *entry;

	DRIVER_ENTER();
	entry = allocation_find(ptr);
	REQUIRE(shared && entry && entry->kind == POOLED && entry->pool->props.handle_types);
	return export(shared, entry);
}

CUresult cuMemPoolImportPointer(CUdeviceptr *ptr, CUmemoryPool pool, struct cu_export *shared)
{
	struct allocation *entry;

	DRIVER_ENTER();
	REQUIRE(ptr && shared && pool_is_valid(pool) && pool->imported);
	TRY(import(&entry, POOL_IMPORT, shared));
	*ptr = entry->address;
	return CUDA_SUCCESS;
}

/*
 * An exported descriptor is a number that no open file has, and that means the same in every
 * process: a mark, the GPU's index plus one, and a count of granules.
 */
#define DESCRIPTOR_MARK (1 << 30)
#define DESCRIPTOR_GRANULES (1 << 24)

int descriptor_make(CUdevice dev, size_t size)
{
	return DESCRIPTOR_MARK + (device_gpu(dev) + 1) * DESCRIPTOR_GRANULES + size / CU_GRANULE;
}

CUresult descriptor_read(const void *shared, struct cu_location *location, size_t *size)
{
	uintptr_t number = (uintptr_t)shared - DESCRIPTOR_MARK;
	CUdevice dev;

	REQUIRE(number < DESCRIPTOR_MARK);
	TRY(gpu_device((int)(number / DESCRIPTOR_GRANULES) - 1, &dev));
	*location = (struct cu_location){ dev == ON_HOST ? CU_ON_HOST : CU_ON_DEVICE, MAX(dev, 0) };
	*size = number % DESCRIPTOR_GRANULES * CU_GRANULE;
	return CUDA_SUCCESS;
}
