/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/past.h"

#include <stdlib.h>
#include <string.h>

#include "core/users/lookup.h"

/* No sum can overflow below this, whatever a damaged file holds. */
#define BYTES_MAX (UINT64_C(1) << 46)

/* Memory is given back before any is taken, and a job books before its processes start. */
enum rank {
	RANK_FALL,
	RANK_BOOKING,
	RANK_GROWTH,
};

void *past_list_append(struct past *past, void *at, uint32_t *count, uint32_t *capacity,
		       size_t size)
{
	char *elements;

	memcpy(&elements, at, sizeof(elements));
	if (*count == *capacity) {
		uint32_t more = *capacity ? 2 * *capacity : 64;

		elements = more ? reallocarray(elements, more, size) : NULL;
		if (!elements) {
			past->out_of_memory = true;
			return NULL;
		}
		memcpy(at, &elements, sizeof(elements));
		*capacity = more;
	}
	return memset(elements + (*count)++ * size, 0, size);
}

uint32_t past_login(struct past *past, uint32_t uid)
{
	struct past_login *login;

	for (uint32_t i = 0; i < past->logins.count; i++)
		if (past->logins.at[i].uid == uid)
			return i;
	login = past_append(past, past->logins);
	if (!login)
		return 0;
	login->uid = uid;
	return past->logins.count - 1;
}

void past_add_card(struct past *past, int index, const char *uuid, uint64_t capacity, bool present)
{
	if (!gq_gpu_bit(index))
		return;
	past->cards[index] = (struct past_card){ .capacity = min_u64(capacity, BYTES_MAX) };
	gq_uuid_parse(uuid ?: "", &past->cards[index].uuid);
	if (present)
		past->present |= gq_gpu_bit(index);
	if (index >= past->gpu_count)
		past->gpu_count = index + 1;
}

void past_add_holding(struct past *past, const struct past_holding *holding)
{
	struct past_holding *added = past_append(past, past->holdings);

	if (added)
		*added = *holding;
	if (holding->gpu >= past->gpu_count)
		past->gpu_count = holding->gpu + 1;
}

static void change_add(struct past *past, int64_t at_ms, uint64_t old, uint64_t bytes)
{
	uint32_t holding = past->holdings.count - 1;
	bool books = past->holdings.at[holding].flags & GQ_HOLDING_BOOKING;
	struct past_change *change = past_append(past, past->changes);

	if (!change)
		return;
	*change = (struct past_change){ at_ms, bytes, holding, RANK_FALL };
	if (bytes > old)
		change->rank = books ? RANK_BOOKING : RANK_GROWTH;
}

