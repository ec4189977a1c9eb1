/* SPDX-License-Identifier: MIT */
/* Finding, in the daemon's status, the processes and jobs that "gpuquota kill" was asked to end. */
#pragma once

#include "core/policy/keys.h"
#include "core/site/site.h"
#include "core/types/gpuset.h"
#include "core/util/list.h"

/* What the command line says is to be ended. */
struct choice {
	char **pids; /* ends with NULL */
	const char *job, *user;
	const char *gpu_list;
	struct gq_gpu_set gpus;       /* what @gpu_list names, or else all */
	const char *flag;             /* of the processes to end: "idle" or "orphan" */
	char user_name[GQ_NAME_SIZE]; /* what @user was resolved to */
	uint32_t uid;                 /* of @user */
	bool waiting, all_users;
};

/*
 * Fills the empty list @targets, which the caller frees even after a failure. Returns 0, or -errno
 * and a message.
 */
int targets_choose(const struct gq_site *site, const struct choice *choice, struct list *targets,
		   struct gq_error *error);
