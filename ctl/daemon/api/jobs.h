/* SPDX-License-Identifier: MIT */
/* The requests about jobs, which "gpuquota run" and "gpuquota jobs" make. */
#pragma once

#include "ctl/daemon/api/call.h"
#include "ctl/daemon/state/job.h"

/*
 * Adds a job, and starts, refuses or queues it. The request has:
 *
 *   "keeper"           the pid of the keeper, which must be the caller's child
 *   "mem"              the bytes on each GPU, or null
 *   "count"            the number of GPUs, or 0
 *   "gpus"             the indices to choose among, or null for all
 *   "borrow", "wait"   the options of those names
 *   "name", "command"  the texts to show for the job
 *   "container"        the token that the job's container will show
 *
 * Asking again changes nothing, except that it puts a restored job back in the queue.
 */
json_t *verb_job_start(struct call *call);

/* Takes {"id", "seen"}, and replies once the job's "news_count" differs from "seen". */
json_t *verb_job_watch(struct call *call);

/*
 * Takes {"id", "exit_code", "signal", "ago_ms"} from the job's keeper, whose command has ended.
 */
json_t *verb_job_exit(struct call *call);

/* Takes {"id"}, and replies with that job. */
json_t *verb_job_show(struct call *call);

/* Replies with all jobs that wait or run. */
json_t *verb_jobs(struct call *call);

/* Replies to the "job_watch" that waits for @job, if there is one, and closes its connection. */
void jobs_answer_listener(struct job *job);

/*
 * A "run" has given up for the reason "why". The request has the "id" of its waiting job, or if it
 * has none, the "name" that the job would have had, or else its program.
 */
json_t *verb_not_started(struct call *call);
