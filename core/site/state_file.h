/* SPDX-License-Identifier: MIT */
/*
 * The files that a daemon keeps in the state folder for its policy, so that they outlast a restart
 * and a reboot.
 *
 * Each is written under both numbers of the policy's path; see gq_site_hash(). So it is found under
 * any spelling of the path, and also after a link in the path has been re-pointed. A path without
 * links has only one number.
 */
#pragma once

#include "core/os/file.h"
#include "core/site/site.h"

enum gq_state_file {
	GQ_STATE_POLICY,  /* the last good text; its fragments are in a folder beside it */
	GQ_STATE_NAMES,   /* the directory's last answers; see core/users/saved_answers.h */
	GQ_STATE_LIMITS,  /* a copy of SOCKET.limits */
	GQ_STATE_NUMBERS, /* which card has which number; see core/types/gpu_numbers.h */
	GQ_STATE_EARLIER, /* the good text before the last; it was written when it was replaced */
};

/* Puts the path of the file under the number @hash in @out. Returns false if there is no path. */
bool gq_state_file_path(const struct gq_site *site, const char *state_dir, enum gq_state_file which,
			enum gq_site_hash hash, char out[PATH_MAX]);

/* Puts the path of the newest such file in @out. Returns false if there is none. */
bool gq_state_file_find(const struct gq_site *site, const char *state_dir, enum gq_state_file which,
			char out[PATH_MAX]);

/* Writes @file, unless it is there already. Returns 0, or -errno with a message. */
int gq_state_file_save(const struct gq_site *site, const char *state_dir, enum gq_state_file which,
		       const struct gq_file *file, struct gq_error *error);

/* Returns 0, also if there was no such file, or -errno. */
int gq_state_file_remove(const struct gq_site *site, const char *state_dir,
			 enum gq_state_file which);
