/* SPDX-License-Identifier: MIT */
/*
 * The engine's options that tie a container to its job, and that bring the shim and the job's
 * variables into it.
 *
 * "commit" copies a container's variables into the image, which would then have this job's cap and
 * GPUs wherever it runs. It copies no mounts. So we spell each variable as a path below the token
 * mount, and the shim sets it; see shim/container.h.
 */
#pragma once

#include "core/site/site.h"
#include "ctl/cli/container/image.h"

struct mounts {
	struct argv *argv; /* the engine's command line, to which the functions add */
	const char *token;
	bool has_shim;
	struct image image; /* valid with @has_shim */
};

/* Adds the label and the mount that carry the token. */
void mounts_add_token(struct mounts *mounts);

/*
 * Adds what the container needs to load the shim and to reach the daemon of @site, and sets
 * @has_shim, unless the image cannot load it. Returns 0, or -errno and a message.
 */
int mounts_add_shim(struct mounts *mounts, const struct engine *engine, const struct gq_site *site,
		    struct gq_error *error);

/* Gives the container's programs a variable: through the shim if possible, or else by --env. */
void mounts_add_variable(struct mounts *mounts, const char *name, const char *value);
