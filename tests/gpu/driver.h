/* SPDX-License-Identifier: MIT */
/* The driver, opened at run time so that no toolkit is needed, and blocks of memory on cuda:0. */
#pragma once

#include <stdbool.h>

#include "tests/gpu/api.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define DEVICE 0

/* These only lend their types: nothing is linked against them. */
#define CUDA_PROTOTYPE(name, ...) CUresult name(__VA_ARGS__);
CUDA_HOOKS(CUDA_PROTOTYPE)
CUDA_CALLS(CUDA_PROTOTYPE)
CUDA_TEST_CALLS(CUDA_PROTOTYPE)

/* Calls the driver. A function that it lacks gives CUDA_ERROR_NOT_FOUND. */
#define CU(name, ...) ((typeof(name) *)driver_function(#name))(__VA_ARGS__)

/* NULL, or why the library cannot be loaded. */
const char *driver_load(void);
void *driver_function(const char *name);
bool driver_has(const char *name);
const char *result_name(CUresult res);

/* Retains the primary context and makes it current. */
CUresult primary_enter(void);

/* Each of these leaves nothing behind if it fails. */
CUresult handle_create(CUmemGenericAllocationHandle *handle, size_t size,
		       CUmemAllocationHandleType sharing);
CUresult handle_map(CUdeviceptr *ptr, size_t size, CUmemGenericAllocationHandle handle);
/* A graph that allocates @size bytes at *@ptr, and does not free them. */
CUresult graph_build(CUgraphExec *exec, CUdeviceptr *ptr, size_t size);

struct block {
	size_t size;
	CUdeviceptr ptr;
	CUarray array;
	CUgraphExec exec;
};

/* A way to GPU memory. When give_back() returns, the driver should have let go of the block. */
struct route {
	const char *name;
	CUresult (*take)(struct block *block);
	CUresult (*give_back)(struct block *block);
};

/* The route whose name is the first @len bytes of @name, or NULL. */
const struct route *route_find(const char *name, size_t len);

/* A monotonic clock, for what the programs time. */
double microseconds(void);
