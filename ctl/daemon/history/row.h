/* SPDX-License-Identifier: MIT */
/*
 * Lists of rows that wait to be written to the history.
 *
 * A list holds a bounded number of rows of each kind for each user, as the file does. So a flood of
 * rows pushes out only older rows of the same user and kind. Events must also be of one sort.
 */
#pragma once

#include "core/util/list.h"

/* The uid of a row that belongs to no user. */
#define ROW_NOBODY (-1)

/* The first six are records for "why". Their numbers are stored, in the column "severity". */
enum row_kind {
	ROW_HEALTHY,   /* the process had no failure */
	ROW_FAILED,    /* it had one, and lives or has recovered */
	ROW_FATAL,     /* it had one, and then exited */
	ROW_ENDED,     /* a rule or a person has ended a process or a job */
	ROW_MISHAP,    /* the result of a job that failed by itself, or was not started */
	ROW_RESULT,    /* the result of any other job */
	ROW_JOB,       /* a job has ended */
	ROW_UNSTARTED, /* a job has ended without having started */
	ROW_CHANGE,    /* the policy has changed */
	ROW_USAGE,     /* a user's totals over a short time */
	ROW_NAME,      /* the name of a uid */
	ROW_RUNNING,   /* a job as it was last seen running */
	ROW_LOSS,      /* rows have been lost; the record says which */
	ROW_BOOKED,    /* what a user has had booked and unused over a short time */
	ROW_EVENT,     /* an entry for "gpuquota log" */
	ROW_GPU_USAGE, /* the part of a user's totals that is on one GPU */
	ROW_GPU_LOAD,  /* a GPU's totals over a short time */
	ROW_GPU,       /* a GPU that the machine has */
	ROW_HOLDING,   /* what a process has held on a GPU, or a job has booked there */
	ROW_KINDS,
};

#define ROW_RECORD_KINDS (ROW_RESULT + 1)

/* The columns of all tables, by type. Each is a member of struct row, and an SQL parameter. */
/* clang-format off */
#define ROW_INTEGERS(X) \
	X(gid) X(gpu) X(count) X(echo) X(sort) \
	X(uid) X(time_ms) X(started_ms) X(first_ms) X(last_ms) X(pid) X(slurm_job) \
	X(mem_per_gpu) X(booked) X(peak) X(refusals) X(would_refuse) \
	X(wait_ms) X(exit_code) X(signal) X(number) X(capacity) \
	X(holder) X(run) X(device) X(choices) X(flags)
#define ROW_REALS(X) \
	X(byte_seconds) X(idle_byte_seconds) X(booked_byte_seconds) \
	X(gpu_seconds) X(idle_gpu_seconds) X(seconds) X(measured_seconds) X(busy_seconds)
#define ROW_TEXTS(X) \
	X(event) X(cause) X(author) X(left_out) \
	X(key) X(job) X(record) X(id) X(name) X(program) X(gpus) X(change) \
	X(result) X(ended_by)
/* clang-format on */

#define ROW_INTEGER(column) int64_t column;
#define ROW_REAL(column) double column;
#define ROW_TEXT(column) const char *column;

/* A row uses only the columns that schema.c inserts for its kind. A NULL text is SQL's NULL. */
struct row {
	struct list node;
	enum row_kind kind;
	ROW_INTEGERS(ROW_INTEGER)
	ROW_REALS(ROW_REAL)
	ROW_TEXTS(ROW_TEXT)
};

/*
 * Appends a copy of @row and its texts, unless memory is short. If the row has a key, it replaces
 * any in @rows with the same key and uid.
 */
void rows_add(struct list *rows, const struct row *row);

/* Appends a copy of @row however many there are, and returns whether memory sufficed. */
bool rows_append(struct list *rows, const struct row *row);

void rows_free(struct list *rows);
