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

/* Returns what went wrong with the program's last run, or NULL. */
const char *notify_warning(void);

/* Sends the last of the events that were held back, once it may. */
void notify_tick(void);
