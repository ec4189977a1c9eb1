/* SPDX-License-Identifier: MIT */
/* Running another program. The tool and the daemon start all their helpers through this. */
#pragma once

#include <sys/types.h>

#include "core/util/text.h"

/* In place of a descriptor: the stream is /dev/null. */
#define GQ_STREAM_NULL (-1)
/* In place of a descriptor: gq_command_run() returns what is written to the stream. */
#define GQ_STREAM_CAPTURE (-2)

struct gq_command {
	const char *const *argv;
	const char *path;        /* NULL to look for argv[0] in PATH */
	const char *const *envp; /* NULL for our own environment */
	int streams[3];          /* our descriptors that become its stdin, stdout and stderr */
	bool detached;           /* it leads a process group of its own, and ignores no signal */
	bool no_terminal;        /* with @detached: it leads a session too, and has no /dev/tty */
	int death_signal;        /* what it gets when the calling thread ends, or 0 */
	int64_t timeout_ms;      /* 0 for none; only a detached command can have one */
};

/*
 * Makes our effective ids the real ones too, if the uids differ. Otherwise a shell would fall back
 * to the real ones, and other programs would take themselves for setuid. Returns 0, or -1 and
 * errno.
 */
int gq_take_effective_ids(void);

/* Starts @command under our effective ids, with no signal blocked. Returns its pid, for the caller
 * to reap, or -errno. */
pid_t gq_command_start(const struct gq_command *command);

/**
 * gq_command_wait() - reap the command @pid, within @command's timeout
 *
 * Returns its wait status, or -errno. After -ETIMEDOUT its process group has been killed, and it
 * has not been reaped: a process that is stuck in the driver may never end.
 */
int gq_command_wait(const struct gq_command *command, pid_t pid);

/**
 * gq_command_run() - start @command and wait for it
 * @output: gets the captured streams, for the caller to free; NULL to drop them
 *
 * Returns its wait status, or -errno with a message in @error and nothing to free.
 */
int gq_command_run(const struct gq_command *command, struct gq_file *output,
		   struct gq_error *error);
