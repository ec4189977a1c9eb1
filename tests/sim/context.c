/* SPDX-License-Identifier: MIT */
/*
 * Contexts, and each thread's stack of them. A primary context keeps its handle for good, ends at
 * its last release or a reset, and begins again at the next retain. Any other takes the lowest free
 * handle, so the handle of a destroyed context comes back at once.
 */
#include <string.h>

#include "driver.h"

#define CONTEXTS 1024
#define STACK_DEPTH 64

struct binding {
	struct context *ctx;
	unsigned int generation;
};

/* The first SIM_GPUS are the primary contexts, by ordinal. */
static struct context contexts[CONTEXTS];
static __thread struct binding stack[STACK_DEPTH];
static __thread int depth;

static bool is_primary(const struct context *ctx)
{
	return ctx < contexts + SIM_GPUS;
}

static bool is_handle(const struct context *ctx)
{
	uintptr_t offset = (uintptr_t)ctx - (uintptr_t)contexts;

	if (offset >= sizeof(contexts) || offset % sizeof(*ctx))
		return false;
	return ctx->active || is_primary(ctx);
}

static struct context *top(void)
{
	return depth ? stack[depth - 1].ctx : NULL;
}

static void push(struct context *ctx)
{
	stack[depth++] = (struct binding){ ctx, ctx->generation };
}

CUresult context_current_handle(struct context **ctx)
{
	*ctx = top();
	if (!*ctx)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!(*ctx)->active || !context_owner(*ctx)->active ||
	    (*ctx)->generation != stack[depth - 1].generation)
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	return CUDA_SUCCESS;
}

CUresult context_current(struct context **ctx)
{
	TRY(context_current_handle(ctx));
	*ctx = context_owner(*ctx);
	return CUDA_SUCCESS;
}

CUresult context_given_or_current(struct context **ctx)
{
	if (!*ctx)
		return context_current(ctx);
	if (!is_handle(*ctx))
		return CUDA_ERROR_INVALID_CONTEXT;
	return (*ctx)->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static bool another_process_computes_on(int gpu)
{
	static struct sim_process found[SIM_PROCESSES];

	for (unsigned int i = state_processes(gpu, found); i--;)
		if (found[i].usage.contexts && !found[i].graphics && !state_own(gpu).contexts)
			return true;
	return false;
}

static CUresult gpu_admit(int gpu)
{
	if (sim->settings.prohibited_gpus >> gpu & 1 ||
	    (sim->settings.exclusive_gpus >> gpu & 1 && another_process_computes_on(gpu)))
		return CUDA_ERROR_DEVICE_UNAVAILABLE;
	return sim->settings.failing_gpus >> gpu & 1 ? sim->settings.failing_code : CUDA_SUCCESS;
}

static CUresult context_begin(struct context *ctx, CUdevice dev, int64_t cost)
{
	TRY(gpu_admit(device_gpu(dev)));
	ctx->dev = dev;
	ctx->gpu = device_gpu(dev);
	ctx->cost = cost;
	ctx->green = NULL;
	ctx->primary = NULL;
	if (state_change(ctx->gpu, (struct sim_usage){ .held = ctx->cost, .contexts = 1 }))
		return CUDA_ERROR_OUT_OF_MEMORY;
	ctx->active = true;
	memset(ctx->limits, 0, sizeof(ctx->limits));
	driver_linger(sim->settings.context_delay_ms);
	return CUDA_SUCCESS;
}

static void context_end(struct context *ctx)
{
	if (!ctx->active)
		return;
	streams_drop_context(ctx);
	memory_drop_context(ctx);
	arrays_drop_context(ctx);
	if (is_primary(ctx) && sim->settings.reset_frees_pools)
		memory_drop_device(ctx->dev);
	state_change(ctx->gpu, (struct sim_usage){ .held = -ctx->cost, .contexts = -1 });
	ctx->active = false;
	driver_linger(sim->settings.context_delay_ms);
}

CUresult context_new(struct context **ctx, CUdevice dev, int64_t cost)
{
	struct context *fresh = contexts + SIM_GPUS;

	while (fresh < contexts + CONTEXTS && fresh->active)
		fresh++;
	if (fresh == contexts + CONTEXTS)
		return CUDA_ERROR_OUT_OF_MEMORY;
	TRY(context_begin(fresh, dev, cost));
	fresh->users = 1;
	*ctx = fresh;
	return CUDA_SUCCESS;
}

void context_destroy(struct context *ctx)
{
	context_end(ctx);
	ctx->generation++;
	if (top() == ctx)
		depth--;
}

CUresult primary_retain(struct context **ctx, CUdevice dev)
{
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	if (setting_take(&sim->settings.fail_retains))
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (!contexts[dev].active)
		TRY(context_begin(&contexts[dev], dev, sim->settings.context_cost));
	contexts[dev].users++;
	*ctx = &contexts[dev];
	return CUDA_SUCCESS;
}

CUresult primary_release(CUdevice dev)
{
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	if (!contexts[dev].users)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!--contexts[dev].users)
		context_end(&contexts[dev]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
	DRIVER_ENTER();
	REQUIRE(ctx);
	return primary_retain(ctx, dev);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	DRIVER_ENTER();
	return primary_release(dev);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
	return cuDevicePrimaryCtxRelease_v2(dev);
}

/* The count of retains outlives a reset. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
	DRIVER_ENTER();
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	context_end(&contexts[dev]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
	return cuDevicePrimaryCtxReset_v2(dev);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
	DRIVER_ENTER();
	if (!flags || !active)
		return CUDA_ERROR_INVALID_VALUE;
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	*flags = 0;
	*active = contexts[dev].active;
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *ctx, unsigned int flags, CUdevice dev)
{
	DRIVER_ENTER();
	if (!ctx)
		return CUDA_ERROR_INVALID_VALUE;
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	if (depth == STACK_DEPTH)
		return CUDA_ERROR_OUT_OF_MEMORY;
	TRY(context_new(ctx, dev, sim->settings.context_cost));
	push(*ctx);
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *ctx, unsigned int flags, CUdevice dev)
{
	return cuCtxCreate_v2(ctx, flags, dev);
}

CUresult cuCtxCreate_v3(CUcontext *ctx, void *params, int count, unsigned int flags, CUdevice dev)
{
	return cuCtxCreate_v2(ctx, flags, dev);
}

CUresult cuCtxCreate_v4(CUcontext *ctx, void *params, unsigned int flags, CUdevice dev)
{
	return cuCtxCreate_v2(ctx, flags, dev);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
	DRIVER_ENTER();
	if (!ctx)
		return CUDA_ERROR_INVALID_VALUE;
	if (!is_handle(ctx) || is_primary(ctx) || ctx->green)
		return CUDA_ERROR_INVALID_CONTEXT;
	context_destroy(ctx);
	return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext ctx)
{
	return cuCtxDestroy_v2(ctx);
}

/* Attaching and detaching count the users of a created context, and leave a primary one alone. */
CUresult cuCtxAttach(CUcontext *ctx, unsigned int flags)
{
	struct context *current;
	CUresult res;

	DRIVER_ENTER();
	if (!ctx || flags)
		return CUDA_ERROR_INVALID_VALUE;
	res = context_current(&current);
	if (res)
		return res;
	if (!is_primary(current))
		current->users++;
	*ctx = current;
	return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext ctx)
{
	struct context *current;

	DRIVER_ENTER();
	if (context_current(&current) || current != ctx)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!is_primary(ctx) && !--ctx->users)
		context_destroy(ctx);
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *ctx)
{
	DRIVER_ENTER();
	if (!ctx)
		return CUDA_ERROR_INVALID_VALUE;
	*ctx = top();
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	DRIVER_ENTER();
	if (ctx && !is_handle(ctx))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (depth)
		depth--;
	if (ctx)
		push(ctx);
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext ctx)
{
	DRIVER_ENTER();
	if (!ctx)
		return CUDA_ERROR_INVALID_VALUE;
	if (!is_handle(ctx))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (depth == STACK_DEPTH)
		return CUDA_ERROR_OUT_OF_MEMORY;
	push(ctx);
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
	return cuCtxPushCurrent_v2(ctx);
}

