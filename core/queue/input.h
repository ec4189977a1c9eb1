/* SPDX-License-Identifier: MIT */
/*
 * What the planner works on: a copy of the figures of the GPUs, the users and the waiting jobs. The
 * caller fills it in, calls gq_plan(), and reads the results from the same structs. The caller
 * carries the fields marked "in and out" over to the next pass. GPUs are numbered by nvidia-smi's
 * index.
 *
 * - A *booking* is the memory that is reserved for a job when it starts, whether it uses it or not.
 * - *Room* is memory that is neither used nor booked.
 * - A *budget* is the limits of one account, a user's or a group's, and the room under them.
 * - A user's *entitlement* on a GPU is how much of it is theirs, as an owner or by fair share.
 *   Whatever they hold beyond that is *borrowed*.
 * - A *claim* is a waiting job's demand that borrowed memory be given back; see claim.h.
 * - A *guest* is a user on a GPU that other users own.
 *
 * What display servers hold never comes free, so it is left out of a GPU's capacity and of a
 * budget's limits. The rest of a desktop, such as a browser, may come free, but nobody should have
 * to wait for that. A percentage therefore leaves it out too; see size.h.
 */
#pragma once

#include "core/queue/fair_share.h"
#include "core/types/gpuset.h"
#include "core/util/units.h"

/* The most GPUs that one job can have. */
#define GQ_JOB_GPUS_MAX 56

struct gq_plan_budget {
	uint64_t max, room;                                 /* over all GPUs */
	uint64_t max_on[GQ_GPUS_MAX], room_on[GQ_GPUS_MAX]; /* on each GPU */
	uint64_t display;                                   /* what its display servers hold */

	/* What its other processes hold outside any booking, in all and on each GPU. */
	uint64_t unbooked, unbooked_on[GQ_GPUS_MAX];

	const struct gq_plan_job *kept_for; /* a result: the first job that keeps room in it */
};

struct gq_plan_gpu {
	bool usable;                  /* jobs can be placed on it */
	bool out_of_service;          /* it is lost or closed, so a job that needs it must wait */
	bool exclusive;               /* it admits one process at a time, and so one job */
	bool taken;                   /* it is exclusive, somebody is on it, and @room is 0 */
	bool owned, lend, fair_share; /* from the policy's [gpu] sections */
	bool busy;                    /* somebody works on it, or has been given it for a job */
	uint64_t card_size; /* as it is sold, with the memory of the driver and display servers */
	uint64_t model;     /* the same number for GPUs that have the same name */
	uint64_t capacity;
	uint64_t desktop; /* what desktops hold, beside display servers */
	uint64_t room;
	bool terminates;    /* it has reclaim = terminate */
	unsigned int fresh; /* jobs without a size that have started here but are not up yet */

	/* Results: */
	uint64_t kept;                      /* the part of @room that is kept for waiting jobs */
	const struct gq_plan_job *kept_for; /* the first job that it keeps room for, or NULL */
	struct gq_plan_job *claimant; /* of the jobs that claim it, the next in turn; or NULL */
};

struct gq_plan_user {
	gq_gpu_mask allowed, owns;
	gq_gpu_mask failing;             /* the GPUs to use only if no others would do */
	gq_gpu_mask on;                  /* the GPUs that count against @gpu_count */
	gq_gpu_mask claimed;             /* in and out: the GPUs that are claimed from this user */
	struct gq_plan_budget **budgets; /* the user's own, and then those of their groups */
	size_t budget_count;
	uint64_t gpu_count;         /* how many GPUs the user may be on at once */
	uint64_t turn;              /* in and out: the turn at which their last job started */
	uint64_t held[GQ_GPUS_MAX]; /* used or booked */
	uint32_t weight;
	bool unenforced; /* their mode is not "enforce", so owners and claims do not stop them */

	/* Results: */
	bool blocked;                      /* @head was tried, and cannot start */
	struct gq_plan_job *head;          /* their first job that still waits, or NULL */
	uint64_t entitlement[GQ_GPUS_MAX]; /* GQ_UNLIMITED on a GPU without owner or fair share */
};

enum gq_outcome {
	GQ_START,

	/* The job cannot start now, because: */
	GQ_WAIT_STOPPED,   /* its "run" is stopped, and could not start the command */
	GQ_WAIT_BEHIND,    /* an earlier job of the same user waits */
	GQ_WAIT_SERVICE,   /* a GPU that it needs is out of service; it holds up no other job */
	GQ_WAIT_QUOTA,     /* a budget lacks room */
	GQ_WAIT_GPU_COUNT, /* the GPUs that have room would put the user on too many */
	GQ_WAIT_CLAIMED,   /* the GPUs that have room are claimed from this user */
	GQ_WAIT_KEPT,      /* the room is kept for a job that is ahead */
	GQ_WAIT_ROOM,      /* too few GPUs have room */

