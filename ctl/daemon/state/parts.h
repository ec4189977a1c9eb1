/* SPDX-License-Identifier: MIT */
/*
 * The parts of a process, a job or a user that belong to a higher folder. They are embedded, so
 * that adding a process cannot fail for their sake. Each names the one file that writes it.
 */
#pragma once

#include "core/os/task.h"
#include <sys/types.h>

#include "core/os/clock.h"
#include "core/policy/keys.h"
#include "core/protocol/page.h"
#include "core/types/gpuset.h"
#include "ctl/daemon/loop/pidwatch.h"

/*
 * What a process is doing, with times by gq_now_ms(). measure/ writes it, except that
 * owner/relatives.c writes what concerns its relatives.
 */
struct activity {
	int64_t looked_at;   /* 0 before the first look */
	int64_t worked_at;   /* when it last used the processor or allocated */
	int64_t active_at;   /* when it last worked, or may have had a kernel running on a GPU */
	int64_t unsure_at;   /* when it last may have had one, for all that NVML could tell */
	int64_t relative_at; /* when one of its relatives last worked */
	int64_t relatives_seen_at; /* when we last found out whether they do */
	int64_t abandoned_at;      /* when whatever started it was first seen dead, or 0 */
	int64_t stopped_at;        /* when it was first seen stopped, or 0 if it runs */
	int64_t reaped_at;         /* when @reaped_cpu was last seen to grow */
	uint64_t cpu_ns, held;     /* its counters at the last look */
	uint32_t allocations;      /* and another one, which may wrap */
	struct gq_thread_use main; /* and those of its main thread, or 0 if they were not read */
	uint32_t main_usual_us;    /* what that thread uses in a second while it merely waits */
	uint32_t usual_us;         /* the same for all its threads, or 0 if that is not known yet */
	int64_t disturbed_at;      /* when we last had its shim print a notice or rejoin */
	uint32_t cell;             /* of its record in the roster; idle/clock.c writes it */
	uint64_t reaped_cpu;       /* as in struct gq_task */
	pid_t launcher;            /* its parent at the first look */
	bool working;       /* it has used the processor or allocated since the look before */
	bool no_cpu;        /* it used no processor time at all between the last two looks */
	bool gpu_busy;      /* one of its GPUs is busy, most likely with its work */
	bool gpu_unclear;   /* NVML does not rule out just now that it has a kernel running */
	bool detached;      /* it was made to outlive whatever started it */
	bool idle_notified; /* the "idle" event has been sent for this idle period */
};

/* What is known of a process's overhead on one GPU. */
struct overhead_gpu {
	unsigned int contexts,
		creating;  /* how many contexts exist, and how many are being created */
	uint64_t peak;     /* the most that it has held here, as far as samples have seen */
	bool only_context; /* all of its overhead is one new context, whose call has not returned */
	bool asks_again;   /* its next CONTEXT_MADE repeats one that has been counted */
	bool sampled;      /* a sample has set @lists since the process last joined */
	unsigned int lists; /* those of enum sample_list that have it, in the last sample */
	bool missed;        /* the last sample does not list it, although it has memory here */

	/* While a sample is taken: */
	bool sample_stale;    /* the sample may show memory that has been uncharged since */
	bool context_pending; /* the sample may lack a context that has been charged in advance */
};

/* How a process's overhead is being measured. measure/overhead.c writes it. */
struct overhead_state {
	bool open;           /* the page has been watched since the sample began */
	int64_t waits_since; /* the start of the second that @waits counts */
	unsigned int waits;  /* how often the process has wanted to wait for a sample */
	struct overhead_gpu on[GQ_DEVICES_MAX]; /* by device */
};

/* Which ended grants a job or a process may keep something of. enforce/grant_end.c writes it. */
struct grant_term {
	int64_t since;        /* those that ended after this, in seconds since 1970 */
	unsigned int edition; /* of the policy that was last seen; 0 if it is from the roster */
};

