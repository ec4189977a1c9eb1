/* SPDX-License-Identifier: MIT */
/* Reading the history's events, for "gpuquota log". Results are as in common/history.h. */
#pragma once

#include "core/policy/identity.h"
#include "ctl/cli/common/history.h"

struct log_filter {
	const struct gq_site *site;
	const char *state_dir;         /* or NULL */
	const struct gq_identity *who; /* NULL for everybody */
	int64_t since_ms, until_ms;    /* the period includes only the first */
	bool echoes;                   /* also the events that only repeat another in words */
	int64_t last_id;               /* of the events that have been read; each call raises it */
};

/* Returns the newest @limit events, the oldest first. *@more says whether there are older ones. */
json_t *log_read(struct log_filter *filter, int64_t limit, bool *more, struct gq_error *error);

/* Returns the events that have been added since the last call of this or of log_read(). */
json_t *log_read_new(struct log_filter *filter, struct gq_error *error);

/* Returns the uid that last had @name according to the history, or GQ_NO_ID. */
uint32_t log_former_uid(const struct log_filter *filter, const char *name);
