/* SPDX-License-Identifier: MIT */
/* A job that has ended as a row of JSON, and its result as a cell of a table. */
#pragma once

#include "ctl/cli/ended/read.h"

/*
 * Returns a row for each job that has ended since @since_ms, in the order of their starts, or NULL
 * with a message.
 */
json_t *history_jobs(const struct gq_site *site, const char *state_dir, int64_t since_ms,
		     struct gq_error *error);

/* Shows the result of such a row, as in "ok", "failed (3)" or "killed by root". */
void cell_result(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the result of @job, as cell_result() does for a row. */
void ended_job_result_add(struct gq_text *cell, const struct ended_job *job);

/* Fills @job from a @row of JSON, which need not be trusted. */
void ended_job_from_row(struct ended_job *job, const json_t *row);
