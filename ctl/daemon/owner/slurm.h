/* SPDX-License-Identifier: MIT */
/*
 * Slurm's jobs. The Prolog writes an *assignment*: a file that says which GPUs a job gets, and what
 * share of each. Our job is made from that file, and lasts while some process is in its cgroup. So
 * a Prolog needs no daemon, a missed Epilog leaves no booking behind, and a job that we gave up too
 * early comes back.
 *
 * Slurm has placed the job already, so its booking is never refused and never waits. If the booking
 * does not fit, server/overbooked.h tells the job.
 */
#pragma once

#include "ctl/daemon/state/job.h"

/*
 * If @origin has a SLUID, sets its job id from the link that the Prolog has left under that name.
 * With no such link the id stays 0. Returns 0, or -errno in a shortage. Any thread may call this.
 */
int slurm_find_id(struct gq_origin *origin);

/* Finds or adds the job @id, in which @pid has been seen. Returns 0, or -errno in a shortage. */
int slurm_job(uint32_t id, pid_t pid, struct job **found);

/* Keeps @job, which comes from the roster, for as long as Slurm does. */
void slurm_restore(struct job *job);

/* Reads again the assignments of the jobs that were restored, or whose GPUs had no known size. */
void slurm_resize(void);

/*
 * Reads the assignment of the job @id again. Sets @job to that job, or to NULL if the assignment
 * has been removed. Returns 0, or -errno in a shortage.
 */
int slurm_sync(uint32_t id, struct job **job);

/* Notes that a process is in a Slurm job whose id slurm_find_id() has not found. */
void slurm_note_unnumbered(void);

/* Returns a warning from slurm_note_unnumbered() until a job with an id is seen; else NULL. */
const char *slurm_warning(void);

/* Gives up the jobs whose cgroups have had no process for a while. */
void slurm_tick(void);
