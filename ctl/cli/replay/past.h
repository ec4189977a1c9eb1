/* SPDX-License-Identifier: MIT */
/*
 * The *past* is one period of the history in memory, as a list of changes in the order of time.
 * core/site/holding_row.h defines runs and holdings. A *slot* is all that one run has on one GPU.
 * The structs refer to each other by their indices in the lists of struct past.
 *
 * past_read.c fills the lists from the history, and past.c links them up.
 */
#pragma once

#include <jansson.h>

#include "core/policy/identity.h"
#include "core/policy/policy.h"
#include "core/site/holding_row.h"

#define PAST_NONE UINT32_MAX
#define PAST_NO_GPU (-1)

/* Further flags, for the time of which the history has no holdings; see past_older.h. */
enum past_flags {
	PAST_OLDER = 1 << 16,
	PAST_SUMMED = 1 << 17, /* it may be the memory of several processes */
	PAST_APART = 1 << 18,  /* it is left out of its user's total, which is given apart */
};

#define PAST_LIST(type)                   \
	struct {                          \
		type *at;                 \
		uint32_t count, capacity; \
	}

struct past_card {
	struct gq_uuid uuid;
	uint64_t capacity; /* 0 if it is not known */
};

/* A person. The policy's aliases may make several uids of the history one person. */
struct past_user {
	struct gq_identity identity;
	char name[GQ_NAME_SIZE];
};

struct past_login {
	uint32_t uid, user;
	char name[GQ_NAME_SIZE]; /* the last that the history knows, or "" */
};

struct past_run {
	uint32_t user, first_holding, first_slot;
	uint32_t change_count;
	unsigned int flags; /* those of all its holdings */
	gq_gpu_mask choices;
	uint64_t peak;      /* the most that it held or booked */
	uint64_t user_peak; /* the most that its user held or booked, when the run grew */
	uint64_t use;       /* the same, without bookings */
};

struct past_slot {
	uint32_t next; /* of the same run */
	int gpu, device;
	bool works; /* it is no desktop's */
	uint64_t peak;
};

struct past_holding {
	int64_t run_number, holder, choices;
	uint32_t user, run, slot, process;
	int16_t gpu, device;
	unsigned int flags;
};

/* From @at_ms on, a holding has @bytes. */
struct past_change {
	int64_t at_ms;
	uint64_t bytes;
	uint32_t holding;
	uint32_t rank; /* among the changes of one moment */
};

struct past {
	/* The period. A change can be earlier than @since_ms, if its step lasts into the period. */
	int64_t since_ms, until_ms;
	int64_t begins_ms; /* when the whole history begins, or 0 if it is empty */
	int64_t older_ms;  /* the end of the last holding that has PAST_OLDER, or 0 */
	bool out_of_memory;

	struct past_card cards[GQ_GPUS_MAX]; /* by index */
	gq_gpu_mask present;                 /* the cards that the machine has now */
	int gpu_count;                       /* above the index of every card and holding */

	PAST_LIST(struct past_login) logins;
	PAST_LIST(struct past_user) users;
	PAST_LIST(struct past_run) runs;
	PAST_LIST(struct past_slot) slots;
	PAST_LIST(struct past_holding) holdings; /* those of a run are adjacent */
	PAST_LIST(struct past_change) changes;
	uint32_t process_count;
};

/* Returns a new element, all zeros, at the end of @list; or NULL, with @past->out_of_memory. */
#define past_append(past, list)                                                                 \
	((typeof((list).at))past_list_append(past, &(list).at, &(list).count, &(list).capacity, \
					     sizeof(*(list).at)))

void *past_list_append(struct past *past, void *at, uint32_t *count, uint32_t *capacity,
		       size_t size);

/* Notes a card, which the machine still has if it is @present. @uuid may be NULL. */
void past_add_card(struct past *past, int index, const char *uuid, uint64_t capacity, bool present);

/* Adds a holding of @holding->user, who is an index in @past->logins until past_link(). */
void past_add_holding(struct past *past, const struct past_holding *holding);

/*
 * Adds that the last holding had @bytes from @from_ms to @to_ms. Its steps must come in the order
 * of time, and those outside the period are dropped.
 */
void past_add_step(struct past *past, int64_t from_ms, int64_t to_ms, uint64_t bytes);

/* Returns the index in @past->logins of @uid, which is added if it is new. */
uint32_t past_login(struct past *past, uint32_t uid);

/* Gathers the holdings into slots and runs, sorts the changes, and finds the peaks. */
void past_link(struct past *past);

void past_release(struct past *past);

/* Whether @run is work that could fail, and not a desktop. */
static inline bool past_run_counts(const struct past_run *run)
{
	return run->flags & GQ_HOLDING_WORK && run->change_count;
}

/* What a slot has at one moment. */
struct slot_level {
	uint64_t held, booked;
};

/* Returns what counts against limits: a booking covers the memory that is held within it. */
static inline uint64_t slot_level_charge(struct slot_level level)
{
	return max_u64(level.held, level.booked);
}

/* Changes @level for a holding with @flags that goes from @old bytes to @new. */
static inline void slot_level_change(struct slot_level *level, unsigned int flags, uint64_t old,
				     uint64_t new)
{
	*(flags & GQ_HOLDING_BOOKING ? &level->booked : &level->held) += new - old;
}
