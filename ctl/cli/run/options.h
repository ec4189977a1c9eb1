/* SPDX-License-Identifier: MIT */
/* The options of "gpuquota run", which "gpuquota docker run" and "gpuquota podman run" share. */
#pragma once

#include "core/util/units.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/run/visible_devices.h"

struct run_options {
	const struct verb *verb; /* for usage errors */
	bool for_container;

	uint64_t size;      /* on each GPU, or GQ_UNLIMITED */
	uint32_t ppm;       /* the millionths of each GPU to take in place of @size, or 0 */
	bool has_mem;       /* --mem or --mem-per-gpu is given, if only as "max" */
	bool one_gpu;       /* the size is from --mem, and not from --mem-per-gpu */
	unsigned int count; /* of GPUs, from --gpus or run_options_resolve(); 0 to place none */
	bool has_on;        /* --on is given, with the value @on */
	struct gq_gpu_set on;
	int64_t wait_ms; /* negative without --wait or --detach */
	bool has_wait;   /* --wait is given, so a daemon that is down is waited for too */
	bool borrow, quiet, no_shim, detach;
	const char *log;  /* or NULL */
	const char *name; /* or NULL */
	char **argv;      /* the command */

	gq_gpu_mask candidates; /* the GPUs to choose from, set by run_options_resolve() */
	char narrowed_by[160]; /* a clause to end a message with if the user's variable narrows them
				*/
};

/* Whether the job asks for memory, as a size or as a percentage. */
static inline bool run_options_book(const struct run_options *options)
{
	return options->size != GQ_UNLIMITED || options->ppm;
}

/* Returns 0, or prints a usage error and returns EXIT_USAGE. */
int run_options_parse(struct run_options *options, const struct verb *verb, bool for_container,
		      int argc, char **argv);

/*
 * Works out how many GPUs the job takes and which are candidates, from the options,
 * CUDA_VISIBLE_DEVICES and what Slurm gave. Returns 0, or -errno and a message.
 */
int run_options_resolve(struct run_options *options, const struct caller_gpus *caller,
			struct gq_error *error);

/*
 * The job's cap over all its GPUs, as the value for GQ_ENV_JOB_MEM. It is no more than the cap of
 * a job that we are in already. Call run_options_resolve() first. A percentage gives no cap here,
 * since only the daemon can work that out.
 */
struct gq_size run_options_cap(const struct run_options *options);
