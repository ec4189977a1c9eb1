/* SPDX-License-Identifier: MIT */
/*
 * Arrays, mipmapped or not. One takes the bytes of its elements on all levels, rounded up to
 * array_rounding, and ends with its context. Sparse and deferred ones take nothing.
 */
#include "driver.h"

#define EXTENT_LIMIT (1 << 20)
#define COMPRESSED_EDGE 4
#define ARRAY_ALIGNMENT 65536

struct array {
	struct object object;
	const struct context *ctx;
	bool mipmapped, deferred;
	int64_t size, held;
};

/* The bytes of a square of elements with sides of @edge. */
struct tile {
	unsigned int bytes, edge;
};

SLAB(arrays, struct array, 1 << 16);

static struct tile format_tile(unsigned int format, unsigned int channels)
{
	/* 8 and 16 bits, each in one, two and four channels */
	static const unsigned int normalised[] = { 1, 2, 4, 2, 4, 8 };

	switch (format) {
	case 0x01:
	case 0x08:
		return (struct tile){ channels, 1 };
	case 0x02:
	case 0x09:
	case 0x10:
		return (struct tile){ 2 * channels, 1 };
	case 0x03:
	case 0x0a:
	case 0x20:
		return (struct tile){ 4 * channels, 1 };
	case 0x50: /* 10, 10, 10 and 2 bits */
		return (struct tile){ 4, 1 };
	case 0x91 ... 0x92: /* BC1 */
	case 0x97 ... 0x98: /* BC4 */
		return (struct tile){ 8, COMPRESSED_EDGE };
	case 0x93 ... 0x96: /* the other block-compressed formats */
	case 0x99 ... 0x9e:
		return (struct tile){ 16, COMPRESSED_EDGE };
	case 0xc0 ... 0xcb:
		return (struct tile){ normalised[(format - 0xc0) % 6], 1 };
	default:
		return (struct tile){ 0, 1 };
	}
}

static uint64_t tiles(uint64_t extent, unsigned int level, unsigned int edge)
{
	return round_up(MAX(extent >> level, 1), edge) / edge;
}

/*
 * Layers and faces stay as many on every level. Levels past that of a single element are ignored.
 */
static CUresult shape_size(const struct cu_shape *shape, unsigned int levels, uint64_t *size)
{
	struct tile tile = format_tile(shape->format, shape->channels);
	bool layers = shape->flags & (CU_ARRAY_LAYERED | CU_ARRAY_CUBEMAP);
	uint64_t longest = MAX(MAX(shape->width, shape->height), layers ? 0 : shape->depth);

	REQUIRE(tile.bytes && shape->channels <= 4 && shape->width);
	REQUIRE(shape->depth ? layers || shape->height : !layers);
	REQUIRE(longest <= EXTENT_LIMIT && shape->depth <= EXTENT_LIMIT);
	*size = 0;
	for (unsigned int level = 0; level < MAX(levels, 1) && longest >> level; level++) {
		uint64_t count = tiles(shape->width, level, tile.edge) *
				 tiles(shape->height, level, tile.edge) *
				 tiles(shape->depth, layers ? 0 : level, 1);

		*size += MIN(count, SIZE_LIMIT) * tile.bytes;
	}
	*size = round_up(*size, sim->settings.array_rounding);
	return CUDA_SUCCESS;
}

static CUresult array_create(CUarray *handle, const struct cu_shape *shape, unsigned int levels,
			     bool mipmapped)
{
	struct context *ctx;
	struct array *array;
	uint64_t size;

	DRIVER_ENTER();
	TRY(context_current(&ctx));
	REQUIRE(handle && shape);
	TRY(shape_size(shape, levels, &size));
	TRY(capture_check_unsafe());
	array = setting_take(&sim->settings.fail_allocs) ? NULL : slab_get(&arrays);
	if (!array)
		return CUDA_ERROR_OUT_OF_MEMORY;
	array->ctx = ctx;
	array->mipmapped = mipmapped;
	array->deferred = shape->flags & CU_ARRAY_DEFERRED;
	array->size = size;
	array->held = shape->flags & (CU_ARRAY_SPARSE | CU_ARRAY_DEFERRED) ? 0 : size;
	if (device_change(ctx->dev, (struct sim_usage){ .held = array->held })) {
		slab_put(&arrays, array);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	driver_linger(sim->settings.alloc_delay_ms);
	*handle = array;
	return CUDA_SUCCESS;
}

static void array_end(struct array *array)
{
	device_change(array->ctx->dev, (struct sim_usage){ .held = -array->held });
	slab_put(&arrays, array);
}

static CUresult array_destroy(struct array *array, bool mipmapped)
{
	driver_delay_free();
	DRIVER_ENTER();
	if (!slab_has(&arrays, array) || array->mipmapped != mipmapped)
		return CUDA_ERROR_INVALID_HANDLE;
	TRY(capture_check_unsafe());
	if (setting_take(&sim->settings.fail_frees))
		return CUDA_ERROR_UNKNOWN;
	array_end(array);
	return CUDA_SUCCESS;
}

void arrays_drop_context(const struct context *ctx)
{
	slab_for_each(struct array, array, &arrays)
		if (array->ctx == ctx)
			array_end(array);
}

CUresult cuArray3DCreate_v2(CUarray *array, const struct cu_shape *shape)
{
	return array_create(array, shape, 1, false);
}

CUresult cuArray3DCreate(CUarray *array, const struct cu_shape_v1 *old)
{
	REQUIRE(old);
	return cuArray3DCreate_v2(array,
				  &(struct cu_shape){ old->width, old->height, old->depth,
						      old->format, old->channels, old->flags });
}

CUresult cuArrayCreate_v2(CUarray *array, const struct cu_shape_2d *flat)
{
	REQUIRE(flat);
	return cuArray3DCreate_v2(array, &(struct cu_shape){ flat->width, flat->height, 0,
							     flat->format, flat->channels, 0 });
}

CUresult cuArrayCreate(CUarray *array, const struct cu_shape_2d_v1 *old)
{
	REQUIRE(old);
	return cuArrayCreate_v2(array, &(struct cu_shape_2d){ old->width, old->height, old->format,
							      old->channels });
}

CUresult cuArrayDestroy(CUarray array)
{
	return array_destroy(array, false);
}

CUresult cuMipmappedArrayCreate(CUarray *array, const struct cu_shape *shape, unsigned int levels)
{
	return array_create(array, shape, levels, true);
}

CUresult cuMipmappedArrayDestroy(CUarray array)
{
	return array_destroy(array, true);
}

CUresult cuArrayGetMemoryRequirements(struct cu_array_needs *needs, CUarray array, CUdevice dev)
{
	DRIVER_ENTER();
	REQUIRE(needs && slab_has(&arrays, array) && array->deferred);
	*needs = (struct cu_array_needs){ array->size, ARRAY_ALIGNMENT };
	return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayGetMemoryRequirements(struct cu_array_needs *needs, CUarray array,
					       CUdevice dev)
{
	return cuArrayGetMemoryRequirements(needs, array, dev);
}
