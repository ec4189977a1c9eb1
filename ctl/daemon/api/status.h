/* SPDX-License-Identifier: MIT */
/*
 * The daemon's state as JSON. Scripts rely on it, so a field may be added, but never removed or
 * changed. Printing changes nothing; see status_view.h.
 */
#pragma once

#include "ctl/daemon/api/call.h"
#include "ctl/daemon/state/job.h"

/* Returns @text as a string, or null if it is NULL or empty. */
json_t *status_text(const char *text);

/* Returns an array of the indices in @mask. */
json_t *status_mask(gq_gpu_mask mask);

/* Returns the indices of the GPUs that @rights allow, or null if they allow all. */
json_t *status_allowed_gpus(const struct gq_rights *rights);

/* Returns the path of the policy, or null. */
json_t *status_policy(void);

/* Returns an array of lines. */
json_t *status_warnings(void);

/*
 * Has the disks, the notify program and any GPU that is in trouble looked at, and returns whether
 * @call should wait for that.
 */
bool status_warnings_are_stale(const struct call *call);

/* Returns an object with "version", "policy" and "warnings", with which most replies begin. */
json_t *status_header(void);

/* Returns the row of @job. Only the job's own user and root see the arguments of its command. */
json_t *status_job(const struct job *job, const struct user *caller);

/* Answers "gpuquota status". */
json_t *verb_status(struct call *call);

/*
 * Answers each frame of "gpuquota top". The reply is a status that also has the waiting jobs among
 * its "jobs", and a "graph" for each GPU: "columns" peaks, oldest first, of "step" seconds each. It
 * makes do with the last sample from NVML.
 */
json_t *verb_top(struct call *call);
