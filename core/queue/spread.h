/* SPDX-License-Identifier: MIT */
/*
 * Choosing the GPUs for a program that has named none and has given no size, and their order. Most
 * programs use only their *first* GPU, which is cuda:0. Some open all that they are shown.
 *
 * A program that was placed a moment ago is *starting*: it holds little yet, and may grow. We
 * expect it to grow as large as the largest placed program, so equal programs are dealt out evenly
 * whenever they grow. That guess may be far too high, so a newcomer is always expected to get an
 * equal share of what is free or held by starting programs.
 *
 * The guess may also be too low, which would overfill the GPUs that have most room. So while some
 * program is too young to have shown its size, the equal share alone counts. Dealing by that fills
 * any GPUs with equal programs of any size.
 */
#pragma once

#include "core/types/visible.h"

/* Free memory, and the starting programs that will take of it. */
struct gq_spread_room {
	uint64_t free;
	unsigned int starting;
	uint64_t starting_held; /* what they hold already */
};

struct gq_spread_gpu {
	uint64_t capacity;
	struct gq_spread_room all; /* of the GPU */
	struct gq_spread_room own; /* under the user's limits, with the user's own programs */
	unsigned int promised;     /* to how many users it is kept; see struct gq_spread */
	unsigned int users;        /* how many users have been placed on it */
};

struct gq_spread {
	gq_gpu_mask usable;  /* the GPUs to choose from */
	gq_gpu_mask avoided; /* these are chosen only if no others remain */
	gq_gpu_mask owned;   /* the user's own, which win among GPUs of equal room */

	/*
	 * The user may be on @limit GPUs, and is on those of @on. Their starting programs have also
	 * been shown the GPUs of @kept, and would be refused there if the user went to others. So
	 * we leave these only if the new program would not fit.
	 */
	uint64_t limit;
	gq_gpu_mask on, kept;

	uint64_t grown;    /* gq_spread_grown() of the smallest GPU */
	bool size_unknown; /* a program that has just been placed has allocated nothing yet */

	/* The least and the most that a placed program that has grown holds on a GPU, or 0. */
	uint64_t smallest, largest;

	struct gq_spread_gpu gpus[GQ_GPUS_MAX]; /* by index */
};

/* Returns the size from which a program on a GPU of @capacity bytes counts as having grown. */
static inline uint64_t gq_spread_grown(uint64_t capacity)
{
	return capacity / 8;
}

/* Returns the GPUs for one more program of the user, best first. There may be none. */
struct gq_gpu_order gq_spread_choose(const struct gq_spread *spread);
