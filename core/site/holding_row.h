/* SPDX-License-Identifier: MIT */
/*
 * The history's table "holdings", which the daemon writes and a replay reads.
 *
 * A *holding* is what one process held, or one job had booked, on one GPU over some time. It is
 * stored as *steps*: the text "0:1024 500:4096" means 1024 bytes from the row's first_ms on, and
 * 4096 bytes from 500 ms later up to its last_ms. A step is the most that was held in its time.
 *
 * A *run* is a job, or outside jobs one process with the other ranks and workers of its launch.
 * The holdings of a run have the same number in the column "run".
 */
#pragma once

/* The column "flags". These values are stored. */
enum gq_holding_flags {
	GQ_HOLDING_WORK = 1 << 0,      /* it is no desktop's */
	GQ_HOLDING_BOOKING = 1 << 1,   /* it is a job's booking, and no process's memory */
	GQ_HOLDING_JOB = 1 << 2,       /* its run is a job, which the queue has given GPUs */
	GQ_HOLDING_WAITS = 1 << 3,     /* that job was started with --wait */
	GQ_HOLDING_WHOLE = 1 << 4,     /* that job books as much of its GPUs as the limits allow */
	GQ_HOLDING_SPREAD = 1 << 5,    /* the process's GPUs were ordered by their room */
	GQ_HOLDING_PINNED = 1 << 6,    /* its user was pinned */
	GQ_HOLDING_UNTRACKED = 1 << 7, /* the process had no shim */
	GQ_HOLDING_REFUSED = 1 << 8,   /* it was refused memory, and so may have wanted more */
	GQ_HOLDING_WAIVED = 1 << 9,    /* only "mode = watch" kept it from being refused */
};

/*
 * The column "choices" has a bit for each GPU that the run could have been given, and is 0 if its
 * user named the GPUs. The last bit stands for all further GPUs too.
 */
#define GQ_HOLDING_ANY_GPU (-1)

/*
 * An SQL expression for the *cut* of the user @uid: the start of their 20000th newest row, or NULL.
 * The daemon drops the rows that end by then, so the user's holdings are complete only from there.
 */
#define GQ_HOLDINGS_CUT(uid)                                                   \
	"(SELECT first_ms FROM holdings WHERE uid = " uid " ORDER BY first_ms" \
	" DESC LIMIT 1 OFFSET 19999)"
