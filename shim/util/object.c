/* SPDX-License-Identifier: MIT */
#include "shim/util/object.h"

#include "core/util/macro.h"

const Elf64_Phdr *gq_segment_find(const struct dl_phdr_info *info, unsigned int type,
				  const void *address)
{
	for (int i = 0; i < info->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &info->dlpi_phdr[i];
		uintptr_t offset = (uintptr_t)address - info->dlpi_addr - segment->p_vaddr;

		if (segment->p_type == type && (!address || offset < segment->p_memsz))
			return segment;
	}
	return NULL;
}

bool gq_object_read(struct gq_object *object, const struct dl_phdr_info *info)
{
	const Elf64_Phdr *segment = gq_segment_find(info, PT_DYNAMIC, NULL);

	*object = (struct gq_object){ .info = { .dlpi_addr = info->dlpi_addr,
						.dlpi_name = info->dlpi_name,
						.dlpi_phdr = info->dlpi_phdr,
						.dlpi_phnum = info->dlpi_phnum } };
	if (!segment)
		return false;
	object->entries = gq_object_pointer(object, segment->p_vaddr);
	for (const Elf64_Dyn *entry = object->entries; entry->d_tag; entry++)
		if ((size_t)entry->d_tag < ARRAY_SIZE(object->dynamic))
			object->dynamic[entry->d_tag] = entry->d_un.d_val;
	return true;
}

/* The loader turns a table's offset into an address, unless the dynamic section is read-only. */
void *gq_object_table(const struct gq_object *object, int tag)
{
	void *address = (void *)object->dynamic[tag];

	if (!address || gq_segment_find(&object->info, PT_LOAD, address))
		return address;
	return gq_object_pointer(object, object->dynamic[tag]);
}
