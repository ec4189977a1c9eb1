/* SPDX-License-Identifier: MIT */
/*
 * Functions that today's headers make the shim call and that glibc 2.17 does not have. They are
 * hidden, so they serve the portable shim alone and no program sees them.
 *
 * Symbols are named by asm labels, because the headers rename or inline the C names, differently
 * from one release to the next.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/util/libc.h"

/* Functions since 2.33. On both of our processors, glibc's struct stat is the kernel's. */
#define STAT(name, type, ...)                           \
	int old_##name(type file, void *st) asm(#name); \
	int old_##name(type file, void *st)             \
	{                                               \
		return syscall(__VA_ARGS__);            \
	}

STAT(stat, const char *, SYS_newfstatat, AT_FDCWD, file, st, 0)
STAT(stat64, const char *, SYS_newfstatat, AT_FDCWD, file, st, 0)
STAT(lstat, const char *, SYS_newfstatat, AT_FDCWD, file, st, AT_SYMLINK_NOFOLLOW)
STAT(lstat64, const char *, SYS_newfstatat, AT_FDCWD, file, st, AT_SYMLINK_NOFOLLOW)
STAT(fstat, int, SYS_fstat, file, st)
STAT(fstat64, int, SYS_fstat, file, st)

/* Renamed in 2.38. The new ones differ only in taking "0b" in base 0 or 2, which we never use. */
#define STRTO(name, type)                                                               \
	type old_##name(const char *text, char **end, int base) asm(#name);             \
	type c23_##name(const char *text, char **end, int base) asm("__isoc23_" #name); \
	type c23_##name(const char *text, char **end, int base)                         \
	{                                                                               \
		return old_##name(text, end, base);                                     \
	}

STRTO(strtol, long)
STRTO(strtoll, long long)
STRTO(strtoul, unsigned long)
STRTO(strtoull, unsigned long long)

/* A function since 2.17. The shim calls it under an older glibc too, and finds nothing set. */
char *old_secure_getenv(const char *name) asm("secure_getenv");
char *old_secure_getenv(const char *name)
{
	return gq_libc_is_too_old() || getauxval(AT_SECURE) ? NULL : getenv(name);
}
