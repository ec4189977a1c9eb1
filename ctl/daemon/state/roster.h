/* SPDX-License-Identifier: MIT */
/*
 * The *roster* holds what a daemon must know after the one before it was killed: the jobs, the
 * tracked processes, the memory issued to them, the costs of contexts, and what is idle. It is a
 * mapped file, so keeping it current costs only a store. It lies beside the socket, because it
 * concerns that socket's clients in this boot, whereas a state folder may be on NFS and shared
 * between machines.
 *
 * The file is an array of 64-byte *cells*. The first cell is the header, and each of the others is
 * free or holds one record. A record's type is written last and cleared first, and later changes
 * are single aligned words, so the record is whole wherever the daemon dies.
 *
 * The layout is a stored format. Unused fields are zero.
 */
#pragma once

#include <assert.h>

#include "core/types/uuid.h"
#include "core/util/text.h"

#define ROSTER_TEXT_SIZE 24
#define ROSTER_LABELS_MAX 11

enum roster_type {
	ROSTER_FREE = 0,
	ROSTER_JOB = 1,
	ROSTER_PROCESS = 2,
	ROSTER_ISSUED = 3,
	ROSTER_WAITING = 4,
	ROSTER_BOOKING = 5,
	ROSTER_LABEL = 6,
	ROSTER_TOKEN = 7,
	ROSTER_CONTEXT = 8,
	ROSTER_PROGRAM = 9,
	ROSTER_IDLE = 10,
	ROSTER_RELATIVE = 11,
	ROSTER_END = 12,
	ROSTER_WARNING = 13,
	ROSTER_TYPES, /* a type from here on counts as damage */
};

/* A job. Its type is ROSTER_WAITING until it starts, and then ROSTER_JOB. */
struct roster_job {
	uint32_t type;
	int32_t keeper_pid;
	uint64_t keeper_start; /* in clock ticks */
	uint32_t uid;
	uint32_t signalled; /* see termination_stamp() */
	uint64_t id, cap, parent_id, peak, refusals;
};

/*
 * A tracked process, or a dead one that may have left memory. @job_id is its innermost job, or
 * 0.
 */
struct roster_process {
	uint32_t type;
	int32_t pid;
	uint64_t start; /* in clock ticks */
	uint32_t uid;
	uint32_t signalled; /* see termination_stamp() */
	uint64_t job_id, unused;
	uint64_t grant_since, grant_ended, grant_peak; /* see struct ended_grant; 0.1.0 wrote 0 */
};

/* What /proc no longer tells of a process once it has died; see struct leftover. */
struct roster_program {
	uint32_t type;
	int32_t pid;
	uint64_t start; /* in clock ticks */
	uint64_t image, unused, opened;
	char command[16];
	uint64_t own_image;
};

/* The @bytes that are issued to one process on one GPU, with its overhead. */
struct roster_issued {
	uint32_t type;
	int32_t pid;
	uint64_t start; /* in clock ticks */
	uint32_t uid;
	int32_t gpu_index;
	uint64_t job_id, bytes;
	struct gq_uuid gpu_uuid;
	uint64_t gpu_capacity;
};

/* One of a job's GPUs, and the @bytes that are booked there. */
struct roster_booking {
	uint32_t type;
	uint32_t grant_since; /* see struct grant_term; release 0.1.0 wrote 0 */
	uint64_t started_at;  /* of the job, by gq_now_ms() */
	uint32_t given_back;  /* see struct gq_booking; release 0.1.0 wrote 0 */
	int32_t gpu_index;
	uint64_t job_id, bytes;
	struct gq_uuid gpu_uuid;
	uint64_t gpu_capacity;
};

/* One piece of a job's label and command, which are stored as one array. */
struct roster_label {
	uint32_t type;
	int32_t runner;      /* the pid of the job's "run" */
	uint64_t started_at; /* of the job, by gq_now_ms(); release 0.1.0 wrote 0 */
	uint32_t unused1, piece;
	uint64_t job_id, unused2;
	char text[ROSTER_TEXT_SIZE];
};

