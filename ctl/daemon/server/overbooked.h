/* SPDX-License-Identifier: MIT */
/*
 * Slurm knows neither the policy nor the programs outside Slurm, so it can start a job whose share
 * does not fit. Such a job is *overbooked*. We tell it when it gets a context on that GPU: that is
 * before it needs the memory, NVML has just been asked, and the shim can write to the job's output.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/*
 * If the Slurm job of @process is overbooked on @device, records that and puts a message for the
 * process in @warning. That happens once for each job and GPU.
 */
void overbooked_check(const struct process *process, unsigned int device, struct gq_text *warning);
