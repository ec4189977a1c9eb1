/* SPDX-License-Identifier: MIT */
/* Sizes and times as people write and read them. Every unit of size is a power of 1024. */
#pragma once

#include "core/util/text.h"

#define GQ_KIB (UINT64_C(1) << 10)
#define GQ_MIB (UINT64_C(1) << 20)
#define GQ_GIB (UINT64_C(1) << 30)

/* This means no limit. Any real size is below 2^63, so it fits a JSON integer. */
#define GQ_UNLIMITED UINT64_MAX

/* This is 100%, in millionths. */
#define GQ_WHOLE_PPM 1000000

/* A number of bytes, or a percentage of a GPU. At least one of the two fields is 0. */
struct gq_size {
	uint64_t bytes;
	uint32_t ppm; /* in millionths of the GPU */
};

/* This is returned by value, so that several can be arguments of one printf(). */
struct gq_unit_text {
	char str[32];
};

/* Returns 0, or -EINVAL with what is wrong and the accepted form in @error. */
int gq_size_parse(const char *str, struct gq_size *size, struct gq_error *error);

/* Returns @size in bytes, on a GPU that has @capacity. */
uint64_t gq_size_bytes(struct gq_size size, uint64_t capacity);

/* Formats a size for people, rounded: "768 MiB", "10.4 GiB" or "max". */
struct gq_unit_text gq_size_human(uint64_t bytes);

/*
 * Rounding can make a message contradict itself, as in "asked for 2.0 GiB, 2.0 GiB free". So a
 * message that says that something does not fit prints all its sizes at one *precision*: the first
 * of these at which the printed figures do not fit either.
 */
enum gq_precision {
	GQ_ROUNDED, /* as gq_size_human() */
	GQ_TO_MIB,
	GQ_TO_KIB,
	GQ_TO_BYTES,
};

struct gq_unit_text gq_size_at(uint64_t bytes, enum gq_precision precision);

/* Returns the precision that shows whichever of @held, @asked and their sum is above @limit. */
enum gq_precision gq_precision_for(uint64_t held, uint64_t asked, uint64_t limit);

/* As gq_precision_for(), where @count times @asked is wanted. */
enum gq_precision gq_precision_for_each(uint64_t held, uint64_t asked, unsigned int count,
					uint64_t limit);

/* Formats @bytes so that it reads differently from @other, unless the two are equal. */
struct gq_unit_text gq_size_beside(uint64_t bytes, uint64_t other);

/* Formats a size for the policy, exactly: gq_size_parse() gives the same size back. */
struct gq_unit_text gq_size_exact(struct gq_size size);

/*
 * Parses a length of time, such as "250ms", "1.5s", "90min", "2h" or "400d". Returns 0, or -EINVAL
 * with a message.
 */
int gq_time_parse(const char *str, int64_t *ms, struct gq_error *error);

/* Formats a length of time for the policy, exactly: gq_time_parse() gives the same time back. */
struct gq_unit_text gq_time_exact(int64_t ms);

/* Formats a length of time for people, rounded down: "40 s", "3 h" or "2 d". */
struct gq_unit_text gq_age_human(int64_t ms);
