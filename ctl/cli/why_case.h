/* SPDX-License-Identifier: MIT */
/*
 * One process's record, as the daemon or the history gives it, and what follows from it. Nothing
 * here looks at the machine as it is now, so a record gets the same answer for good.
 */
#pragma once

#include "core/refusal.h"
#include "core/trace.h"
#include "ctl/cli/cli.h"

#define CASE_HOLDERS 16

/* Strings point into the record, and are never NULL unless noted. */
struct case_holder {
	const char *user, *command;
	const char *job; /* or NULL */
	uint64_t bytes;
	int64_t idle_ms, stopped_ms;
	int pid;
	bool orphan, stray, same_user, same_job;
};

struct case_gpu {
	int index;
	uint64_t capacity, max, room, current, peak;
	bool stray;
};

struct why_case {
	const char *cause, *contact, *job, *container; /* or NULL */
	const char *time, *outcome, *message;
	uint32_t slurm_job; /* or 0 */
	int gpu;
	uint64_t requested, failures;
	int64_t ended_after_ms; /* from the failure; negative if that is not known */
	bool for_context;

	bool limited; /* a size stood in its way, and the following are set */
	bool per_gpu, card;
	bool shards; /* it is a Slurm job's cap */
	uint64_t max, used, booked, unlisted;
	uint64_t unseen; /* the part of @used that no known process has */

	struct case_holder self, holders[CASE_HOLDERS];
	size_t holder_count;
	struct case_gpu gpus[GQ_GPUS_MAX];
	size_t gpu_count;
	struct gq_trace trace;
	uint64_t peak;
};

/* Whatever is missing or damaged reads as nothing. */
void case_read(struct why_case *why, const json_t *record);

/* The most pressing first: {"kind", "text", "advice", "command"}, of which the last may be null. */
json_t *case_findings(const struct why_case *why);

void case_print(const struct why_case *why, const json_t *findings);

/* Rounded for people; for use within one expression. */
#define SIZE(bytes) (gq_size_human(bytes).str)
#define AGE(ms) (gq_age_human(ms).str)
