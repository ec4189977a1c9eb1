/* SPDX-License-Identifier: MIT */
/* The request "gpus", with which "run", "env" and containers learn what a program is shown. */
#pragma once

#include "ctl/daemon/api/call.h"

/*
 * Tells the tool which GPUs there are: their "uuids" by index, the indices of the caller's "pin",
 * and the "slurm_gpus" of the caller's Slurm job. The last two may be null. "nvml" is "starting"
 * or "hung" if the list may yet change for that reason, and otherwise null.
 */
json_t *verb_gpus(struct call *call);
