/* SPDX-License-Identifier: MIT */
/*
 * What the shim has learnt about the program that it is in. This is part of the shared page. Only
 * messages, advice and placement depend on it, never a limit. All zeros means that nothing is
 * known.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "core/util/macro.h"

enum gq_framework {
	GQ_NO_FRAMEWORK,
	GQ_PYTORCH,
	GQ_JAX,
	GQ_TENSORFLOW,
	GQ_LLAMA,
	GQ_FRAMEWORKS,
};

/* How the framework takes its memory from the driver. */
enum gq_allocator {
	GQ_NO_ALLOCATOR,
	GQ_ALLOCATOR_NATIVE,     /* PyTorch's default, which caches whole blocks */
	GQ_ALLOCATOR_EXPANDABLE, /* PyTorch's expandable_segments, which maps page after page */
	GQ_ALLOCATOR_ASYNC,      /* PyTorch's cudaMallocAsync, which uses the driver's pool */
	GQ_ALLOCATOR_POOL, /* JAX's and TensorFlow's, which by default takes one block at once */
	GQ_ALLOCATORS,
};

/*
 * A *mark* is an event that the level of memory alone does not show. The daemon copies marks into
 * the process's trace; see core/ledger/trace.h.
 */
enum gq_mark {
	GQ_MARK_BACKWARD = 1 << 0, /* a backward pass took more from the driver */
	GQ_MARK_FULLER = 1 << 1,   /* with the cache emptied, more was held than ever before */
	GQ_MARK_NEW_SIZE = 1 << 2, /* a large block was wanted, of a size not seen lately */
};

/* The kinds of number by which the ranks of one launch know each other. */
enum gq_launch_key {
	GQ_LAUNCH_PORT,     /* from MASTER_PORT */
	GQ_LAUNCH_LAUNCHER, /* from mpirun, or another launcher that numbers its ranks */
	GQ_LAUNCH_LIST,     /* from the provisional list of which the process was handed a part */
	GQ_LAUNCH_KEYS,
};

enum gq_launch_flags {
	GQ_LAUNCH_WORKER = 1 << 0,     /* its command line is that of a Python pool's worker */
	GQ_LAUNCH_LATER_RANK = 1 << 1, /* it is a rank, and not the first on this machine */
	GQ_LAUNCH_PLACED = 1 << 2,     /* on the page: the user has left the choice of GPUs to us */
};

/* What a process knows of its *launch*: the ranks or workers that one command has started. */
struct gq_launch {
	uint64_t keys[GQ_LAUNCH_KEYS]; /* 0 where it has none */
	uint64_t flags;                /* of enum gq_launch_flags */
};

struct gq_program {
	_Atomic uint32_t framework, allocator;
	_Atomic uint64_t launch;     /* equal in the ranks and workers of one launch */
	_Atomic uint32_t marks;      /* of enum gq_mark, since the daemon cleared this */
	_Atomic uint32_t forward_ms; /* how long the first forward pass took, once it is over */
	_Atomic uint32_t exited;     /* 1 + the status that was given to exit(), or 0 */
	uint32_t reserved;
};

/* Returns the name that records and JSON use, or NULL for 0 and for an unknown value. */
static inline const char *gq_framework_name(unsigned int framework)
{
	static const char *const names[] = { NULL, "pytorch", "jax", "tensorflow", "llama.cpp" };

	return framework < ARRAY_SIZE(names) ? names[framework] : NULL;
}

/* Returns the name that records and JSON use, or NULL for 0 and for an unknown value. */
static inline const char *gq_allocator_name(unsigned int allocator)
{
	static const char *const names[] = { NULL, "native", "expandable_segments",
					     "cudaMallocAsync", "pool" };

	return allocator < ARRAY_SIZE(names) ? names[allocator] : NULL;
}
