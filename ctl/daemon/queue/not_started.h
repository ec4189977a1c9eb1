/* SPDX-License-Identifier: MIT */
/* The event that a job was not started. */
#pragma once

#include "ctl/daemon/state/job.h"

/* Records it for @job, which is ending, unless the job has run. */
void not_started_job(const struct job *job);

/* Records it for a request that never became a job. */
void not_started_request(const struct user *person, const char *name, const char *why);
