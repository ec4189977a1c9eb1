/* SPDX-License-Identifier: MIT */
/* Printing a record for people, in 80 columns: what happened, who held what, and the findings. */
#pragma once

#include "ctl/cli/findings/finding.h"

/* Prints wrapped text, with @lead before the first line and an equal indent before the others. */
void print_paragraph(const char *lead, const char *fmt, ...) PRINTF(2, 3);

/* Adds the name of the process in @record to @who, with its user and its job. */
void print_add_process(struct gq_text *who, const struct record *record);

void print_finding(const struct finding *finding);

void print_record(const struct record *record, const struct findings *findings);

/* Notes that the user's programs see only @shown of @all GPUs. */
void print_shown_gpus(size_t shown, size_t all);

/*
 * Prints that the user's latest process has no failure on record. @earlier_follows says that the
 * caller will go on to print an earlier process's failure.
 */
void print_latest_record(const struct record *record, bool earlier_follows);
