/* SPDX-License-Identifier: MIT */
/*
 * Running a command and all its descendants under one ancestor.
 *
 *   gpuquota run --- keeper (a subreaper) --- command --- ...
 *
 * The daemon finds a job's members by ancestry, so the ancestor has to outlive what the command
 * leaves in the background, and a SIGKILL of the run that the user sees. Yet run has to return when
 * the command does. Hence two processes. All three stay in one process group, so the terminal and
 * the shell's job control work as without us.
 */
#pragma once

#include <sys/types.h>

#include "core/text.h"

#define EXIT_RUN_FAILED 125

struct keeper {
	pid_t pid;
	int channel;
	int signals;      /* a signalfd */
	int signal;       /* that ended the command, or 0 */
	bool interrupted; /* by the terminal's Ctrl-C */
	bool alone;       /* the command left nothing behind */
};

/* Forks the keeper, which holds the command back. From here on, signals wait to be passed on. */
int keeper_start(struct keeper *keeper, char **argv, struct gq_error *error);

/* Lets the command run, passes signals on to it, and returns its status as a shell would. */
int keeper_run(struct keeper *keeper);

/*
 * Until this is called the keeper stays, and so does the daemon's record of the job. It does not
 * return if Ctrl-C ended the command.
 */
void keeper_release(struct keeper *keeper);
