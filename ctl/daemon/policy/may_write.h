/* SPDX-License-Identifier: MIT */
/* Who may write the policy. The daemon is another user, so access(2) cannot tell it. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/*
 * Whether the process @cred, at the other end of @socket, may write the policy's main file or its
 * folder, by their owners, modes and access lists. Root always may, and so may the user of a daemon
 * that serves nobody else.
 */
bool may_write_policy(int socket, const struct ucred *cred);
