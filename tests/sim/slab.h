/* SPDX-License-Identifier: MIT */
/*
 * Fixed arrays of objects whose addresses serve as handles. The object put back last is handed out
 * next, which is the worst case for anybody who keeps a table of handles. Needs the driver's lock.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Every object starts with this. */
struct object {
	bool live;
	struct object *next_free;
};

struct slab {
	char *base;
	size_t size, capacity, used;
	struct object *free_list;
};

#define SLAB(name, type, count)                                     \
	static type name##_storage[count];                          \
	static struct slab name = { .base = (char *)name##_storage, \
				    .size = sizeof(type),           \
				    .capacity = count }

/* The body may put the object back. */
#define slab_for_each(type, item, slab) \
	for (type *item = slab_next(slab, NULL); item; item = slab_next(slab, item))

/* A zeroed object, or NULL. */
void *slab_get(struct slab *slab);
void slab_put(struct slab *slab, void *item);
bool slab_has(const struct slab *slab, const void *item);
void *slab_next(const struct slab *slab, const void *item);
