/* SPDX-License-Identifier: MIT */
/*
 * Keeps the troubles over a restart, and those of their events that the notify program has not yet
 * passed on. There are two files. SOCKET.troubles has a fixed size and is written in place, so it
 * works on a full disk. A copy in the state folder outlasts a reboot.
 */
#pragma once

#include <stdbool.h>

/* Adds the troubles that the last daemon has left. */
void saved_troubles_load(void);

/* Writes the files if the troubles have changed, or if an earlier write has failed. */
void saved_troubles_update(void);

/*
 * Brings the files up to date, and returns whether a daemon that stopped now could lose or repeat
 * an event. Neither a program nor a disk that hangs makes that last for over two seconds.
 */
bool saved_troubles_are_pending(void);
