/* SPDX-License-Identifier: MIT */
/*
 * Keeps the troubles over a restart, and those of their events that the notify program has failed
 * to pass on. There are two files. SOCKET.troubles has a fixed size and is written
 * in place, so it works on a full disk. A copy in the state folder outlasts a reboot.
 */
#pragma once

/* Adds the troubles that the last daemon has left. */
void saved_troubles_load(void);

/* Writes the files if the troubles have changed, or if an earlier write has failed. */
void saved_troubles_update(void);
