/* SPDX-License-Identifier: MIT */
/*
 * Finding our entry in /etc/ld.so.preload, the loader's list of libraries for every program. An
 * entry is ours if its file has the shim's name, in whatever folder.
 *
 * Entries are separated by spaces, tabs, colons and line breaks, and '#' starts a comment anywhere.
 */
#pragma once

#include <limits.h>

#include "core/util/text.h"

#define GQ_PRELOAD_SEPARATORS " \t:\n"

/* While this file exists, the preload is off on purpose. The removal scripts name it too. */
#define GQ_PRELOAD_OFF_FILE GQ_PRELOAD_OFF_DIR "/preload.off"
#define GQ_PRELOAD_OFF_DIR "/etc/gpuquota"

/* Where an entry lies in the text of the list. */
struct gq_preload_span {
	size_t start, end;
};

/* Finds our next entry in the text @list, at or after the offset @from. */
bool gq_preload_list_next(const struct gq_file *list, size_t from, struct gq_preload_span *span);

/* Copies our first entry in the text @list, or "" if there is none. */
void gq_preload_list_find(const struct gq_file *list, char entry[PATH_MAX]);

/* Applies gq_preload_list_find() to the system's file. Returns 0, or -errno and a message. */
int gq_preload_list_read(char entry[PATH_MAX], struct gq_error *error);
