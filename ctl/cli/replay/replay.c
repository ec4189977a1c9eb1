/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/replay.h"

#include <errno.h>
#include <stdlib.h>

#include "ctl/cli/replay/placing.h"

struct run_state {
	uint32_t changes_seen;
	bool stopped; /* it has failed or has had to wait, so the rest of it is left out */
};

struct replay {
	struct rules *rules;
	const struct past *past;
	bool enforces;
	int64_t now_ms; /* within the period */
	struct gauge
		*refuser; /* the first gauge that the present change has taken over its limit */

	/* These are indexed as the lists of the past are. */
	uint64_t *holdings, *processes;
	struct slot_level *slots;
	struct slot_place *places;
	struct run_state *runs;

	struct gpu_load *user_loads; /* for each user and GPU */
	struct gpu_load loads[GQ_GPUS_MAX];
	uint32_t moved[GQ_GPUS_MAX]; /* how many slots are on a GPU on which they were not */
};

/* Notes that something which @gauge limits goes from @old to @new. */
static void gauge_see(struct replay *replay, struct gauge *gauge, uint64_t old, uint64_t new)
{
	bool was_over = old > gauge->max, is_over = new > gauge->max;

	if (is_over && new > old && !replay->refuser)
		replay->refuser = gauge;
	if (replay->enforces)
		return;
	gauge->peak = max_u64(gauge->peak, new);
	if (is_over && !was_over && !gauge->over++)
		gauge->over_at = replay->now_ms;
	if (was_over && !is_over && !--gauge->over)
		gauge->over_ms += replay->now_ms - gauge->over_at;
}

/* Changes the sum that @gauge limits by @delta, which wraps round for a fall. */
static void gauge_add(struct replay *replay, struct gauge *gauge, uint64_t delta)
{
	gauge_see(replay, gauge, gauge->level, gauge->level + delta);
	gauge->level += delta;
}

static void quota_add(struct replay *replay, struct gauge *gauges,
		      const struct past_holding *holding, uint64_t delta)
{
	const struct past_run *run = &replay->past->runs.at[holding->run];
	int gpu = replay->places[holding->slot].gpu;

	if (!(holding->flags & PAST_APART)) {
		gauge_add(replay, gauges, delta);
	} else if ((int64_t)delta > 0) {
		/* All that we know of the total here is that it had the run's peak in it. */
		gauge_see(replay, gauges, 0, run->peak);
		gauge_see(replay, gauges, run->peak, 0);
	}
	if (gpu != PAST_NO_GPU)
		gauge_add(replay, &gauges[GAUGE_ON(gpu)], delta);
}

static struct gpu_load *user_loads(const struct replay *replay, uint32_t user)
{
	return &replay->user_loads[(size_t)user * replay->past->gpu_count];
}

/* Changes what @holding's slot is charged by @delta. The limits come in the daemon's order. */
static void slot_add(struct replay *replay, const struct past_holding *holding, uint64_t delta)
{
	struct user_rules *user = &replay->rules->users[holding->user];
	int gpu = replay->places[holding->slot].gpu;

	if (gpu != PAST_NO_GPU && replay->past->slots.at[holding->slot].works) {
		struct gauge *access = &user->access[gpu];
		bool was_on = access->level;

		gauge_add(replay, access, delta);
		if (was_on != !!access->level)
			gauge_add(replay, user->count, was_on ? (uint64_t)-1 : 1);
	}
	quota_add(replay, user->memory, holding, delta);
	for (size_t i = 0; i < user->pool_count; i++)
		quota_add(replay, user->pools[i]->gauges, holding, delta);
	if (gpu != PAST_NO_GPU) {
		replay->loads[gpu].level += delta;
		user_loads(replay, holding->user)[gpu].level += delta;
	}
}

/* Gives the holding number @index the level @bytes. Returns whether its slot is charged more. */
static bool holding_set(struct replay *replay, uint32_t index, uint64_t bytes)
{
	const struct past_holding *holding = &replay->past->holdings.at[index];
	struct gauge *process_gauges = replay->rules->users[holding->user].process;
	struct slot_level *level = &replay->slots[holding->slot];
	uint64_t old = replay->holdings[index], *total = &replay->processes[holding->process];
	uint64_t old_charge = slot_level_charge(*level);

	replay->holdings[index] = bytes;
	slot_level_change(level, holding->flags, old, bytes);
	if (slot_level_charge(*level) != old_charge)
		slot_add(replay, holding, slot_level_charge(*level) - old_charge);
	if (!(holding->flags & (GQ_HOLDING_BOOKING | PAST_SUMMED))) {
		gauge_see(replay, process_gauges, *total, *total + bytes - old);
		gauge_see(replay, &process_gauges[GAUGE_ON(replay->places[holding->slot].gpu)], old,
			  bytes);
		*total += bytes - old;
	}
	return slot_level_charge(*level) > old_charge;
}

/* Adds the peaks of @run to what is expected on its GPUs if @sign is 1, or takes them off. */
static void run_expect(struct replay *replay, const struct past_run *run, int sign)
{
	const struct past_slot *slots = replay->past->slots.at;

	for (uint32_t i = run->first_slot; i != PAST_NONE; i = slots[i].next) {
		int gpu = replay->places[i].gpu;

		if (gpu == PAST_NO_GPU || !slots[i].works)
			continue;
		replay->loads[gpu].expected += sign * slots[i].peak;
		user_loads(replay, run->user)[gpu].expected += sign * slots[i].peak;
		if (gpu != slots[i].gpu)
			replay->moved[gpu] += sign;
	}
}

