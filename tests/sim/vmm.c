/* SPDX-License-Identifier: MIT */
/*
 * Virtual memory management. Physical memory belongs to no context, and lasts until this process
 * has released every reference to it and unmapped every mapping of it.
 */
#include "driver.h"

/* Above the addresses of address.c. */
#define RANGES_START (1ULL << 60)
#define RANGE_STRIDE SIZE_LIMIT

struct physical {
	struct object object;
	struct cu_memory_props props;
	CUdevice dev;
	size_t size;
	struct sim_usage usage;
	unsigned int references, mappings;
};

struct range {
	struct object object;
	CUdeviceptr start;
	size_t size;
	struct physical *physical; /* Only for a mapping. */
};

SLAB(physicals, struct physical, 1 << 16);
SLAB(reservations, struct range, 1 << 12);
SLAB(mappings, struct range, 1 << 16);

static bool is_granular(uint64_t size)
{
	return size && size % CU_GRANULE == 0;
}

static bool is_referenced(const struct physical *physical)
{
	return slab_has(&physicals, physical) && physical->references;
}

static struct range *range_overlapping(const struct slab *slab, CUdeviceptr start, size_t size)
{
	slab_for_each(struct range, range, slab)
		if (start < range->start + range->size && range->start < start + size)
			return range;
	return NULL;
}

static bool range_within(const struct range *range, CUdeviceptr start, size_t size)
{
	return range->start >= start && range->start + range->size <= start + size;
}

static CUresult physical_new(CUmemHandle *handle, const struct cu_memory_props *props, size_t size,
			     struct sim_usage usage)
{
	struct physical *physical;
	CUdevice dev;

	TRY(location_device(props->location, &dev));
	physical = slab_get(&physicals);
	if (!physical)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (device_change(dev, usage)) {
		slab_put(&physicals, physical);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*physical = (struct physical){ physical->object, *props, dev, size, usage, 1, 0 };
	*handle = physical;
	return CUDA_SUCCESS;
}

static void physical_reap(struct physical *physical)
{
	if (physical->references || physical->mappings)
		return;
	device_change(physical->dev, usage_negated(physical->usage));
	slab_put(&physicals, physical);
}

CUresult cuMemGetAllocationGranularity(size_t *size, const struct cu_memory_props *props,
				       int option)
{
	DRIVER_ENTER();
	REQUIRE(size && props);
	*size = CU_GRANULE;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemHandle *handle, size_t size, const struct cu_memory_props *props,
		     uint64_t flags)
{
	DRIVER_ENTER();
	REQUIRE(handle && props && props->type == CU_PINNED && is_granular(size) && !flags);
	if (setting_take(&sim->settings.fail_allocs) || size > SIZE_LIMIT)
		return CUDA_ERROR_OUT_OF_MEMORY;
	TRY(physical_new(handle, props, size, (struct sim_usage){ .held = size }));
	driver_linger(sim->settings.alloc_delay_ms);
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemHandle handle)
{
	driver_delay_free();
	DRIVER_ENTER();
	REQUIRE(is_referenced(handle));
	if (setting_take(&sim->settings.fail_frees))
		return CUDA_ERROR_UNKNOWN;
	handle->references--;
	physical_reap(handle);
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemHandle *handle, void *address)
{
	const struct range *mapping;

	DRIVER_ENTER();
	mapping = range_overlapping(&mappings, (uintptr_t)address, 1);
	REQUIRE(handle && mapping);
	mapping->physical->references++;
	*handle = mapping->physical;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(struct cu_memory_props *props, CUmemHandle handle)
{
	DRIVER_ENTER();
	REQUIRE(props && is_referenced(handle));
	*props = handle->props;
	return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(int *shared, CUmemHandle handle, int type, uint64_t flags)
{
	DRIVER_ENTER();
	REQUIRE(shared && is_referenced(handle) && (handle->props.handle_types & type));
	*shared = descriptor_make(handle->dev, handle->size);
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemHandle *handle, void *shared, int type)
{
	struct cu_memory_props props = { .type = CU_PINNED, .handle_types = type };
	size_t size;

	DRIVER_ENTER();
	REQUIRE(handle && type == CU_HANDLE_DESCRIPTOR);
	TRY(descriptor_read(shared, &props.location, &size));
	REQUIRE(size);
	TRY(physical_new(handle, &props, size, (struct sim_usage){ .imported = size }));
	driver_linger(sim->settings.alloc_delay_ms);
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr hint,
			     uint64_t flags)
{
	struct range *range;

	DRIVER_ENTER();
	REQUIRE(ptr && is_granular(size));
	range = size <= RANGE_STRIDE ? slab_get(&reservations) : NULL;
	if (!range)
		return CUDA_ERROR_OUT_OF_MEMORY;
	range->start = RANGES_START + (range - reservations_storage) * RANGE_STRIDE;
	range->size = size;
	*ptr = range->start;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
	struct range *range;

	DRIVER_ENTER();
	range = range_overlapping(&reservations, ptr, size);
	REQUIRE(range && range->start == ptr && range->size == size);
	REQUIRE(!range_overlapping(&mappings, ptr, size));
	slab_put(&reservations, range);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemHandle handle, uint64_t flags)
{
	struct range wanted = { { .live = true }, ptr, size, handle }, *reservation, *mapping;

	DRIVER_ENTER();
	REQUIRE(is_referenced(handle) && is_granular(ptr) && is_granular(size));
	REQUIRE(!offset && !flags && size <= handle->size);
	reservation = range_overlapping(&reservations, ptr, size);
	REQUIRE(reservation && range_within(&wanted, reservation->start, reservation->size));
	REQUIRE(!range_overlapping(&mappings, ptr, size));
	mapping = slab_get(&mappings);
	if (!mapping)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*mapping = wanted;
	handle->mappings++;
	return CUDA_SUCCESS;
}

/* Whether whole mappings fill the range, with no gap. */
static bool is_mapped(CUdeviceptr start, size_t size)
{
	size_t covered = 0;

	slab_for_each(struct range, mapping, &mappings)
		if (range_within(mapping, start, size))
			covered += mapping->size;
	return size && covered == size;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
	driver_delay_free();
	DRIVER_ENTER();
	REQUIRE(is_mapped(ptr, size));
	if (setting_take(&sim->settings.fail_frees))
		return CUDA_ERROR_UNKNOWN;
	slab_for_each(struct range, mapping, &mappings) {
		if (range_within(mapping, ptr, size)) {
			mapping->physical->mappings--;
			physical_reap(mapping->physical);
			slab_put(&mappings, mapping);
		}
	}
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const void *access, size_t count)
{
	DRIVER_ENTER();
	REQUIRE(is_mapped(ptr, size));
	return CUDA_SUCCESS;
}

bool vmm_describe(CUdeviceptr address, struct allocation *found)
{
	const struct range *mapping = range_overlapping(&mappings, address, 1);

	if (mapping)
		*found = (struct allocation){ .address = mapping->start,
					      .size = mapping->size,
					      .dev = mapping->physical->dev };
	return mapping;
}
