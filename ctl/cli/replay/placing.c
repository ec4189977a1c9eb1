/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/placing.h"

#define RANK_SIZE 5

/* The choice of GPUs for one run. */
struct choice {
	const struct past *past;
	const struct user_rules *user;
	const struct past_run *run;
	struct loads loads;
	gq_gpu_mask on;    /* the GPUs that its user is on */
	gq_gpu_mask taken; /* by its earlier slots */
};

/* What a GPU is chosen by. The first figure that differs decides, and the higher one wins. */
struct rank {
	uint64_t figures[RANK_SIZE];
};

bool placing_can_ever_fit(const struct past *past, const struct user_rules *user, int gpu,
			  uint64_t bytes)
{
	for (size_t i = 0; i < user->pool_count; i++)
		if (bytes > user->pools[i]->gauges[GAUGE_ON(gpu)].max)
			return false;
	return !(user->barred & gq_gpu_bit(gpu)) && bytes <= user->memory[GAUGE_ON(gpu)].max &&
	       bytes <= (past->cards[gpu].capacity ?: GQ_UNLIMITED);
}

/* Returns the room on @gpu if everybody has @all there, of which the user has @own. */
static uint64_t room_on(const struct choice *choice, int gpu, uint64_t all, uint64_t own)
{
	const struct user_rules *user = choice->user;
	uint64_t room = min_u64(sub_floor(choice->past->cards[gpu].capacity, all),
				sub_floor(user->memory[GAUGE_ON(gpu)].max, own));

	for (size_t i = 0; i < user->pool_count; i++) {
		const struct gauge *pool = &user->pools[i]->gauges[GAUGE_ON(gpu)];

		room = min_u64(room, sub_floor(pool->max, pool->level));
	}
	return room;
}

/* Where the daemon chose the GPU at the time, we keep to its choice if that still fits. */
static struct rank rank_of(const struct choice *choice, const struct past_slot *slot, int gpu)
{
	struct gpu_load all = choice->loads.machine[gpu], own = choice->loads.user[gpu];
	bool was_chosen =
		gpu == slot->gpu && choice->run->flags & (GQ_HOLDING_JOB | GQ_HOLDING_SPREAD);
	uint64_t room = room_on(choice, gpu, all.expected, own.expected);

	return (struct rank){ {
		placing_can_ever_fit(choice->past, choice->user, gpu, slot->peak),
		slot->peak <= (was_chosen ? room_on(choice, gpu, all.level, own.level) : room),
		was_chosen,
		room,
		sub_floor(choice->past->cards[gpu].capacity, all.expected),
	} };
}

static bool rank_is_above(const struct rank *a, const struct rank *b)
{
	for (int i = 0; i < RANK_SIZE; i++)
		if (a->figures[i] != b->figures[i])
			return a->figures[i] > b->figures[i];
	return false;
}

/* Returns the best GPU for @slot, or the one that it had if none is left. */
static int best_for(const struct choice *choice, const struct past_slot *slot)
{
	const struct user_rules *user = choice->user;
	gq_gpu_mask candidates = user->usable & choice->run->choices;
	struct rank highest = { 0 };
	int best = -1;

	/* A job can have borrowed a GPU that plain programs are not shown. */
	if (choice->run->flags & GQ_HOLDING_JOB)
		candidates |= gq_gpu_bit(slot->gpu) & ~user->barred;
	candidates &= ~choice->taken;
	if (candidates & gq_gpus_within_count(choice->on | choice->taken, user->count->max))
		candidates &= gq_gpus_within_count(choice->on | choice->taken, user->count->max);
	gq_for_each_gpu(gpu, candidates) {
		struct rank rank = rank_of(choice, slot, gpu);

		if (best < 0 || rank_is_above(&rank, &highest)) {
			highest = rank;
			best = gpu;
		}
	}
	return best < 0 ? slot->gpu : best;
}

/* Returns the GPU number @n of @gpus, which has more than @n. */
static int nth_of(gq_gpu_mask gpus, int n)
{
	while (n--)
		gpus &= gpus - 1;
	return gq_gpu_mask_first(gpus);
}

static struct slot_place place_of(const struct choice *choice, const struct past_slot *slot)
{
	const struct user_rules *user = choice->user;
	unsigned int flags = choice->run->flags;
	uint64_t shown = gq_gpu_mask_count(user->usable);

	if (slot->gpu == PAST_NO_GPU || !slot->works || !choice->run->choices)
		return (struct slot_place){ .gpu = slot->gpu };
	if (flags & GQ_HOLDING_JOB)
		return (struct slot_place){ .gpu = best_for(choice, slot) };
	/* No GPU is hidden from a program that would be left with none. */
	if (!shown || user->mode == GQ_MODE_OFF)
		return (struct slot_place){ .gpu = slot->gpu };
	/* CUDA has an order of its own, which holds if we neither did nor would impose one. */
	if (!user->spreads && !user->is_pinned && user->usable == choice->past->present &&
	    !(flags & (GQ_HOLDING_SPREAD | GQ_HOLDING_PINNED)))
		return (struct slot_place){ .gpu = slot->gpu };

	if (user->spreads)
		shown = min_u64(shown, user->count->max);
	if ((uint64_t)slot->device >= shown)
		return (struct slot_place){ .gpu = slot->gpu, .unshown = true };
	return (struct slot_place){ .gpu = user->spreads ? best_for(choice, slot) :
							   nth_of(user->usable, slot->device) };
}

void placing_choose(const struct rules *rules, const struct past_run *run, struct loads loads,
		    struct slot_place *places)
{
	const struct past *past = rules->past;
	struct choice choice = { past, &rules->users[run->user], run, loads, .on = 0 };

	for (int gpu = 0; gpu < past->gpu_count; gpu++)
		if (loads.user[gpu].expected)
			choice.on |= gq_gpu_bit(gpu);
	for (uint32_t i = run->first_slot; i != PAST_NONE; i = past->slots.at[i].next) {
		places[i] = place_of(&choice, &past->slots.at[i]);
		choice.taken |= gq_gpu_bit(places[i].gpu);
	}
}
