/* SPDX-License-Identifier: MIT */
/*
 * The work of a process's *relatives*: its descendants, the other processes of its job, and the
 * survivors of a dead process. A launcher that waits for its busy workers is not idle, and ending
 * it would end them. Relatives need not use a GPU, so we compare two readings of all of /proc.
 *
 * A rank or a worker waits for the others in its turn, and ending it would break their run. So its
 * parent and all that descends from there count too.
 */
#pragma once

#include "ctl/daemon/state/roster.h"

/*
 * Reads /proc, and sets @relative_at and @relatives_seen_at in the activity of every process. Work
 * whose time is not known, as in a first reading, counts as done now.
 */
void relatives_look(void);

/* Takes the last reading of an earlier daemon from among @records. */
void relatives_restore(const union roster_record *records, size_t count);

/* Drops the last reading. */
void relatives_forget(void);
