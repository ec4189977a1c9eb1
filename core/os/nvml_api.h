/* SPDX-License-Identifier: MIT */
/*
 * The part of NVML that we use. It is declared here so that the build needs no CUDA toolkit.
 * tests/real checks every declaration against NVIDIA's header.
 */
#pragma once

#define GQ_NVML_SONAME "libnvidia-ml.so.1"

typedef enum {
	NVML_SUCCESS = 0,
	NVML_ERROR_NOT_SUPPORTED = 3,
	NVML_ERROR_NO_PERMISSION = 4,
	NVML_ERROR_NOT_FOUND = 6,
	NVML_ERROR_INSUFFICIENT_SIZE = 7,
	NVML_ERROR_LIBRARY_NOT_FOUND = 12,
	NVML_ERROR_GPU_IS_LOST = 15,
	NVML_ERROR_RESET_REQUIRED = 16,
} nvmlReturn_t;

typedef enum {
	NVML_COMPUTEMODE_DEFAULT = 0,
	NVML_COMPUTEMODE_PROHIBITED = 2,
} nvmlComputeMode_t;

typedef struct nvmlDevice_st *nvmlDevice_t;

typedef struct {
	unsigned long long total;
	unsigned long long free;
	unsigned long long used;
} nvmlMemory_t;

typedef struct {
	unsigned int version;
	unsigned long long total;
	unsigned long long reserved;
	unsigned long long free;
	unsigned long long used;
} nvmlMemory_v2_t;

typedef struct {
	unsigned int pid;
	unsigned long long usedGpuMemory;
	unsigned int gpuInstanceId;
	unsigned int computeInstanceId;
} nvmlProcessInfo_v2_t;

typedef struct {
	unsigned int gpu;
	unsigned int memory;
} nvmlUtilization_t;

typedef struct {
	unsigned int pid;
	unsigned long long timeStamp;
	unsigned int smUtil;
	unsigned int memUtil;
	unsigned int encUtil;
	unsigned int decUtil;
} nvmlProcessUtilizationSample_t;

#define NVML_DEVICE_MIG_ENABLE 1
#define GQ_NVML_MEMORY_V2 (sizeof(nvmlMemory_v2_t) | 2 << 24)

/* clang-format off */
#define NVML_CALLS(X) \
	X(nvmlInit_v2, void) \
	X(nvmlShutdown, void) \
	X(nvmlDeviceGetCount_v2, unsigned int *count) \
	X(nvmlDeviceGetHandleByIndex_v2, unsigned int index, nvmlDevice_t *dev) \
	X(nvmlDeviceGetName, nvmlDevice_t dev, char *name, unsigned int size) \
	X(nvmlDeviceGetUUID, nvmlDevice_t dev, char *uuid, unsigned int size) \
	X(nvmlDeviceGetMinorNumber, nvmlDevice_t dev, unsigned int *minor) \
	X(nvmlDeviceGetMemoryInfo, nvmlDevice_t dev, nvmlMemory_t *memory) \
	X(nvmlDeviceGetMemoryInfo_v2, nvmlDevice_t dev, nvmlMemory_v2_t *memory) \
	X(nvmlDeviceGetUtilizationRates, nvmlDevice_t dev, nvmlUtilization_t *rates) \
	X(nvmlDeviceGetProcessUtilization, nvmlDevice_t dev, nvmlProcessUtilizationSample_t *list, \
	  unsigned int *count, unsigned long long after) \
	X(nvmlDeviceGetComputeMode, nvmlDevice_t dev, nvmlComputeMode_t *mode) \
	X(nvmlDeviceGetMigMode, nvmlDevice_t dev, unsigned int *current, unsigned int *pending) \
	X(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDevice_t dev, unsigned int *count, \
	  nvmlProcessInfo_v2_t *list) \
	X(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDevice_t dev, unsigned int *count, \
	  nvmlProcessInfo_v2_t *list) \
	X(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDevice_t dev, unsigned int *count, \
	  nvmlProcessInfo_v2_t *list) \
	X(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDevice_t dev, unsigned int *count, \
	  nvmlProcessInfo_v2_t *list) \
	X(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDevice_t dev, unsigned int *count, \
	  nvmlProcessInfo_v2_t *list) \
	X(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlDevice_t dev, unsigned int *count, \
	  nvmlProcessInfo_v2_t *list)
/* clang-format on */
