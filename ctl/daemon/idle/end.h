/* SPDX-License-Identifier: MIT */
/*
 * Ending idle work, by idle_kill. A wrong end destroys somebody's work, so these always hold:
 *
 * - The owner has been warned under the rule now in force, at least
 *   gq_idle_notice_ms() ago, and the time that the warning names has come.
 * - Nothing in the unit has worked since, and NVML could tell all along. Otherwise the warning is
 *   cancelled, and a later idle spell brings a new one.
 * - NVML and /proc have been asked once more just before the end.
 */
#pragma once

/* Gives and cancels warnings, and asks for a sample if an end is due. Call this after each look. */
void idle_end_tick(void);

/* Ends what is due and still idle. Call this when a sample has just been taken in. */
void idle_end_due(void);
