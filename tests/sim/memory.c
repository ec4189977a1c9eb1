/* SPDX-License-Identifier: MIT */
/*
 * Plain, pitched and managed memory. No bytes stand behind an address: it only numbers an entry of
 * the table, and the entry freed last is used next, whatever the size or GPU.
 *
 * A slow allocation takes its memory first and a slow free lets go last, which is the worst case
 * for anybody who keeps count from outside.
 */
#include "driver.h"

#define ALLOCATIONS ((1 << 18) - 1)
/* Wide addresses do not overlap below 256 GiB. Narrow ones must fit 32 bits, so they may. */
#define WIDE_STRIDE ((1ULL << 38) + 512)
#define NARROW_STRIDE (1ULL << 14)

enum kind {
	PLAIN,
	NARROW,
	MANAGED
};
enum managed_flag {
	ATTACH_GLOBAL = 1,
	ATTACH_HOST = 2
};

struct allocation {
	CUdeviceptr address; /* 0 while the entry is free. */
	const struct context *ctx;
	int64_t held, managed;
	struct allocation *next_free;
};

/* Entry 0 stays unused, since its address would be null. */
static struct allocation table[ALLOCATIONS + 1];
static struct allocation *free_list;
static size_t entries_used;

static struct allocation *entry_get(void)
{
	struct allocation *entry = free_list;

	if (!entry)
		return entries_used < ALLOCATIONS ? &table[++entries_used] : NULL;
	free_list = entry->next_free;
	return entry;
}

static void entry_put(struct allocation *entry)
{
	*entry = (struct allocation){ .next_free = free_list };
	free_list = entry;
}

static struct allocation *entry_find(CUdeviceptr address)
{
	uint64_t index = address / (address > UINT_MAX ? WIDE_STRIDE : NARROW_STRIDE);

	return index <= entries_used && table[index].address == address ? &table[index] : NULL;
}

static CUresult take(CUdeviceptr *ptr, size_t size, enum kind kind)
{
	struct sim_usage change = { .held = size, .managed = kind == MANAGED ? size : 0 };
	struct allocation *entry;
	struct context *ctx;
	CUresult res;

	DRIVER_ENTER();
	res = context_current(&ctx);
	if (res)
		return res;
	if (!ptr || !size)
		return CUDA_ERROR_INVALID_VALUE;
	if (setting_take(&sim->settings.fail_allocs) || size > sim->gpus[ctx->gpu].size)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (kind != MANAGED)
		change.held = round_up(size, sim->settings.alloc_rounding);
	entry = entry_get();
	if (!entry)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (state_change(ctx->gpu, change)) {
		entry_put(entry);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*ptr = (entry - table) * (kind == NARROW ? NARROW_STRIDE : WIDE_STRIDE);
	*entry = (struct allocation){ *ptr, ctx, change.held, change.managed, NULL };
	return CUDA_SUCCESS;
}

static void let_go(struct allocation *entry)
{
	state_change(entry->ctx->gpu,
		     (struct sim_usage){ .held = -entry->held, .managed = -entry->managed });
	entry_put(entry);
}

void memory_drop_context(const struct context *ctx)
{
	for (size_t i = 1; i <= entries_used; i++)
		if (table[i].ctx == ctx)
			let_go(&table[i]);
}

static CUresult allocate(CUdeviceptr *ptr, size_t size, enum kind kind)
{
	CUresult res = take(ptr, size, kind);

	if (!res)
		sleep_ms(sim->settings.alloc_delay_ms);
	return res;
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

/* An address says which context it belongs to, so none has to be current. */
CUresult cuMemFree_v2(CUdeviceptr ptr)
{
	struct allocation *entry;

	if (driver_ready())
		sleep_ms(sim->settings.free_delay_ms);
	DRIVER_ENTER();
	if (!ptr)
		return CUDA_SUCCESS;
	entry = entry_find(ptr);
	if (!entry)
		return CUDA_ERROR_INVALID_VALUE;
	if (setting_take(&sim->settings.fail_frees))
		return CUDA_ERROR_UNKNOWN;
	let_go(entry);
	return CUDA_SUCCESS;
}

CUresult cuMemFree(unsigned int ptr)
{
	return cuMemFree_v2(ptr);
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
