/* SPDX-License-Identifier: MIT */
/*
 * Warnings about what the last sample could not see. Each sample builds a new list. The status
 * shows the current list, and a warning is logged when it first appears.
 */
#pragma once

#include "ctl/daemon/state/sample.h"

#define ONLY_HOOKED "so only allocations through the shim count"

/* Returns the warning about @gpu, which has a fault, and has @index. */
struct gq_error nvml_fault_text(const struct sample_gpu *gpu, int index);

/* Adds a warning to the next list, unless that list has the same text already. */
void nvml_warnings_add(const char *fmt, ...) PRINTF(1, 2);

/* Makes the next list the current one. */
void nvml_warnings_publish(void);

/* Returns warning number @index of the current list, or NULL past the end. */
const char *nvml_warnings_at(size_t index);
