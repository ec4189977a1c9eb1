/* SPDX-License-Identifier: MIT */
/*
 * We recognise a framework by the name of one of its libraries, and its allocator by a return
 * address in that library. It is not enough that the library is loaded: NCCL, cuBLAS and extensions
 * call the driver from the same process, and they give up at their first refusal.
 */
#include "shim/framework/detect.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/site/site.h"
#include "shim/util/thread.h"

/* This leaves room for our own frames, the CUDA runtime's, a profiler's and the allocator's. */
#define STACK_DEPTH (20 + GQ_CALLER_FRAMES)

/*
 * A scan holds one of the loader's locks, which a fork() on another thread would leave locked in
 * the child. So scans are at least this far apart. No framework loads in less time.
 */
#define SCAN_MS 100

/* The names are arrays, because every process of the machine would pay to relocate pointers. */
static const char libraries[GQ_FRAMEWORKS][24] = {
	[GQ_PYTORCH] = "libc10_cuda.so",
	[GQ_JAX] = "xla_cuda_plugin.so",
	[GQ_TENSORFLOW] = "libtensorflow_framework",
	[GQ_LLAMA] = "libggml-cuda.so",
};

/* Where a library lies in memory. These libraries are never unloaded. @end is written last. */
struct span {
	_Atomic uintptr_t start, end;
};

static struct span spans[GQ_FRAMEWORKS], own_span;
static atomic_bool retries[GQ_FRAMEWORKS];
static atomic_ullong loads_seen;
static _Atomic int64_t scanned_at;

atomic_bool gq_detected_pytorch, gq_detected_framework;

static bool span_has(const struct span *span, const void *address)
{
	return (uintptr_t)address < span->end && (uintptr_t)address >= span->start;
}

static void span_set(struct span *span, uintptr_t start, uintptr_t end)
{
	span->start = start;
	span->end = end;
}

/*
 * Notes where a library lies, if it is the shim or a framework's. Stops the scan at once if nothing
 * has been loaded since the last scan.
 */
static int library_visit(struct dl_phdr_info *library, size_t size, void *loads)
{
	const char *name = basename(library->dlpi_name);
	uintptr_t start = library->dlpi_addr, end = start;

	if (library->dlpi_adds == loads_seen)
		return 1;
	*(unsigned long long *)loads = library->dlpi_adds;
	for (size_t i = 0; i < library->dlpi_phnum; i++) {
		const ElfW(Phdr) *part = &library->dlpi_phdr[i];

		if (part->p_type == PT_LOAD)
			end = max_u64(end, start + part->p_vaddr + part->p_memsz);
	}
	if (start <= (uintptr_t)&own_span && (uintptr_t)&own_span < end)
		span_set(&own_span, start, end);
	for (int i = GQ_PYTORCH; i < GQ_FRAMEWORKS; i++)
		if (!strncmp(name, libraries[i], strlen(libraries[i])))
			span_set(&spans[i], start, end);
	return 0;
}

/*
 * Whether the allocator of @framework tries again after a refusal. Each framework has a variable
 * that selects an allocator which does not.
 */
static bool allocator_retries(enum gq_framework framework)
{
	const char *chosen;

	switch (framework) {
	case GQ_PYTORCH:
		chosen = gq_getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
		return !chosen || !strcmp(chosen, "0");
	case GQ_JAX:
		chosen = gq_getenv("XLA_PYTHON_CLIENT_ALLOCATOR");
		return !chosen || !strcasecmp(chosen, "default") || !strcasecmp(chosen, "bfc");
	case GQ_TENSORFLOW:
		return !gq_getenv("TF_GPU_ALLOCATOR");
	default:
		return false;
	}
}

enum gq_framework gq_detect_scan(void)
{
	enum gq_framework first = GQ_NO_FRAMEWORK;
	unsigned long long loads = 0;
	struct gq_thread_state saved;
	void *frame;

	if (gq_now_ms() - scanned_at < SCAN_MS)
		return GQ_NO_FRAMEWORK;
	saved = gq_thread_state_save();
	dl_iterate_phdr(library_visit, &loads);
	for (int i = GQ_PYTORCH; loads && i < GQ_FRAMEWORKS; i++) {
		if (!spans[i].end)
			continue;
		/* The first backtrace() loads libgcc_s. Get that done now, when we hold no lock. */
		backtrace(&frame, 1);
		retries[i] = allocator_retries(i);
		gq_detected_pytorch |= i == GQ_PYTORCH;
		if (!atomic_exchange(&gq_detected_framework, true))
			first = i;
	}
	if (loads)
		loads_seen = loads;
	scanned_at = gq_now_ms();
	gq_thread_state_restore(saved);
	return first;
}

static int library_is(struct dl_phdr_info *library, size_t size, void *name)
{
	return !strncmp(basename(library->dlpi_name), name, strlen(name));
}

bool gq_detect_has(enum gq_framework framework)
{
	return dl_iterate_phdr(library_is, (void *)libraries[framework]);
}

struct gq_caller gq_detect_caller(void)
{
	struct gq_caller caller = { 0 };
	void *frames[STACK_DEPTH];
	int count = gq_detected_framework ? backtrace(frames, STACK_DEPTH) : 0, at = 0;

	/* Skip our own frames, and a sanitizer's, which can come before them. */
	while (at < count && !span_has(&own_span, frames[at]))
		at++;
	while (at < count && span_has(&own_span, frames[at]))
		at++;

	for (int i = at; i < count; i++)
		caller.is_llama |= span_has(&spans[GQ_LLAMA], frames[i]);

	/* XLA's allocator calls the driver itself, so no library may stand between. */
	for (int i = GQ_JAX; at < count && i <= GQ_TENSORFLOW; i++)
		if (retries[i] && span_has(&spans[i], frames[at]))
			caller.framework = i;

	/* PyTorch's allocator calls through the runtime. Its library holds little else. */
	for (; at < count && retries[GQ_PYTORCH]; at++) {
		if (!span_has(&spans[GQ_PYTORCH], frames[at]))
			continue;
		caller.framework = GQ_PYTORCH;
		caller.depth++;
		for (int i = 0; i < GQ_CALLER_FRAMES; i++)
			caller.frames_above[i] = at + 1 + i < count ? frames[at + 1 + i] : NULL;
	}
	return caller;
}

static bool is_in_function(const void *address, const char *part_of_name)
{
	Dl_info symbol;

	return address && dladdr(address, &symbol) && symbol.dli_sname &&
	       strstr(symbol.dli_sname, part_of_name);
}

/*
 * A tensor's memory comes from at::detail::empty_generic(), at::detail::empty_strided_generic() or
 * at::native::resize_bytes_cuda().
 */
enum gq_purpose gq_detect_purpose(const struct gq_caller *caller)
{
	if (is_in_function(caller->frames_above[0], "_generic") ||
	    is_in_function(caller->frames_above[0], "resize_bytes"))
		return GQ_FOR_TENSOR;
	for (int i = 0; i < GQ_CALLER_FRAMES; i++)
		if (is_in_function(caller->frames_above[i], "convolution"))
			return GQ_FOR_WORKSPACE;
	return GQ_FOR_OTHER;
}

void gq_detect_reset(void)
{
	loads_seen = 0;
	scanned_at = 0;
	gq_detected_framework = false;
}
