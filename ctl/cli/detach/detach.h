/* SPDX-License-Identifier: MIT */
/*
 * "gpuquota run --detach". A child in a session of its own becomes the job's "run". Until the job
 * is queued, the child prints its errors on the caller's stderr, and the *foreground* process waits
 * for it. Then the child turns to the job's log, and the foreground prints the job's id and
 * returns.
 */
#pragma once

#include "ctl/cli/detach/log_file.h"

/* A detached job gets this variable, unless the user has set it. */
#define ENV_UNBUFFERED "PYTHONUNBUFFERED"

/*
 * Checks what the user would otherwise learn only from the log, and forks. Returns true in the
 * child. In the foreground it returns false, once the tool's exit @status is known.
 */
bool detach_start(const struct log_request *request, int *status);

/*
 * Makes the log of the queued job @id our stdout and stderr, notes its @command, and lets the
 * foreground return. Only the first call does anything. Returns 0, or -errno and a message.
 */
int detach_finish(const struct gq_site *site, const char *id, const char *command,
		  struct gq_error *error);
