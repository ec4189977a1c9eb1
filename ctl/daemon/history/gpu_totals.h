/* SPDX-License-Identifier: MIT */
/*
 * The totals of each GPU, and of each user on it, since the history last took the figures.
 *
 * A GPU's time is shared among the users who work on it, by the memory that they hold. So an hour
 * of one GPU is never more than one GPU-hour, and a desktop alone makes none.
 *
 * Peaks and use are first *noted* for each process, and then added up by one further call.
 */
#pragma once

#include "ctl/daemon/history/row.h"
#include "ctl/daemon/state/process.h"

/* Notes that @process has had up to @bytes on @device since its last peak was noted. */
void gpu_totals_note_peak(const struct process *process, unsigned int device, uint64_t bytes);

/* Takes the peaks that have been noted to have come at one moment. */
void gpu_totals_add_peaks(void);

/* Notes that @process now holds @bytes on @device. */
void gpu_totals_note_use(const struct process *process, unsigned int device, uint64_t bytes,
			 bool idle);

/* Notes that @user now leaves @bytes of @booking unused. */
void gpu_totals_note_booking(const struct user *user, const struct gq_booking *booking,
			     uint64_t bytes);

/* Adds to the totals, as if the use that has been noted had lasted from @from to @to. */
void gpu_totals_advance(int64_t from, int64_t to);

/* Adds to @rows the part of a user's row @usage that lies on each GPU, and clears those totals. */
void gpu_totals_take_user(struct list *rows, const struct row *usage);

/*
 * Adds to @rows the load of each GPU and the list of GPUs, and clears those totals. Call this after
 * the users' totals have been taken. @to_wall turns a time by gq_now_ms() into the time of day.
 */
void gpu_totals_take(struct list *rows, int64_t to_wall);
