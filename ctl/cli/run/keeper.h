/* SPDX-License-Identifier: MIT */
/*
 * Running a command and all its descendants under one ancestor, the keeper.
 *
 *   gpuquota run --- keeper (a subreaper) --- command --- ...
 *
 * The daemon finds a job's members by their ancestry. So the ancestor has to outlive whatever the
 * command leaves in the background, and also a SIGKILL of "gpuquota run". Yet "gpuquota run" has to
 * return when the command does, which is why the keeper is a process of its own. All three stay in
 * one process group, so the terminal and the shell's job control work as they do without us.
 */
#pragma once

#include <sys/types.h>

#include "ctl/cli/container/watcher.h"
#include "ctl/cli/run/job.h"
#include "ctl/cli/run/visible_devices.h"

/*
 * A job that is a container. Its command only asks the engine to start the work, so the keeper
 * follows that work through @watcher. What such a command leaves behind serves other containers
 * too, so this keeper is no subreaper.
 */
struct keeper_container {
	struct container_watcher watcher;

	/*
	 * Returns the command line for @gpus. It is called in the child, just before the exec. @now
	 * describes the machine's GPUs after a wait, and is otherwise NULL.
	 */
	char **(*build_command)(struct keeper_container *container, const char *gpus,
				const struct caller_gpus *now);
};

/* The keeper, as "gpuquota run" sees it. */
struct keeper {
	pid_t pid;
	int channel;         /* a socket to the keeper */
	int signals;         /* a signalfd for all our signals */
	int signal;          /* the one that ended the command, or 0 */
	bool interrupted;    /* the terminal has sent SIGINT */
	bool work_continues; /* the command has left something running */
	bool stays;          /* the keeper will not exit as soon as it is released */
};

/*
 * Forks the keeper, which does not start the command of @job until keeper_run() tells it to. Until
 * then, signals act on us as usual. @container may be NULL. Returns 0, or -errno and a message.
 */
int keeper_start(struct keeper *keeper, const struct job *job, struct keeper_container *container,
		 struct gq_error *error);

/**
 * keeper_run() - start the command, pass signals on to it, and return its status as a shell would
 * @gpus: the command's CUDA_VISIBLE_DEVICES, or "" to leave the variable alone
 * @job: its news from the daemon is printed meanwhile
 */
int keeper_run(struct keeper *keeper, const char *gpus, struct job *job);

/*
 * Lets the keeper exit once the job's work has ended. Until this call the keeper stays, and so does
 * the daemon's record of the job. If a signal ended the command, we die of it here, provided that
 * it was Ctrl-C or that we are a service's main process. Other callers expect 128 + the signal.
 */
void keeper_release(struct keeper *keeper);
