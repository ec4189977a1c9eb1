/* SPDX-License-Identifier: MIT */
/*
 * Reading CUDA_VISIBLE_DEVICES as CUDA does, and setting it as the daemon says. "gpuquota env"
 * prints the result, and "gpuquota run" hands it to the job.
 */
#pragma once

#include "core/site/site.h"
#include "core/types/visible.h"

/* The machine's GPUs, and which of them are the caller's. Masks are by nvidia-smi's index. */
struct caller_gpus {
	gq_gpu_mask pin;      /* the GPUs that the policy pins the caller to, if it is @pinned */
	gq_gpu_mask assigned; /* the GPUs that Slurm gave the caller's job, if it is @in_slurm */
	gq_gpu_mask counted;  /* the GPUs that CUDA counts in the caller's processes */
	struct gq_inventory inventory;

	/* What a new program of the caller is shown; see ctl/daemon/place/shown.h. */
	struct gq_gpu_order shown; /* empty if nothing is to be hidden or moved */
	char none_open[256];       /* why no GPU is open to the caller, or "" */
	bool spread;               /* the order goes by room */
	bool takes_shown;          /* if set before asking, the daemon expects a program there */

	bool nvml_starts; /* the inventory is empty because NVML is still starting */
	bool nvml_hangs;  /* the inventory is empty because NVML has missed its deadline */

	bool pinned;
	char pin_text[GQ_MASK_TEXT_SIZE]; /* @pin as "0,2" */

	bool in_job;   /* "run" has put a job around the caller on GPUs */
	bool in_slurm; /* the caller is in a Slurm job */
};

/* Fills @caller with what the daemon and NVML say. Returns what daemon_try() does. */
int visible_ask_daemon(const struct gq_site *site, struct caller_gpus *caller,
		       struct gq_error *error);

/*
 * Sets @gpus to those that the user has chosen by the variable, or to all bits if there is no
 * choice. In a Slurm job it is cut down to what Slurm gave. Returns false if the variable names
 * something that we do not know, such as a MIG instance.
 */
bool visible_read(const struct caller_gpus *caller, gq_gpu_mask *gpus);

/* Returns @gpus in the order in which the variable names them. Those that it lacks come last. */
struct gq_gpu_order visible_order(const struct caller_gpus *caller, gq_gpu_mask gpus);

/*
 * Sets the variable in our own environment to what the caller is shown. A choice of the user's or
 * of Slurm's is only narrowed to the pin, and it is an error if no GPU is left. Returns 0, or
 * -errno and a message.
 */
int visible_apply_pin(const struct caller_gpus *caller, struct gq_error *error);

/*
 * Sets the variables in our own environment for a job on the GPUs whose indices are in @list.
 * Returns 0, or -1 and errno.
 */
int visible_set(const char *list);
