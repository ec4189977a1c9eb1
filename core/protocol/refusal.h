/* SPDX-License-Identifier: MIT */
/*
 * The messages that tell a user why they did not get memory. The daemon writes them, and so does
 * the shim while the daemon is down.
 *
 * Each function appends whole lines to a struct gq_text. The lines lack the "gpuquota: " that the
 * shim puts before them.
 */
#pragma once

#include "core/types/gpuset.h"
#include "core/types/limit.h"

/* A message lists at most this many holders. */
#define GQ_REFUSAL_HOLDERS 3

/* A *holder* is another process whose memory counts against the same limit. */
struct gq_holder {
	int pid;
	uint64_t bytes;
	const char *user; /* NULL if the refused process has the same user */
	char command[16];
	char title[80];  /* "" unless the user of the refused process may see it */
	int64_t idle_ms; /* 0 unless it is idle */
	bool stopped;
	bool dead; /* it has ended, and the driver keeps its memory */
};

/*
 * The facts of one refusal. All strings must have been through gq_text_clean().
 *
 * Some frameworks allocate a large tensor in pieces. @requested is then the piece that failed plus
 * @taken, the earlier pieces, which the process is about to give back.
 */
struct gq_refusal {
	uint64_t requested;
	uint64_t taken;
	unsigned int flags;   /* of enum gq_ask_flags */
	bool for_context;     /* @requested is what a context is known to cost, or 0 */
	int index;            /* nvidia-smi's number for the GPU, or -1 if that is not known */
	unsigned int ordinal; /* the program's number for the GPU */

	struct gq_limit limit;
	const char *name;      /* of the user, group, job or claimant; or NULL */
	bool containers;       /* the user is the pseudo user "containers" */
	bool in_slurm;         /* the process is in a Slurm job */
	bool in_placed_job;    /* it is in a job that is kept on its GPUs */
	bool in_whole_job;     /* @limit is that of a job that asked for whole GPUs, with no size */
	const char *booker;    /* the job with the largest part of @booked, or NULL */
	const char *none_open; /* why no other GPU is open to the user either, or NULL */
	const char *policy;    /* the path of the policy */
	const char *fragments; /* their names, as core/types/line.h has them; or NULL */
	const char *contact;   /* whom to ask for more, or NULL */
	bool daemon_down;      /* the daemon is down, so @limit applies to this process by itself */
	bool cap_is_slurms; /* with @daemon_down: a job's limit comes from Slurm, and not from --mem
			     */

	uint64_t used;     /* what counts against @limit */
	uint64_t booked;   /* the part of @used that jobs have booked and not used */
	uint64_t own;      /* the refused process's part of @used */
	uint64_t overhead; /* the part of @own that the process did not ask for */
	struct gq_holder holders[GQ_REFUSAL_HOLDERS]; /* the largest first */
	size_t holder_count;                          /* of all holders, listed or not */
	bool with_titles; /* call the holders by their titles, which makes the message private */
};

/* Returns the number of the Slurm job whose shards are the limit, or 0. */
uint32_t gq_refusal_slurm_job(const struct gq_refusal *refusal);

/* Prints only "refused 2.5 GiB on GPU 0: ", to which the caller adds a cause of its own. */
void gq_refusal_print_start(const struct gq_refusal *refusal, struct gq_text *text);

/* Prints a refusal by a limit, by the bookings of other jobs, or by a claim. */
void gq_refusal_print(const struct gq_refusal *refusal, struct gq_text *text);

/**
 * gq_refusal_print_full() - print a refusal by the driver, for which the limit is the GPU's size
 * @other: the index of another GPU that has room for the process, or -1
 * @room: how much room that GPU has
 */
void gq_refusal_print_full(const struct gq_refusal *refusal, int other, uint64_t room,
			   struct gq_text *text);

/* Prints the failure of a framework that gave up without asking the driver. */
void gq_refusal_print_unasked(const struct gq_refusal *refusal, struct gq_text *text);

/* Prints a refusal by unified_memory = deny. Of @refusal->limit, only the line is used. */
void gq_refusal_print_managed(const struct gq_refusal *refusal, struct gq_text *text);

/* Prints a refusal by allowed_gpus. @allowed is the value of that key, or NULL if not known. */
void gq_refusal_print_not_allowed(const struct gq_refusal *refusal,
				  const struct gq_gpu_set *allowed, struct gq_text *text);

/* Prints a refusal by owner. @owners is the value of that key, or NULL if not known. */
void gq_refusal_print_owned(const struct gq_refusal *refusal, const char *owners,
			    struct gq_text *text);

/* Prints a refusal by closed. @reason is the value of that key, or NULL if not known. */
void gq_refusal_print_closed(const struct gq_refusal *refusal, const char *reason,
			     struct gq_text *text);

/* Prints that the driver has refused a context, because of @cause and not for lack of room. */
void gq_refusal_print_no_context(const struct gq_refusal *refusal, const char *cause,
				 struct gq_text *text);

/* Prints a refusal by user_gpu_count, whose value is in @refusal->limit. The user is on @used. */
void gq_refusal_print_gpu_count(const struct gq_refusal *refusal, gq_gpu_mask used,
				struct gq_text *text);

/* Prints a refusal because there is no usable policy. @cause says what is wrong with it. */
void gq_refusal_print_no_policy(const struct gq_refusal *refusal, const char *cause,
				struct gq_text *text);
