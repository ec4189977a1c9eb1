/* SPDX-License-Identifier: MIT */
/*
 * The little of the CUDA driver API that the shim uses, declared here so that the build needs no
 * toolkit. tests/real holds every line against NVIDIA's header.
 *
 * The two lists are the only place where an entry point is named: prototypes, exports, pointers to
 * the driver's functions and all look-up paths come from them. Names are exported symbols, so each
 * version of a function has a row.
 */
#pragma once

#include <stddef.h>

typedef enum {
	CUDA_SUCCESS = 0,
	CUDA_ERROR_OUT_OF_MEMORY = 2,
	CUDA_ERROR_NO_DEVICE = 100,
	CUDA_ERROR_NOT_SUPPORTED = 801,
} CUresult;

typedef int CUdevice;
typedef unsigned int CUdeviceptr_v1;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUuuid_st {
	char bytes[16];
} CUuuid;

/* clang-format off */

/* What the shim exports and stands in for. */
#define CUDA_HOOKS(X) \
	X(cuInit, unsigned int flags) \
	X(cuGetProcAddress, const char *name, void **fn, int version, unsigned long flags) \
	X(cuGetProcAddress_v2, const char *name, void **fn, int version, unsigned long flags, \
	  void *status) \
	X(cuMemAlloc, CUdeviceptr_v1 *ptr, unsigned int size) \
	X(cuMemAlloc_v2, CUdeviceptr *ptr, size_t size) \
	X(cuMemAllocManaged, CUdeviceptr *ptr, size_t size, unsigned int flags) \
	X(cuMemAllocPitch, CUdeviceptr_v1 *ptr, unsigned int *pitch, unsigned int width, \
	  unsigned int height, unsigned int element) \
	X(cuMemAllocPitch_v2, CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height, \
	  unsigned int element) \
	X(cuMemFree, CUdeviceptr_v1 ptr) \
	X(cuMemFree_v2, CUdeviceptr ptr) \
	X(cuMemGetInfo, unsigned int *avail, unsigned int *total) \
	X(cuMemGetInfo_v2, size_t *avail, size_t *total) \
	X(cuDeviceTotalMem, unsigned int *total, CUdevice dev) \
	X(cuDeviceTotalMem_v2, size_t *total, CUdevice dev) \
	X(cuCtxCreate, CUcontext *ctx, unsigned int flags, CUdevice dev) \
	X(cuCtxCreate_v2, CUcontext *ctx, unsigned int flags, CUdevice dev) \
	X(cuCtxCreate_v3, CUcontext *ctx, void *params, int count, unsigned int flags, \
	  CUdevice dev) \
	X(cuCtxCreate_v4, CUcontext *ctx, void *params, unsigned int flags, CUdevice dev) \
	X(cuCtxDestroy, CUcontext ctx) \
	X(cuCtxDestroy_v2, CUcontext ctx) \
	X(cuCtxAttach, CUcontext *ctx, unsigned int flags) \
	X(cuCtxDetach, CUcontext ctx) \
	X(cuDevicePrimaryCtxRetain, CUcontext *ctx, CUdevice dev) \
	X(cuDevicePrimaryCtxRelease, CUdevice dev) \
	X(cuDevicePrimaryCtxRelease_v2, CUdevice dev) \
	X(cuDevicePrimaryCtxReset, CUdevice dev) \
	X(cuDevicePrimaryCtxReset_v2, CUdevice dev)

/* What it only calls. */
#define CUDA_CALLS(X) \
	X(cuCtxGetCurrent, CUcontext *ctx) \
	X(cuCtxGetDevice, CUdevice *dev) \
	X(cuDeviceGetCount, int *count) \
	X(cuDeviceGetName, char *name, int size, CUdevice dev) \
	X(cuDeviceGetUuid, CUuuid *uuid, CUdevice dev) \
	X(cuDeviceGetUuid_v2, CUuuid *uuid, CUdevice dev) \
	X(cuDevicePrimaryCtxGetState, CUdevice dev, unsigned int *flags, int *active)

/* clang-format on */
