/* SPDX-License-Identifier: MIT */
/*
 * We keep a list of the contexts that the program has created. Any other context is the primary
 * context of its device, or stands for it. A green context counts as a user of the primary context.
 *
 * Lock order: a primary context, the lists, the books. The lists' lock is never held across a
 * request.
 */
#include "shim/hooks/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/util/list.h"
#include "shim/books/books.h"
#include "shim/charge/active.h"
#include "shim/charge/request.h"
#include "shim/charge/trim.h"
#include "shim/driver/devices.h"
#include "shim/driver/driver.h"

/* A context that the program has created, or a green context. */
struct context {
	struct list node;
	void *handle;
	CUdevice dev;
	unsigned int users;    /* one for the creator, and one for each attach */
	uint64_t first_serial; /* earlier allocations under this handle were a green context's */
};

/* The primary context of one device. */
struct primary {
	/*
	 * The lock is held across the driver's call. Otherwise a retain could revive the context
	 * between its last release and our question about its state, and we would miss its end. The
	 * lock is recursive because the driver runs other libraries' callbacks during the call.
	 */
	pthread_mutex_t lock;
	unsigned int retains; /* the retains that we saw, less the releases */
	bool was_active;      /* the context's state when the lock was taken */
};

/* A call that may create a context. */
struct creation {
	bool counted; /* gq_request_context_begin() has allowed it */
	CUdevice dev;
	uint64_t advance; /* what the daemon has charged for it beforehand */
};

/* A call that may destroy a created context. The allocations between the serials end with it. */
struct destruction {
	CUcontext handle; /* NULL if the shim is not active */
	uint64_t first_serial;
	uint64_t end_serial; /* later allocations belong to a new context with the same handle */
};

static pthread_mutex_t lists_lock;
static struct list created, greens; /* oldest first */
static struct primary primaries[GQ_DEVICES_MAX];

void gq_contexts_reset(void)
{
	pthread_mutexattr_t recursive;

	pthread_mutex_init(&lists_lock, NULL);
	list_init(&created);
	list_init(&greens);

	pthread_mutexattr_init(&recursive);
	pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
	for (unsigned int i = 0; i < gq_devices.count; i++) {
		pthread_mutex_init(&primaries[i].lock, &recursive);
		primaries[i].retains = 0;
	}
	pthread_mutexattr_destroy(&recursive);
}

static struct context *context_find(struct list *list, const void *handle)
{
	struct context *context;

	list_for_each(context, list, node)
		if (context->handle == handle)
			break;
	return context;
}

static void context_add(struct list *list, struct context *context, void *handle, CUdevice dev)
{
	*context = (struct context){
		.handle = handle, .dev = dev, .users = 1, .first_serial = gq_books_serial()
	};
	pthread_mutex_lock(&lists_lock);
	list_add(list, &context->node);
	pthread_mutex_unlock(&lists_lock);
}

static int creation_begin(struct creation *creation, CUdevice dev)
{
	enum gq_charge_mode mode;
	int ret;

	*creation = (struct creation){ .dev = dev };
	if (!gq_active_on(dev))
		return 0;
	ret = GQ_WITH_TRIM(mode, gq_request_context_begin(dev, &creation->advance, mode));
	creation->counted = !ret;
	return ret;
}

static void creation_end(const struct creation *creation, CUresult res)
{
	if (!creation->counted)
		return;
	if (res == CUDA_SUCCESS)
		gq_request_context_made(creation->dev, creation->advance);
	else
		gq_request_context_failed(creation->dev, creation->advance, res);
}

/*
 * Tells the daemon that a context is gone, and reads the sizes of pools and graph memory again.
 * Destroying a context synchronises, and it is not documented what else a reset frees.
 */
static void destruction_report(CUdevice dev)
{
	gq_request_context_gone(dev);
	gq_pools_audit();
	gq_graphs_refresh();
}

