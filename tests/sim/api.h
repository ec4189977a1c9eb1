/* SPDX-License-Identifier: MIT */
/*
 * What the simulated libcuda exports. The one list yields the prototypes and the resolver's table.
 *
 * A row gives the base name, the suffix of the exported symbol, the CUDA version from which the
 * resolver returns that symbol, and the parameters. tests/real holds the versions against NVIDIA's
 * driver.
 */
#pragma once

#include "types.h"

#define DRIVER_VERSION 13020

/* clang-format off */
#define DRIVER_RESULTS(X) \
	X(CUDA_SUCCESS, 0, "no error") \
	X(CUDA_ERROR_INVALID_VALUE, 1, "an argument is wrong") \
	X(CUDA_ERROR_OUT_OF_MEMORY, 2, "out of memory") \
	X(CUDA_ERROR_NOT_INITIALIZED, 3, "the driver is not initialised in this process") \
	X(CUDA_ERROR_DEVICE_UNAVAILABLE, 46, "the compute mode forbids this context") \
	X(CUDA_ERROR_NO_DEVICE, 100, "there is no GPU") \
	X(CUDA_ERROR_INVALID_DEVICE, 101, "there is no such GPU") \
	X(CUDA_ERROR_INVALID_CONTEXT, 201, "there is no such context") \
	X(CUDA_ERROR_INVALID_HANDLE, 400, "there is no such object") \
	X(CUDA_ERROR_ILLEGAL_STATE, 401, "the object is not ready for this") \
	X(CUDA_ERROR_NOT_FOUND, 500, "there is no such symbol") \
	X(CUDA_ERROR_NOT_READY, 600, "the work is not done yet") \
	X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709, "the current context has ended") \
	X(CUDA_ERROR_NOT_SUPPORTED, 801, "the simulator lacks this call") \
	X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "a capture forbids this call") \
	X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901, "an earlier call has spoilt the capture") \
	X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would wait for a capture") \
	X(CUDA_ERROR_CAPTURED_EVENT, 907, "the event is part of a capture") \
	X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908, "another thread began the capture") \
	X(CUDA_ERROR_UNKNOWN, 999, "a simulated fault")

#define LAUNCH_PARAMETERS \
	void *kernel, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z, \
	unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared, \
	void *stream, void **params, void **extra

