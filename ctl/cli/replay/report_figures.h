/* SPDX-License-Identifier: MIT */
/* The figures of a report that count runs, and the limits that it suggests. */
#pragma once

#include "ctl/cli/replay/past_read.h"

/**
 * report_figures_add() - add to the document @report what the history knows of runs
 *
 * Each row that has "would_refuse" gets "would_refuse_runs". Each row of "groups" gets "runs",
 * "typical" and "p95". Unless the report is about one user, a group also gets a "suggestion", which
 * is a command, the "fitted_runs" under it, and the key that most others have "failed_by".
 *
 * Returns 0, or -errno with a message.
 */
int report_figures_add(json_t *report, const struct past_request *request, struct gq_error *error);
