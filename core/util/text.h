/* SPDX-License-Identifier: MIT */
/*
 * Strings of bounded size, error messages, and cleaning text.
 *
 * Names and command lines come from other users, and could hold escape codes for a terminal. Text
 * is *clean* once gq_text_clean() has replaced all such characters.
 */
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "core/util/macro.h"

/* A string that grows inside the caller's buffer. What does not fit is dropped. */
struct gq_text {
	char *buf;
	size_t size;
	size_t len;
};

/* The whole text of a small file. */
struct gq_file {
	char *data; /* ends in NUL; the caller frees it */
	size_t len;
	unsigned int mode; /* the permission bits */
};

/* Why something failed, as one clean line for a person. */
struct gq_error {
	char text[512];
};

/* Returns an empty text that uses the @size bytes at @buf. */
struct gq_text gq_text_on(char *buf, size_t size);

/* An empty text with a buffer of its own, of @size bytes, which lasts to the end of the block. */
#define GQ_TEXT(size) ((struct gq_text){ (char[size]){ 0 }, size, 0 })

void gq_text_add(struct gq_text *text, const char *fmt, ...) PRINTF(2, 3);
void gq_text_vadd(struct gq_text *text, const char *fmt, va_list args) PRINTF(2, 0);

/* Formats into @buf, cut to fit. Returns false if it was cut. */
bool gq_format(char *buf, size_t size, const char *fmt, ...) PRINTF(3, 4);

/*
 * Replaces tabs with spaces, and other control characters, reordering marks and bytes that are not
 * UTF-8 with '?'. Returns @str.
 */
char *gq_text_clean(char *str);

/* Copies at most @size - 1 bytes of @src, which need not be terminated, and cleans them. */
void gq_text_copy(char *dst, const char *src, size_t size);

/* As gq_text_copy(), but a terminated @src that does not fit ends in "..." after a whole letter. */
void gq_text_shorten(char *dst, const char *src, size_t size);

/* Returns the number of single-letter edits between two short words, ignoring case. */
unsigned int gq_text_distance(const char *a, const char *b);

/* The hash is FNV-1a. Names of sockets and stored files depend on it, so it can never change. */
#define GQ_HASH_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t gq_hash_add(uint64_t hash, const char *text)
{
	for (; *text; text++)
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	return hash;
}

/* Formats into @buf, cut to fit, and cleans the result. */
void gq_format_clean(char *buf, size_t size, const char *fmt, ...) PRINTF(3, 4);

/* Fills @error and returns @ret. @error may be NULL, here and in every function that takes one. */
int gq_fail(struct gq_error *error, int ret, const char *fmt, ...) PRINTF(3, 4);

/* As gq_fail(), where there is no code to return. */
#define gq_error_set(error, ...) ((void)gq_fail(error, 0, __VA_ARGS__))

/* As gq_fail(), with ": " and the meaning of errno appended. Returns -errno. */
int gq_fail_errno(struct gq_error *error, const char *fmt, ...) PRINTF(2, 3);

/* Fails with "NAME:LINE: cause", for a fault in a file. With a NULL @name it is the cause alone. */
int gq_fail_at(struct gq_error *error, int ret, const char *name, unsigned int line,
	       const struct gq_error *cause);
