/* SPDX-License-Identifier: MIT */
/*
 * Whether new work should avoid a GPU, and why. The queue, placement and "status" all ask here.
 *
 * A GPU is *failing* when the driver has refused contexts to several processes in a row, although
 * the GPU had room. The cause may be in those programs, so the failures of one user count only for
 * that user. A failing GPU is tried again after a pause, and any context that is made clears it.
 */
#pragma once

#include "ctl/daemon/state/process.h"

#define GPU_WARNING_SIZE 768

/* A GPU has the first of these states that applies, after GPU_FINE. */
enum gpu_health {
	GPU_FINE,

	/* The GPU is *out of service*, and no new context can be made on it: */
	GPU_LOST,       /* NVML has described it before, and cannot reach it now */
	GPU_CLOSED,     /* by the policy's key "closed" */
	GPU_PROHIBITED, /* by its compute mode */

	/* A new context will probably fail, so any other GPU is better: */
	GPU_FAILING,
	GPU_TAKEN, /* it admits one process at a time, and a process or a job is on it */
};

/* Returns the state of @gpu for new work of the person @user. With NULL, for that of anybody. */
enum gpu_health gpu_health_for(const struct gpu *gpu, const struct user *user);

static inline bool gpu_health_is_out_of_service(enum gpu_health health)
{
	return health >= GPU_LOST && health <= GPU_PROHIBITED;
}

/* Whether @gpu admits one process at a time. An MPS server lets many share such a GPU. */
static inline bool gpu_is_exclusive(const struct gpu *gpu)
{
	return gpu->compute_mode == SAMPLE_EXCLUSIVE && !gpu->has_mps_server;
}

/* Whether @gpu is exclusive, and a process or a job is on it. */
bool gpu_is_taken(const struct gpu *gpu);

/* Whether the last sample has a process on an exclusive GPU. That process may have ended since. */
bool gpus_seem_taken(void);

/* Prints a clause such as "GPU 0 is closed: new fan". */
void gpu_health_print(const struct gpu *gpu, enum gpu_health health, struct gq_text *text);

/* Returns the word for @health in the status. */
const char *gpu_health_name(enum gpu_health health);

/* Prints what the admin should know of @gpu and do about it, if anything. Returns whether it did.
 */
bool gpu_health_warning(const struct gpu *gpu, struct gq_text *text);

/* Notes that the driver has refused @process a context on @gpu, with @code and for no known cause.
 */
void gpu_health_context_failed(struct gpu *gpu, const struct process *process, int code);

/* Notes that a context has been made on @gpu. */
void gpu_health_context_made(struct gpu *gpu);

/* Raises on_gpu_health_changed() if gpu_health_for() has a new answer since the last call. */
void gpu_health_update(void);