	/* The job could not start even on an empty machine, because: */
	GQ_NEVER_TOO_FEW_GPUS, /* too few GPUs are allowed */
	GQ_NEVER_OWNED,        /* too many of them belong to others */
	GQ_NEVER_GPU_SIZE,     /* too few of them are large enough */
	GQ_NEVER_QUOTA,        /* it is larger than a budget's limit */
	GQ_NEVER_GPU_COUNT,    /* it wants more GPUs than the user may be on */
};

/* What the planner remembers of a waiting job. It is all zeros at first. */
struct gq_plan_memory {
	gq_gpu_mask claim;    /* the GPUs that it claims */
	gq_gpu_mask reclaims; /* those of @claim on which ending borrowed work will make room */

	/* The rest is for keeping room; see keep.h. */
	int64_t began_at;       /* when room was first kept for it */
	int64_t gained_at;      /* when something last came free */
	int64_t lapsed_at;      /* when its kept room last lapsed, or 0 */
	uint64_t least_lack;    /* the least that it has lacked since then */
	unsigned int doublings; /* how often GQ_KEEP_MAX_MS has been doubled for it */
};

struct gq_plan_job {
	gq_gpu_mask candidates;       /* the GPUs that the user asked us to choose among */
	struct gq_plan_memory memory; /* in and out */
	struct gq_plan_user *user;
	const uint64_t *former; /* by index, what a booking that was given back lacks; or NULL */
	uint64_t size; /* to book on each GPU, unless it has @ppm; with neither, it books nothing */
	uint32_t ppm;  /* the millionths of each GPU to book, or 0; see size.h */
	unsigned int count; /* of GPUs */
	bool stopped;       /* its "run" is stopped */
	bool borrow;        /* it may run as a guest on a GPU that is lent */
	bool waits;         /* if false, it comes after all waiting jobs, and keeps no room */

	/* Results: */
	bool per_gpu; /* with GQ_*_QUOTA: the limit in the way is for each GPU, not the total */
	enum gq_outcome outcome;
	size_t budget;            /* with GQ_*_QUOTA: which of the user's budgets is in the way */
	gq_gpu_mask gpus;         /* where it starts, or else where it could start given room */
	gq_gpu_mask avoided;      /* the GPUs that would do, but are out of service or failing */
	struct gq_plan_job *next; /* the next waiting job of the same user */
	const struct gq_plan_job *ahead; /* a waiting job that is served before it, or NULL */
	uint64_t sizes[GQ_JOB_GPUS_MAX]; /* with GQ_START: what it books on each of @gpus */
};

/*
 * Memory that a job has booked on a GPU, or that a process holds there outside any booking. It is
 * listed once for the GPU, and once more for each group's budget that it counts in. It is not
 * listed if it is idle.
 */
struct gq_plan_holding {
	int gpu;
	uint64_t bytes;
	int64_t since;                       /* when the job or the process started */
	const struct gq_plan_budget *budget; /* or NULL for the GPU */
};

struct gq_plan_input {
	struct gq_plan_gpu gpus[GQ_GPUS_MAX];
	unsigned int gpu_count;
	struct gq_plan_user *users;
	struct gq_share *shares; /* space for the planner to work in: one for each user */
	size_t user_count;
	struct gq_plan_job *jobs; /* in the order of arrival */
	size_t job_count;
	struct gq_plan_holding *holdings;
	size_t holding_count;
	int64_t now;   /* in milliseconds, and above 0 */
	uint64_t turn; /* in and out: goes up by one whenever a waiting job starts */
};

static inline bool gq_outcome_is_never(enum gq_outcome outcome)
{
	return outcome >= GQ_NEVER_TOO_FEW_GPUS;
}

/* Returns the most that a job can get on @gpu while its desktops stay. */
static inline uint64_t gq_plan_gpu_spare(const struct gq_plan_gpu *gpu)
{
	return sub_floor(gpu->capacity, gpu->desktop);
}

static inline bool gq_plan_job_books(const struct gq_plan_job *job)
{
	return job->size || job->ppm || job->former;
}

static inline bool gq_plan_job_is_whole(const struct gq_plan_job *job)
{
	return job->ppm == GQ_WHOLE_PPM;
}

static inline bool gq_plan_user_is_guest(const struct gq_plan_user *user,
					 const struct gq_plan_gpu *gpu, int index)
{
	return gpu->owned && !(user->owns & gq_gpu_bit(index)) && !user->unenforced;
}

static inline uint64_t gq_plan_user_borrowed(const struct gq_plan_user *user, int gpu)
{
	return sub_floor(user->held[gpu], user->entitlement[gpu]);
}
