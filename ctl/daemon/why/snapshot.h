/* SPDX-License-Identifier: MIT */
/*
 * A *snapshot* is the machine as one process found it at one moment, usually at a failure.
 * Frameworks probe by failing, so taking one must be cheap. It is a plain copy of figures, and
 * becomes JSON only when somebody is going to read it.
 */
#pragma once

#include <jansson.h>
#include <string.h>

#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/grant_end.h"
#include "ctl/daemon/measure/survey.h"
#include "ctl/daemon/policy/past.h"

#define CAUSE_FULL "gpu_full"
#define CAUSE_NO_CONTEXT "no_context"
#define CAUSE_FRAMEWORK "framework"
#define SNAPSHOT_SURVIVORS 3

/* Reads a field of struct gq_program from the process's page. Without a page, the value is 0. */
#define PROGRAM_FIELD(process, field) \
	((process)->ledger.page ? gq_peek((process)->ledger.page->program.field) : 0)

/*
 * A *failure* is a request for memory that was not met. It is a *refusal* if one of our rules said
 * no. In the other cases the GPU was full, the driver made no context for some other reason, or the
 * framework gave up by itself.
 */
struct failure {
	const char *cause; /* a static string: CAUSE_*, or the name of a rule */
	unsigned int device;
	int index; /* nvidia-smi's number for @device */
	uint64_t requested;
	uint64_t taken;     /* the part of @requested that the process has, and will give back */
	unsigned int flags; /* of enum gq_ask_flags */
	bool for_context;
	bool shards;      /* the limit is a Slurm job's cap */
	bool cap_is_most; /* it is a job's cap, and the job could have had no more */
	struct {
		struct gq_job_name job; /* "" if there is none */
		const struct user *user;
		struct gq_task_id keeper;
	} booker; /* the job that has booked most of @room, and not used it */
	struct none_open none_open;
	struct gq_room room;          /* has no account if the rule is not about a size */
	struct grant_end_text grant;  /* the ended grant that had eased the rule, or "" */
	bool fits_grant;              /* that grant would have allowed the request */
	struct lowered_limit lowered; /* a higher value that the limit in @room has lately had */
	char text[sizeof((struct gq_reply){ 0 }.text)]; /* the message, as anybody may read it */
	char text_with_titles[sizeof(
		(struct gq_reply){ 0 }.text)]; /* or "", if it has no holders */
};

/* Returns the message for the process that has failed. Nobody else may see it. */
static inline const char *failure_message(const struct failure *failure)
{
	return *failure->text_with_titles ? failure->text_with_titles : failure->text;
}

static inline bool failure_is_refusal(const struct failure *failure)
{
	return strcmp(failure->cause, CAUSE_FULL) != 0 &&
	       strcmp(failure->cause, CAUSE_NO_CONTEXT) != 0 &&
	       strcmp(failure->cause, CAUSE_FRAMEWORK) != 0;
}

/* A *holder* is a process whose memory counts against the limit that caused the failure. */
struct snapshot_holder {
	const struct user *user;
	uint64_t bytes;
	int64_t idle_ms, stopped_ms; /* 0 unless it is idle, or stopped */
	pid_t pid;
	uint64_t start;
	enum gq_framework framework;
	enum gq_allocator allocator;
	struct gq_task_id survivors[SNAPSHOT_SURVIVORS]; /* the first few, if it is dead */
	size_t survivor_count;
	bool dead, orphan, stray;
	bool spared;          /* see process_is_spared() */
	bool same_job;        /* it shares a job or a launch with the process */
	bool elsewhere;       /* it also has memory on GPUs outside the limit */
	bool other_container; /* it is in another container, which may be anybody's */
	char command[16];
	struct gq_job_name job; /* empty if it is in no job */
};

/* One GPU, as the process sees it. */
struct snapshot_gpu {
	int index;
	uint64_t capacity;
	uint64_t max;  /* see snapshot_max_on() */
	uint64_t room; /* see snapshot_room_after_move() */
	uint64_t current;
	uint64_t peak; /* of the process's whole job or launch, without strays */
	bool stray;
};

/* One process's view of the machine. */
struct snapshot {
	struct failure failure;      /* may have no cause; its account may have been freed since */
	uint64_t overhead;           /* of the process, on the GPU where it failed */
	struct snapshot_holder self; /* its part of the limit; with no limit, all that it holds */
	struct snapshot_holder holders[SURVEY_HOLDERS]; /* the largest first */
	size_t holder_count;
	uint64_t unlisted; /* the bytes of the holders that are not listed */
	struct snapshot_gpu gpus[GQ_GPUS_MAX];
	size_t gpu_count;
};

/* Returns the size of @gpu as a limit. Bookings do not count, since the driver knows of none. */
struct gq_room snapshot_gpu_room(const struct process *asker, const struct gpu *gpu);

/* Returns the most that @ledger could hold on @gpu, if nobody else held anything. */
uint64_t snapshot_max_on(const struct gq_process *ledger, const struct gpu *gpu);

/* Returns what @process could have on @to if it left @from, which may be NULL. */
uint64_t snapshot_room_after_move(const struct process *process, const struct gpu *from,
				  const struct gpu *to);

/* Fills @snapshot. @failure may be NULL. With @refresh, we read /proc again for each holder. */
void snapshot_take(struct snapshot *snapshot, struct process *process,
		   const struct failure *failure, bool refresh);

/* Takes the peaks again, because other threads and ranks may lag behind the one that failed. */
void snapshot_update_peaks(struct snapshot *snapshot, const struct process *process);

/* Returns a list of @count @survivors, as the status and the records have it. */
json_t *snapshot_survivors_json(const struct gq_task_id *survivors, size_t count);

/* Returns the fields of a record that come from @snapshot. */
json_t *snapshot_json(const struct snapshot *snapshot);

/* Returns @bytes, cut to the largest integer that JSON can hold. */
static inline json_int_t json_size(uint64_t bytes)
{
	return (json_int_t)min_u64(bytes, INT64_MAX);
}
