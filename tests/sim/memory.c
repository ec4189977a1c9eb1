/* SPDX-License-Identifier: MIT */
/* Plain, pitched and managed memory, which ends with its context. address.c frees it. */
#include "driver.h"

enum managed_flag {
	ATTACH_GLOBAL = 1,
	ATTACH_HOST = 2
};

static CUresult take(CUdevice dev, struct sim_usage usage)
{
	if (!device_change(dev, usage))
		return CUDA_SUCCESS;
	if (sim->settings.pools_yield)
		pools_trim(dev);
	return device_change(dev, usage);
}

static CUresult allocate(CUdeviceptr *ptr, size_t size, enum kind kind)
{
	struct sim_usage usage = { .held = size, .managed = size };
	struct allocation *entry;
	struct context *ctx;

	DRIVER_ENTER();
	TRY(context_current(&ctx));
	REQUIRE(ptr && size);
	TRY(capture_check_unsafe());
	if (setting_take(&sim->settings.fail_allocs) || size > SIZE_LIMIT)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (kind != MANAGED)
		usage = (struct sim_usage){ .held = round_up(size, sim->settings.alloc_rounding) };
	TRY(allocation_new(&entry, kind, ctx->dev, size));
	if (take(ctx->dev, usage)) {
		allocation_end(entry);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	entry->ctx = ctx;
	entry->usage = usage;
	*ptr = entry->address;
	driver_linger(sim->settings.alloc_delay_ms);
	return CUDA_SUCCESS;
}

static CUresult allocate_rows(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
			      unsigned int element, enum kind kind)
{
	size_t alignment, row, size;
	CUresult res;

	if (!driver_ready())
		return CUDA_ERROR_NOT_INITIALIZED;
	if (!pitch || (element != 4 && element != 8 && element != 16))
		return CUDA_ERROR_INVALID_VALUE;
	alignment = sim->settings.pitch_alignment;
	row = (width + alignment - 1) / alignment * alignment;
	if (row < width || (kind == NARROW && row > UINT_MAX) ||
	    __builtin_mul_overflow(row, height, &size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	res = allocate(ptr, size, kind);
	if (!res)
		*pitch = row;
	return res;
}

CUresult cuMemAlloc_v2(CUdeviceptr *ptr, size_t size)
{
	return allocate(ptr, size, PLAIN);
}

CUresult cuMemAlloc(unsigned int *ptr, unsigned int size)
{
	CUdeviceptr address;
	CUresult res = allocate(ptr ? &address : NULL, size, NARROW);

	if (!res)
		*ptr = address;
	return res;
}

CUresult cuMemAllocManaged(CUdeviceptr *ptr, size_t size, unsigned int flags)
{
	if (driver_ready() && flags != ATTACH_GLOBAL && flags != ATTACH_HOST)
		return CUDA_ERROR_INVALID_VALUE;
	return allocate(ptr, size, MANAGED);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
			    unsigned int element)
{
	return allocate_rows(ptr, pitch, width, height, element, PLAIN);
}

CUresult cuMemAllocPitch(unsigned int *ptr, unsigned int *pitch, unsigned int width,
			 unsigned int height, unsigned int element)
{
	CUdeviceptr address;
	size_t row;
	CUresult res = allocate_rows(ptr ? &address : NULL, pitch ? &row : NULL, width, height,
				     element, NARROW);

	if (!res) {
		*ptr = address;
		*pitch = row;
	}
	return res;
}

CUresult cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	struct context *ctx;
	CUresult res;

	DRIVER_ENTER();
	res = context_current(&ctx);
	if (res)
		return res;
	if (avail)
		*avail = sim->gpus[ctx->gpu].size - state_held(ctx->gpu);
	if (total)
		*total = sim->gpus[ctx->gpu].size;
	return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(unsigned int *avail, unsigned int *total)
{
	size_t wide_avail, wide_total;
	CUresult res = cuMemGetInfo_v2(&wide_avail, &wide_total);

	if (!res && avail)
		*avail = saturate(wide_avail);
	if (!res && total)
		*total = saturate(wide_total);
	return res;
}
