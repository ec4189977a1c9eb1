/* SPDX-License-Identifier: MIT */
#include "core/queue/spread.h"

#define RANK_SIZE 8

/* What a GPU is chosen by. The first figure that differs decides, and the higher one wins. */
struct rank {
	int64_t figures[RANK_SIZE];
};

typedef struct rank rank_fn(const struct gq_spread *spread, int gpu);

static bool has(gq_gpu_mask gpus, int gpu)
{
	return gpus & gq_gpu_bit(gpu);
}

/* Returns the size to which a starting program on @gpu is expected to grow. */
static uint64_t size_expected(const struct gq_spread *spread, int gpu)
{
	return max_u64(spread->largest, gq_spread_grown(spread->gpus[gpu].capacity));
}

/* Returns what @room leaves for a newcomer once the starting programs have grown to @size. */
static int64_t room_left(const struct gq_spread_room *room, uint64_t size)
{
	uint64_t owed = sub_floor(mul_ceil(size, room->starting), room->starting_held);

	return (int64_t)min_u64(
		max_u64(sub_floor(room->free, owed), room->free / (room->starting + 1)), INT64_MAX);
}

static int64_t gpu_room(const struct gq_spread *spread, int gpu)
{
	return room_left(&spread->gpus[gpu].all, size_expected(spread, gpu));
}

/*
 * As gpu_room(), but each user to whom @gpu is kept counts as one more small program. Their next
 * program is likely to come here, since they may go to few other GPUs.
 */
static int64_t gpu_spare(const struct gq_spread *spread, int gpu)
{
	const struct gq_spread_gpu *it = &spread->gpus[gpu];
	uint64_t size = min_u64(size_expected(spread, gpu), it->capacity / 4);

	return gpu_room(spread, gpu) - (int64_t)((it->promised - has(spread->kept, gpu)) * size);
}

/* Lowers @room to what the user's limits leave on @gpu. */
static int64_t within_limits(const struct gq_spread *spread, int gpu, int64_t room)
{
	int64_t own = room_left(&spread->gpus[gpu].own, size_expected(spread, gpu));

	return own < room ? own : room;
}

static bool program_fits(const struct gq_spread *spread, int gpu)
{
	uint64_t size = spread->smallest ?: gq_spread_grown(spread->gpus[gpu].capacity);

	return within_limits(spread, gpu, gpu_room(spread, gpu)) >= (int64_t)size;
}

static struct rank rank_as_first(const struct gq_spread *spread, int gpu)
{
	gq_gpu_mask within = gq_gpus_within_count(spread->on | spread->kept, spread->limit);

	return (struct rank){
		{ !has(spread->avoided, gpu), program_fits(spread, gpu), has(within, gpu),
		  within_limits(spread, gpu, gpu_spare(spread, gpu)), gpu_spare(spread, gpu),
		  has(spread->kept, gpu), gpu_room(spread, gpu), -(int64_t)spread->gpus[gpu].users }
	};
}

/* Of equal GPUs we take the one with less room, which leaves the other as somebody's first. */
static struct rank rank_as_further(const struct gq_spread *spread, int gpu)
{
	return (struct rank){ { has(spread->on, gpu), !has(spread->avoided, gpu),
				has(spread->kept, gpu), gpu_spare(spread, gpu),
				-gpu_room(spread, gpu) } };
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
