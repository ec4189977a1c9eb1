/* SPDX-License-Identifier: MIT */
/*
 * What the simulated libcuda exports. The one list yields the prototypes and the resolver's table.
 *
 * A row gives the base name, the suffix of the exported symbol, the CUDA version from which the
 * resolver returns that symbol, and the parameters. tests/real holds the versions against NVIDIA's
 * driver.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DRIVER_VERSION 13020

/* clang-format off */
#define DRIVER_RESULTS(X) \
	X(CUDA_SUCCESS, 0, "no error") \
	X(CUDA_ERROR_INVALID_VALUE, 1, "an argument is wrong") \
	X(CUDA_ERROR_OUT_OF_MEMORY, 2, "out of memory") \
	X(CUDA_ERROR_NOT_INITIALIZED, 3, "the driver is not initialised in this process") \
	X(CUDA_ERROR_NO_DEVICE, 100, "there is no GPU") \
	X(CUDA_ERROR_INVALID_DEVICE, 101, "there is no such GPU") \
	X(CUDA_ERROR_INVALID_CONTEXT, 201, "there is no such context") \
	X(CUDA_ERROR_NOT_FOUND, 500, "there is no such symbol") \
	X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709, "the current context has ended") \
	X(CUDA_ERROR_NOT_SUPPORTED, 801, "the simulator lacks this call") \
	X(CUDA_ERROR_UNKNOWN, 999, "a simulated fault")

#define LAUNCH_PARAMETERS \
	void *kernel, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z, \
	unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared, \
	void *stream, void **params, void **extra

#define DRIVER_CALLS(X) \
	X(cuInit, , 2000, unsigned int flags) \
	X(cuDriverGetVersion, , 2020, int *version) \
	X(cuGetErrorName, , 6000, CUresult res, const char **text) \
	X(cuGetErrorString, , 6000, CUresult res, const char **text) \
	X(cuGetProcAddress, , 11030, const char *name, void **fn, int version, uint64_t flags) \
	X(cuGetProcAddress, _v2, 12000, const char *name, void **fn, int version, uint64_t flags, \
	  int *status) \
	X(cuDeviceGet, , 2000, CUdevice *dev, int ordinal) \
	X(cuDeviceGetCount, , 2000, int *count) \
	X(cuDeviceGetName, , 2000, char *name, int size, CUdevice dev) \
	X(cuDeviceGetUuid, , 9020, void *uuid, CUdevice dev) \
	X(cuDeviceGetUuid, _v2, 11040, void *uuid, CUdevice dev) \
	X(cuDeviceGetPCIBusId, , 4010, char *id, int size, CUdevice dev) \
	X(cuDeviceGetAttribute, , 2000, int *value, int attribute, CUdevice dev) \
	X(cuDeviceComputeCapability, , 2000, int *major, int *minor, CUdevice dev) \
	X(cuDeviceTotalMem, , 2000, unsigned int *total, CUdevice dev) \
	X(cuDeviceTotalMem, _v2, 3020, size_t *total, CUdevice dev) \
	X(cuDevicePrimaryCtxRetain, , 7000, CUcontext *ctx, CUdevice dev) \
	X(cuDevicePrimaryCtxRelease, , 7000, CUdevice dev) \
	X(cuDevicePrimaryCtxRelease, _v2, 11000, CUdevice dev) \
	X(cuDevicePrimaryCtxReset, , 7000, CUdevice dev) \
	X(cuDevicePrimaryCtxReset, _v2, 11000, CUdevice dev) \
	X(cuDevicePrimaryCtxGetState, , 7000, CUdevice dev, unsigned int *flags, int *active) \
	X(cuCtxCreate, , 2000, CUcontext *ctx, unsigned int flags, CUdevice dev) \
	X(cuCtxCreate, _v2, 3020, CUcontext *ctx, unsigned int flags, CUdevice dev) \
	X(cuCtxCreate, _v3, 11040, CUcontext *ctx, void *params, int count, unsigned int flags, \
	  CUdevice dev) \
	X(cuCtxCreate, _v4, 12050, CUcontext *ctx, void *params, unsigned int flags, CUdevice dev) \
	X(cuCtxDestroy, , 2000, CUcontext ctx) \
	X(cuCtxDestroy, _v2, 4000, CUcontext ctx) \
	X(cuCtxAttach, , 2000, CUcontext *ctx, unsigned int flags) \
	X(cuCtxDetach, , 2000, CUcontext ctx) \
	X(cuCtxGetCurrent, , 4000, CUcontext *ctx) \
	X(cuCtxSetCurrent, , 4000, CUcontext ctx) \
	X(cuCtxPushCurrent, , 2000, CUcontext ctx) \
	X(cuCtxPushCurrent, _v2, 4000, CUcontext ctx) \
	X(cuCtxPopCurrent, , 2000, CUcontext *ctx) \
	X(cuCtxPopCurrent, _v2, 4000, CUcontext *ctx) \
	X(cuCtxGetDevice, , 2000, CUdevice *dev) \
	X(cuCtxGetDevice, _v2, 13000, CUdevice *dev, CUcontext ctx) \
	X(cuCtxSetLimit, , 3010, unsigned int limit, size_t bytes) \
	X(cuCtxSynchronize, , 2000, void) \
	X(cuCtxSynchronize, _v2, 13000, CUcontext ctx) \
	X(cuMemAlloc, , 2000, unsigned int *ptr, unsigned int size) \
	X(cuMemAlloc, _v2, 3020, CUdeviceptr *ptr, size_t size) \
	X(cuMemAllocManaged, , 6000, CUdeviceptr *ptr, size_t size, unsigned int flags) \
	X(cuMemAllocPitch, , 2000, unsigned int *ptr, unsigned int *pitch, unsigned int width, \
	  unsigned int height, unsigned int element) \
	X(cuMemAllocPitch, _v2, 3020, CUdeviceptr *ptr, size_t *pitch, size_t width, \
	  size_t height, unsigned int element) \
	X(cuMemFree, , 2000, unsigned int ptr) \
	X(cuMemFree, _v2, 3020, CUdeviceptr ptr) \
	X(cuMemGetInfo, , 2000, unsigned int *avail, unsigned int *total) \
	X(cuMemGetInfo, _v2, 3020, size_t *avail, size_t *total) \
	X(cuLaunchKernel, , 4000, LAUNCH_PARAMETERS) \
	X(cuLaunchKernel, _ptsz, 7000, LAUNCH_PARAMETERS)
/* clang-format on */

#define RESULT_CONSTANT(name, value, text) name = value,
typedef enum {
	DRIVER_RESULTS(RESULT_CONSTANT)
} CUresult;

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct context *CUcontext;

#define DECLARE_CALL(base, suffix, version, ...) \
	__attribute__((visibility("default"))) CUresult base##suffix(__VA_ARGS__);
DRIVER_CALLS(DECLARE_CALL)
