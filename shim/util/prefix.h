/* SPDX-License-Identifier: MIT */
/* Comparing text at the start of a process, without the C library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Returns what follows @prefix in @text, or NULL. At the start of a process we call as little of
 * libc as we can, because binding one function costs more than all the other work.
 */
static inline const char *gq_skip_prefix(const char *text, const char *prefix)
{
	while (*prefix && *text == *prefix)
		text++, prefix++;
	return *prefix ? NULL : text;
}
