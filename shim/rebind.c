/* SPDX-License-Identifier: MIT */
#include "shim/rebind.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include "shim/driver/driver.h"
#include "shim/lookup.h"
#include "shim/util/log.h"
#include "shim/util/object.h"
#include "shim/util/thread.h"

/* The loader sets this only if the driver is among the libraries that the program starts with. */
EXPORT __attribute__((weak)) CUresult cuDeviceGet(CUdevice *dev, int ordinal);

UNINSTRUMENTED bool gq_rebind_is_needed(void)
{
	return __atomic_load_n(&gq_deep_binding_seen, __ATOMIC_RELAXED) ||
	       (cuDeviceGet && gq_precedes_shim(cuDeviceGet));
}

struct search {
	void *address;
	struct gq_object *found;
};

static int object_match(struct dl_phdr_info *info, size_t size, void *arg)
{
	struct search *search = arg;

	return gq_segment_find(info, PT_LOAD, search->address) &&
	       gq_object_read(search->found, info);
}

/* dlopen() stays as it is bound, because its hook has seen RTLD_DEEPBIND by now. */
static struct gq_hooked hooked_function(const char *name)
{
	if (!strcmp(name, "dlsym"))
		return (struct gq_hooked){ gq_real_dlsym(), dlsym };
	return gq_hooked_function(name);
}

/*
 * Returns what the loader's usual search gives for @name, so that a wrapper which is preloaded
 * before the shim keeps its place. That search can also give the real function, or the program's
 * stub for calling it, which stands for the function if the program takes its address.
 */
static void *binding_wanted(const char *name, struct gq_hooked function)
{
	void *usual = gq_real_dlsym()(RTLD_DEFAULT, name);
	const Elf64_Sym *symbol = NULL;
	Dl_info info;

	if (!usual || usual == function.real || usual == function.hook)
		return function.hook;
	dladdr1(usual, &info, (void **)&symbol, RTLD_DL_SYMENT);
	return symbol && symbol->st_shndx != SHN_UNDEF ? usual : function.hook;
}

/* The loader has made the whole pages of the RELRO segment read-only, and we leave them so. */
static void slot_write(const struct gq_object *object, void **slot, void *value)
{
	size_t size = (size_t)getpagesize();
	char *page = (char *)slot - (uintptr_t)slot % size;
	bool read_only = gq_segment_find(&object->info, PT_GNU_RELRO, page + size - 1);

	if (read_only && mprotect(page, size, PROT_READ | PROT_WRITE))
		return;
	*slot = value;
	if (read_only)
		mprotect(page, size, PROT_READ);
}

/*
 * A slot that the loader has bound to some other library's function of that name is left alone. A
 * slot that is to be bound at its first call still points into its own object.
 */
static void import_rebind(const struct gq_object *object, const char *name, void **slot)
{
	struct gq_hooked function = hooked_function(name);
	const Elf64_Phdr *segment =
		function.real ? gq_segment_find(&object->info, PT_LOAD, slot) : NULL;

	if (!segment || !(segment->p_flags & PF_W) || (uintptr_t)slot % sizeof(*slot))
		return;
	if (*slot != function.real && !(*slot && gq_segment_find(&object->info, PT_LOAD, *slot)))
		return;
	slot_write(object, slot, binding_wanted(name, function));
	gq_log_debug("rebound %s in %s", name,
		     *object->info.dlpi_name ? object->info.dlpi_name : "the program");
}

static void relocations_rebind(const struct gq_object *object, int table_tag, int size_tag)
{
	const Elf64_Rela *relocations = gq_object_table(object, table_tag);
	const Elf64_Sym *symbols = gq_object_table(object, DT_SYMTAB);
	const char *names = gq_object_table(object, DT_STRTAB);

	for (size_t i = 0; i < object->dynamic[size_tag] / sizeof(*relocations); i++) {
		size_t index = ELF64_R_SYM(relocations[i].r_info);

		if (index && symbols[index].st_shndx == SHN_UNDEF)
			import_rebind(object, names + symbols[index].st_name,
				      gq_object_pointer(object, relocations[i].r_offset));
	}
}

COLD void gq_rebind(void *address)
{
	struct gq_thread_state saved = gq_thread_state_save();
	struct gq_object object;

	if (dl_iterate_phdr(object_match, &(struct search){ address, &object })) {
		relocations_rebind(&object, DT_RELA, DT_RELASZ);
		relocations_rebind(&object, DT_JMPREL, DT_PLTRELSZ);
	}
	gq_thread_state_restore(saved);
}
