/* SPDX-License-Identifier: MIT */
/*
 * Summing up floods of events. Two kinds of events are *held*: the further failures of a process
 * that has just had one, and those that come faster than their user's *budget* allows. What was
 * held is passed on as one entry with a count, when the flood pauses and at least once a minute.
 */
#pragma once

#include "ctl/daemon/publish/event_entry.h"

/* Sets the sort of @entry, and calls on_event() for it, now or as part of a later sum. */
void flood_submit(struct event_entry *entry);

/* Whether an event of @kind about @uid might be held now. */
bool flood_holds(enum event_kind kind, uid_t uid);

/* Passes on what is held for the process @pid. With 0, it passes on all that is held. */
void flood_end(pid_t pid);

void flood_tick(void);
