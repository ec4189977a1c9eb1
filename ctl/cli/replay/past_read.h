/* SPDX-License-Identifier: MIT */
/* Reading a period of the history into a past. */
#pragma once

#include "ctl/cli/common/history.h"
#include "ctl/cli/replay/past.h"

struct past_request {
	const struct gq_site *site;
	const char *state_dir;    /* or NULL for the daemon's own */
	struct history_part part; /* all users are read, whatever its uid */
};

/**
 * past_read() - read and link up @past, which the caller releases even after a failure
 * @policy: says which uids are one person, and is told the machine's memory if it lacks that
 *
 * It starts no daemon. Returns 0, or -errno with a message.
 */
int past_read(struct past *past, const struct past_request *request, struct gq_policy *policy,
	      struct gq_error *error);

/* Appends to the list @notes a sentence for each thing that a replay of @past cannot know. */
void past_add_notes(const struct past *past, json_t *notes);
