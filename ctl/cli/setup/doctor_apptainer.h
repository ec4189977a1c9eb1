/* SPDX-License-Identifier: MIT */
/* The doctor's trial of whether the shim gets into the containers of Apptainer or Singularity. */
#pragma once

#include <limits.h>

#include "core/util/text.h"

/* Looks for the program @name in PATH, and returns whether it is there. */
bool apptainer_find(const char *name, char path[PATH_MAX]);

/* Checks that the shim which containers get is installed. Returns 0, or -errno with a message. */
int apptainer_check_files(struct gq_error *error);

/*
 * Has the program @path print its version, and checks that the shim recognised it. Unless the
 * machine's preload @is_on, the shim is put in LD_PRELOAD. Returns 0, or -errno with a message.
 */
int apptainer_try(const char *path, bool is_on, int64_t timeout_ms, struct gq_error *error);
