/* SPDX-License-Identifier: MIT */
/* An *entry* is an event as it is passed on. It points to no process or job, and so can wait. */
#pragma once

#include "ctl/daemon/publish/event.h"

/* A text that does not apply is empty. */
struct event_entry {
	enum event_kind kind;
	const char *name; /* of @kind */
	int64_t time_ms;
	int64_t uid, gid; /* whom it is about; -1 if that is no user, or no group */
	int64_t login;    /* the uid that the process runs as, or else @uid */
	char user[64], group[64];
	const char *except; /* as in struct event; an entry that waits has none */
	pid_t pid;          /* or 0 */
	uint64_t job;       /* or 0 */
	int gpu;            /* or -1 */
	char command[16], cause[32], by[64];
	int64_t ends_at;
	uint64_t bytes;
	uint64_t repeats; /* how many earlier events it stands for, besides itself */
	bool echo;

	/* Each bound is on one user's entries of one *sort*, so a flood pushes out no others. */
	int64_t sort;

	char text[1024];    /* the whole text on one line, for the notify program */
	char sentence[768]; /* for the log and the history */
};

static inline bool event_is_failure(enum event_kind kind)
{
	return kind == EVENT_REFUSED || kind == EVENT_GPU_FULL;
}

/* Writes @entry to the daemon's log. */
void event_log(const struct event_entry *entry);
