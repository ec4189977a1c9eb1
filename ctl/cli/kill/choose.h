/* SPDX-License-Identifier: MIT */
/* Finding, in the daemon's status, the processes and jobs that "gpuquota kill" was asked to end. */
#pragma once

#include "core/policy/keys.h"
#include "core/site/site.h"
#include "core/types/gpuset.h"
#include "core/util/list.h"

/* One item of --job. A single id has 0 for @last. */
struct job_range {
	uint64_t first, last;
};

/* What the command line says is to be ended. */
struct choice {
	char **pids;            /* ends with NULL */
	struct job_range *jobs; /* the caller frees it */
	size_t job_count;
	const char *name; /* a pattern for the names of jobs, which narrows all else */
	const char *user;
	const char *gpu_list;
	struct gq_gpu_set gpus; /* what @gpu_list names, or else all */
	const char *flag;       /* of the processes to end: "idle" or "orphan" */
	int64_t idle_ms; /* the TIME of --idle=TIME, which then counts in place of @flag; or -1 */
	char user_name[GQ_NAME_SIZE]; /* what @user was resolved to */
	uint32_t uid;                 /* of @user */
	bool waiting, all_users;
};

/* Adds the ids and ranges of @list, such as "5,6,9-13". Returns 0, or -errno and a message. */
int choice_add_jobs(struct choice *choice, const char *list, struct gq_error *error);

/*
 * Fills the empty list @targets, which the caller frees even after a failure. Returns -errno and a
 * message, or else how many of the ids that were given singly are no job's; those are printed.
 */
int targets_choose(const struct gq_site *site, const struct choice *choice, struct list *targets,
		   struct gq_error *error);
