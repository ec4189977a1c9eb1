/* SPDX-License-Identifier: MIT */
/*
 * The records that tell "gpuquota why" how work has ended. There is one for each process that is
 * ended on purpose, or for its job if that has no member, and one for the result of each job. They
 * are made at once and from the daemon's memory, so they are whole even if the daemon is next.
 */
#pragma once

#include "ctl/daemon/enforce/terminate.h"

/* Records that @order ends @process, or if that is NULL, the whole @job. */
void ends_note_order(const struct job *job, const struct process *process,
		     const struct end_order *order);

/* Records the result of @job so far, because its "run" is about to return. */
void ends_note_exit(const struct job *job);

/* Records and announces the final result of @job, which is about to be freed. */
void ends_close_job(const struct job *job);
