/* SPDX-License-Identifier: MIT */
/*
 * A *job* is a command and everything that it starts. "gpuquota run", here the job's "run", starts
 * the command under a *keeper*: a subreaper that stays for as long as it has descendants. The job's
 * *members* are those of its processes that use a GPU.
 *
 * A process belongs to the job of its nearest ancestor that is a keeper or a member, and to the
 * jobs around that one. The processes of a container or a Slurm job descend from no keeper, and are
 * found in other ways; see owner/owner.h. A job ends when its keeper and all its members have died.
 *
 * Of jobs inside one another, at most one has a booking, which covers the jobs inside it.
 */
#pragma once

#include "core/ledger/booking.h"
#include "core/os/task_origin.h"
#include "core/queue/input.h"
#include "core/types/jobid.h"
#include "core/types/result.h"
#include "ctl/daemon/loop/pidwatch.h"
#include "ctl/daemon/state/gpu.h"
#include "ctl/daemon/state/roster.h"
#include "ctl/daemon/state/user.h"

#define JOB_LABEL_SIZE 64
#define JOB_COMMAND_SIZE 200

/*
 * A job's life. It ends in any of these states, when its last reference goes.
 *
 *	NEW      -> WAITING, REFUSED or RUNNING    the queue decides; Slurm's jobs run at once
 *	RESTORED -> WAITING                        its "run" has sent the request again
 *	WAITING  -> REFUSED or RUNNING             the queue decides
 *	RUNNING  -> ENDING                         a claim takes its memory back
 *	ENDING   -> KILLED                         its last process has died
 *
 * A new daemon takes a job that was NEW or WAITING as RESTORED, and one that was KILLED as ENDING.
 * A REFUSED job is not in the roster.
 */
enum job_state {
	JOB_NEW,      /* the planner has not seen its request yet */
	JOB_RESTORED, /* it waited under an earlier daemon, and its request is not known */
	JOB_WAITING,  /* it is in the queue */
	JOB_REFUSED,  /* its "run" is told why, and its keeper then leaves */
	JOB_RUNNING,
	JOB_ENDING, /* its processes are being signalled */
	JOB_KILLED, /* its booking is released, though its keeper may still be there */
};

/* What "run" asks for, or Slurm has assigned. */
struct job_request {
	gq_gpu_mask candidates; /* the GPUs to choose among */
	uint64_t size;          /* on each GPU, or GQ_UNLIMITED; of uneven shares, the largest */
	uint32_t ppm;       /* the millionths of each GPU that it wants in place of a size, or 0 */
	unsigned int count; /* of GPUs; 0 for a job that wants only a cap */
	bool borrow, waits; /* --borrow and --wait */
	bool trial;         /* the doctor's test of a limit, which is left out of all records */
};

/* How a job uses its booking, with times by gq_now_ms(). enforce/unused_booking.c writes it. */
struct booking_use {
	int64_t held_at; /* when it last had or wanted anything on a GPU, or was first seen */
	int64_t command_ended_at; /* when its command was first seen to have ended, or 0 */
	int64_t wanted_at;        /* when it last wanted a booking that it has given back, or 0 */
	bool idle_notified;       /* idle/announce.c writes it */
	uint32_t cell;            /* of its record in the roster; idle/clock.c writes it */
};

/* What is known of how a job ends, with times by gq_now_ms(). job_end.c writes it. */
struct job_end {
	int64_t exited_at;   /* when its command ended, or 0 if that has not been reported */
	int64_t reported_at; /* when this daemon was told so, or 0 */
	int exit_code, signal;
	int failed_members; /* how many have lacked memory, and are not known to have recovered */

	/* The latest order to end the job or a member. */
	enum gq_result cause; /* or 0 if there was none */
	bool whole;           /* the order was about the whole job */
	int64_t ordered_at;
	char by[64];
};

struct job {
	struct list node; /* in @jobs */
	uint64_t id;
	enum job_state state;
	unsigned int refs; /* one for the keeper or Slurm, each member, and each nested job */
	struct user *user; /* of its uid, which may be an alias; see job_person() */
	struct job *parent;
	struct job_request request;
	union {
		struct {
			char label[JOB_LABEL_SIZE], command[JOB_COMMAND_SIZE];
		};
		char text_pieces[ROSTER_LABELS_MAX][ROSTER_TEXT_SIZE]; /* as the roster cuts them */
	};

	struct gq_account account;
	struct gq_booking booking; /* its GPUs; with no bytes and no links if it books nothing */
	struct pidwatch keeper;
	bool keeper_alive;
	pid_t runner;       /* the pid of its "run", or 0 */
	int64_t started_at; /* by gq_now_ms() */
	int64_t active_at;  /* when a process in it last worked; see owner/relatives.h */
	int64_t looked_at;  /* when we last found out whether one does, or 0 */
	struct booking_use use;
	struct termination termination;
	struct job_end end;
	uint64_t figures_in_history; /* a sum by which the history sees that they have changed */
	struct holding *holdings;    /* of its booking; see history/holdings.h */
	struct grant_term grant_term;
	bool told_of_gpu; /* a process has been told that its choice of a GPU was overridden */

	/* Where it was put. The history needs this, and a booking can end before its job. */
	struct {
		gq_gpu_mask gpus;
		uint64_t bytes; /* booked on all of them together */
	} placement;

	/* What the planner keeps from one pass to the next; see struct gq_plan_job. */
	struct {
		struct gq_plan_memory memory;
		bool stopped; /* its "run" was stopped at @checked_at */
		int64_t checked_at;
		int64_t fitted_ms; /* when it could last have fitted, counted from 1970; or 0 */

