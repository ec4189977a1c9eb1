/* SPDX-License-Identifier: MIT */
/* The event "idle", which comes once in each idle spell of a process or a booking. */
#pragma once

/* Announces what has become idle. Call this after idle_end_tick(), whose warning says more. */
void idle_announce_tick(void);
