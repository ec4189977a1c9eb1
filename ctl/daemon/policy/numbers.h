/* SPDX-License-Identifier: MIT */
/*
 * Noticing that the policy's GPU numbers have come to mean other cards, also over a reboot. The
 * warning stands until the admin confirms the new numbers, or the policy no longer uses them, or
 * the cards are back where they were. The policy applies as it is written meanwhile.
 *
 * The same file keeps how much memory the cards have together, for the policy's percentages.
 */
#pragma once

#include <jansson.h>

#include "core/policy/policy.h"

/* Reads what the last daemon has left in the state folder. */
void numbers_load(void);

/* Takes note of the cards that NVML has just listed. @policy is the one in force, or NULL. */
void numbers_see(const struct gq_policy *policy, const struct gq_inventory *inventory);

/* Returns the bytes of all the machine's GPUs together, or 0 if none has ever been seen. */
uint64_t numbers_memory(void);

/*
 * Takes note that the GPUs have @bytes together, or at least that many unless the sum is @complete.
 * So no limit falls under running jobs because a card is lost or NVML is slow to start. Returns
 * whether numbers_memory() has changed.
 */
bool numbers_see_memory(uint64_t bytes, bool complete);

/* Confirms the cards that were last seen. @who has asked for that, and is named in the log. */
void numbers_confirm(const char *who);

/* Appends the status's warnings to @list. */
void numbers_warnings(const struct gq_policy *policy, json_t *list);

/* Returns the text of core/types/gpu_numbers.h, against which the tool can check any policy. */
json_t *numbers_json(void);

/* Whether the file is being written. */
bool numbers_are_pending(void);

/* Tries a write again that has failed. */
void numbers_tick(void);
