/* SPDX-License-Identifier: MIT */
#pragma once

#include <jansson.h>

/* Prints the daemon's status for people. Returns 0 or -errno. */
int tables_print(const json_t *status);