#define NEW_NODE_PARAMETERS CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count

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
	X(cuCtxGetStreamPriorityRange, , 5050, int *least, int *greatest) \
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
	X(cuGreenCtxCreate, , 12040, CUgreenCtx *green, void *resources, CUdevice dev, \
	  unsigned int flags) \
	X(cuGreenCtxDestroy, , 12040, CUgreenCtx green) \
	X(cuCtxFromGreenCtx, , 12040, CUcontext *ctx, CUgreenCtx green) \
	X(cuGreenCtxStreamCreate, , 12050, CUstream *stream, CUgreenCtx green, unsigned int flags, \
	  int priority) \
	X(cuStreamCreate, , 2000, CUstream *stream, unsigned int flags) \
	X(cuStreamCreateWithPriority, , 5050, CUstream *stream, unsigned int flags, int priority) \
	X(cuStreamDestroy, , 2000, CUstream stream) \
	X(cuStreamDestroy, _v2, 4000, CUstream stream) \
	X(cuStreamGetCtx, , 9020, CUstream stream, CUcontext *ctx) \
	X(cuStreamGetCtx, _ptsz, 9020, CUstream stream, CUcontext *ctx) \
	X(cuStreamGetCtx, _v2, 12050, CUstream stream, CUcontext *ctx, CUgreenCtx *green) \
	X(cuStreamGetCtx, _v2_ptsz, 12050, CUstream stream, CUcontext *ctx, CUgreenCtx *green) \
	X(cuStreamGetDevice, , 12080, CUstream stream, CUdevice *dev) \
	X(cuStreamGetDevice, _ptsz, 12080, CUstream stream, CUdevice *dev) \
	X(cuStreamGetId, , 12000, CUstream stream, unsigned long long *id) \
	X(cuStreamGetId, _ptsz, 12000, CUstream stream, unsigned long long *id) \
	X(cuStreamWaitEvent, , 3020, CUstream stream, CUevent event, unsigned int flags) \
	X(cuStreamWaitEvent, _ptsz, 7000, CUstream stream, CUevent event, unsigned int flags) \
	X(cuStreamQuery, , 2000, CUstream stream) \
	X(cuStreamQuery, _ptsz, 7000, CUstream stream) \
	X(cuStreamSynchronize, , 2000, CUstream stream) \
	X(cuStreamSynchronize, _ptsz, 7000, CUstream stream) \
	X(cuEventCreate, , 2000, CUevent *event, unsigned int flags) \
	X(cuEventDestroy, , 2000, CUevent event) \
	X(cuEventDestroy, _v2, 4000, CUevent event) \
	X(cuEventRecord, , 2000, CUevent event, CUstream stream) \
	X(cuEventRecord, _ptsz, 7000, CUevent event, CUstream stream) \
	X(cuEventQuery, , 2000, CUevent event) \
	X(cuEventSynchronize, , 2000, CUevent event) \
	X(cuStreamBeginCapture, , 10000, CUstream stream) \
	X(cuStreamBeginCapture, _ptsz, 10000, CUstream stream) \
	X(cuStreamBeginCapture, _v2, 10010, CUstream stream, int mode) \
	X(cuStreamBeginCapture, _v2_ptsz, 10010, CUstream stream, int mode) \
	X(cuStreamEndCapture, , 10000, CUstream stream, CUgraph *graph) \
	X(cuStreamEndCapture, _ptsz, 10000, CUstream stream, CUgraph *graph) \
	X(cuStreamIsCapturing, , 10000, CUstream stream, int *status) \
	X(cuStreamIsCapturing, _ptsz, 10000, CUstream stream, int *status) \
	X(cuThreadExchangeStreamCaptureMode, , 10010, int *mode) \
	X(cuPointerGetAttribute, , 4000, void *value, int attribute, CUdeviceptr ptr) \
	X(cuMemAllocAsync, , 11020, CUdeviceptr *ptr, size_t size, CUstream stream) \
	X(cuMemAllocAsync, _ptsz, 11020, CUdeviceptr *ptr, size_t size, CUstream stream) \
	X(cuMemAllocFromPoolAsync, , 11020, CUdeviceptr *ptr, size_t size, CUmemoryPool pool, \
	  CUstream stream) \
	X(cuMemAllocFromPoolAsync, _ptsz, 11020, CUdeviceptr *ptr, size_t size, CUmemoryPool pool, \
	  CUstream stream) \
	X(cuMemFreeAsync, , 11020, CUdeviceptr ptr, CUstream stream) \
	X(cuMemFreeAsync, _ptsz, 11020, CUdeviceptr ptr, CUstream stream) \
	X(cuMemPoolCreate, , 11020, CUmemoryPool *pool, const struct cu_pool_props *props) \
	X(cuMemPoolDestroy, , 11020, CUmemoryPool pool) \
	X(cuMemPoolTrimTo, , 11020, CUmemoryPool pool, size_t keep) \
	X(cuMemPoolGetAttribute, , 11020, CUmemoryPool pool, int attribute, void *value) \
	X(cuMemPoolSetAttribute, , 11020, CUmemoryPool pool, int attribute, void *value) \
	X(cuMemPoolSetAccess, , 11020, CUmemoryPool pool, const void *access, size_t count) \
	X(cuDeviceGetDefaultMemPool, , 11020, CUmemoryPool *pool, CUdevice dev) \
	X(cuDeviceGetMemPool, , 11020, CUmemoryPool *pool, CUdevice dev) \
	X(cuDeviceSetMemPool, , 11020, CUdevice dev, CUmemoryPool pool) \
	X(cuMemGetDefaultMemPool, , 13000, CUmemoryPool *pool, const struct cu_location *location, \
	  int type) \
	X(cuMemGetMemPool, , 13000, CUmemoryPool *pool, const struct cu_location *location, \
	  int type) \
	X(cuMemSetMemPool, , 13000, const struct cu_location *location, int type, \
	  CUmemoryPool pool) \
	X(cuMemPoolExportToShareableHandle, , 11020, int *shared, CUmemoryPool pool, int type, \
	  uint64_t flags) \
	X(cuMemPoolImportFromShareableHandle, , 11020, CUmemoryPool *pool, void *shared, int type, \
	  uint64_t flags) \
	X(cuMemPoolExportPointer, , 11020, struct cu_export *shared, CUdeviceptr ptr) \
	X(cuMemPoolImportPointer, , 11020, CUdeviceptr *ptr, CUmemoryPool pool, \
	  struct cu_export *shared) \
	X(cuIpcGetMemHandle, , 4010, struct cu_export *shared, CUdeviceptr ptr) \
	X(cuIpcOpenMemHandle, , 4010, CUdeviceptr *ptr, struct cu_export shared, \
	  unsigned int flags) \
	X(cuIpcOpenMemHandle, _v2, 11000, CUdeviceptr *ptr, struct cu_export shared, \
	  unsigned int flags) \
	X(cuIpcCloseMemHandle, , 4010, CUdeviceptr ptr) \
	X(cuMemGetAllocationGranularity, , 10020, size_t *size, \
	  const struct cu_memory_props *props, int option) \
	X(cuMemAddressReserve, , 10020, CUdeviceptr *ptr, size_t size, size_t alignment, \
	  CUdeviceptr hint, uint64_t flags) \
	X(cuMemAddressFree, , 10020, CUdeviceptr ptr, size_t size) \
	X(cuMemCreate, , 10020, CUmemHandle *handle, size_t size, \
	  const struct cu_memory_props *props, uint64_t flags) \
	X(cuMemRelease, , 10020, CUmemHandle handle) \
	X(cuMemMap, , 10020, CUdeviceptr ptr, size_t size, size_t offset, CUmemHandle handle, \
	  uint64_t flags) \
	X(cuMemUnmap, , 10020, CUdeviceptr ptr, size_t size) \
	X(cuMemSetAccess, , 10020, CUdeviceptr ptr, size_t size, const void *access, size_t count) \
	X(cuMemRetainAllocationHandle, , 11000, CUmemHandle *handle, void *address) \
	X(cuMemGetAllocationPropertiesFromHandle, , 10020, struct cu_memory_props *props, \
	  CUmemHandle handle) \
	X(cuMemExportToShareableHandle, , 10020, int *shared, CUmemHandle handle, int type, \
	  uint64_t flags) \
	X(cuMemImportFromShareableHandle, , 10020, CUmemHandle *handle, void *shared, int type) \
	X(cuArrayCreate, , 2000, CUarray *array, const struct cu_shape_2d_v1 *old) \
	X(cuArrayCreate, _v2, 3020, CUarray *array, const struct cu_shape_2d *flat) \
	X(cuArray3DCreate, , 2000, CUarray *array, const struct cu_shape_v1 *old) \
	X(cuArray3DCreate, _v2, 3020, CUarray *array, const struct cu_shape *shape) \
	X(cuArrayDestroy, , 2000, CUarray array) \
	X(cuArrayGetMemoryRequirements, , 11060, struct cu_array_needs *needs, CUarray array, \
	  CUdevice dev) \
	X(cuMipmappedArrayCreate, , 5000, CUarray *array, const struct cu_shape *shape, \
	  unsigned int levels) \
	X(cuMipmappedArrayDestroy, , 5000, CUarray array) \
	X(cuMipmappedArrayGetMemoryRequirements, , 11060, struct cu_array_needs *needs, \
	  CUarray array, CUdevice dev) \
	X(cuGraphCreate, , 10000, CUgraph *graph, unsigned int flags) \
	X(cuGraphDestroy, , 10000, CUgraph graph) \
	X(cuGraphAddNode, , 12020, NEW_NODE_PARAMETERS, struct cu_node *params) \
	X(cuGraphAddNode, _v2, 12030, CUgraphNode *node, CUgraph graph, const CUgraphNode *after, \
	  const void *edges, size_t count, struct cu_node *params) \
	X(cuGraphAddMemAllocNode, , 11040, NEW_NODE_PARAMETERS, struct cu_alloc_node *params) \
	X(cuGraphAddMemFreeNode, , 11040, NEW_NODE_PARAMETERS, CUdeviceptr ptr) \
	X(cuGraphAddChildGraphNode, , 10000, NEW_NODE_PARAMETERS, CUgraph child) \
	X(cuGraphGetNodes, , 10000, CUgraph graph, CUgraphNode *list, size_t *count) \
	X(cuGraphNodeGetType, , 10000, CUgraphNode node, int *type) \
	X(cuGraphChildGraphNodeGetGraph, , 10000, CUgraphNode node, CUgraph *graph) \
	X(cuGraphMemAllocNodeGetParams, , 11040, CUgraphNode node, struct cu_alloc_node *params) \
	X(cuGraphMemFreeNodeGetParams, , 11040, CUgraphNode node, CUdeviceptr *ptr) \
	X(cuGraphInstantiate, , 10000, CUgraphExec *exec, CUgraph graph, CUgraphNode *culprit, \
	  char *log, size_t log_size) \
	X(cuGraphInstantiate, _v2, 11000, CUgraphExec *exec, CUgraph graph, CUgraphNode *culprit, \
	  char *log, size_t log_size) \
	X(cuGraphInstantiateWithFlags, , 11040, CUgraphExec *exec, CUgraph graph, uint64_t flags) \
	X(cuGraphInstantiateWithParams, , 12000, CUgraphExec *exec, CUgraph graph, \
	  struct cu_instantiation *params) \
	X(cuGraphInstantiateWithParams, _ptsz, 12000, CUgraphExec *exec, CUgraph graph, \
	  struct cu_instantiation *params) \
	X(cuGraphUpload, , 11010, CUgraphExec exec, CUstream stream) \
	X(cuGraphUpload, _ptsz, 11010, CUgraphExec exec, CUstream stream) \
	X(cuGraphLaunch, , 10000, CUgraphExec exec, CUstream stream) \
	X(cuGraphLaunch, _ptsz, 10000, CUgraphExec exec, CUstream stream) \
	X(cuGraphExecDestroy, , 10000, CUgraphExec exec) \
	X(cuDeviceGraphMemTrim, , 11040, CUdevice dev) \
	X(cuDeviceGetGraphMemAttribute, , 11040, CUdevice dev, int attribute, uint64_t *value) \
	X(cuCheckpointProcessGetState, , 12080, int pid, int *state) \
	X(cuCheckpointProcessLock, , 12080, int pid, void *args) \
	X(cuCheckpointProcessCheckpoint, , 12080, int pid, void *args) \
	X(cuCheckpointProcessRestore, , 12080, int pid, void *args) \
	X(cuCheckpointProcessUnlock, , 12080, int pid, void *args) \
	X(cuLaunchKernel, , 4000, LAUNCH_PARAMETERS) \
	X(cuLaunchKernel, _ptsz, 7000, LAUNCH_PARAMETERS)
/* clang-format on */

#define RESULT_CONSTANT(name, value, text) name = value,
typedef enum {
	DRIVER_RESULTS(RESULT_CONSTANT)
} CUresult;

#define DECLARE_CALL(base, suffix, version, ...) \
	__attribute__((visibility("default"))) CUresult base##suffix(__VA_ARGS__);
DRIVER_CALLS(DECLARE_CALL)
