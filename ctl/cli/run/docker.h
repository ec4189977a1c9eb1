/* SPDX-License-Identifier: MIT */
/*
 * gpuquota docker run, gpuquota podman run: run a container as the caller's job.
 *
 * We register the job with a random container token, and put the token into the name of a mount.
 * Every process of the container has that mount, which is how the daemon knows them as the job's.
 */
#pragma once

#include "ctl/cli/common/verb.h"

/*
 * Returns the verb of a command line "gpuquota [OPTION...] docker|podman ...", or else NULL. That
 * verb's main function takes the whole command line.
 */
const struct verb *docker_verb_find(int argc, char **argv);
