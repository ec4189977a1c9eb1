/* SPDX-License-Identifier: MIT */
/* Printing the rows of "report --jobs" as they are read, so that any number of them fits memory. */
#pragma once

#include "ctl/cli/ended/read.h"

enum report_format {
	FORMAT_TABLE,
	FORMAT_CSV,
	FORMAT_JSON,
	FORMAT_HTML,
};

/**
 * job_rows_print() - print the document @head, and the jobs
 * @jobs: if this is NULL, they are the rows "jobs" of @head, which may each have a "host"
 * @format: not FORMAT_HTML, and FORMAT_JSON only with @jobs
 *
 * Returns an exit status.
 */
int job_rows_print(const json_t *head, struct ended_jobs *jobs, enum report_format format);
