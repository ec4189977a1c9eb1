/* SPDX-License-Identifier: MIT */
/*
 * A *trouble* is a warning that the admin must act on. The status has it for exactly as long as it
 * is there. An event tells of its beginning, and another of its end, once the change has lasted.
 *
 * Whether the beginning has been told is kept over a restart. A new daemon says nothing more of a
 * trouble until it has looked for itself, and so neither repeats the beginning nor misses the end.
 */
#pragma once

#include <jansson.h>

#include "core/types/uuid.h"
#include "core/util/list.h"
#include "core/util/text.h"

enum trouble_cause {
	TROUBLE_POLICY,
	TROUBLE_GPU,
	TROUBLE_PRELOAD,
	TROUBLE_DISK,
	TROUBLE_NVML,
	TROUBLE_CAUSES,
};

enum trouble_state {
	TROUBLE_UNKNOWN, /* this daemon has not looked yet */
	TROUBLE_ABSENT,
	TROUBLE_PRESENT,
};

/* There is one for each cause, except that each GPU has its own. */
struct trouble {
	struct list node;

	/* These are kept over a restart: */
	enum trouble_cause cause;
	int gpu;             /* the index that the GPU last had, or -1 */
	struct gq_uuid uuid; /* all zeros if NVML has never described the GPU */
	bool expected;       /* the preload or the GPU has been there, so its absence is trouble */
	bool told;           /* the last event was that of its beginning */

	enum trouble_state state;
	int64_t changed_at;    /* when it came into @state */
	unsigned int episodes; /* how often it has begun since it last stayed away for long */
	char text[640];        /* what is wrong, or why nothing is any more */
	const char *fix;       /* what to do, or NULL while it is not there */
};

extern struct list troubles;

/* Adds a trouble in the state TROUBLE_UNKNOWN. Returns NULL if memory is short. */
struct trouble *trouble_add(enum trouble_cause cause);

/* Returns the first trouble of @cause, and adds one if there is none. */
struct trouble *trouble_get(enum trouble_cause cause);

/* Notes that @trouble is there, with the text of its warning. @fix must be a constant. */
void trouble_raise(struct trouble *trouble, const char *fix, const char *fmt, ...) PRINTF(3, 4);

/* Notes that @trouble is not there, with the text for the event of its end. */
void trouble_clear(struct trouble *trouble, const char *fmt, ...) PRINTF(2, 3);

/* Returns the word for @cause in events, in the status and in the saved file. */
const char *trouble_cause_name(enum trouble_cause cause);

/* Records an event for each beginning and each end that has lasted. */
void troubles_tell(void);

/* Returns the troubles that are there, as the status lists them. */
json_t *troubles_json(void);

/* Appends the text of each trouble that is there to @list, unless the list has it already. */
void troubles_warnings(json_t *list);
