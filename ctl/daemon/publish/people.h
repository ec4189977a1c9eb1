/* SPDX-License-Identifier: MIT */
/*
 * The users whom the policy singles out. A user's pin and limits must be on file before their first
 * program starts, so a *search* asks the directory for them in advance.
 */
#pragma once

#include <stdbool.h>

#include "core/policy/identity.h"

/* Starts a search, as after a change in the policy or the directory. */
void people_look_up(void);

/* Whether a search is running that began less than @timeout_ms ago. */
bool people_are_pending(int64_t timeout_ms);

/* Whether a search has succeeded, so that a uid that it did not find is nobody in particular. */
bool people_are_known(void);

/*
 * Calls @visit once for each uid that the search has found or the daemon has looked up, with the
 * identity of the person who is charged for it.
 */
void people_each(void (*visit)(void *arg, uint32_t uid, const struct gq_identity *identity),
		 void *arg);

/* Whether people_each() visits @uid. */
bool people_have(uint32_t uid);

/* Returns the identity that the search has found for @uid, or NULL. */
const struct gq_identity *people_identity(uint32_t uid);

void people_tick(void);
