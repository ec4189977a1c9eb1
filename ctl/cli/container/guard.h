/* SPDX-License-Identifier: MIT */
/*
 * Refusing to book memory for an engine's client. The work in a container does not descend from the
 * client and has no shim, so it would have no cap, and could not even use the booking.
 */
#pragma once

#include "ctl/cli/container/engine.h"

/*
 * Checks the command @argv of a job, which may have sudo, env or the like before an engine. If the
 * job @books nothing, only a plain "docker run" is refused. Otherwise so is a sudo before any
 * program, unless the machine's preload is on. Returns 0, or -EINVAL and what works.
 */
int guard_check_command(char **argv, bool books, struct gq_error *error);

/*
 * Checks a "start", "exec" or Compose command that a script in a job with a booking has given. It
 * is refused only if the engine says that the containers have GPUs and no job's cap, since a script
 * may need a database too. Returns 0, or -EINVAL and what works.
 */
int guard_check_containers(char **argv, struct gq_error *error);
