/* SPDX-License-Identifier: MIT */
/*
 * Hooks for the life of contexts, because the end of one frees its memory with no call to free.
 *
 * We keep a list of the contexts that the program created. Any other one is, or stands for, the
 * primary context of its device.
 *
 * Lock order: a primary context, the list, the books.
 */
#include "shim/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/list.h"
#include "shim/books.h"
#include "shim/devices.h"
#include "shim/driver.h"
#include "shim/start.h"

struct context {
	struct list node;
	CUcontext handle;
	unsigned int users; /* the creator, and each attach */
};

/*
 * The lock is held across the driver's call. Otherwise a retain could revive the context between
 * its last release and our asking about it, and we would miss its end. It is recursive because
 * the driver runs other libraries' callbacks in there.
 */
struct primary {
	pthread_mutex_t lock;
	unsigned int retains; /* that we saw; for a driver that cannot tell us the state */
};

/* A call that may end a created context. */
struct ending {
	CUcontext handle; /* NULL if we need not care */
	uint64_t serial;  /* later allocations belong to a new context with the same handle */
};

static pthread_mutex_t created_lock;
static struct list created; /* oldest first */
static struct primary primaries[GQ_DEVICES_MAX];

void gq_contexts_reset(void)
{
	pthread_mutexattr_t recursive;

	pthread_mutex_init(&created_lock, NULL);
	list_init(&created);

	pthread_mutexattr_init(&recursive);
	pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
	for (unsigned int i = 0; i < gq_devices.count; i++) {
		pthread_mutex_init(&primaries[i].lock, &recursive);
		primaries[i].retains = 0;
	}
	pthread_mutexattr_destroy(&recursive);
}

static struct context *created_find(CUcontext handle)
{
	struct context *context;

	list_for_each(context, &created, node)
		if (context->handle == handle)
			break;
	return context;
}

/* Takes over @context, which was allocated before the call so that nothing can fail after it. */
static CUresult create_end(struct context *context, CUresult res, const CUcontext *handle)
{
	if (res || !handle || !gq_active()) {
		free(context);
		return res;
	}
	context->handle = *handle;
	context->users = 1;
	pthread_mutex_lock(&created_lock);
	list_add(&created, &context->node);
	pthread_mutex_unlock(&created_lock);
	return res;
}

#define CREATE(name, ctx, ...)                                                         \
	({                                                                             \
		struct context *context_ = malloc(sizeof(*context_));                  \
		context_ ? create_end(context_, DRIVER(name, ctx, __VA_ARGS__), ctx) : \
			   CUDA_ERROR_OUT_OF_MEMORY;                                   \
	})

CUresult cuCtxCreate(CUcontext *ctx, unsigned int flags, CUdevice dev)
{
	return CREATE(cuCtxCreate, ctx, flags, dev);
}

CUresult cuCtxCreate_v2(CUcontext *ctx, unsigned int flags, CUdevice dev)
{
	return CREATE(cuCtxCreate_v2, ctx, flags, dev);
}

CUresult cuCtxCreate_v3(CUcontext *ctx, void *params, int count, unsigned int flags, CUdevice dev)
{
	return CREATE(cuCtxCreate_v3, ctx, params, count, flags, dev);
}

CUresult cuCtxCreate_v4(CUcontext *ctx, void *params, unsigned int flags, CUdevice dev)
{
	return CREATE(cuCtxCreate_v4, ctx, params, flags, dev);
}

CUresult cuCtxAttach(CUcontext *ctx, unsigned int flags)
{
	CUresult res = DRIVER(cuCtxAttach, ctx, flags);
	struct context *context;

	if (res || !ctx || !gq_active())
		return res;
	pthread_mutex_lock(&created_lock);
	context = created_find(*ctx);
	if (context)
		context->users++;
	pthread_mutex_unlock(&created_lock);
	return res;
}

static struct ending ending_begin(CUcontext handle)
{
	return gq_active() ? (struct ending){ handle, gq_books_serial() } : (struct ending){ 0 };
}

static bool ended_with_context(const struct gq_allocation *allocation, const void *arg)
{
	const struct ending *ending = arg;

	return allocation->context == ending->handle && allocation->serial < ending->serial;
}

/* @for_all: the call ends the context however many are attached to it. */
static CUresult ending_end(struct ending ending, CUresult res, bool for_all)
{
	struct context *context;

	if (res || !ending.handle)
		return res;
	pthread_mutex_lock(&created_lock);
	context = created_find(ending.handle);
	if (for_all || (context && !--context->users)) {
		gq_books_sweep(ended_with_context, &ending);
		if (context)
			list_del(&context->node);
		free(context);
	}
	pthread_mutex_unlock(&created_lock);
	return res;
}

CUresult cuCtxDestroy(CUcontext ctx)
{
	struct ending ending = ending_begin(ctx);

	return ending_end(ending, DRIVER(cuCtxDestroy, ctx), true);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
	struct ending ending = ending_begin(ctx);

	return ending_end(ending, DRIVER(cuCtxDestroy_v2, ctx), true);
}

CUresult cuCtxDetach(CUcontext ctx)
{
	struct ending ending = ending_begin(ctx);

	return ending_end(ending, DRIVER(cuCtxDetach, ctx), false);
}

/* Returns NULL, with nothing locked, if we need not care. */
static struct primary *primary_lock(CUdevice dev)
{
	if (!gq_active() || (unsigned int)dev >= gq_devices.count)
		return NULL;
	pthread_mutex_lock(&primaries[dev].lock);
	return &primaries[dev];
}

/* Counting is the second choice: green contexts retain and release out of our sight. */
static bool primary_is_active(const struct primary *primary)
{
	unsigned int flags;
	int active;

	if (DRIVER(cuDevicePrimaryCtxGetState, (CUdevice)(primary - primaries), &flags, &active))
		return primary->retains;
	return active;
}

static bool ended_with_primary(const struct gq_allocation *allocation, const void *primary)
{
	return primary == &primaries[allocation->device] && !created_find(allocation->context);
}

static CUresult primary_unlock(struct primary *primary, CUresult res, bool reset)
{
	if (!primary)
		return res;
	if (!res && !reset && primary->retains)
		primary->retains--;
	if (!res && (reset || !primary_is_active(primary))) {
		pthread_mutex_lock(&created_lock);
		gq_books_sweep(ended_with_primary, primary);
		pthread_mutex_unlock(&created_lock);
	}
	pthread_mutex_unlock(&primary->lock);
	return res;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
	struct primary *primary = primary_lock(dev);
	CUresult res = DRIVER(cuDevicePrimaryCtxRetain, ctx, dev);

	if (primary) {
		primary->retains += !res;
		pthread_mutex_unlock(&primary->lock);
	}
	return res;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
	struct primary *primary = primary_lock(dev);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxRelease, dev), false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	struct primary *primary = primary_lock(dev);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxRelease_v2, dev), false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
	struct primary *primary = primary_lock(dev);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxReset, dev), true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
	struct primary *primary = primary_lock(dev);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxReset_v2, dev), true);
}
