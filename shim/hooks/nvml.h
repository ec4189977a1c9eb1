/* SPDX-License-Identifier: MIT */
/* Hooks on NVML that show a CUDA program its limit as the size of the GPU. */
#pragma once

#include "core/os/nvml.h"
#include "shim/driver/driver.h"

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t dev, nvmlMemory_t *memory);
EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t dev, nvmlMemory_v2_t *memory);

/* Returns our hook for the NVML function @name, or NULL. */
void *gq_nvml_hook(const char *name);

/*
 * Returns NVML's own function @name, or NULL if NVML is not loaded. The pointer is valid for as
 * long as the program keeps NVML loaded.
 */
void *gq_nvml_real(const char *name);
