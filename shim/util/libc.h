/* SPDX-License-Identifier: MIT */
/*
 * The shim needs glibc 2.17. It is mounted into images that nobody has looked into, so under an
 * older one it must load all the same, and do nothing; see shim/portable/outline.sh.
 */
#pragma once

#include <stdbool.h>
#include <sys/auxv.h>

#pragma weak getauxval

static inline bool gq_libc_is_too_old(void)
{
	return !getauxval;
}
