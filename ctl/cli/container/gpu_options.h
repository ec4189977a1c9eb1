/* SPDX-License-Identifier: MIT */
/*
 * The engine's options that pass GPUs into a container, and that show them to CUDA there.
 *
 * CUDA numbers only the GPUs that the container has been passed. Where we know which those are, the
 * variable gets numbers, because vLLM and DeepSpeed cannot read UUIDs.
 */
#pragma once

#include "core/types/visible.h"
#include "ctl/cli/container/mounts.h"

#define ALL_GPUS (~(gq_gpu_mask)0)

/* Masks are by nvidia-smi's index on the host. */
struct container_gpus {
	const struct gq_inventory *inventory;
	gq_gpu_mask counted; /* the GPUs that CUDA counts if all are passed in, or 0 if not known */
	gq_gpu_mask given;   /* those that the user's options for the engine name, or ALL_GPUS */

	struct gq_gpu_order shown; /* what CUDA is to see; if it is empty, @other decides */
	const char *other;         /* "" for no GPU, a MIG instance, or NULL to hide nothing */
	gq_gpu_mask spare;         /* more to pass in beside @shown, for a script that names one */
	bool is_placed;            /* @shown are the job's GPUs, which its programs are kept on */
};

/* Adds the options to the command line of @mounts. If the user's options pass GPUs in, it passes no
 * more. */
void gpu_options_add(struct mounts *mounts, const struct engine *engine,
		     const struct container_gpus *gpus);
