/* SPDX-License-Identifier: MIT */
/*
 * Tying a job's keeper to a container, whose processes are not the keeper's descendants.
 *
 *   keeper -+- the engine's "run"
 *           +- watcher --- the engine's "ps" and "wait", once "run" has returned
 *
 * Whoever ends a job signals its keeper's descendants. The engines catch signals and exit as they
 * please, so the keeper cannot rely on them. It has a child of its own, the watcher, and stops the
 * container when a signal kills that child. The keeper calls the functions below.
 */
#pragma once

#include <sys/types.h>

#include "ctl/cli/container/engine.h"

/* The container has this label, followed by the job's container token. */
#define WATCHER_LABEL "gpuquota.job="

struct container_watcher {
	const struct engine *engine;
	const char *token;
	pid_t pid;   /* of the watcher, or -1 */
	int channel; /* the keeper's end of a socket to the watcher, or -1 */
};

/* Forks the watcher. @engine and @token must be set. */
void watcher_start(struct container_watcher *watcher);

/*
 * Returns whether the container is still running, now that the engine's "run" has ended by the
 * signal @sig, or by itself with 0. After SIGTERM or SIGKILL it stops the container. If it returns
 * false, the watcher has ended.
 */
bool watcher_container_continues(struct container_watcher *watcher, int sig);

/*
 * Waits until the container ends, or stops it if the watcher is killed first. Returns its exit
 * code, or -1 if that is not known.
 */
int watcher_wait(struct container_watcher *watcher);
