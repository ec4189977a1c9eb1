/* SPDX-License-Identifier: MIT */
/*
 * Looking into an image before it runs, without running anything from it. We need the image's own
 * /etc/ld.so.preload, which our mount would hide, and must know whether its glibc can load the
 * shim.
 */
#pragma once

#include <limits.h>

#include "ctl/cli/container/engine.h"

struct image {
	/*
	 * The file to mount over the image's /etc/ld.so.preload, which the caller sets to our own
	 * list. If the image has entries too, it becomes a list with both. If the image's glibc
	 * cannot load the shim, it becomes "".
	 */
	char list[PATH_MAX];
	bool may_name_gpus; /* it sets CUDA_VISIBLE_DEVICES, or we could not find that out */
};

/*
 * Fills in @image. The job's container @token makes the names of temporary things unique. If the
 * image cannot be read, the list stays and the user gets a warning. Returns 0 or -errno.
 */
int image_examine(const struct engine *engine, const char *token, struct image *image,
		  struct gq_error *error);
