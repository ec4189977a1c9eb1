/* SPDX-License-Identifier: MIT */
/*
 * An *event* is something that gpuquota did to a user's work or limits, or saw happen to them or to
 * the machine. Each goes to the daemon's log, to the policy's notify program, and to the history,
 * where "gpuquota log" finds it. If one kind comes too often for one user, the repeats are summed
 * up.
 */
#pragma once

#include "ctl/daemon/state/process.h"

enum event_kind {
	EVENT_REFUSED,         /* a limit refused memory */
	EVENT_GPU_FULL,        /* the card had no room */
	EVENT_NOT_STARTED,     /* a job was turned away, or left the queue */
	EVENT_JOB_ENDED,       /* a job that ran has ended, in whatever way */
	EVENT_IDLE,            /* a process or a booking has become idle */
	EVENT_UNTRACKED,       /* memory that the shim did not see passes a limit */
	EVENT_CLAIMED,         /* an owner wants borrowed memory back */
	EVENT_GIVEN_BACK,      /* a job has given up its booking */
	EVENT_OVERBOOKED,      /* the share of a Slurm job does not fit */
	EVENT_WARNED,          /* work will be ended at a stated time */
	EVENT_SPARED,          /* it will not be, after all */
	EVENT_TERMINATING,     /* work is being sent SIGTERM */
	EVENT_RECLAIMED,       /* work was ended for an owner's claim */
	EVENT_IDLE_ENDED,      /* work was ended for being idle */
	EVENT_UNTRACKED_ENDED, /* work was ended for its untracked memory */
	EVENT_KILLED,          /* work was ended by a person */
	EVENT_LIMIT_CHANGED,
	EVENT_GRANT_EXPIRING,
	EVENT_GRANT_ENDED,
	EVENT_TROUBLE, /* see trouble/trouble.h */
	EVENT_TROUBLE_ENDED,
	EVENT_TEST, /* only for the notify program */
	EVENT_KINDS,
};

/*
 * Whom an event is about, where there is no struct user: a user who has not been seen, the members
 * of a group, or everybody if both are NULL.
 */
struct event_audience {
	const struct gq_principal *user, *group;
	const char *except; /* those left out, as JSON such as ["u1000", "g100"]; or NULL */
};

/* Give @kind, and one of @process, @job, @user and @audience. What is left out is 0 or NULL. */
struct event {
	enum event_kind kind;
	const struct process *process;
	const struct job *job;   /* by default, the job of @process */
	const struct user *user; /* by default, the person of @process or @job */
	gq_gpu_mask gpus;        /* the first is recorded; by default, where @job was put */
	const char *cause;       /* one word for scripts: the rule, or a job's result */
	const char *by;          /* the name of the user who did it, or for whom it was done */
	int64_t ends_at;         /* when the work or the grant will end, in seconds since 1970 */
	uint64_t bytes;          /* how much was asked for */
	bool lowered;            /* the limit that has refused it was higher not long ago */

	/* Another event says the same in words, so only scripts need to see this one. */
	bool echo;

	int64_t at_ms; /* when it happened, counted from 1970, if that was not just now */
	const struct event_audience *audience;
};

/*
 * Records @event. Its text is a sentence with no full stop that names the process or the job, but
 * not the user. Everybody can read it, so it must have no arguments of a command and no folder.
 */
void event_record(const struct event *event, const char *fmt, ...) PRINTF(2, 3);

/* Returns false while an event of @kind about @user would only be counted, as a repeat. */
bool event_would_be_told(enum event_kind kind, const struct user *user);
