/* SPDX-License-Identifier: MIT */
/* What the admin is told after a change, where it may not do what they expect. */
#pragma once

#include "ctl/cli/policy/save_state.h"

/* Prints a line on stderr after its @kind, which is "note" or "warning", and keeps it for --json.
 */
__attribute__((format(printf, 3, 4))) void notes_add(const struct save *save, const char *kind,
						     const char *fmt, ...);

void notes_print(const struct save *save);

/*
 * Prints where a grant has gone if that is not the usual place, and what other files say against
 * the change. Returns an exit status, which is a failure if a revoked grant runs on in one of them.
 */
int notes_print_files(const struct save *save);
