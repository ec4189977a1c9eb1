/* SPDX-License-Identifier: MIT */
/*
 * A *sample* is what NVML says of all GPUs and their processes at one time. A child of the daemon
 * takes it, and sends this struct through a pipe. The child runs the same binary, so the layout may
 * change freely.
 */
#pragma once

#include <sys/types.h>

#include "core/ledger/ledger.h"
#include "core/protocol/wire.h"

#define SAMPLE_USES_MAX 16384
#define SAMPLE_NO_FIGURE UINT64_MAX

/* How many processes may have a context on a GPU: any number, one, or none. */
enum sample_compute_mode {
	SAMPLE_SHARED,
	SAMPLE_EXCLUSIVE,
	SAMPLE_PROHIBITED,
};

struct sample_gpu {
	struct gq_wire_device device;
	bool described;  /* if not, @device has only its index */
	bool mig;        /* its processes are on instances, which we do not ask about */
	bool computes;   /* its list of computing processes is not empty */
	bool by_process; /* NVML was asked which processes have worked on it, and can tell */
	enum sample_compute_mode compute_mode;
	int fault;            /* NVML's code for why we have no description, or no processes */
	uint64_t used;        /* or SAMPLE_NO_FIGURE */
	uint64_t driver_own;  /* the part of @used that the driver has set aside, or 0 */
	uint64_t utilization; /* in percent, or SAMPLE_NO_FIGURE */
};

/* NVML's lists of processes. */
enum sample_list {
	SAMPLE_COMPUTE = 1,
	SAMPLE_GRAPHICS = 2,
};

/* What one process has on one GPU. */
struct sample_use {
	pid_t pid;
	unsigned int gpu;    /* its index */
	uint64_t bytes;      /* or SAMPLE_NO_FIGURE */
	unsigned int lists;  /* those of enum sample_list that have it */
	int64_t work_age_ms; /* since its newly reported work there, and at least 1; or 0 */
};

struct sample {
	struct gq_error error; /* "" if NVML works */
	unsigned int gpu_count;
	unsigned int use_count;
	struct sample_gpu gpus[GQ_GPUS_MAX];     /* by index */
	struct sample_use uses[SAMPLE_USES_MAX]; /* by pid and then GPU, each pair once */
};

/* Whether the fault that NVML has with @gpu means that CUDA cannot use the GPU either. */
bool sample_gpu_is_lost(const struct sample_gpu *gpu);

/* Returns how many bytes of @sample are in use, and have to be sent. */
static inline size_t sample_size(const struct sample *sample)
{
	return offsetof(struct sample, uses) +
	       min_u64(sample->use_count, SAMPLE_USES_MAX) * sizeof(struct sample_use);
}

/* Returns the first of @pid's uses, which lie side by side, and sets @count to their number. */
const struct sample_use *sample_find(const struct sample *sample, pid_t pid, unsigned int *count);

/* Takes @bytes out of @use. A use that has none left is in no list, and sample_pack() drops it. */
void sample_use_take(struct sample_use *use, uint64_t bytes);

/* Drops the uses that are in no list. */
void sample_pack(struct sample *sample);
