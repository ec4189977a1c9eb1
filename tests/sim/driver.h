/* SPDX-License-Identifier: MIT */
/*
 * What the parts of the simulated driver share within a process. One lock guards it all, and is
 * never held while a call is being slow.
 */
#pragma once

#include <limits.h>

#include "api.h"
#include "state.h"

#define CONTEXT_LIMITS 16

struct context {
	CUdevice dev;
	int gpu;
	bool active;
	unsigned int users;
	unsigned int generation; /* Tells apart the contexts that have had this handle. */
	int64_t cost;            /* Includes the limits. */
	int64_t limits[CONTEXT_LIMITS];
};

/* Whether cuInit has succeeded in this very process. */
bool driver_ready(void);

/* The rest of the block runs under the lock; the function returns if the driver is not ready. */
#define DRIVER_ENTER()                             \
	if (!driver_ready())                       \
		return CUDA_ERROR_NOT_INITIALIZED; \
	__attribute__((cleanup(driver_unlock), unused)) int locked = driver_lock()
int driver_lock(void);
void driver_unlock(int *unused);
/* Makes the call in progress sleep once it has dropped the lock. */
void driver_linger(uint64_t ms);

/* Reads CUDA_VISIBLE_DEVICES, and returns what cuInit should. */
CUresult devices_select(void);
/* The index in sim->gpus of an ordinal, or -1. */
int device_gpu(CUdevice dev);

/* The stand-in for a base name that is not simulated, whatever the version, or NULL. */
void *unsupported_find(const char *name);

/* These need the lock. */
CUresult context_current(struct context **ctx);
void memory_drop_context(const struct context *ctx);

static inline uint64_t round_up(uint64_t size, uint64_t step)
{
	return (size + step - 1) / step * step;
}

/* How the calls with 32-bit sizes report a larger one. */
static inline unsigned int saturate(size_t size)
{
	return size < UINT_MAX ? size : UINT_MAX;
}
