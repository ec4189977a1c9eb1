/* SPDX-License-Identifier: MIT */
/*
 * Running one command on several hosts at once, through the user's own ssh. No ssh asks a question
 * or reads our stdin, and none is left when the calls are over or a signal ends the tool.
 */
#pragma once

#include <sys/types.h>

#include "core/util/text.h"

#define SSH_CALLS_MAX 256

enum ssh_end {
	SSH_RUNNING,
	SSH_EXITED,
	SSH_TIMED_OUT,
	SSH_FLOODED, /* its stdout has passed @out_max */
};

/* What has come from one of ssh's outputs. It can hold any bytes. */
struct ssh_stream {
	int fd;     /* -1 once it is closed */
	char *data; /* ends in a NUL, unless @len is 0 */
	size_t len, size;
};

/* One run of ssh. The caller sets @host and @out_max, and zeroes the rest. */
struct ssh_call {
	const char *host;
	size_t out_max;
	pid_t pid;
	enum ssh_end end;
	int status;            /* the wait status, after SSH_EXITED */
	struct ssh_stream out; /* all of stdout */
	struct ssh_stream err; /* the end of stderr */
};

/* Whether ssh, and the commands in its configuration, can take @name for nothing but a host. */
bool ssh_host_is_valid(const char *name);

/* Adds a space and @word, which must be clean text, to a @command for the shell of a host. */
void ssh_word_add(struct gq_text *command, const char *word);

/*
 * Runs @command on the host of each of @calls, for at most @timeout_ms. Returns 0 if every ssh has
 * started, or else -errno with a message. Either way the caller must free each call.
 */
int ssh_run(struct ssh_call *calls, size_t count, const char *command, int64_t timeout_ms,
	    struct gq_error *error);

void ssh_call_free(struct ssh_call *call);
