/* SPDX-License-Identifier: MIT */
/*
 * The file that gets the output of a detached job. It is always a new file, or /dev/null.
 *
 * Its path is nobody else's business, so the daemon is not told. Instead the user's own state
 * folder gets a link to it, named by the job's id, in a folder for each machine and daemon. For
 * a job without a name, a second link has the command line for its text, since the history has
 * none.
 */
#pragma once

#include <time.h>

#include "core/site/site.h"

/* What the log's name is made of. */
struct log_request {
	const char *path; /* from --log, or NULL */
	const char *name; /* from --name, or NULL */
	const char *program;
};

/* What the links say of a job. */
struct job_log {
	char path[PATH_MAX];
	char command[PATH_MAX]; /* "" if the job has a name */
};

/* Checks that the log could be made now, and makes nothing. Returns 0, or -errno and a message. */
int log_file_check(const struct log_request *request, struct gq_error *error);

/* Makes the log of the job @id, and its links. Returns a descriptor, or -errno and a message. */
int log_file_create(const struct log_request *request, const struct gq_site *site, const char *id,
		    const char *command, struct gq_error *error);

/* Finds the log of the caller's job @id, which was submitted at @queued. Returns false if none. */
bool log_file_find(const struct gq_site *site, const char *id, time_t queued, struct job_log *log);
