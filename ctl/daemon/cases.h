/* SPDX-License-Identifier: MIT */
/* What is recorded of each process for "gpuquota why". */
#pragma once

#include "ctl/daemon/call.h"

struct process;

/* Its last word: the process is still in all its accounts. */
void case_close(struct process *process);
void cases_tick(void);

json_t *verb_why(struct call *call);

/* The latest failures, newest first: {"time", "pid", "user", "gpu", "requested", "cause",
 * "waived"}. */
json_t *cases_recent(void);
