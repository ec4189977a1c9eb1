/* SPDX-License-Identifier: MIT */
/*
 * Setting a job's variables inside a container that "gpuquota docker run" has started.
 *
 * They are not in the container's own settings, from which "commit" would copy them into an image.
 * Each is a path below the job's token mount: NAME/a/b stands for NAME=a,b. The first program that
 * loads the shim sets them and removes GQ_ENV_TOKEN, so its children inherit them as usual.
 */
#pragma once

/* @original is as for gq_environment_set(). Without GQ_ENV_TOKEN this calls nothing in libc. */
void gq_container_set_variables(char **original);
