/* SPDX-License-Identifier: MIT */
/*
 * Keeping the containers that a job's script starts within the job.
 *
 * A job with a booking has *stand-ins* first in its PATH: links to this tool that are named docker,
 * podman and so on. A stand-in turns a "run" that asks for GPUs into "gpuquota docker run", whose
 * job then lies inside the script's. Whatever else the guard lets through goes to the real program
 * as it is.
 */
#pragma once

#include <stdbool.h>

/* Whether we were called as a stand-in, by the name @program. */
bool stand_in_is_called(const char *program);

/* Returns the exit status, unless it has become the real program. */
int stand_in_main(char **argv);
