/* SPDX-License-Identifier: MIT */
/*
 * Summing up a part of the history, by user, by GPU and by local day.
 *
 * Every figure of a row is added to the total, and to exactly one user, one GPU and one day. So
 * all ways of cutting a period add up. A row that lies across the edge of the period or of a day is
 * shared out by time, but its refusals count where it ends, and its peak counts on both sides.
 */
#pragma once

#include "core/policy/keys.h"
#include "core/types/uuid.h"
#include "ctl/cli/common/history.h"

/* The key of the GPU for use that 0.1.0 recorded, which names none. Real keys are positive. */
#define GPU_UNKNOWN 0

/* What has been added up for one user, GPU or day, or for all. */
struct sums {
	int64_t key; /* a uid, the key of a GPU, or the start of a day */

	double byte_seconds, idle_byte_seconds, booked_byte_seconds;
	double placed_byte_seconds; /* the part of @byte_seconds whose GPU is known */
	double gpu_seconds, idle_gpu_seconds;
	bool placed, unplaced; /* some use has a GPU; some has none, and so lacks GPU-hours */
	uint64_t peak;         /* of any one user */
	uint64_t refusals, would_refuse;
	unsigned int users; /* who have had use: 0, 1, or 2 for several */
	int64_t sole_uid;

	uint64_t jobs, timed_jobs, waited_jobs; /* all; with a known wait; with one of a second */
	uint64_t wait_ms, longest_wait_ms;

	/* These are of all users together; see "gpu_load" in docs/history.md. */
	double held_seconds, measured_seconds, busy_seconds;
	uint64_t load_peak;

	char name[GQ_NAME_SIZE]; /* of a user, or a GPU's model */
	int64_t end_ms;          /* of a day; or until when the machine had a GPU */
	struct {
		char uuid[GQ_UUID_TEXT_SIZE];
		int64_t number; /* -1 for a MIG instance */
		int64_t first_ms;
		uint64_t capacity;
	} gpu;
};

/* This is sorted by key. */
struct sums_list {
	struct sums *all;
	size_t count;
};

#define sums_for_each(entry, list)                \
	for (struct sums * (entry) = (list)->all; \
	     (entry) && (entry) < (list)->all + (list)->count; (entry)++)

struct summary {
	struct history_part part;
	bool by_day;

	struct sums_list users, gpus, days;
	struct sums total;
	int64_t from_ms, to_ms; /* the part of the period that the history covers; equal if none */
	int64_t unplaced_ms;    /* until when some use lacks its GPU, or 0 */
	int64_t estimated_ms;   /* the end of the last row of over an hour that was cut, or 0 */
	bool jobs_dropped;      /* some user has had more jobs than the history keeps */
	bool out_of_memory;
};

/*
 * Fills @summary, which has its part and @by_day, and is otherwise zero. Returns 0, or -errno with
 * a message. The caller releases @summary in both cases.
 */
int summary_read(struct summary *summary, const struct gq_site *site, const char *state_dir,
		 struct gq_error *error);

void summary_release(struct summary *summary);

/* Adds the use and the jobs of @user to those of @group. */
void sums_add_user(struct sums *group, const struct sums *user);
