/* SPDX-License-Identifier: MIT */
/* Findings about who held the memory, and whether they were using it. */
#pragma once

#include "ctl/cli/findings/finding.h"

/* Adds a finding for each class of other processes that held enough of the limit to matter. */
void holders_find_in_the_way(struct diagnosis *diag);

/* Adds "stopped", "orphan" or "idle" if the process itself holds memory in such a state. */
void holders_find_self_inactive(struct diagnosis *diag);
