/* SPDX-License-Identifier: MIT */
/*
 * A process's *origin*: which container, Slurm job and user namespace it is in. We read that from
 * the kernel's lists of its cgroups and mounts, and never from its environment, which it can forge.
 *
 * A function that reads /proc returns 0, or an -errno for which gq_is_shortage() holds. Either way,
 * what /proc did not tell is 0 in the result. So a process that is gone or hidden is no error.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define GQ_CONTAINER_SIZE 65

/*
 * A *SLUID*, such as sEKNKTV3WPV500, is Slurm's name for one run of a job. From release 26.05 on, a
 * job's cgroup v2 has that name in place of the job's id. Only the Prolog learns both.
 */
#define GQ_SLUID_SIZE 15

/* A container belongs to the job whose token follows this in the name of one of its mounts. */
#define GQ_TOKEN_MOUNT "/run/gpuquota-job-"

struct gq_origin {
	char container[GQ_CONTAINER_SIZE]; /* the id, safe to print, or "" */
	uint64_t token;                    /* from the name of a GQ_TOKEN_MOUNT, or 0 */
	uint32_t slurm;                    /* Slurm's job id, or 0 */
	char sluid[GQ_SLUID_SIZE];         /* if the job's cgroup has no id; otherwise "" */
	uid_t creator; /* who made the outermost user namespace; 0 for root, or if it is ours */
};

/* Parses the texts of /proc/PID/cgroup and mountinfo, and cuts them up. Either may be NULL. */
void gq_origin_parse(char *cgroups, char *mounts, struct gq_origin *origin);

int gq_origin_read(pid_t pid, struct gq_origin *origin);

/* Reads only what the cgroups of @pid tell, which is all that is known of its Slurm job. */
int gq_origin_read_cgroups(pid_t pid, struct gq_origin *origin);

static inline bool gq_origin_in_slurm(const struct gq_origin *origin)
{
	return origin->slurm || *origin->sluid;
}

/* Whether the calling process is in a Slurm job. A shortage means that it is not. */
bool gq_in_slurm(void);

/* Whether @text begins with a SLUID, which is followed by a slash or by nothing. */
bool gq_begins_with_sluid(const char *text);

/* Reads only the creator of the user namespace of @pid. */
int gq_origin_creator(pid_t pid, uid_t *creator);

/* Returns the token that @text spells with exactly sixteen hexadecimal digits, or else 0. */
uint64_t gq_token_parse(const char *text);