		/* While an edit keeps it from ever fitting; otherwise 0. */
		int64_t edited_ms; /* when that edit was made, counted from 1970 */
		int64_t leaves_at; /* when it is turned away, by gq_now_ms() */
	} queue;

	struct {
		uint64_t token;             /* in the name of the container's token mount, or 0 */
		char id[GQ_CONTAINER_SIZE]; /* of the first container that has shown the token */
	} container;

	struct {
		bool active; /* Slurm still has the job, which counts as a reference */
		bool stale;  /* its assignment may have changed, or a GPU's size was not known */
		pid_t member_pid;       /* a process in its cgroup, or 0 */
		int64_t seen_at;        /* when there last was such a process */
		gq_gpu_mask overbooked; /* where it has been told that its share does not fit */
	} slurm;

	/* For its "run": what the job waits for, why it was refused, or the latest notice. */
	struct {
		char text[GQ_NOTICE_SIZE];
		char for_others[GQ_NOTICE_SIZE]; /* @text with the user's name for "you", or "" */
		unsigned int count;              /* of the messages so far */
		struct peer *listener; /* the connection that waits for the next message, or NULL */
	} message;

	/* The cells of its records; see job_record.h. */
	struct {
		uint32_t cell, token_cell, end_cell,
			detail_cells[GQ_DEVICES_MAX + ROSTER_LABELS_MAX];
	} roster;
};

/* All jobs, the oldest first. So a job comes before the jobs inside it. */
extern struct list jobs;

/**
 * job_add() - add a job in the state JOB_NEW, with no cap
 * @parent: the job around it, or NULL
 * @keeper: the pid of its keeper, which began at @keeper_start; 0 for a Slurm job
 *
 * Returns the job with a reference for the caller, even if the keeper is dead. Returns NULL if
 * memory is short.
 */
struct job *job_add(uint64_t id, uid_t uid, struct job *parent, pid_t keeper,
		    uint64_t keeper_start);

/* Takes a reference to @job, which may be NULL, and returns @job. */
struct job *job_get(struct job *job);

/* Drops a reference to @job, which may be NULL. The last one ends the job. */
void job_put(struct job *job);

/* Whether @job has neither started nor been refused. Users see all such jobs as "waiting". */
static inline bool job_is_pending(const struct job *job)
{
	return job->state <= JOB_WAITING;
}

/* Whether @job has been allowed to run. Users see all such jobs as "running". */
static inline bool job_has_started(const struct job *job)
{
	return job->state >= JOB_RUNNING;
}

/* Returns the user who is charged for @job. */
static inline struct user *job_person(const struct job *job)
{
	return user_person(job->user);
}

/* Returns the id of @job as text. @job may be NULL, which gives "". */
static inline struct gq_job_name job_name(const struct job *job)
{
	return job ? gq_job_name(job->id) : (struct gq_job_name){ "" };
}

struct job_program {
	char str[JOB_COMMAND_SIZE];
};

/* Returns all that other users may see of the command of @job: its program, without the folder. */
struct job_program job_program(const struct job *job);

/* Returns the name of @job, or else its program. */
struct job_program job_public_name(const struct job *job);

struct job *job_by_id(uint64_t id);
struct job *job_by_token(uint64_t token);

/* Returns Slurm's number for the outermost job around @job, or 0. @job may be NULL. */
uint32_t job_slurm_id(const struct job *job);

/* Whether a job waits inside @outer. Such a job must not wait for @outer to leave its GPUs. */
bool job_has_waiting_child(const struct job *outer);

/* Returns whichever of @job and the jobs around it has a booking, or NULL. @job may be NULL. */
struct job *job_with_booking(struct job *job);

/*
 * Puts @job on one more GPU, with @bytes booked there. The booking takes no room until
 * job_link_booking() is called.
 */
static inline void job_place(struct job *job, const struct gq_wire_device *device, uint64_t bytes)
{
	struct gpu *gpu = job->booking.gpu_count < GQ_DEVICES_MAX ? gpu_get(device) : NULL;

	if (!gpu)
		return;
	gq_booking_add(&job->booking, &gpu->ledger, bytes);
	job->placement.bytes = gq_booking_bytes(&job->booking, GQ_ALL_GPUS);
	job->placement.gpus |= gq_gpu_bit(gpu->index);
}

/* Returns the GPUs that @job has been put on, and has not released. */
gq_gpu_mask job_gpus(const struct job *job);

/* Returns the size of @job's booking on the GPU at @index. */
uint64_t job_booked_on(const struct job *job, int index);

/* Returns those GPUs of @job that it occupies: none, while its booking is given back. */
static inline gq_gpu_mask job_gpus_occupied(const struct job *job)
{
	return job->booking.given_back ? 0 : job_gpus(job);
}

/* Links @job's booking to the accounts that its user has now. Returns 0 or -ENOMEM. */
int job_link_booking(struct job *job);

/* Takes @job off its GPUs, and gives back what it has booked. Its cap stays. */
void job_release_booking(struct job *job);

/* Sets @job's cap from its request, lets the job run if it waits, and writes it to the roster. */
void job_start(struct job *job);

/* Sets the message for @job's "run". The same text again is passed on only with @always. */
void job_tell(struct job *job, const char *text, bool always);

/* Whether the "run" of @job, or of a job around it, waits for messages. @job may be NULL. */
bool job_has_listener(const struct job *job);

/* Copies the figures of every job to the roster. */
void jobs_tick(void);