static void run_begin(struct replay *replay, const struct past_run *run)
{
	placing_choose(replay->rules, run,
		       (struct loads){ replay->loads, user_loads(replay, run->user) },
		       replay->places);
	run_expect(replay, run, 1);
	replay->rules->users[run->user].runs += replay->enforces && past_run_counts(run);
}

static void run_stop(struct replay *replay, uint32_t index)
{
	const struct past *past = replay->past;

	for (uint32_t i = past->runs.at[index].first_holding;
	     i < past->holdings.count && past->holdings.at[i].run == index; i++)
		holding_set(replay, i, 0);
	run_expect(replay, &past->runs.at[index], -1);
	replay->runs[index].stopped = true;
}

/* Whether @run would fit if nobody else had anything, which is when the queue lets a job wait. */
static bool run_can_ever_fit(const struct replay *replay, const struct past_run *run)
{
	const struct user_rules *user = &replay->rules->users[run->user];
	const struct past_slot *slots = replay->past->slots.at;
	uint64_t count = 0;

	for (size_t i = 0; i < user->pool_count; i++)
		if (run->peak > user->pools[i]->gauges->max)
			return false;
	for (uint32_t i = run->first_slot; i != PAST_NONE; i = slots[i].next, count++)
		if (!placing_can_ever_fit(replay->past, user, replay->places[i].gpu, slots[i].peak))
			return false;
	return run->peak <= user->memory->max && count <= user->count->max;
}

/* What really ran together has fitted its card, so a card can be too small only after a move. */
static bool card_is_overfull(const struct replay *replay, int gpu)
{
	return gpu != PAST_NO_GPU && replay->moved[gpu] && replay->past->cards[gpu].capacity &&
	       replay->loads[gpu].level > replay->past->cards[gpu].capacity;
}

/* Stops the run of @holding, which has just grown, if that would have been refused. */
static void growth_judge(struct replay *replay, const struct past_holding *holding, bool charged)
{
	const struct past_run *run = &replay->past->runs.at[holding->run];
	struct user_rules *user = &replay->rules->users[run->user];
	struct slot_place place = replay->places[holding->slot];
	bool overfull = charged && card_is_overfull(replay, place.gpu);

	/* The memory of an exempt user counts in their pools, and no pool refuses it. */
	if (replay->refuser && user->mode == GQ_MODE_OFF && replay->refuser->key != GQ_KEY_CLOSED)
		replay->refuser = NULL;
	if (!replay->refuser && !place.unshown && !overfull)
		return;
	if (holding->flags & GQ_HOLDING_BOOKING && run->flags & GQ_HOLDING_WAITS &&
	    run_can_ever_fit(replay, run)) {
		user->waiting_runs++;
	} else {
		user->failed_runs++;
		if (replay->refuser)
			replay->refuser->failed_runs++;
		else if (place.unshown)
			user->unshown_runs++;
		else
			user->crowded_runs++;
	}
	run_stop(replay, holding->run);
}

static void change_replay(struct replay *replay, const struct past_change *change)
{
	const struct past *past = replay->past;
	const struct past_holding *holding = &past->holdings.at[change->holding];
	const struct past_run *run = &past->runs.at[holding->run];
	struct run_state *state = &replay->runs[holding->run];
	bool grows = change->bytes > replay->holdings[change->holding], charged;

	if (state->stopped)
		return;
	if (!state->changes_seen++)
		run_begin(replay, run);
	replay->now_ms = change->at_ms < past->since_ms ?
				 past->since_ms :
				 (int64_t)min_u64(change->at_ms, past->until_ms);
	replay->refuser = NULL;
	charged = holding_set(replay, change->holding, change->bytes);
	if (replay->enforces && grows && past->slots.at[holding->slot].works)
		growth_judge(replay, holding, charged);
	if (!state->stopped && state->changes_seen == run->change_count)
		run_expect(replay, run, -1);
}

static int replay_run(struct rules *rules, bool enforces)
{
	const struct past *past = rules->past;
	struct replay replay = {
		rules,
		past,
		enforces,
		.holdings = calloc(past->holdings.count + 1, sizeof(*replay.holdings)),
		.processes = calloc(past->process_count + 1, sizeof(*replay.processes)),
		.slots = calloc(past->slots.count + 1, sizeof(*replay.slots)),
		.places = calloc(past->slots.count + 1, sizeof(*replay.places)),
		.runs = calloc(past->runs.count + 1, sizeof(*replay.runs)),
		.user_loads = calloc((size_t)past->users.count * past->gpu_count + 1,
				     sizeof(*replay.user_loads)),
	};
	bool ready = replay.holdings && replay.processes && replay.slots && replay.places &&
		     replay.runs && replay.user_loads;

	for (uint32_t i = 0; ready && i < past->changes.count; i++)
		change_replay(&replay, &past->changes.at[i]);
	free(replay.holdings);
	free(replay.processes);
	free(replay.slots);
	free(replay.places);
	free(replay.runs);
	free(replay.user_loads);
	return ready ? 0 : -ENOMEM;
}

int replay_measure(struct rules *rules)
{
	return replay_run(rules, false);
}

int replay_enforce(struct rules *rules)
{
	return replay_run(rules, true);
}
