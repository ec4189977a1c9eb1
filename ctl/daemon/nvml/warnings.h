/* SPDX-License-Identifier: MIT */
/*
 * Warnings about what the last sample could not see. Each sample builds a new list. The status
 * shows the current list, and a warning is logged when it first appears.
 */
#pragma once

#include "core/util/macro.h"

/* Adds a warning to the next list, unless that list has the same text already. */
void nvml_warnings_add(const char *fmt, ...) PRINTF(1, 2);

/* Makes the next list the current one. */
void nvml_warnings_publish(void);

/* Returns warning number @index of the current list, or NULL past the end. */
const char *nvml_warnings_at(size_t index);
