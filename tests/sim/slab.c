/* SPDX-License-Identifier: MIT */
/* Handing out, checking and walking the objects of a slab. */
#include "slab.h"

#include <stdint.h>
#include <string.h>

void *slab_get(struct slab *slab)
{
	struct object *object = slab->free_list;

	if (object)
		slab->free_list = object->next_free;
	else if (slab->used < slab->capacity)
		object = (struct object *)(slab->base + slab->used++ * slab->size);
	else
		return NULL;
	memset(object, 0, slab->size);
	object->live = true;
	return object;
}

void slab_put(struct slab *slab, void *item)
{
	struct object *object = item;

	*object = (struct object){ .next_free = slab->free_list };
	slab->free_list = object;
}

bool slab_has(const struct slab *slab, const void *item)
{
	uintptr_t offset = (uintptr_t)item - (uintptr_t)slab->base;

	return item && offset < slab->used * slab->size && !(offset % slab->size) &&
	       ((const struct object *)item)->live;
}

void *slab_next(const struct slab *slab, const void *item)
{
	size_t offset = item ? (const char *)item - slab->base + slab->size : 0;

	for (; offset < slab->used * slab->size; offset += slab->size)
		if (((struct object *)(slab->base + offset))->live)
			return slab->base + offset;
	return NULL;
}
