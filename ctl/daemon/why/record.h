/* SPDX-License-Identifier: MIT */
/*
 * A *record* is what we know of one living process: its memory over time, and its latest failure.
 * Earlier failures are only counted, since the process evidently survived them.
 */
#pragma once

#include "ctl/daemon/history/row.h"
#include "ctl/daemon/why/snapshot.h"

/* Adds the process's level and recent peak to its trace. Observe its user's account first. */
void record_observe(struct process *process);

/* Takes a snapshot of @failure, which becomes the pending failure on its device. */
void record_note(struct process *process, const struct failure *failure);

/* Makes the failure that is pending on @device the latest failure. Returns it, or NULL. */
const struct failure *record_confirm(struct process *process, unsigned int device);

/*
 * Whether to write the record to the history now, because its latest failure or the outcome is new.
 * After this returns true, the record counts as written.
 */
bool record_take_update(struct process *process);

bool record_has_failure(const struct process *process);

/* Whether @process has had a failure, and the latest looked to it like a lack of memory. */
bool record_lacks_memory(const struct process *process);

/* Returns the record as the history and the tool read it, or NULL if memory is short. */
json_t *record_json(struct process *process, bool ended);

/* Returns the kind of row as which the history keeps the record. */
enum row_kind record_kind(const struct process *process, bool ended);

void record_free(struct process *process);
