/* SPDX-License-Identifier: MIT */
/*
 * Reading the jobs that have ended, one at a time, since there can be half a million. Only their
 * order and their results are kept in memory, which takes 44 bytes for each.
 */
#pragma once

#include "core/policy/keys.h"
#include "core/types/gpuset.h"
#include "ctl/cli/common/history.h"

/* A number that is not known is -1, and all texts are clean. */
struct ended_job {
	int64_t uid, slurm_job;
	int64_t start_ms; /* 0 if it never started */
	int64_t end_ms;
	int64_t booked, peak, refusals;
	int64_t wait_seconds, exit_code, signal;
	gq_gpu_mask gpus;
	char id[24], result[24];
	char user[GQ_NAME_SIZE], name[GQ_NAME_SIZE], by[GQ_NAME_SIZE];
};

struct ended_jobs;

typedef void ended_job_fn(const struct ended_job *job, void *arg);

/* Finds the jobs that ended in @part. Returns NULL, with a message, if that fails. */
struct ended_jobs *ended_jobs_open(const struct gq_site *site, const char *state_dir,
				   const struct history_part *part, struct gq_error *error);

void ended_jobs_close(struct ended_jobs *jobs);

/**
 * ended_jobs_visit() - call @visit for each job, in the order of their starts
 * @most: if there are more jobs, only about so many are visited, evenly spread up to the last
 *
 * The file is not locked during a call of @visit, so a slow pager never holds up the daemon. A job
 * that the daemon has dropped meanwhile is left out. Returns 0, or -errno with a message.
 */
int ended_jobs_visit(struct ended_jobs *jobs, size_t most, ended_job_fn *visit, void *arg,
		     struct gq_error *error);
