/* SPDX-License-Identifier: MIT */
/* What is particular to each framework: its advice, and notes on behaviour that is no fault. */
#pragma once

#include "ctl/cli/findings/finding.h"

/* What to do, in the terms of one framework. Each advice is whole sentences, or is empty. */
struct advice {
	const char *title;         /* the framework's name for people */
	const char *use_less;      /* how to need less memory */
	const char *too_large;     /* for one request that can never fit */
	const char *growth;        /* where to look for a leak */
	const char *stray_context; /* how to keep off GPUs that the program does not use */
	const char *free_cache;    /* how to make a process hold less, short of ending it */
	const char *pool;          /* for a failure inside its pool; NULL if it has no pool */
};

/* A note is a paragraph about something that is worth knowing and is no fault. */
struct notes {
	char list[3][640];
	size_t count;
};

const struct advice *advice_for(enum gq_framework framework);

/* Advises expandable segments in the draft, if fragmentation is a likely part of the trouble. */
void advice_add_fragmentation(struct diagnosis *diag);

/* Whether there was no limit until shortly before the work began. That gets only a note. */
static inline bool advice_limit_is_first(const struct record *record)
{
	return record->limit.lowered.time && record->limit.lowered.from == GQ_UNLIMITED &&
	       !record->limit.lowered.fits;
}

void advice_notes(const struct record *record, struct notes *notes);
