/* SPDX-License-Identifier: MIT */
/* The tool's side of a job: asking the daemon to start it, waiting for that, and hearing news. */
#pragma once

#include <jansson.h>

#include "ctl/cli/run/options.h"

#define JOB_REASON_SIZE 512

struct job {
	struct gq_site site;
	int fd; /* on which the daemon's next reply will come, or -1 */

	/* What we ask for. A container may get fewer candidates, or no count, than @options say. */
	gq_gpu_mask candidates;
	const struct run_options *options;
	const char *container_token; /* or NULL */
	unsigned int gpu_count;
	pid_t keeper;
	bool trial; /* it is the doctor's, and the daemon is to keep no record of it */

	int64_t deadline;             /* for the start, by gq_now_ms() */
	char reason[JOB_REASON_SIZE]; /* what the user was last told that we wait for */

	/* The daemon's last reply. The strings point into it, and are NULL if it lacks them. */
	json_t *reply;
	const char *id;
	const char *news; /* lines for the user, such as what the job waits for */
	gq_gpu_mask gpus; /* those that the job was placed on */
};

/**
 * job_asks_again() - wait a moment, if a request has failed for a cause that can pass
 * @ret: the request's result, with its cause in @error; becomes -ETIMEDOUT after the deadline
 *
 * The causes are -EINPROGRESS, for NVML that is not ready, and with --wait also -EHOSTDOWN. The
 * user is told of each once. Returns whether to repeat the request.
 */
bool job_asks_again(struct job *job, int *ret, struct gq_error *error);

/*
 * Asks the daemon to start the job, and waits until it does. Returns 0; -ETIMEDOUT; -ENOSPC if the
 * daemon refuses the job; or -EIO. On failure @error is for the user.
 */
int job_request_start(struct job *job, struct gq_error *error);

/* Tells the daemon, if one runs, @why the job will not start. Everybody can read that. */
void job_give_up(const struct job *job, const char *why);

/* Returns the cap that the daemon has given the job, over all its GPUs, or GQ_UNLIMITED. */
uint64_t job_cap(const struct job *job);

/*
 * Prints the daemon's news of a running job, and returns a descriptor to wait on, or -1. Call it
 * when that descriptor is @readable, or once a second if there is none. It never blocks.
 */
int job_listen(struct job *job, bool readable);

void job_release(struct job *job);
