/* SPDX-License-Identifier: MIT */
/* How this daemon was started. The settings are constant once the event loop runs. */
#pragma once

#include <unistd.h>

#include "core/os/command.h"
#include "core/site/site.h"

struct settings {
	struct gq_site site;
	char state_dir[PATH_MAX]; /* empty if there is no state folder */
	bool personal;            /* it was started on demand, and exits when idle */
	bool serves_all;          /* it serves every user, and not only its own */
	int64_t started_at;
};

extern struct settings settings;

/* Whether this is the machine's own daemon, and not a personal one or a trial at other places. */
static inline bool settings_are_the_systems(void)
{
	return settings.serves_all && !strcmp(settings.site.socket, GQ_SYSTEM_SOCKET);
}

/* Returns the mode of a folder that the daemon makes. */
static inline mode_t settings_dir_mode(void)
{
	return settings.serves_all ? 0755 : 0700;
}

/*
 * Returns the stderr for a program that the daemon starts, as struct gq_command takes it. A
 * personal daemon's own stderr is a pipe, and whoever started the daemon waits for that pipe to be
 * closed.
 */
static inline int settings_child_stderr(void)
{
	return settings.personal ? GQ_STREAM_NULL : STDERR_FILENO;
}
