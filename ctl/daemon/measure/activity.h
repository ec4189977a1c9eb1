/* SPDX-License-Identifier: MIT */
/*
 * Whether a process is using the memory that it holds. We *look* at each process about once a
 * second, at its processor time, its allocations and /proc, and gpu_work.h says who runs
 * kernels. From that we tell whether it is idle, stopped or an orphan, and whether its context on a
 * GPU is a stray.
 */
#pragma once

#include <jansson.h>

#include "ctl/daemon/state/process.h"

#define ACTIVITY_LOOK_MS 1000

/*
 * NVML may fail to tell who works for this long, as while it opens or the daemon restarts. Nothing
 * is warned or ended meanwhile, but the clocks go on.
 */
#define ACTIVITY_OUTAGE_MS 60000

/* Whether @process has memory or a context on @device. */
static inline bool activity_is_on(const struct process *process, unsigned int device)
{
	return gq_usage_current(&process->ledger, device) || process->overhead.on[device].contexts;
}

/* Looks at @process now, and reads /proc for it. */
void activity_update(struct process *process);

/* Looks at all processes now, and reads /proc for each. */
void activity_update_all(void);

/* As activity_update_all(), and the relatives are seen afresh however lately that was done. */
void activity_update_exactly(void);

/* Looks at all processes if a look is due, and returns whether it was. */
bool activity_tick(void);

/* Call this when a user is new, or has new rights. */
void activity_apply_policy(void);

/* Returns how many allocations the shim of @process has counted on @device, or 0 without a shim. */
uint64_t activity_allocations(const struct process *process, unsigned int device);

/*
 * Returns how long @process and its relatives are known to have done nothing, even if that is less
 * than idle_after. Returns -1 for a process that is never idle, such as a desktop.
 */
int64_t activity_quiet_ms(const struct process *process);

/* As activity_quiet_ms(), but only since NVML was last unable to rule out a long kernel. */
int64_t activity_surely_quiet_ms(const struct process *process);

/* Returns for how long @process must have done nothing to be idle. */
int64_t activity_idle_after_ms(const struct process *process);

/* Returns how long @process and its relatives have done nothing, or 0 if it is not idle. */
int64_t activity_idle_ms(const struct process *process);

/* Whether @process has only a context or a little memory on @device, and works on another GPU. */
bool activity_is_stray(const struct process *process, unsigned int device);

/* Appends to @flags whichever of "dead", "stopped", "stray_context", "idle" and "orphan" apply. */
void activity_flags_add(json_t *flags, const struct process *process, unsigned int device);
