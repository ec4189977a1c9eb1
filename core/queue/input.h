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
 */
#pragma once

#include "core/queue/fair_share.h"
#include "core/types/gpuset.h"

struct gq_plan_budget {
	uint64_t max, room;                                 /* over all GPUs */
	uint64_t max_on[GQ_GPUS_MAX], room_on[GQ_GPUS_MAX]; /* on each GPU */
};

struct gq_plan_gpu {
	bool usable;                  /* jobs can be placed on it */
	bool out_of_service;          /* it is lost or closed, so a job that needs it must wait */
	bool exclusive;               /* it admits one process at a time, and so one job */
	bool taken;                   /* it is exclusive, somebody is on it, and @room is 0 */
	bool owned, lend, fair_share; /* from the policy's [gpu] sections */
	uint64_t capacity;
	uint64_t room;
	unsigned int fresh; /* jobs without a size that have started here but are not up yet */

	/* Results: */
	uint64_t kept;                /* the part of @room that is kept for waiting jobs */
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

struct gq_plan_job {
	gq_gpu_mask candidates; /* the GPUs that the user asked us to choose among */
	gq_gpu_mask claim;      /* in and out: the GPUs that it claims */
	struct gq_plan_user *user;
	uint64_t size;          /* to book on each GPU; a job with size 0 always finds room */
	unsigned int count;     /* of GPUs */
	unsigned int overtaken; /* in and out: how many jobs have taken room that it waits for */
	bool borrow;            /* it may run as a guest on a GPU that is lent */
	bool waits;             /* if false, it comes after all waiting jobs, and keeps no room */

	/* Results: */
	bool per_gpu; /* with GQ_*_QUOTA: the limit in the way is for each GPU, not the total */
	enum gq_outcome outcome;
	gq_gpu_mask gpus;         /* where it starts, or else where it could start given room */
	gq_gpu_mask avoided;      /* the GPUs that would do, but are out of service or failing */
	size_t budget;            /* with GQ_*_QUOTA: which of the user's budgets is in the way */
	struct gq_plan_job *next; /* the next waiting job of the same user */
};

struct gq_plan_input {
	struct gq_plan_gpu gpus[GQ_GPUS_MAX];
	unsigned int gpu_count;
	struct gq_plan_user *users;
	struct gq_share *shares; /* space for the planner to work in: one for each user */
	size_t user_count;
	struct gq_plan_job *jobs; /* in the order of arrival */
	size_t job_count;
	uint64_t turn; /* in and out: goes up by one whenever a waiting job starts */
};

static inline bool gq_outcome_is_never(enum gq_outcome outcome)
{
	return outcome >= GQ_NEVER_TOO_FEW_GPUS;
}

static inline uint64_t gq_plan_user_borrowed(const struct gq_plan_user *user, int gpu)
{
	return sub_floor(user->held[gpu], user->entitlement[gpu]);
}
