/* SPDX-License-Identifier: MIT */
/*
 * Runs the policy's notify program: once for each event and one run at a time, from a thread, with
 * no shell and under a time limit. Users take turns, so that the events of one user's sweep do not
 * make another's warning come too late.
 */
#pragma once

#include <jansson.h>

#include "core/util/text.h"

enum notify_run {
	NOTIFY_ONCE,
	NOTIFY_PERSISTENT, /* if it fails, it is tried again later, with the program of that time */
	NOTIFY_TEST,       /* it waits for no turn, and notify_program_test() has its result */
};

/* The result of the last run of the kind NOTIFY_TEST. */
struct notify_test {
	bool pending;
	struct gq_error error;  /* "" if the program has succeeded */
	struct gq_error output; /* the last line on its stderr, which may hold a secret */
};

/*
 * Queues a run for the user @uid, with @input on its stdin. @input is taken over. If it is NULL,
 * this run is dropped, and if too many runs wait, the last in line. Both give a warning.
 */
void notify_program_queue(enum notify_run kind, int64_t uid, char *input);

const struct notify_test *notify_program_test(void);

/* Whether a persistent run has only just begun, and so is likely to succeed in a moment. */
bool notify_program_is_sending(void);

/*
 * Returns the inputs of the last @most persistent runs that have not succeeded, oldest first. A
 * first try that has only just begun is left out, or a crash right after it would repeat it.
 */
json_t *notify_program_unsent(size_t most);

/* Returns what went wrong with the last run, or NULL. A change of the program puts an end to it. */
const char *notify_program_error(void);

/* Queues again the runs that have failed, once their pause is over. */
void notify_program_tick(void);
