/* SPDX-License-Identifier: MIT */
/*
 * Reading and replacing the variables that choose a program's GPUs.
 *
 * We work on the environment's array directly. Some programs, such as bash, have their own getenv()
 * and setenv(), which do not work before the program is initialised. And setenv() may free the old
 * array while another thread reads it, whereas we put a new one in its place and free nothing.
 */
#pragma once

#include "shim/util/prefix.h"

/* Whether CUDA_VISIBLE_DEVICES was set, by anybody, when the program's own code began to run. */
extern bool gq_started_with_visible;

/* Returns the value of a variable, or NULL. @prefix is its name and an equals sign. */
const char *gq_environment_find(const char *prefix);

struct gq_variable {
	const char *prefix; /* its name and an equals sign */
	const char *value;  /* NULL to remove it */
};

/*
 * Sets @count @variables. @original is the array that the kernel made, whose auxiliary vector is
 * copied too; or NULL. Returns false, having changed nothing, if memory is short.
 */
bool gq_environment_set(const struct gq_variable *variables, size_t count, char **original);

/**
 * gq_environment_show() - set CUDA_VISIBLE_DEVICES, and with it CUDA_DEVICE_ORDER
 * @visible: the new value, or NULL to remove the variable
 * @pinned: the same for GQ_ENV_PINNED
 * @original: as for gq_environment_set()
 *
 * If memory is short, nothing changes.
 */
void gq_environment_show(const char *visible, const char *pinned, char **original);

/* Whether the value @visible starts with a whole GPU, unlike "", "-1" and a MIG instance. */
bool gq_names_a_gpu(const char *visible);

/* Returns the list of the job's GPUs that "gpuquota run" has left in the environment, or NULL. */
const char *gq_job_gpus(void);
