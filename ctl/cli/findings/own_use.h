/* SPDX-License-Identifier: MIT */
/* Findings about the job's own size. A rule that returns a bool says whether it has added one. */
#pragma once

#include "ctl/cli/findings/finding.h"

/* Adds "grant_ended" if a grant that has run out had eased the rule that refused. */
void own_use_find_ended_grant(struct diagnosis *diag);

/* Finds a limit that had lately been higher, unless an ended grant tells that already. */
void own_use_find_lowered_limit(struct diagnosis *diag);

/* Adds "too_large" if the limit leaves no room beside the program's context and code. */
bool own_use_find_limit_too_low(struct diagnosis *diag);

/* Adds "too_large" if one request was larger than the whole limit. */
bool own_use_find_too_large(struct diagnosis *diag);

/* Adds "own_size" if the job filled the limit, alone or with little help from others. */
bool own_use_find_size(struct diagnosis *diag);

/* Adds "too_large" or "own_size" for a request that PyTorch refused without asking the driver. */
void own_use_explain_framework_refusal(struct diagnosis *diag);
