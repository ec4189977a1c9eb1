/* SPDX-License-Identifier: MIT */
/*
 * "sudo gpuquota docker run": the job is that of the user who ran sudo, and only the engine is
 * root.
 *
 *   gpuquota --- keeper -+- relay --- the engine's "run"
 *                        +- watcher
 *
 * The keeper, the relay and the watcher have the user's real uid and root's effective uid. The
 * daemon charges a real uid, and the kernel lets the user signal it, so no other code needs to know
 * of sudo. Unless sudo_adopt_user() has found a user, the other two functions do nothing.
 */
#pragma once

#include "core/util/text.h"

/*
 * Takes the real ids of whoever has become root through sudo, doas, pkexec or run0. Returns 0, also
 * if there is no such user, or -errno and a message.
 */
int sudo_adopt_user(struct gq_error *error);

/* Becomes the user for good, so that the job's log is theirs. Returns 0, or -errno and a message.
 */
int sudo_leave_root(struct gq_error *error);

/*
 * Forks, and returns as root in the child, which is to become the engine. The parent is the relay.
 * It passes on the signals that the user may not send to root's process, and ends as the child
 * does. All signals must be blocked.
 */
void sudo_start_relay(void);
