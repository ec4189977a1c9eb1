/* SPDX-License-Identifier: MIT */
/* Findings about how the job was spread over GPUs, and whether another GPU would have done. */
#pragma once

#include "ctl/cli/findings/finding.h"

/* Adds "imbalance" if one GPU carried far more of the job than the rest. Returns whether it did. */
bool gpus_find_imbalance(struct diagnosis *diag);

/* Adds "fits_elsewhere" if a process that failed could have run on other GPUs, or on fewer. */
void gpus_find_room_elsewhere(struct diagnosis *diag);

/* Adds "stray_context" if the process keeps a context on a GPU that it does not work on. */
void gpus_find_stray_context(struct diagnosis *diag);

/* Says in the draft that the limit is a sum over all GPUs, if so and the job was on several. */
void gpus_explain_sum(struct diagnosis *diag);
