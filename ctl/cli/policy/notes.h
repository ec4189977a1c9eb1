/* SPDX-License-Identifier: MIT */
/* What the admin is told after a change, where it may not do what they expect. */
#pragma once

#include "ctl/cli/policy/save_state.h"

void notes_print(const struct save *save);

/*
 * Prints where a grant has gone if that is not the usual place, and what other files say against
 * the change. Returns an exit status, which is a failure if a revoked grant runs on in one of them.
 */
int notes_print_files(const struct save *save);
