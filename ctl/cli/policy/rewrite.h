/* SPDX-License-Identifier: MIT */
/*
 * Making the edit of a change in the policy's files. The tool writes only two of them, its *own*
 * files. Grants go into the fragment grants.ini, so that they outlive a new copy of the main file.
 * All else goes into the main file, and so does a grant that cannot go into grants.ini.
 */
#pragma once

#include "ctl/cli/policy/save_state.h"

/* Judges @save->policy, in which @edit has been made. Returns 0, or -errno with a message. */
typedef int (*rewrite_check)(const struct save *save, const struct gq_edit *edit,
			     struct gq_error *error);

/*
 * Locks the files, edits their texts, parses the result and has @check judge it. Then it replaces
 * the files, unless this is a dry run. It fills in @save. Returns 0, or -errno with a message.
 */
int rewrite_policy(struct save *save, rewrite_check check, struct gq_error *error);
