/* SPDX-License-Identifier: MIT */
/*
 * A job's records in the roster: how they are written, and how the next daemon reads them.
 *
 * Every job has its *own record*. One that has started also has *details*: a record for each of its
 * GPUs, up to ROSTER_LABELS_MAX for its label and command, and one for its container token. Of a
 * job that waits we keep no details, because its "run" sends the request again.
 */
#pragma once

#include "ctl/daemon/state/job.h"

/* Writes the own record of a new @job, as one that waits. */
void job_record_add(struct job *job);

/* Writes all the details of @job anew, and then marks its own record as started. */
void job_record_write(struct job *job);

/* Replaces the token record alone. At no moment does the roster lack the token. */
void job_record_write_token(struct job *job);

/* Writes @job->end. */
void job_record_write_end(struct job *job);

/* Brings the own record up to date: the peak, the count of refusals, and whether it is ending. */
void job_record_update(const struct job *job);

void job_record_remove(struct job *job);

/*
 * Takes over one of @job's records from the old roster; the own record must come first. The file
 * may be damaged, so figures are held to what the rest of the daemon expects.
 */
void job_record_read(struct job *job, const union roster_record *record);

/* Works out what is not stored, after the last record of a started @job has been read. */
void job_record_read_end(struct job *job);
