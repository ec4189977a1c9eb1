/* SPDX-License-Identifier: MIT */
/*
 * Sets of GPUs, in two forms.
 *
 * A struct gq_gpu_set is a list as people write it: "2,3", "1-7", UUIDs, "all" or "none". A
 * gq_gpu_mask has one bit for each of nvidia-smi's indices. To turn a set into a mask takes an
 * *inventory*, which says which UUID has which index on this machine.
 *
 * An *open range*, such as "2-", has the GPUs from that index on, however many a machine has. It
 * may have none.
 */
#pragma once

#include "core/types/uuid.h"
#include "core/util/text.h"

#define GQ_GPUS_MAX 128
#define GQ_SET_UUIDS_MAX 64

/* These buffer sizes fit the text of any mask, as "0,1,2,...", and of any set. */
#define GQ_MASK_TEXT_SIZE (4 * GQ_GPUS_MAX)
#define GQ_SET_TEXT_SIZE (GQ_MASK_TEXT_SIZE + GQ_SET_UUIDS_MAX * GQ_UUID_TEXT_SIZE)

typedef unsigned __int128 gq_gpu_mask;

/* A stored copy may lack the unused end of @uuids; see gq_gpu_set_size(). */
struct gq_gpu_set {
	gq_gpu_mask indices;
	bool all;
	bool open; /* the last run of @indices, which reaches the highest bit, is an open range */
	unsigned int uuid_count;
	struct gq_uuid uuids[GQ_SET_UUIDS_MAX];
};

/* A machine's GPUs, by index. */
struct gq_inventory {
	unsigned int count; /* 0 if they are not known */
	struct gq_uuid uuids[GQ_GPUS_MAX];
	uint64_t capacities[GQ_GPUS_MAX]; /* in bytes; 0 for a size that is not known */
};

static inline gq_gpu_mask gq_gpu_bit(int index)
{
	return (unsigned int)index < GQ_GPUS_MAX ? (gq_gpu_mask)1 << index : 0;
}

static inline unsigned int gq_gpu_mask_count(gq_gpu_mask mask)
{
	return __builtin_popcountll((uint64_t)mask) + __builtin_popcountll((uint64_t)(mask >> 64));
}

/*
 * Returns the GPUs that a user may use who is on the GPUs @in_use, and may be on @max at once. A
 * user who is on too many already, as after a change of the policy, may stay on all of them.
 */
static inline gq_gpu_mask gq_gpus_within_count(gq_gpu_mask in_use, uint64_t max)
{
	return gq_gpu_mask_count(in_use) < max ? ~(gq_gpu_mask)0 : in_use;
}

/* Returns the lowest index in @mask, which must not be empty. */
static inline int gq_gpu_mask_first(gq_gpu_mask mask)
{
	return (uint64_t)mask ? __builtin_ctzll((uint64_t)mask) :
				64 + __builtin_ctzll((uint64_t)(mask >> 64));
}

/* Loops over the indices in @mask, which is read once. In the body, "break" acts as "continue". */
#define gq_for_each_gpu(gpu, mask)                                                         \
	for (gq_gpu_mask gpu##_rest = (mask); gpu##_rest; gpu##_rest &= gpu##_rest - 1)    \
		for (int(gpu) = gq_gpu_mask_first(gpu##_rest), gpu##_once = 1; gpu##_once; \
		     gpu##_once = 0)

/* Returns how many bytes of @set are in use, and have to be copied. */
static inline size_t gq_gpu_set_size(const struct gq_gpu_set *set)
{
	return offsetof(struct gq_gpu_set, uuids) + set->uuid_count * sizeof(set->uuids[0]);
}

/* Returns 0, or -EINVAL with a message in @error. */
int gq_gpu_set_parse(const char *str, struct gq_gpu_set *set, struct gq_error *error);

void gq_gpu_set_print(const struct gq_gpu_set *set, struct gq_text *text);
void gq_gpu_set_unite(struct gq_gpu_set *set, const struct gq_gpu_set *other);

/* Whether @set has the GPU, by its @index or by its @uuid. @index may be -1. */
bool gq_gpu_set_has(const struct gq_gpu_set *set, int index, const struct gq_uuid *uuid);

/* Whether @set names particular GPUs, which a machine may lack. "all" and "none" do not. */
bool gq_gpu_set_names_any(const struct gq_gpu_set *set);

/*
 * Returns 0, or -ENODEV with a message if @set names a GPU that the machine is known to lack. An
 * open range is never at fault.
 */
int gq_gpu_set_check(const struct gq_gpu_set *set, const struct gq_inventory *inventory,
		     struct gq_error *error);

/*
 * Returns the mask of @set, which must not be "all". If @inventory is empty, the UUIDs in @set are
 * ignored.
 */
gq_gpu_mask gq_gpu_set_resolve(const struct gq_gpu_set *set, const struct gq_inventory *inventory);

/* Whether @a and @b have a GPU in common. */
bool gq_gpu_sets_overlap(const struct gq_gpu_set *a, const struct gq_gpu_set *b,
			 const struct gq_inventory *inventory);

/* Prints "0,1,2,5", as CUDA wants it, or "0-2,5" with @ranges. An empty mask prints nothing. */
void gq_gpu_mask_print(gq_gpu_mask mask, bool ranges, struct gq_text *text);
