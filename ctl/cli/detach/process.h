/* SPDX-License-Identifier: MIT */
/* What both the keeper and a detached "run" need to start a program. */
#pragma once

#include <stdbool.h>

/* Says why @program cannot be run, given the errno @cause. Returns a shell's status for it. */
int command_fail(const char *program, int cause);

/* Returns 0 if execvp() would find @program and may run it, and else what command_fail() does. */
int command_check(const char *program);

/* Closes all descriptors from @first on, except two. */
void descriptors_close_from(int first, int keep, int keep_too);

/* Whether systemd has started this process as a unit's ExecStart. */
bool is_main_process_of_unit(void);
