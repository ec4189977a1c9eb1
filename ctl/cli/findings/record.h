/* SPDX-License-Identifier: MIT */
/*
 * A record is what the daemon has noted about one process: its memory over time and, if it ran out,
 * the state of the limit and the GPUs at its latest failure. It comes as JSON, from the daemon or
 * the history. This module reads it into a struct, and does not look at the machine as it is now.
 */
#pragma once

#include <jansson.h>

#include "core/ledger/trace.h"
#include "core/os/title.h"
#include "core/types/gpuset.h"
#include "core/util/units.h"

#define RECORD_HOLDERS_MAX 16
#define RECORD_SURVIVORS_MAX 3

/*
 * A holder is a process whose memory counted against the limit. "The process" is always the one
 * that the record is about. Strings point into the JSON, and are never NULL unless noted.
 */
struct record_holder {
	const char *user, *command;
	const char *title; /* NULL if the daemon has forgotten it, or it is another user's */
	const char *job;   /* or NULL */
	uint64_t bytes;
	int64_t idle_ms, stopped_ms; /* 0 unless it was idle, or stopped */
	int pid;
	enum gq_framework framework;
	enum gq_allocator allocator;
	bool orphan;        /* it was idle, and whatever had started it was dead */
	bool stray_context; /* it worked on another GPU, and had little but a context on this one */
	bool on_other_gpu;  /* it also had memory on a GPU that the limit does not cover */
	bool same_user;     /* as the process */
	bool same_job;      /* as the process, or started with it as a rank or a worker */
	bool spared;        /* it is a part of a desktop, or an MPS server */
	bool dead;          /* it had ended, and the driver kept its memory */
	int survivors[RECORD_SURVIVORS_MAX]; /* the first children that kept it, and then 0 */

	/* The caller of record_read() sets these two. */
	bool ended;          /* it has ended since, or if it was dead, its survivors have */
	int living_survivor; /* one of @survivors, or 0 */

	/* The holder is an active rank of the same job, and the limit is a sum over all GPUs. */
	bool is_working_rank;

	/* The holder is a rank of the same job, and it or the process also has another GPU. */
	bool is_misplaced_rank;
};

struct record_gpu {
	int index;
	uint64_t capacity;
	uint64_t max;       /* the most that the process's limits allow on this GPU */
	uint64_t room;      /* what the process could have had by moving here */
	uint64_t current;   /* what the process held here */
	uint64_t peak;      /* of the process and its fellow ranks, without stray contexts */
	bool stray_context; /* the process had one here */
};

/* The limit that a request did not fit. */
struct record_limit {
	uint64_t max, used;
	uint64_t booked;   /* the part of @used that jobs had booked and not used */
	uint64_t unlisted; /* the part of @used whose holders are too many for the record */
	uint64_t unseen;   /* the part of @used that no known process had */
	bool per_gpu;      /* otherwise it is a sum over all GPUs */
	bool is_capacity;  /* it is the size of the GPU, and no rule of ours */
	bool is_shards;    /* it is the cap of a Slurm job */
	bool is_most;      /* it is the cap of a job that could have been given no more */

	/* A higher value that the limit had lately had. */
	struct {
		const char *time; /* when that value ended, or NULL if there was none */
		uint64_t from;
		bool by_grant; /* it ended because a grant ran out */
		bool fits;     /* it would have allowed the request */
	} lowered;
};

struct record {
	const char *cause;           /* of the failure, or NULL if the process has had none */
	const char *job, *container; /* or NULL */
	const char *contact;         /* whom the policy says to ask, or NULL */
	const char *time, *outcome;
	uint32_t slurm_job; /* or 0 */
	bool running;
	uint64_t failures;
	uint64_t retries;     /* refusals that the process's allocator answered by trying again */
	uint64_t failed_gpus; /* on how many GPUs the process has ever failed */

	/* The latest failure. */
	const char *message;
	int gpu;
	uint64_t requested;
	uint64_t overhead;           /* the process's context and code on that GPU */
	int64_t ended_after_ms;      /* from the failure to the exit; negative if not known */
	bool for_context;            /* the request was for a new context */
	bool in_pieces, in_backward; /* as in enum gq_ask_flags */
	bool has_limit;              /* a size, and not another rule, refused the request */
	struct record_limit limit;
	struct record_holder
		booker;          /* the keeper of the job that had booked most; @job may be NULL */
	const char *none_open;   /* why no other GPU was open to the user either, or NULL */
	const char *ended_grant; /* names a grant that had eased the rule, and its end; or NULL */
	bool fits_grant;         /* that grant would have allowed the request */

	bool trained;        /* the process has had a backward pass, and the following are set */
	uint64_t trained_ms; /* since the first backward pass */
	uint64_t forward_ms; /* the length of the forward pass before that */

	struct record_holder self;
	struct record_holder holders[RECORD_HOLDERS_MAX]; /* the others, the largest first */
	size_t holder_count;
	struct record_gpu gpus[GQ_GPUS_MAX];
	size_t gpu_count;
	struct gq_trace trace;
	uint64_t peak; /* of @trace */

	/* The caller of record_read() sets these two. */
	bool shell_chooses_gpus; /* the user's shell has chosen GPUs of its own */
	bool job_went_wrong;     /* the job of the process has ended, and not well */
};

/* What a sentence calls the process @holder. */
#define NAME(holder) (gq_title_brief((holder)->title ?: (holder)->command).str)

#define for_each_gpu(gpu, record)                             \
	for (const struct record_gpu *(gpu) = (record)->gpus; \
	     (gpu) < (record)->gpus + (record)->gpu_count; (gpu)++)

#define for_each_holder(holder, record)                                \
	for (const struct record_holder *(holder) = (record)->holders; \
	     (holder) < (record)->holders + (record)->holder_count; (holder)++)

/* A field of @json that is missing or damaged reads as zero or empty. @json may be NULL. */
void record_read(struct record *record, const json_t *json);

/* Whether the process takes its memory as one pool, inside which it can run out unseen by us. */
static inline bool record_has_pool(const struct record *record)
{
	return record->self.allocator == GQ_ALLOCATOR_POOL &&
	       (record->self.framework == GQ_JAX || record->self.framework == GQ_TENSORFLOW);
}

/* A size, rounded for people. The text lasts until the end of the expression. */
#define SIZE(bytes) (gq_size_human(bytes).str)

/* As SIZE(), for a size that the sentence compares with @other. */
#define SIZE_BESIDE(bytes, other) (gq_size_beside(bytes, other).str)

/* A duration, rounded for people. The text lasts until the end of the expression. */
#define AGE(ms) (gq_age_human(ms).str)