CUresult cuCtxPopCurrent_v2(CUcontext *ctx)
{
	DRIVER_ENTER();
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (ctx)
		*ctx = top();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *ctx)
{
	return cuCtxPopCurrent_v2(ctx);
}

CUresult cuCtxGetDevice_v2(CUdevice *dev, CUcontext ctx)
{
	CUresult res;

	DRIVER_ENTER();
	if (!dev)
		return CUDA_ERROR_INVALID_VALUE;
	res = context_given_or_current(&ctx);
	if (!res)
		*dev = ctx->dev;
	return res;
}

CUresult cuCtxGetDevice(CUdevice *dev)
{
	return cuCtxGetDevice_v2(dev, NULL);
}

/* Whatever the limit, its value is simply bytes that the context holds. */
CUresult cuCtxSetLimit(unsigned int limit, size_t bytes)
{
	struct context *ctx;
	int64_t change;
	CUresult res;

	DRIVER_ENTER();
	res = context_current(&ctx);
	if (res)
		return res;
	if (limit >= CONTEXT_LIMITS || bytes > INT64_MAX)
		return CUDA_ERROR_INVALID_VALUE;
	change = (int64_t)bytes - ctx->limits[limit];
	if (state_change(ctx->gpu, (struct sim_usage){ .held = change }))
		return CUDA_ERROR_OUT_OF_MEMORY;
	ctx->limits[limit] = bytes;
	ctx->cost += change;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	CUdevice dev;

	if (least)
		*least = 0;
	if (greatest)
		*greatest = 0;
	return cuCtxGetDevice(&dev);
}

/* Nothing runs, so a launch only needs a context. */
CUresult cuLaunchKernel(LAUNCH_PARAMETERS)
{
	CUdevice dev;

	return cuCtxGetDevice(&dev);
}

CUresult cuLaunchKernel_ptsz(LAUNCH_PARAMETERS)
{
	CUdevice dev;

	return cuCtxGetDevice(&dev);
}
