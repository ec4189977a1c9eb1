/* SPDX-License-Identifier: MIT */
/*
 * Calls that only exist, and answer CUDA_ERROR_NOT_SUPPORTED. PyCUDA binds every function it knows
 * when it is loaded, and cuda.core, which numba-cuda stands on, checks for its own before it calls
 * any. A name leaves this list when it gets a row in api.h.
 */
#include <string.h>

#include "driver.h"

/* clang-format off */
#define UNSUPPORTED_CALLS(X) \
	X(cuArray3DGetDescriptor_v2) X(cuArrayGetDescriptor_v2) X(cuCtxDisablePeerAccess) \
	X(cuCtxEnablePeerAccess) X(cuCtxGetApiVersion) X(cuCtxGetCacheConfig) X(cuCtxGetLimit) \
	X(cuCtxGetSharedMemConfig) X(cuCtxSetCacheConfig) \
	X(cuCtxSetSharedMemConfig) X(cuDevResourceGenerateDesc) X(cuDeviceCanAccessPeer) \
	X(cuDeviceGetByPCIBusId) X(cuEventElapsedTime_v2) X(cuFuncGetAttribute) \
	X(cuFuncSetAttribute) X(cuFuncSetBlockShape) X(cuFuncSetCacheConfig) \
	X(cuFuncSetSharedSize) X(cuGraphExecUpdate_v2) X(cuGraphNodeFindInClone) \
	X(cuGraphNodeSetParams) X(cuGraphReleaseUserObject) X(cuGraphRetainUserObject) \
	X(cuGraphicsUnmapResources) X(cuGraphicsUnregisterResource) X(cuIpcGetEventHandle) \
	X(cuIpcOpenEventHandle) X(cuLaunch) X(cuLaunchGrid) X(cuLaunchGridAsync) \
	X(cuLaunchHostFunc_v2) X(cuLibraryGetKernel) X(cuLibraryLoadData) X(cuLibraryLoadFromFile) \
	X(cuLibraryUnload) X(cuLinkAddData_v2) X(cuLinkAddFile_v2) X(cuLinkComplete) \
	X(cuLinkCreate_v2) X(cuLinkDestroy) X(cuMemAllocHost_v2) X(cuMemFreeHost) \
	X(cuMemGetAddressRange_v2) X(cuMemHostAlloc) X(cuMemHostGetDevicePointer_v2) \
	X(cuMemHostGetFlags) X(cuMemHostRegister_v2) X(cuMemHostUnregister) X(cuMemcpy2DAsync_v2) \
	X(cuMemcpy2DUnaligned_v2) X(cuMemcpy2D_v2) X(cuMemcpy3DAsync_v2) X(cuMemcpy3DPeer) \
	X(cuMemcpy3DPeerAsync) X(cuMemcpy3D_v2) X(cuMemcpyAtoA_v2) X(cuMemcpyAtoD_v2) \
	X(cuMemcpyAtoH_v2) X(cuMemcpyDtoA_v2) X(cuMemcpyDtoDAsync_v2) X(cuMemcpyDtoD_v2) \
	X(cuMemcpyDtoHAsync_v2) X(cuMemcpyDtoH_v2) X(cuMemcpyHtoA_v2) X(cuMemcpyHtoDAsync_v2) \
	X(cuMemcpyHtoD_v2) X(cuMemcpyPeer) X(cuMemcpyPeerAsync) X(cuMemsetD16Async) \
	X(cuMemsetD16_v2) X(cuMemsetD2D16Async) X(cuMemsetD2D16_v2) X(cuMemsetD2D32Async) \
	X(cuMemsetD2D32_v2) X(cuMemsetD2D8Async) X(cuMemsetD2D8_v2) X(cuMemsetD32Async) \
	X(cuMemsetD32_v2) X(cuMemsetD8Async) X(cuMemsetD8_v2) X(cuMipmappedArrayGetLevel) \
	X(cuModuleGetFunction) X(cuModuleGetGlobal_v2) X(cuModuleGetSurfRef) X(cuModuleGetTexRef) \
	X(cuModuleLoad) X(cuModuleLoadData) X(cuModuleLoadDataEx) X(cuModuleUnload) \
	X(cuParamSetSize) X(cuParamSetTexRef) X(cuParamSetf) X(cuParamSeti) X(cuParamSetv) \
	X(cuProfilerInitialize) X(cuProfilerStart) X(cuProfilerStop) X(cuStreamAttachMemAsync) \
	X(cuStreamWaitEvent) X(cuSurfObjectCreate) X(cuSurfObjectDestroy) X(cuSurfRefGetArray) \
	X(cuSurfRefSetArray) X(cuTexObjectCreate) X(cuTexObjectDestroy) X(cuTexRefCreate) \
	X(cuTexRefDestroy) X(cuTexRefGetAddressMode) X(cuTexRefGetAddress_v2) X(cuTexRefGetArray) \
	X(cuTexRefGetFilterMode) X(cuTexRefGetFlags) X(cuTexRefGetFormat) \
	X(cuTexRefSetAddress2D_v3) X(cuTexRefSetAddressMode) X(cuTexRefSetAddress_v2) \
	X(cuTexRefSetArray) X(cuTexRefSetFilterMode) X(cuTexRefSetFlags) X(cuTexRefSetFormat) \
	X(cuUserObjectCreate) X(cuUserObjectRelease)
/* clang-format on */

#define DEFINE(name)                                                                           \
	__attribute__((visibility("default"))) CUresult name(void);                            \
	CUresult name(void)                                                                    \
	{                                                                                      \
		return driver_ready() ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_NOT_INITIALIZED; \
	}
UNSUPPORTED_CALLS(DEFINE)

#define ENTRY(name) { #name, name },
static const struct {
	const char *symbol;
	void *fn;
} calls[] = { UNSUPPORTED_CALLS(ENTRY) };

void *unsupported_find(const char *name)
{
	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++) {
		size_t length = strcspn(calls[i].symbol, "_");

		if (!strncmp(calls[i].symbol, name, length) && !name[length])
			return calls[i].fn;
	}
	return NULL;
}
