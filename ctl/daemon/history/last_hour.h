/* SPDX-License-Identifier: MIT */
/*
 * The last hour of each GPU, for "gpuquota top": the most that was held on it in each second.
 *
 * Each page keeps its process's recent peak between two updates, so no peak is too brief to show.
 * As with an account's peak, the sum is too high only if processes peaked at different moments of
 * one tick.
 */
#pragma once

#include <jansson.h>

#include "ctl/daemon/state/process.h"

#define LAST_HOUR_SECONDS 3600

/* Takes the recent peaks of all processes, and records their sum for the current second. */
void last_hour_update(void);

/* Saves the recent peaks of @process. Call this before the process loses its page. */
void last_hour_take_peaks(struct process *process);

/* Returns the peaks of @gpu in @columns spans of @step seconds each, oldest first. */
json_t *last_hour_json(const struct gpu *gpu, int64_t columns, int64_t step);
