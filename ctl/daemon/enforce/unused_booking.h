/* SPDX-License-Identifier: MIT */
/*
 * Bookings that their jobs do not use.
 *
 * A booking is *idle* once its job has had nothing on a GPU for idle_after. It is *given back* once
 * the job's command has ended, and what is left of the job has neither held a GPU nor worked for a
 * minute. The job keeps its GPUs and its cap. If one of its processes wants a GPU after all, the
 * booking goes through the queue again, and the process waits for it and is not refused.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Whether we need to know if the processes of some job work; see owner/relatives.h. */
bool unused_bookings_need_look(void);

/* Notes which bookings are in use, and gives back those that are due. */
void unused_bookings_tick(void);

/* Returns for how long @job has had a booking and nothing on a GPU, as far as we have seen. */
int64_t booking_unused_ms(const struct job *job);

/*
 * Returns how long @job is known to have neither used its booking nor worked on the processor, even
 * if that is less than idle_after. Returns -1 unless it has a booking that could be idle.
 */
int64_t booking_quiet_ms(const struct job *job);

/* Returns for how long the booking of @job must have been unused to be idle. */
static inline int64_t booking_idle_after_ms(const struct job *job)
{
	return gq_idle_after_ms(&job_person(job)->rights.idle);
}

bool booking_is_idle(const struct job *job);

/* Whether @job, whose booking is idle, may be working on the processor meanwhile. */
bool booking_idle_job_works(const struct job *job);

/*
 * Whether @job has no size, has never used its GPUs, and has not worked for a minute, as with a
 * forgotten shell. Nothing calls such a job idle, so a whole job must not wait for it.
 */
bool job_leaves_gpus_unused(const struct job *job);

/* Whether the booking of @job has been given back, and a process of the job now wants it again. */
bool booking_is_wanted(const struct job *job);

/*
 * Notes that @process asks for GPU memory. Returns whether it must wait until its job has its
 * booking again, and then sets @text for its user.
 */
bool booking_holds_growth(const struct process *process, struct gq_text *text);

/* Has the booking of @job, which was given back, take room again. Returns 0 or -ENOMEM. */
int booking_resume(struct job *job);
