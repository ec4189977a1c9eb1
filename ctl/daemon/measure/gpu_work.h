/* SPDX-License-Identifier: MIT */
/* Who runs kernels on each GPU, by NVML's samples, and of whom that cannot be ruled out. */
#pragma once

#include "ctl/daemon/state/sample.h"

/* Notes whose work @sample shows on each GPU. The ledger must have taken @sample already. */
void gpu_work_take_sample(const struct sample *sample);

/* Judges the GPU work of all processes, and has NVML asked about those that may be idle. */
void gpu_work_judge(void);
