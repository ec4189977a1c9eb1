/* SPDX-License-Identifier: MIT */
/*
 * Reading the history, the SQLite file that the daemon keeps. No daemon need be running.
 *
 * Each function reads its whole result before it returns, so a slow pager never holds up the
 * daemon's writes. The result is a JSON list, which is empty if there is no history, or NULL with a
 * message in @error. A @state_dir of NULL means the folder in which the daemon keeps the file, and
 * @since_ms counts from 1970.
 */
#pragma once

#include <jansson.h>

#include "core/site/site.h"
#include "ctl/cli/common/verb.h"

/* A part of the history: from @since_ms up to, but not including, @until_ms. */
struct history_part {
	int64_t since_ms; /* 0 for no start */
	int64_t until_ms; /* INT64_MAX for no end */
	int64_t uid;      /* -1 for all users */
};

/* Which records of failures to return. A negative number or a NULL string matches all. */
struct history_filter {
	int64_t uid, pid;
	const char *job;
	bool failed;  /* only records that have a cause */
	size_t limit; /* on their number; 0 for none */
};

/*
 * Returns the time after which a row must have been dated by a wrong clock. Such a row is not taken
 * for the latest, and lies in no period that has a start.
 */
int64_t history_future_ms(void);

/* Returns the time before which the rows of @part lie, once those of a wrong clock are left out. */
static inline int64_t history_part_end(const struct history_part *part)
{
	return part->since_ms && part->until_ms == INT64_MAX ? history_future_ms() : part->until_ms;
}

/* Returns the records that "gpuquota why" explains, the newest first. */
json_t *history_failures(const struct gq_site *site, const struct history_filter *filter,
			 struct gq_error *error);

/* Returns a text that tells this history from any other until the next boot, or null. */
json_t *history_source(const struct gq_site *site, const char *state_dir);

/* Returns the uid that had the @name when the history last saw it, or -1. */
int64_t history_uid_of(const struct gq_site *site, const char *state_dir, const char *name);

/* Returns a message for each loss of rows that may be from after @since_ms. */
json_t *history_losses(const struct gq_site *site, const char *state_dir, int64_t since_ms,
		       struct gq_error *error);
