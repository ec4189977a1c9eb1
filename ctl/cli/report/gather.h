/* SPDX-License-Identifier: MIT */
/*
 * A report as one JSON document, from which the tables, the CSV and the page are drawn. The manual
 * has its fields. A figure that the history lacks is null, never 0.
 */
#pragma once

#include "core/policy/keys.h"
#include "ctl/cli/common/history.h"

/* The lists that a report can have. */
enum report_list {
	BY_USER = 1 << 0,
	BY_GROUP = 1 << 1,
	BY_GPU = 1 << 2,
	BY_DAY = 1 << 3,
	BY_ALL = BY_USER | BY_GROUP | BY_GPU | BY_DAY,
};

struct report_request {
	struct history_part part;
	const char *state_dir;   /* or NULL */
	char user[GQ_NAME_SIZE]; /* the name of part.uid, or "" */
	bool month;              /* the period is one local month */
	unsigned int lists;      /* of enum report_list */
};

/* Returns the fields of a report that give its period, in the local zone. */
json_t *report_period(const struct report_request *request);

/*
 * Returns what every report begins with: its host, its period, and its "warnings" and "notes".
 * Returns NULL, with a message, if the history cannot be read.
 */
json_t *report_head(const struct gq_site *site, const struct report_request *request,
		    struct gq_error *error);

/* Returns the whole document, or NULL with a message. */
json_t *report_gather(const struct gq_site *site, const struct report_request *request,
		      struct gq_error *error);
