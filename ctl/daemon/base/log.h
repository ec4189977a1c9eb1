/* SPDX-License-Identifier: MIT */
/*
 * The daemon's log. Lines go to stderr, or straight to the journal if stderr leads there. A line
 * that cannot be written at once is dropped, so logging never blocks the daemon.
 */
#pragma once

#include "core/util/macro.h"

/* The journal's fields GPUQUOTA_EVENT, GPUQUOTA_USER and so on. A NULL field is left out. */
struct log_fields {
	const char *event, *user, *uid, *pid, *job, *gpu, *bytes, *cause, *signal, *by;
};

/* A number as text, for a field of struct log_fields. */
struct log_number {
	char str[24];
};

struct log_number log_number(uint64_t value);

/* Finds out whether stderr leads to the journal. */
void log_init(void);

/* Logs one line. A personal daemon logs nothing. */
void log_line(const char *fmt, ...) PRINTF(1, 2);

/* Logs one line, and attaches @fields if the line goes to the journal. */
void log_event(const struct log_fields *fields, const char *fmt, ...) PRINTF(2, 3);
