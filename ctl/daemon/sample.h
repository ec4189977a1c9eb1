/* SPDX-License-Identifier: MIT */
/* One look at NVML, taken by a child of the daemon that runs the same binary. */
#pragma once

#include <sys/types.h>

#include "core/ledger.h"
#include "core/wire.h"

#define SAMPLE_OPTION "--sample"
#define SAMPLE_PIDS_MAX 8192

struct sample {
	struct gq_error error; /* "" if NVML works */
	unsigned int gpu_count;
	unsigned int pid_count;
	struct gq_wire_device gpus[GQ_GPUS_MAX];
	pid_t pids[SAMPLE_PIDS_MAX]; /* that use any GPU */
};

/* The child's main(): writes one struct sample to stdout. */
int sample_main(void);
