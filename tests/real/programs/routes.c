/* SPDX-License-Identifier: MIT */
/*
 * Finds cuMemAlloc in each of the ways that programs do, and by each asks for 1 GiB and then for
 * one more byte. Prints the two results.
 */
#include <dlfcn.h>
#include <stdio.h>

#include "tests/sim/api.h"

static void try_route(const char *route, typeof(cuMemAlloc_v2) *alloc)
{
	CUdeviceptr all = 0, more = 0;
	CUresult first = alloc(&all, 1 << 30);
	CUresult second = alloc(&more, 1);

	printf("%s %d %d\n", route, first, second);
	cuMemFree_v2(all);
	cuMemFree_v2(more);
}

int main(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	typeof(cuGetProcAddress) *old = dlsym(driver, "cuGetProcAddress");
	typeof(cuGetProcAddress_v2) *v2 = dlsym(driver, "cuGetProcAddress_v2");
	void *by_old, *by_v2;
	CUcontext ctx;

	if (cuInit(0) || cuDevicePrimaryCtxRetain(&ctx, 0) || cuCtxSetCurrent(ctx) ||
	    old("cuMemAlloc", &by_old, 3020, 0) || v2("cuMemAlloc", &by_v2, 3020, 0, NULL))
		return 1;
	try_route("linked", cuMemAlloc_v2);
	try_route("dlsym", dlsym(driver, "cuMemAlloc_v2"));
	try_route("cuGetProcAddress", by_old);
	try_route("cuGetProcAddress_v2", by_v2);
	return 0;
}
