/* SPDX-License-Identifier: MIT */
/* Finds out which framework the program uses, and whether a call comes from its allocator. */
#pragma once

#include <stdbool.h>

#include "core/protocol/program.h"

#define GQ_CALLER_FRAMES 12

/* Who is calling the driver on this thread. */
struct gq_caller {
	enum gq_framework framework; /* set only for an allocator that tries again when refused */
	bool is_llama;               /* llama.cpp may share a process with another framework */
	unsigned int depth;          /* how many frames on the stack are in PyTorch's allocator */
	void *frames_above[GQ_CALLER_FRAMES]; /* the callers of PyTorch's allocator, or NULL */
};

/* What PyTorch's allocator was asked to find memory for. */
enum gq_purpose {
	GQ_FOR_OTHER,
	GQ_FOR_TENSOR,
	GQ_FOR_WORKSPACE, /* a convolution's workspace, which PyTorch can do without */
};

extern atomic_bool gq_detected_pytorch;

/* Whether any framework is loaded. */
extern atomic_bool gq_detected_framework;

/*
 * Looks for frameworks that were loaded since the last scan. Returns the process's first framework
 * to the one call that finds it, and otherwise GQ_NO_FRAMEWORK. No lock of ours may be held.
 */
enum gq_framework gq_detect_scan(void);

/* Whether @framework is loaded. This needs no earlier scan. No lock of ours may be held. */
bool gq_detect_has(enum gq_framework framework);

/* Walks the stack. This takes no lock, and costs microseconds in a program with a framework. */
struct gq_caller gq_detect_caller(void);

/* Looks up the names of @caller's frames. This takes milliseconds. No lock of ours may be held. */
enum gq_purpose gq_detect_purpose(const struct gq_caller *caller);

/* Makes the next scan start afresh, at the start and in a forked child. */
void gq_detect_reset(void);