/* Each step ends with a change to 0, which the next step replaces if that begins then. */
void past_add_step(struct past *past, int64_t from_ms, int64_t to_ms, uint64_t bytes)
{
	struct past_change *last =
		past->changes.count ? &past->changes.at[past->changes.count - 1] : NULL;
	uint64_t old = 0;

	if (past->out_of_memory || !bytes || to_ms <= past->since_ms || from_ms >= past->until_ms)
		return;
	if (last && last->holding == past->holdings.count - 1 && last->at_ms >= from_ms) {
		if (to_ms <= last->at_ms)
			return;
		from_ms = last->at_ms;
		old = last[-1].bytes;
		past->changes.count--;
	}
	if (to_ms <= from_ms)
		return;
	change_add(past, from_ms, old, min_u64(bytes, BYTES_MAX));
	change_add(past, to_ms, bytes, 0);
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int holding_compare(const void *left, const void *right, void *holdings)
{
	const struct past_holding *a = (struct past_holding *)holdings + *(const uint32_t *)left,
				  *b = (struct past_holding *)holdings + *(const uint32_t *)right;

	if (a->user != b->user)
		return COMPARE(a->user, b->user);
	if (a->run_number != b->run_number)
		return COMPARE(a->run_number, b->run_number);
	if (a->holder != b->holder)
		return COMPARE(a->holder, b->holder);
	return COMPARE(a, b);
}

static int change_compare(const void *left, const void *right)
{
	const struct past_change *a = left, *b = right;

	if (a->at_ms != b->at_ms)
		return COMPARE(a->at_ms, b->at_ms);
	if (a->rank != b->rank)
		return COMPARE(a->rank, b->rank);
	return COMPARE(a->holding, b->holding);
}

/* Sorts the holdings by user, run and holder. */
static void holdings_sort(struct past *past)
{
	uint32_t count = past->holdings.count;
	uint32_t *order = calloc(2 * (size_t)count + 1, sizeof(*order)), *places;
	struct past_holding *sorted = calloc(count + 1, sizeof(*sorted));

	if (!order || !sorted) {
		past->out_of_memory = true;
		free(order);
		free(sorted);
		return;
	}
	places = order + count;
	for (uint32_t i = 0; i < count; i++) {
		order[i] = i;
		past->holdings.at[i].user = past->logins.at[past->holdings.at[i].user].user;
	}
	qsort_r(order, count, sizeof(*order), holding_compare, past->holdings.at);
	for (uint32_t i = 0; i < count; i++) {
		sorted[i] = past->holdings.at[order[i]];
		places[order[i]] = i;
	}
	for (uint32_t i = 0; i < past->changes.count; i++)
		past->changes.at[i].holding = places[past->changes.at[i].holding];
	free(past->holdings.at);
	past->holdings.at = sorted;
	past->holdings.capacity = count;
	free(order);
}

/* Returns the slot that @run has on the GPU of @holding, which is added if it is new. */
static uint32_t slot_find(struct past *past, struct past_run *run,
			  const struct past_holding *holding)
{
	struct past_slot *slot;

	for (uint32_t i = run->first_slot; i != PAST_NONE; i = past->slots.at[i].next)
		if (past->slots.at[i].gpu == holding->gpu)
			return i;
	slot = past_append(past, past->slots);
	if (!slot)
		return 0;
	*slot = (struct past_slot){ .next = run->first_slot,
				    .gpu = holding->gpu,
				    .device = holding->device };
	return run->first_slot = past->slots.count - 1;
}

/* Adds the holding number @index to the last run. A run can move only if all of it can. */
static void run_add_holding(struct past *past, uint32_t index)
{
	struct past_run *run = &past->runs.at[past->runs.count - 1];
	struct past_holding *holding = &past->holdings.at[index];

	if (index == run->first_holding || holding->holder != holding[-1].holder)
		past->process_count++;
	holding->process = past->process_count - 1;
	holding->run = past->runs.count - 1;
	holding->slot = slot_find(past, run, holding);
	run->flags |= holding->flags;
	/* A daemon that takes a job over does not know what the job had asked for. */
	if (holding->flags & GQ_HOLDING_JOB && index != run->first_holding)
		run->choices |= (gq_gpu_mask)(__int128)holding->choices;
	else if (holding->gpu != PAST_NO_GPU)
		run->choices &= (gq_gpu_mask)(__int128)holding->choices;
	if (holding->flags & GQ_HOLDING_WORK && !past->out_of_memory)
		past->slots.at[holding->slot].works = true;
}

static void runs_gather(struct past *past)
{
	for (uint32_t i = 0; i < past->holdings.count && !past->out_of_memory; i++) {
		const struct past_holding *holding = &past->holdings.at[i];

		if (!i || holding->user != holding[-1].user ||
		    holding->run_number != holding[-1].run_number) {
			struct past_run *run = past_append(past, past->runs);

			if (!run)
				return;
			*run = (struct past_run){ holding->user, i, PAST_NONE,
						  .choices = ~(gq_gpu_mask)0 };
		}
		run_add_holding(past, i);
	}
}

/* What each holding, slot, run and user has at one moment. */
struct levels {
	uint64_t *holdings, *runs, *users, *users_held;
	struct slot_level *slots;
};

static void peaks_see_change(struct past *past, const struct levels *levels,
			     struct past_change *change)
{
	const struct past_holding *holding = &past->holdings.at[change->holding];
	struct slot_level *level = &levels->slots[holding->slot];
	struct past_slot *slot = &past->slots.at[holding->slot];
	struct past_run *run = &past->runs.at[holding->run];
	uint64_t old = slot_level_charge(*level), old_held = level->held, new;

	/* A job that takes whole GPUs would have made do with what the limits leave. */
	if (holding->flags & GQ_HOLDING_BOOKING && run->flags & GQ_HOLDING_WHOLE)
		change->bytes = 0;
	slot_level_change(level, holding->flags, levels->holdings[change->holding], change->bytes);
	levels->holdings[change->holding] = change->bytes;
	new = slot_level_charge(*level);
	if (!(holding->flags & PAST_APART)) {
		levels->users[run->user] += new - old;
		levels->users_held[run->user] += level->held - old_held;
	}
	if (holding->gpu != PAST_NO_GPU || !(run->flags & PAST_APART))
		levels->runs[holding->run] += new - old;

	run->change_count++;
	slot->peak = max_u64(slot->peak, new);
	run->peak = max_u64(run->peak, levels->runs[holding->run]);
	if (new > old && !(holding->flags & PAST_APART))
		run->user_peak = max_u64(run->user_peak, levels->users[run->user]);
	run->user_peak = max_u64(run->user_peak, run->peak);
	if (level->held > old_held)
		run->use = max_u64(run->use, holding->flags & PAST_APART ?
						     run->peak :
						     levels->users_held[run->user]);
}

static void peaks_find(struct past *past)
{
	struct levels levels = {
		calloc(past->holdings.count + 1, sizeof(uint64_t)),
		calloc(past->runs.count + 1, sizeof(uint64_t)),
		calloc(past->users.count + 1, sizeof(uint64_t)),
		calloc(past->users.count + 1, sizeof(uint64_t)),
		calloc(past->slots.count + 1, sizeof(struct slot_level)),
	};

	past->out_of_memory |= !levels.holdings || !levels.runs || !levels.users ||
			       !levels.users_held || !levels.slots;
	for (uint32_t i = 0; i < past->changes.count && !past->out_of_memory; i++)
		peaks_see_change(past, &levels, &past->changes.at[i]);
	free(levels.holdings);
	free(levels.runs);
	free(levels.users);
	free(levels.users_held);
	free(levels.slots);
}

void past_link(struct past *past)
{
	if (!past->out_of_memory)
		holdings_sort(past);
	runs_gather(past);
	if (past->out_of_memory || !past->changes.count)
		return;
	qsort(past->changes.at, past->changes.count, sizeof(*past->changes.at), change_compare);
	peaks_find(past);
}

void past_release(struct past *past)
{
	for (uint32_t i = 0; i < past->users.count; i++)
		gq_identity_release(&past->users.at[i].identity);
	free(past->logins.at);
	free(past->users.at);
	free(past->runs.at);
	free(past->slots.at);
	free(past->holdings.at);
	free(past->changes.at);
}