/*
 * Returns an entry for the list, or NULL for a refusal. The entry is allocated first, so that
 * nothing can fail after the driver's call.
 */
static struct context *ctx_create_begin(struct creation *creation, CUdevice dev)
{
	struct context *context = malloc(sizeof(*context));

	if (context && !creation_begin(creation, dev))
		return context;
	free(context);
	return NULL;
}

static void ctx_create_end(const struct creation *creation, struct context *context, CUresult res,
			   const CUcontext *handle)
{
	if (!res && handle && creation->counted)
		context_add(&created, context, *handle, creation->dev);
	else
		free(context);
	creation_end(creation, res);
}

/* The body of each form of cuCtxCreate(). It uses the hook's parameter @dev. */
#define CREATE(name, ctx, ...)                                                \
	({                                                                    \
		struct creation creation_;                                    \
		struct context *context_ = ctx_create_begin(&creation_, dev); \
		CUresult res_ = CUDA_ERROR_OUT_OF_MEMORY;                     \
                                                                              \
		if (context_) {                                               \
			res_ = DRIVER(name, ctx, __VA_ARGS__);                \
			ctx_create_end(&creation_, context_, res_, ctx);      \
		}                                                             \
		res_;                                                         \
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
	pthread_mutex_lock(&lists_lock);
	context = context_find(&created, *ctx);
	if (context)
		context->users++;
	pthread_mutex_unlock(&lists_lock);
	return res;
}

static struct destruction destruction_begin(CUcontext handle)
{
	if (!gq_active())
		return (struct destruction){ 0 };
	gq_pools_drop_events(handle, -1);
	return (struct destruction){ .handle = handle, .end_serial = gq_books_serial() };
}

static bool ended_with_context(const struct gq_allocation *allocation, const void *arg)
{
	const struct destruction *destruction = arg;

	return allocation->owner == destruction->handle &&
	       allocation->serial >= destruction->first_serial &&
	       allocation->serial < destruction->end_serial;
}

/* With @ignore_attached, the call destroys the context however many users are attached to it. */
static CUresult destruction_end(struct destruction destruction, CUresult res, bool ignore_attached)
{
	struct context *context;
	bool ended;

	if (res || !destruction.handle)
		return res;
	pthread_mutex_lock(&lists_lock);
	context = context_find(&created, destruction.handle);
	destruction.first_serial = context ? context->first_serial : 0;
	ended = ignore_attached || (context && !--context->users);
	if (ended)
		gq_books_sweep(GQ_OF_CONTEXT, ended_with_context, &destruction);
	if (ended && context)
		list_del(&context->node);
	pthread_mutex_unlock(&lists_lock);

	if (ended && context) {
		destruction_report(context->dev);
		free(context);
	}
	return res;
}

CUresult cuCtxDestroy(CUcontext ctx)
{
	struct destruction destruction = destruction_begin(ctx);

	return destruction_end(destruction, DRIVER(cuCtxDestroy, ctx), true);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
	struct destruction destruction = destruction_begin(ctx);

	return destruction_end(destruction, DRIVER(cuCtxDestroy_v2, ctx), true);
}

CUresult cuCtxDetach(CUcontext ctx)
{
	struct destruction destruction = destruction_begin(ctx);

	return destruction_end(destruction, DRIVER(cuCtxDetach, ctx), false);
}

/*
 * Our own count is only the fallback, because a library can retain and release the context without
 * our noticing. It is needed because NVIDIA documents that cuDevicePrimaryCtxGetState() may return
 * the error of an earlier asynchronous launch.
 */
static bool primary_is_active(const struct primary *primary)
{
	unsigned int flags;
	int active;

	if (DRIVER(cuDevicePrimaryCtxGetState, (CUdevice)(primary - primaries), &flags, &active))
		return primary->retains;
	return active;
}

/* Returns the primary context of @dev, locked, or NULL if we keep no books on @dev. */
static struct primary *primary_lock(CUdevice dev)
{
	if (!gq_active_on(dev))
		return NULL;
	pthread_mutex_lock(&primaries[dev].lock);
	primaries[dev].was_active = primary_is_active(&primaries[dev]);
	return &primaries[dev];
}

/* Does what primary_lock() does, before a release. With @ends, some context surely ends. */
static struct primary *primary_lock_to_end(CUdevice dev, bool ends)
{
	struct primary *primary = primary_lock(dev);

	if (primary && (ends || primary->retains <= 1))
		gq_pools_drop_events(NULL, dev);
	return primary;
}

static bool ended_with_primary(const struct gq_allocation *allocation, const void *primary)
{
	const struct context *owner = context_find(&created, allocation->owner);

	return primary == &primaries[allocation->device] &&
	       (!owner || allocation->serial < owner->first_serial);
}

/* Ends a call that releases or resets the context, and unlocks it. Returns @res. */
static CUresult primary_unlock(struct primary *primary, CUresult res, bool reset)
{
	if (!primary)
		return res;
	if (!res && !reset && primary->retains)
		primary->retains--;
	if (!res && (reset || !primary_is_active(primary))) {
		pthread_mutex_lock(&lists_lock);
		gq_books_sweep(GQ_OF_CONTEXT, ended_with_primary, primary);
		pthread_mutex_unlock(&lists_lock);
		if (primary->was_active)
			destruction_report((CUdevice)(primary - primaries));
	}
	pthread_mutex_unlock(&primary->lock);
	return res;
}

/* Begins a call that retains the context. That creates the context if it is not active. */
static int retain_begin(struct primary *primary, struct creation *creation, CUdevice dev)
{
	*creation = (struct creation){ 0 };
	return primary && !primary->was_active ? creation_begin(creation, dev) : 0;
}

/* Ends a call that retains the context, and unlocks it. Returns @res. */
static CUresult retain_end(struct primary *primary, const struct creation *creation, CUresult res)
{
	if (!primary)
		return res;
	primary->retains += !res;
	creation_end(creation, res);
	pthread_mutex_unlock(&primary->lock);
	return res;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
	struct primary *primary = primary_lock(dev);
	struct creation creation;

	if (retain_begin(primary, &creation, dev))
		return retain_end(primary, &creation, CUDA_ERROR_OUT_OF_MEMORY);
	return retain_end(primary, &creation, DRIVER(cuDevicePrimaryCtxRetain, ctx, dev));
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice dev, unsigned int flags)
{
	struct context *context = malloc(sizeof(*context));
	struct primary *primary = primary_lock(dev);
	CUresult res = CUDA_ERROR_OUT_OF_MEMORY;
	struct creation creation;

	if (!retain_begin(primary, &creation, dev) && context)
		res = DRIVER(cuGreenCtxCreate, green, resources, dev, flags);
	if (!res && primary && green)
		context_add(&greens, context, *green, dev);
	else
		free(context);
	return retain_end(primary, &creation, res);
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
	struct context *context = NULL;
	struct primary *primary;
	CUresult res;

	if (gq_active()) {
		pthread_mutex_lock(&lists_lock);
		context = context_find(&greens, green);
		if (context)
			list_del(&context->node);
		pthread_mutex_unlock(&lists_lock);
	}
	primary = context ? primary_lock_to_end(context->dev, true) : NULL;
	res = DRIVER(cuGreenCtxDestroy, green);
	if (res && context)
		context_add(&greens, context, green, context->dev);
	else
		free(context);
	return primary_unlock(primary, res, false);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
	struct primary *primary = primary_lock_to_end(dev, false);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxRelease, dev), false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
	struct primary *primary = primary_lock_to_end(dev, false);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxRelease_v2, dev), false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
	struct primary *primary = primary_lock_to_end(dev, true);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxReset, dev), true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
	struct primary *primary = primary_lock_to_end(dev, true);

	return primary_unlock(primary, DRIVER(cuDevicePrimaryCtxReset_v2, dev), true);
}
