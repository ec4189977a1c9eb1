/* SPDX-License-Identifier: MIT */
/*
 * A libcuda.so.1 that only hands out addresses, with no lock. The simulator's one lock, and the
 * spread of its own time, would hide what the shim adds. Addresses are 512 bytes apart, as a card's
 * can be, and a thread gets back the one that it freed last.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(default)
#include "tests/bench/programs/null.h"
#include "tests/gpu/driver.h"

static _Atomic CUdeviceptr next_address = 1ULL << 46;
static __thread __attribute__((tls_model("initial-exec"))) CUdeviceptr freed;

CUresult cuInit(unsigned int flags)
{
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	*count = 1;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice dev)
{
	snprintf(name, size, "Null GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
	memset(uuid, NULL_UUID_BYTE, sizeof(*uuid));
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	*total = NULL_CAPACITY;
	return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	*avail = *total = NULL_CAPACITY;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *ctx)
{
	*ctx = (CUcontext)&next_address;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
	return cuCtxGetCurrent(ctx);
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *dev)
{
	*dev = DEVICE;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *ptr, size_t size)
{
	*ptr = freed ?: atomic_fetch_add(&next_address, 512);
	freed = 0;
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr ptr)
{
	freed = ptr;
	return CUDA_SUCCESS;
}
