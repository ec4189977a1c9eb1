/* SPDX-License-Identifier: MIT */
/*
 * Where something stands in the policy.
 *
 * A policy is its *main file*, NAME.ini, and the *fragments* in its *folder*, NAME.d. The files are
 * numbered in the order in which they are read, so the main file is 0. A *line* is one word that
 * holds the number of a file and the number of a line in it. A later line is thus the greater, and
 * 0 is no line. The top bit is left free for the page; see core/protocol/page.h.
 *
 * @fragments, below, has the names of the fragments in their order, each followed by a slash.
 */
#pragma once

#include <limits.h>

#include "core/util/text.h"

#define GQ_LINE_BITS 23 /* enough for a file of 4 MiB of line breaks */
#define GQ_POLICY_FILES_MAX 256

static inline uint32_t gq_line_make(unsigned int file, unsigned int number)
{
	return file << GQ_LINE_BITS | number;
}

static inline unsigned int gq_line_file(uint32_t line)
{
	return line >> GQ_LINE_BITS;
}

static inline unsigned int gq_line_number(uint32_t line)
{
	return line & ((1U << GQ_LINE_BITS) - 1);
}

/* The path of a policy's folder, or of one of its files. */
struct gq_path {
	char str[PATH_MAX + NAME_MAX + 4];
};

/* Prints the folder of the policy at @path: NAME.d for NAME.ini, and otherwise @path with ".d". */
void gq_folder_print(const char *path, struct gq_text *text);

/* Prints the path of the file that has @line, or only the folder if @fragments lacks its name. */
void gq_line_print_file(const char *path, const char *fragments, uint32_t line,
			struct gq_text *text);

/* Clean text that names a file, or a line of it. */
struct gq_place {
	char str[512];
};

/*
 * Returns "policy.ini:7" or "policy.d/lab.ini:7". It begins as @path does, so messages that want no
 * folders give the base name.
 */
struct gq_place gq_line_place(const char *path, const char *fragments, uint32_t line);
