/* SPDX-License-Identifier: MIT */
/*
 * Another preload, which adds one to what atoi() returns. Behind a dlsym hook that calls the real
 * dlsym instead of jumping to it, RTLD_NEXT would find this function again.
 */
#include <dlfcn.h>

int atoi(const char *text);

int atoi(const char *text)
{
	int (*next)(const char *text) = dlsym(RTLD_NEXT, "atoi");

	return next && next != atoi ? next(text) + 1 : -1;
}
