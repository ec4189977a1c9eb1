/* SPDX-License-Identifier: MIT */
/* What the admin is told after a change, where it may not do what they expect. */
#pragma once

#include "ctl/cli/policy/save_state.h"

void notes_print(const struct save *save);
