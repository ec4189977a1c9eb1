/* SPDX-License-Identifier: MIT */
/*
 * *Events* are what the policy's notify program is told about, each as one JSON object on its
 * stdin. If one event about one user comes too often, the repeats are counted and not sent.
 */
#pragma once

#include "ctl/daemon/publish/event.h"

#define NOTIFY_REFUSED EVENT_REFUSED
#define NOTIFY_GPU_FULL EVENT_GPU_FULL
#define NOTIFY_IDLE EVENT_IDLE
#define NOTIFY_UNTRACKED EVENT_UNTRACKED
#define NOTIFY_CLAIMED EVENT_CLAIMED
#define NOTIFY_TERMINATING EVENT_TERMINATING
#define NOTIFY_GRANT_EXPIRING EVENT_GRANT_EXPIRING
#define NOTIFY_GIVEN_BACK EVENT_GIVEN_BACK

/**
 * notify_send() - send @event about @user, if the policy names a program
 * @process: may be NULL
 * @gpu: an index, or -1
 * @text: clean lines
 */
void notify_send(enum event_kind event, const struct user *user, const struct process *process,
		 int gpu, const char *text);

/* As notify_send(), for an event about @job as a whole. */
void notify_send_job(enum event_kind event, const struct job *job, const char *text);

/* Sends the event that @process has become idle, by doing nothing for @ms. */
void notify_idle(const struct process *process, int64_t ms);

/* Returns false while @event about @user would be held back as a repeat. */
bool notify_would_send(enum event_kind event, const struct user *user);

/* Returns what went wrong with the program's last run, or NULL. */
const char *notify_warning(void);

/* Sends a reminder for each grant that will soon end. */
void notify_tick(void);
