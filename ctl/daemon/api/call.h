/* SPDX-License-Identifier: MIT */
/* A *call* is one request of the control tool, as the handler of its verb sees it. */
#pragma once

#include <jansson.h>

#include "core/os/clock.h"
#include "ctl/daemon/server/peer.h"
#include "ctl/daemon/state/user.h"

/* How long a call waits for a look-up or a sample. The reply then goes out with what is known. */
#define CALL_WAIT_MS 2000

/* How long a call waits for a look-up that its reply can well do without. */
#define CALL_BRIEF_WAIT_MS 300

/*
 * A handler returns the reply. It returns NULL if it has set @park or @listen, or if memory is
 * short.
 */
struct call {
	struct peer *peer;
	struct user *user; /* of the caller's uid; see user_person() */
	json_t *request;
	bool park;   /* handle the request again later */
	bool listen; /* keep the connection; the reply comes by call_reply() */
};

/* Returns the reply that reports @cause as an error. */
static inline json_t *call_failure(const char *cause)
{
	return json_pack("{ss}", "error", cause);
}

/* Parks @call if something is @pending and it has not waited too long. Returns whether it did. */
static inline bool call_waits_for(struct call *call, bool pending)
{
	call->park = pending && peer_waited_ms(call->peer) < CALL_WAIT_MS;
	return call->park;
}

/* Returns when @call came. A look that began then or later has seen what the caller has done. */
static inline int64_t call_began_at(const struct call *call)
{
	return call->peer->parked ? call->peer->parked_at : gq_now_ms();
}

/*
 * Whether the caller is an *admin*, which is anybody who may write the policy. A process in a
 * container counts as another user than its uid says, because whoever starts it chooses that uid.
 */
bool caller_is_admin(const struct call *call);

/* Sends @reply, which is taken over. */
void call_reply(struct peer *peer, json_t *reply);