/* What a process keeps of the grants that have ended. enforce/grant_end.c writes it. */
struct ended_grant {
	struct grant_term term;
	int64_t ended;           /* when the last of them did, or 0 */
	uint64_t peak;           /* the sum of the process's peaks on its GPUs at that time */
	enum gq_unified unified; /* the most generous value that they gave */
	bool applied;            /* the ledger has been told since the accounts were assigned */
};

/* What is needed once a process has died; see measure/leftover.h and owner/survivors.h. */
struct leftover {
	uint64_t image;  /* see struct gq_task */
	uint64_t opened; /* it had not opened the driver before this clock tick; 0 if unknown */
	uint64_t job_id; /* of the job that it died in, or 0 */
	struct gq_task_id *survivors;
	size_t survivor_count;
	struct pidwatch watch; /* on one of @survivors */
	int64_t searched_at;   /* when @survivors were found */
	bool own_image;        /* none but its descendants can have @image */
	bool detached;         /* one of @survivors was made to outlive it */
	bool in_sample;        /* the sample that is being taken began after its death */
	bool measured;         /* such a sample has ended */
};

/* What a borrower has been told about claims on its GPUs. queue/claims.c writes it. */
struct claim_warning {
	gq_gpu_mask gpus;        /* the claimed GPUs that it was told of */
	gq_gpu_mask terminating; /* those of @gpus that have reclaim = terminate */
	int64_t at;              /* when it was told */
	int64_t confirmed_at;    /* when one of @gpus was last seen to be claimed */
	int64_t grace_ms;        /* the time of grace that it was promised */
};

/* What the owner of idle work has been told, with times by gq_now_ms(). idle/end.c writes it. */
struct idle_warning {
	int64_t at;             /* when they were told, or 0 if no warning stands */
	int64_t ends_at;        /* when the work may be ended */
	int64_t kill_ms;        /* the value of idle_kill that they were told of */
	enum gq_idle_when when; /* and that of idle_kill_when */
	uint32_t cell;          /* of its record in the roster; idle/clock.c writes it */
};

/* How far the ending of a job or a process has got. enforce/terminate.c writes it. */
struct termination {
	struct claim_warning warning;
	struct idle_warning idle;
	bool supposed_gone;   /* while idle/need.c finds out what its end would achieve */
	int64_t since;        /* when it was last signalled, or 0 if it is not being ended */
	int64_t told_at;      /* when it was told that it is being ended, or 0 */
	bool sigterm_pending; /* the SIGTERM is held up, as by a shortage */
	bool killed;          /* a process has been sent SIGKILL; a job has JOB_KILLED instead */
};

/* Returns what the roster keeps: the second by which SIGTERM had been sent, or 0 if it was not. */
static inline uint32_t termination_stamp(const struct termination *termination)
{
	return termination->sigterm_pending ? 0 : (uint32_t)((termination->since + 999) / 1000);
}

/* Takes over the @stamp of an earlier daemon, so that SIGKILL still follows in time. */
static inline void termination_restore(struct termination *termination, uint32_t stamp)
{
	termination->since = (int64_t)min_u64(stamp * UINT64_C(1000), gq_now_ms());
}

/* What the history is recording of a process. history/holdings.c writes it. */
struct process_holdings {
	struct holding *first; /* of a chain that has one for each GPU */
	int64_t run;           /* the number of its run, or 0 until it has held anything */
};

/* What a user has used since the history last took the figures. history/totals.c writes it. */
struct totals {
	int64_t since; /* by gq_now_ms(); 0 while nothing has been counted */
	int64_t until; /* how far the sums below have been brought */
	double byte_ms, idle_byte_ms;
	double booked_byte_ms; /* of memory that was booked and not used */
	uint64_t peak;
	uint64_t refusals, would_refuse;
	uint64_t refusals_seen, would_refuse_seen; /* the account's counts at @until */
};
