/* SPDX-License-Identifier: MIT */
/*
 * Telling the policy's notify program of events, each as one JSON object on its stdin. Such a
 * program may send mail, so some kinds have a stricter bound here than in the history.
 */
#pragma once

#include "ctl/daemon/publish/event_entry.h"

/* Sends @entry if the policy names a program, or holds it back to be counted in a later one. */
void notify_event(const struct event_entry *entry);

/* Whether an event of @kind about @uid would be held back now. */
bool notify_holds(enum event_kind kind, uid_t uid);

/* Has the program checked, unless a check has begun since @at. Returns whether that is to come. */
bool notify_look(int64_t at);

/* Returns why the program cannot be run, or what went wrong with its last run; or NULL. */
const char *notify_warning(void);

/* Checks the program now and then, and sends what was held back or has failed, once it may. */
void notify_tick(void);
