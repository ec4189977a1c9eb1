/* SPDX-License-Identifier: MIT */
/*
 * Editing a file that others may edit too, namely the policy or the loader's preload list: lock it,
 * read it, and replace it. Whoever may write the file may edit it.
 *
 * The file is replaced by renaming a copy that has the same owner, mode and attributes. An admin
 * who may write only through the file's group cannot make such a copy, and writes in place instead.
 * The space is then reserved first, and the text goes in with one call.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "core/os/file.h"

struct edit_file {
	char path[PATH_MAX]; /* with symbolic links resolved */
	int fd;              /* holds the lock; -1 if there is no such file */
	struct stat st;      /* at the time of reading */
	struct gq_file file; /* the text that was read */

	/* If the caller sets this and the file is new, it gets the rights of that open file. */
	const struct edit_file *model;
};

/*
 * Locks and reads @path. A missing file reads as an empty one. Unless @write is set, no lock is
 * taken and no right to write is needed. Returns 0, or -errno and a message.
 */
int edit_file_open(struct edit_file *edit, const char *path, bool write, struct gq_error *error);

/*
 * Replaces the text. Returns 0, -EAGAIN if the file has changed since it was read, or another
 * -errno. A failure leaves the file as it was.
 */
int edit_file_replace(struct edit_file *edit, const struct gq_file *text, struct gq_error *error);

/* Drops the lock and frees the text. */
void edit_file_close(struct edit_file *edit);
