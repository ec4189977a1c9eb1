/* SPDX-License-Identifier: MIT */
/*
 * Who needs idle memory, for idle_kill_when = needed. A *need* is a job that waits in the queue, or
 * a job or an allocation that was refused within the last minute.
 *
 * We suppose some units gone, and ask whether a need would then be met: by running the planner for
 * a job, and by the card's size and the user's limits for an allocation. So nothing is ended for a
 * request that would still not fit.
 */
#pragma once

#include "ctl/daemon/idle/unit.h"

/* Notes that @process has been refused @bytes more on @device, by a limit or by a full card. */
void idle_need_note_memory(struct process *process, unsigned int device, uint64_t bytes);

/* Whether, if @asker is now refused @bytes more on @device, idle work will be ended to make room.
 */
bool idle_need_will_be_met(const struct process *asker, unsigned int device, uint64_t bytes);

/* Notes that @job has been turned away, where it could have waited. */
void idle_need_note_job(const struct job *job);

/**
 * idle_need_choose() - choose the units whose end would meet one need
 * @units: the @count candidates; the chosen ones are moved to the front
 * @needy: set to the person who has that need
 *
 * Those that have been idle longest are taken first, and then none is kept that is not needed.
 * Returns how many were chosen, which is 0 if they would meet no need.
 */
size_t idle_need_choose(struct idle_unit *units, size_t count, const struct user **needy);

/*
 * Notes that work is being ended, which settles the refusal that the last choice was for. Nothing
 * is chosen for some seconds, in which the memory comes free.
 */
void idle_need_serve(void);
