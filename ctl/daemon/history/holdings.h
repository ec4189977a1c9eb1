/* SPDX-License-Identifier: MIT */
/*
 * Recording what each process holds and each job books, so that another policy can be tried on it
 * later. core/site/holding_row.h has the terms.
 *
 * A *look* gives every holding the most that it had since the look before. There is one at each
 * tick, before each charge or booking, and at each end of a process or a job. So of two programs
 * that follow each other closely, the first has given its memory back before the second is seen to
 * take any.
 */
#pragma once

#include "core/util/list.h"
#include "ctl/daemon/state/process.h"

/* Looks at all processes and jobs. */
void holdings_look(void);

/* As holdings_look(), unless there are many processes or there have just been many looks. */
void holdings_look_before_growth(void);

/* Ends the holdings of @process, which is about to lose its page. */
void holdings_end_process(struct process *process);

void holdings_end_job(struct job *job);

/* Looks, and has the next holdings_take() add everything. */
void holdings_catch_up(void);

/*
 * Adds to @rows the holdings that have ended or have a new peak. The others are added only twice a
 * minute, because each may lie on a page of its own, which would be written every second.
 */
void holdings_take(struct list *rows);
