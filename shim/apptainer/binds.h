/* SPDX-License-Identifier: MIT */
/* The bind mounts that bring the shim and its daemon into a container of Apptainer's. */
#pragma once

#include "core/site/site.h"
#include "shim/apptainer/command.h"

/*
 * Where a personal daemon's folder goes. If the user binds the host's /run, the mount point
 * /run/gpuquota exists only where there is a system daemon.
 */
#define GQ_APPTAINER_PERSONAL_RUN GQ_CONTAINER_SHIM "-run"

/* A list of binds that has this text has ours. */
#define GQ_APPTAINER_BIND_MARK ":" GQ_CONTAINER_SHIM ":ro"

/**
 * gq_apptainer_binds_add() - add our binds for @command to the list @binds
 *
 * A bind that Apptainer cannot mount is fatal to the container. So this checks each source, and
 * makes the mount points where Apptainer will not. Returns 0, or -errno with a message.
 */
int gq_apptainer_binds_add(struct gq_text *binds, const struct gq_apptainer_command *command,
			   struct gq_error *error);
