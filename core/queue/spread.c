/* SPDX-License-Identifier: MIT */
#include "core/queue/spread.h"

#define RANK_SIZE 10

/* What a GPU is chosen by. The first figure that differs decides, and the higher one wins. */
struct rank {
	int64_t figures[RANK_SIZE];
};

typedef struct rank rank_fn(const struct gq_spread *spread, int gpu);

static bool has(gq_gpu_mask gpus, int gpu)
{
	return gpus & gq_gpu_bit(gpu);
}

/* Returns the size to which a starting program is expected to grow. */
static uint64_t size_expected(const struct gq_spread *spread)
{
	return max_u64(spread->largest, spread->grown);
}

/*
 * Returns what @room leaves for a newcomer once the starting programs have grown, and @more
 * programs of @more_size have come. That is never less than an equal share.
 */
static int64_t room_left(const struct gq_spread *spread, const struct gq_spread_room *room,
			 unsigned int more, uint64_t more_size)
{
	uint64_t unheld = min_u64(room->free, INT64_MAX / 2), whole = unheld + room->starting_held;
	uint64_t left = sub_floor(whole, size_expected(spread) * room->starting + more * more_size);
	uint64_t share = whole / (room->starting + more + 1);

	return (int64_t)min_u64(spread->size_unknown ? share : max_u64(left, share), unheld);
}

static int64_t gpu_room(const struct gq_spread *spread, int gpu)
{
	return room_left(spread, &spread->gpus[gpu].all, 0, 0);
}

/*
 * As gpu_room(), but each other user to whom @gpu is kept counts as one more small program. Their
 * next program is likely to come here, since they may go to few other GPUs.
 */
static int64_t gpu_spare(const struct gq_spread *spread, int gpu)
{
	const struct gq_spread_gpu *it = &spread->gpus[gpu];

	return room_left(spread, &it->all, it->promised - has(spread->kept, gpu),
			 min_u64(size_expected(spread), it->capacity / 4));
}

/* Lowers @room to what the user's limits leave on @gpu. */
static int64_t within_limits(const struct gq_spread *spread, int gpu, int64_t room)
{
	int64_t own = room_left(spread, &spread->gpus[gpu].own, 0, 0);

	return own < room ? own : room;
}

/* Whether a program of @size, or if that is 0 one that has just grown, would fit on @gpu. */
static bool program_fits(const struct gq_spread *spread, int gpu, uint64_t size)
{
	return within_limits(spread, gpu, gpu_room(spread, gpu)) >=
	       (int64_t)(size ?: spread->grown);
}

static struct rank rank_as_first(const struct gq_spread *spread, int gpu)
{
	return (struct rank){ {
		!has(spread->avoided, gpu),
		program_fits(spread, gpu, spread->smallest),
		has(gq_gpus_within_count(spread->on | spread->kept, spread->limit), gpu),
		program_fits(spread, gpu, spread->largest),
		within_limits(spread, gpu, gpu_spare(spread, gpu)),
		gpu_spare(spread, gpu),
		has(spread->owned, gpu),
		/* Going to a GPU that is kept uses up that promise, which keeps the GPUs even. */
		has(spread->kept, gpu),
		gpu_room(spread, gpu),
		-(int64_t)spread->gpus[gpu].users,
	} };
}

/* Of equal GPUs we take the one with less room, which leaves the other as somebody's first. */
static struct rank rank_as_further(const struct gq_spread *spread, int gpu)
{
	return (struct rank){ { has(spread->on, gpu), !has(spread->avoided, gpu),
				has(spread->kept, gpu), gpu_spare(spread, gpu),
				has(spread->owned, gpu), -gpu_room(spread, gpu) } };
}

static struct rank rank_by_room(const struct gq_spread *spread, int gpu)
{
	return (struct rank){ { !has(spread->avoided, gpu), gpu_room(spread, gpu) } };
}

static bool rank_is_above(const struct rank *a, const struct rank *b)
{
	for (int i = 0; i < RANK_SIZE; i++)
		if (a->figures[i] != b->figures[i])
			return a->figures[i] > b->figures[i];
	return false;
}

/* Returns the best of @gpus, which must not be empty. The lowest index wins a tie. */
static int best_of(const struct gq_spread *spread, gq_gpu_mask gpus, rank_fn *rank_of)
{
	int best = gq_gpu_mask_first(gpus);
	struct rank highest = rank_of(spread, best);

	gq_for_each_gpu(gpu, gpus) {
		struct rank rank = rank_of(spread, gpu);

		if (rank_is_above(&rank, &highest)) {
			highest = rank;
			best = gpu;
		}
	}
	return best;
}

/* Returns the GPUs that can join @chosen without taking the user beyond their count. */
static gq_gpu_mask candidates_of(const struct gq_spread *spread, gq_gpu_mask chosen)
{
	if (gq_gpu_mask_count(chosen) >= spread->limit)
		return 0;
	return spread->usable & ~chosen & gq_gpus_within_count(spread->on | chosen, spread->limit);
}

struct gq_gpu_order gq_spread_choose(const struct gq_spread *spread)
{
	gq_gpu_mask candidates = candidates_of(spread, 0), chosen;
	struct gq_gpu_order order = { 0 };
	int gpu;

	if (!candidates)
		return order;
	gpu = best_of(spread, candidates, rank_as_first);
	chosen = gq_gpu_bit(gpu);
	while ((candidates = candidates_of(spread, chosen)))
		chosen |= gq_gpu_bit(best_of(spread, candidates, rank_as_further));

	for (;;) {
		order.gpus[order.count++] = gpu;
		chosen &= ~gq_gpu_bit(gpu);
		if (!chosen)
			return order;
		gpu = best_of(spread, chosen, rank_by_room);
	}
}
