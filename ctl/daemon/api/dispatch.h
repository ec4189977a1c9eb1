/* SPDX-License-Identifier: MIT */
/*
 * Hands each request of the control tool to the handler of its verb.
 *
 * A request is one JSON object with a "verb". The reply is one JSON object, after which the
 * connection ends. A failure is {"error": "..."}.
 *
 * Only "slurm_sync" needs privilege, and a reload that lifts all limits, and a "kill" of another
 * user's work. The other verbs show what nvidia-smi shows, re-read a file that only its owner can
 * change, or add a limit to the caller's own child.
 */
#pragma once

#include "ctl/daemon/server/peer.h"

/* Handles the request @json. Returns PEER_PARK, PEER_SERVED or PEER_CLOSE. */
int dispatch_request(struct peer *peer, const char *json, size_t len);

/* Starts to re-read the policy, the users' groups and the list of GPUs. See policy_apply(). */
void dispatch_reload(bool confirmed);