/* A job's container token, and the start of the id of the container that has shown it. */
struct roster_token {
	uint32_t type, unused[5];
	uint64_t job_id, token;
	char container[ROSTER_TEXT_SIZE];
};

/* The @bytes that one context costs on a GPU. Release 0.1.0 skips this record, as it has no job. */
struct roster_context {
	uint32_t type, unused1[5];
	uint64_t no_job, bytes;
	struct gq_uuid gpu_uuid;
	uint64_t unused2;
};

/*
 * A process that has been doing nothing; see struct activity. Its times are in seconds by
 * gq_now_ms(). For an unused booking, @pid is the job's keeper, @unsure_at is when the job last had
 * anything on a GPU, and the counters are 0.
 */
struct roster_idle {
	uint32_t type;
	int32_t pid;
	uint64_t start; /* in clock ticks */
	uint32_t active_at, unsure_at;
	uint64_t no_job, cpu_ns, held;
	uint32_t looked_at, allocations, main_us, main_usual_us;
};

/* The struct idle_warning of a process, or of the job whose keeper that is, at the time @seen_at.
 */
struct roster_warning {
	uint32_t type;
	int32_t pid;
	uint64_t start;   /* in clock ticks */
	uint32_t seen_at; /* in seconds by gq_now_ms() */
	uint32_t when;
	uint64_t no_job;
	int64_t at, ends_at, kill_ms, unused;
};

/* The processor time, as in struct gq_task, that a relative had used at the time @at. */
struct roster_relative {
	uint32_t type;
	int32_t pid;
	uint64_t start; /* in clock ticks */
	uint64_t at;    /* by gq_now_ms() */
	uint64_t no_job, cpu, reaped_cpu, unused[2];
};

/* What is known of how a job ends; see struct job_end. Times are in seconds of gq_now_ms(). */
struct roster_end {
	uint32_t type;
	uint32_t exited_at, ordered_at;
	int32_t failed_members;
	uint8_t exit_code, signal, cause, whole;
	uint32_t unused;
	uint64_t job_id;
	char by[32];
};

union roster_record {
	/* Every record has its type and its job in the same places. */
	struct {
		uint32_t type, varies[5];
		uint64_t job_id;
	};
	struct roster_job job;
	struct roster_process process;
	struct roster_program program;
	struct roster_issued issued;
	struct roster_booking booking;
	struct roster_label label;
	struct roster_token token;
	struct roster_end end;
	struct roster_context context;
	struct roster_idle idle;
	struct roster_warning warning;
	struct roster_relative relative;
};

/**
 * roster_open() - start a new roster from the old one
 * @restore: gets the old records in this order: jobs, outer ones first; the jobs' details;
 *           processes; their programs and issued memory
 *
 * A roster that cannot be kept never stops enforcement; roster_warning() then says why. This
 * fails only if a shortage keeps us from reading the old roster, which is left for the next try.
 */
int roster_open(void (*restore)(const union roster_record *records, size_t count),
		struct gq_error *failure);

/* Returns the first thing that has gone wrong with the roster, or NULL. */
const char *roster_warning(void);

/*
 * Makes the file if that has failed so far, and ends the warning. Records that found no room may be
 * missing until the machine is @idle, which means that it has no process and no job.
 */
void roster_mend(bool idle);

/* Stores a copy of @record. Returns its cell, or 0 if it could not be kept. */
uint32_t roster_add(const union roster_record *record);

/* Frees @cell, unless it is 0, and sets it to 0. */
void roster_remove(uint32_t *cell);

/* Returns the record in @cell, valid until the next roster_add(). Cell 0 gives a dummy. */
union roster_record *roster_at(uint32_t cell);

/* Returns the id for a new job. The count is in the header, so it goes on after a restart. */
uint64_t roster_next_job_id(void);

/* Returns the latest id that a job has been given, or 0. */
uint64_t roster_last_job_id(void);

/* Makes the ids of new jobs go on after @id, if they have not come that far yet. */
void roster_skip_job_ids(uint64_t id);

/* Removes the file if it holds no record. */
void roster_discard(void);

/* Leaves the file as it is, for the next roster_open(). No cell may be used after this. */
void roster_close(void);
