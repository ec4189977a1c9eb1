/* SPDX-License-Identifier: MIT */
/*
 * Asking NVML. Its calls can hang for good, so a child makes them, one child at a time. It is asked
 * at the start, on a reload and about a process that has lost its connection. In between nothing
 * holds the GPUs open.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum probe_answer {
	PROBE_PENDING,
	PROBE_LISTED,
	PROBE_UNLISTED, /* or NVML cannot say */
};

/* Does nothing while a child is still there. */
void probe_start(void);

/* Whether a child is at work and has not yet taken unreasonably long. */
bool probe_is_pending(void);

/* Whether @pid uses a GPU, by a sample begun after @since. Starts one if need be. */
enum probe_answer probe_lists(pid_t pid, int64_t since);

/* Why the list of GPUs is not NVML's, or NULL. */
const char *probe_warning(void);

void probe_tick(void);
