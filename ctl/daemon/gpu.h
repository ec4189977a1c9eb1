/* SPDX-License-Identifier: MIT */
/* The GPUs that the daemon knows, by UUID. What NVML says of one overrides what a shim says. */
#pragma once

#include "core/ledger.h"
#include "core/wire.h"

struct gpu {
	struct gq_gpu books;
	struct gq_uuid uuid;
	int index; /* nvidia-smi's, or without NVML the best guess; unique */
	char name[GQ_GPU_NAME_SIZE];
	bool from_nvml;
	unsigned int users;
};

static inline struct gpu *gpu_of(const struct gq_holding *holding)
{
	return container_of(holding->gpu, struct gpu, books);
}

/* The GPU that a shim describes, for gpu_put(). NULL if the table is full. */
struct gpu *gpu_get(const struct gq_wire_device *device);
void gpu_put(struct gpu *gpu);

/* Takes over NVML's list. */
void gpus_update(const struct gq_wire_device *devices, unsigned int count);

/* Fills @sorted, by index, and returns how many there are. */
unsigned int gpus_list(struct gpu *sorted[GQ_GPUS_MAX]);
