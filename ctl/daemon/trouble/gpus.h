/* SPDX-License-Identifier: MIT */
/* The troubles that NVML shows: a GPU is lost or missing, or NVML itself fails. */
#pragma once

#include "ctl/daemon/state/sample.h"

/* Notes what @sample says of each GPU. Call this after gpus_update(). */
void gpu_troubles_take_sample(const struct sample *sample);

/* Raises and clears the troubles, by the last sample and the policy in force. */
void gpu_troubles_review(void);

/* Whether a GPU or NVML was in trouble at the last review. */
bool gpu_troubles_are_present(void);

/* Asks for a sample now and then, since a machine with no GPU process would take none. */
void gpu_troubles_tick(void);

/* Stops waiting for the GPUs that have been missing ever since the daemon started. */
void gpu_troubles_confirm(void);
