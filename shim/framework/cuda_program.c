/* SPDX-License-Identifier: MIT */
/*
 * Only dlopen() and dlsym() can say who wanted libcuda, so they tell us as they go. All other signs
 * stay in memory, and we look for them only when NVML is asked.
 */
#include "shim/framework/cuda_program.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "core/util/macro.h"
#include "shim/util/object.h"

static atomic_bool is_cuda_program;

/* The loader's count of loaded objects at the last scan that found nothing. */
static atomic_ullong loads_scanned;

/*
 * Every CUDA runtime has the names of its errors, even when it is linked statically and stripped.
 * We search only read-only memory, so this copy is writable, or we would find the shim.
 */
static char runtime_mark[] __attribute__((section(".data"))) = "cudaErrorMemoryAllocation";

static bool name_starts(const char *path, const char *prefix)
{
	return !strncmp(basename(path), prefix, strlen(prefix));
}

/* A Python wheel may add a hash to the name, as in libcudart-d0da41ae.so.11.0. */
static bool is_runtime(const char *path)
{
	return name_starts(path, "libcudart");
}

/* Whether @path is NVML, libcuda, or a library that those two load. libcuda opens itself too. */
static bool is_part_of_driver(const char *path)
{
	return name_starts(path, "libnvidia-") || name_starts(path, "libcuda.so") ||
	       name_starts(path, "libcudadebugger.");
}

void gq_cuda_program_note(void *caller)
{
	Dl_info info;

	if (!is_cuda_program && !(dladdr(caller, &info) && is_part_of_driver(info.dli_fname)))
		is_cuda_program = true;
}

static bool links_driver(const struct gq_object *object, const char *names)
{
	for (const Elf64_Dyn *entry = object->entries; entry->d_tag; entry++)
		if (entry->d_tag == DT_NEEDED &&
		    name_starts(names + entry->d_un.d_val, "libcuda.so"))
			return true;
	return false;
}

/* memmem() will not do: in a program with AddressSanitizer, it aborts between two constants. */
static UNINSTRUMENTED bool has_runtime_mark(const char *bytes, size_t size)
{
	for (size_t at = 0; at + sizeof(runtime_mark) <= size; at++)
		for (size_t i = 0; bytes[at + i] == runtime_mark[i]; i++)
			if (!runtime_mark[i])
				return true;
	return false;
}

/*
 * nvcc links the runtime statically by default, and the runtime opens libcuda only at its first
 * call. It imports dlvsym(), which few others do, so we need not read most objects.
 */
static bool contains_runtime(const struct gq_object *object, const char *names)
{
	if (!memmem(names, object->dynamic[DT_STRSZ], "dlvsym", sizeof("dlvsym")))
		return false;
	/* Constants come after the code, which can be hundreds of megabytes. */
	for (int i = object->info.dlpi_phnum; i--;) {
		const Elf64_Phdr *segment = &object->info.dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
		    has_runtime_mark(gq_object_pointer(object, segment->p_vaddr),
				     segment->p_filesz))
			return true;
	}
	return false;
}

/* Ends the scan at the first sign of CUDA, or at once if nothing has been loaded since the last. */
static int object_visit(struct dl_phdr_info *info, size_t size, void *loads)
{
	struct gq_object object;
	const char *names;

	*(unsigned long long *)loads = info->dlpi_adds;
	if (info->dlpi_adds == loads_scanned)
		return 1;
	if (is_part_of_driver(info->dlpi_name) || !gq_object_read(&object, info))
		return 0;
	names = gq_object_table(&object, DT_STRTAB);
	if (is_runtime(info->dlpi_name) ||
	    (names && (links_driver(&object, names) || contains_runtime(&object, names))))
		is_cuda_program = true;
	return is_cuda_program;
}

bool gq_is_cuda_program(void)
{
	unsigned long long loads = 0;

	if (is_cuda_program)
		return true;
	dl_iterate_phdr(object_visit, &loads);
	loads_scanned = loads;
	return is_cuda_program;
}
