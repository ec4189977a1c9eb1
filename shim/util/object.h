/* SPDX-License-Identifier: MIT */
/* Reading an *object*, which is a program or a library, as the loader has mapped it. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

struct gq_object {
	struct dl_phdr_info info;
	const Elf64_Dyn *entries;         /* its dynamic section */
	uintptr_t dynamic[DT_JMPREL + 1]; /* the last value of each tag there, or 0 */
};

/* Fills @object from what dl_iterate_phdr() gives. Returns whether it has a dynamic section. */
bool gq_object_read(struct gq_object *object, const struct dl_phdr_info *info);

/* Returns the segment of @type that contains @address, or with NULL the first of @type, or NULL. */
const Elf64_Phdr *gq_segment_find(const struct dl_phdr_info *info, unsigned int type,
				  const void *address);

/* Returns the table that the dynamic section has under @tag, or NULL. */
void *gq_object_table(const struct gq_object *object, int tag);

static inline void *gq_object_pointer(const struct gq_object *object, uintptr_t offset)
{
	return (void *)(object->info.dlpi_addr + offset);
}
