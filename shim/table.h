/* SPDX-License-Identifier: MIT */
/*
 * Live allocations by address: open addressing with linear probing, at most half full. Removal
 * closes the gap, so there are no tombstones and no operation slows down with age or size.
 *
 * A place is reserved before the driver is called, so that recording its answer cannot fail.
 * The caller does the locking.
 */
#pragma once

#include <stdbool.h>

#include "core/macro.h"

struct gq_allocation {
	uint64_t address; /* 0 marks an empty place */
	uint64_t bytes;
	void *context;
	uint64_t serial : 56; /* the order of allocation */
	uint64_t device : 8;
};

struct gq_table {
	struct gq_allocation *places;
	size_t size;     /* 0 or a power of two */
	size_t reserved; /* places promised, in use or not */
};

/* Returns 0 or -ENOMEM. */
int gq_table_grow(struct gq_table *table);

static inline int gq_table_reserve(struct gq_table *table)
{
	int ret = unlikely(table->reserved == table->size / 2) ? gq_table_grow(table) : 0;

	table->reserved += !ret;
	return ret;
}

static inline void gq_table_unreserve(struct gq_table *table)
{
	table->reserved--;
}

static inline size_t gq_table_home(const struct gq_table *table, uint64_t address)
{
	/* Addresses come in regular steps, which one multiplication alone can turn into runs. */
	uint64_t hash = address * UINT64_C(0x9e3779b97f4a7c15);

	hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return hash >> 32 & (table->size - 1);
}

/* The place that holds @address, or the empty one where it belongs. The table has a size. */
static inline struct gq_allocation *gq_table_place(const struct gq_table *table, uint64_t address)
{
	size_t at = gq_table_home(table, address);

	while (table->places[at].address && table->places[at].address != address)
		at = (at + 1) & (table->size - 1);
	return &table->places[at];
}

/* Empties @place and keeps its reservation. Another entry may move into it. */
void gq_table_remove(struct gq_table *table, struct gq_allocation *place);
