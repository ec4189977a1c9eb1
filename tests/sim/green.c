/* SPDX-License-Identifier: MIT */
/*
 * Green contexts. Each holds one retain of its GPU's primary context, and memory taken under it
 * belongs to that primary context. The resources that it is given are ignored.
 */
#include "driver.h"

struct green {
	struct object object;
	struct context *ctx;
};

SLAB(greens, struct green, 256);

CUresult green_find(struct green *green, struct context **ctx)
{
	if (!slab_has(&greens, green))
		return CUDA_ERROR_INVALID_CONTEXT;
	*ctx = green->ctx;
	return CUDA_SUCCESS;
}

static CUresult green_begin(struct green *green, CUdevice dev)
{
	struct context *primary;

	TRY(primary_retain(&primary, dev));
	if (context_new(&green->ctx, dev, sim->settings.green_cost)) {
		primary_release(dev);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	green->ctx->primary = primary;
	green->ctx->green = green;
	return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice dev, unsigned int flags)
{
	struct green *fresh;
	CUresult res;

	DRIVER_ENTER();
	REQUIRE(green);
	fresh = slab_get(&greens);
	if (!fresh)
		return CUDA_ERROR_OUT_OF_MEMORY;
	res = green_begin(fresh, dev);
	if (res)
		slab_put(&greens, fresh);
	else
		*green = fresh;
	return res;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
	struct context *ctx;

	DRIVER_ENTER();
	TRY(green_find(green, &ctx));
	context_destroy(ctx);
	slab_put(&greens, green);
	return primary_release(ctx->dev);
}

CUresult cuCtxFromGreenCtx(CUcontext *ctx, CUgreenCtx green)
{
	DRIVER_ENTER();
	REQUIRE(ctx);
	return green_find(green, ctx);
}
