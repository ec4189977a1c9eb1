/* SPDX-License-Identifier: MIT */
/*
 * A *peer* is one connection to the daemon, from a shim or from the tool. The kernel tells us who
 * each peer is. No send ever waits, so a peer that stops reading loses only its own connection.
 *
 * A request that cannot be answered yet is *parked*: we keep it, read nothing more from that peer,
 * and handle the request again later. All parked requests are handled together, in a *round*.
 *
 * A refusal takes a visit to every process that shares the limit. So among many processes we park a
 * request before we refuse it, and the requests of a round share those visits.
 */
#pragma once

#include <sys/socket.h>

#include "core/os/task_origin.h"
#include "core/protocol/place.h"
#include "ctl/daemon/loop/throttle.h"

union packet {
	char json[sizeof(struct gq_join) + 2048]; /* the margin is for later versions' fields */
	struct gq_request request;
	struct gq_join join;
	struct gq_share_request share;
	struct gq_place_request place;
};

struct peer {
	struct list node; /* in the list of all peers */
	int fd;
	struct ucred cred;
	struct throttle *throttle; /* NULL if its uid has too many connections */
	struct throttle_turn turn;
	size_t passed;           /* the bytes of the files that were sent to it */
	struct gq_origin origin; /* from HELLO on */
	struct gq_page *page;    /* between HELLO and JOIN */
	struct process *process; /* after JOIN */
	struct job *job;         /* whose messages it waits for */

	struct list parked_node;
	union packet *parked; /* the parked request, or NULL */
	size_t parked_len;
	int64_t parked_at;
	bool acted;             /* the tool's request is carried out, and only waits */
	uint64_t sample_number; /* of the sample that it waits for */
};

/* What a handler of requests returns. It may also return -errno, which closes the connection. */
enum {
	PEER_SERVED = 0,
	PEER_PARK, /* handle the request again after a change, or at a tick */
	PEER_CLOSE,
};

/* Adds a peer for the new connection @fd, which is taken over. */
void peer_add(int fd);

/* Closes the connection and frees @peer. Its process, if it has one, stays in the ledger. */
void peer_close(struct peer *peer);

/* Sends one packet, with @passed_fd unless that is -1. Returns 0 or -errno. */
int peer_send(struct peer *peer, const void *buf, size_t len, int passed_fd);

/* Sends a struct gq_reply, without the unused end of its text. Returns 0 or -errno. */
int peer_reply(struct peer *peer, enum gq_reply_status status, uint64_t bytes, const char *text);

/* Tells @peer why it is not served, in a form that shim and tool both read. Returns PEER_CLOSE. */
int peer_reject(struct peer *peer, const char *cause);

/* As peer_reject(), for a cause that will not pass, so that a shim does not wait for us. */
int peer_reject_for_good(struct peer *peer, const char *cause);

/* Returns how long the current request has been parked, or -1 if it has not been parked yet. */
int64_t peer_waited_ms(const struct peer *peer);

/**
 * peer_awaits_sample() - whether to park the request being handled until NVML has been asked anew
 * @gap_ms: as for sampler_request()
 * @timeout_ms: the longest that the request is put off for this, to the millisecond
 */
bool peer_awaits_sample(struct peer *peer, int64_t gap_ms, int64_t timeout_ms);

/* Returns the number of the round that the request being handled shares visits with, or 0. */
uint64_t peer_round(const struct peer *peer);

/* Whether to park the request being handled until the next round, before visiting all processes. */
bool peer_awaits_round(const struct peer *peer);

/*
 * Whether the shim's @ask can be put off any longer. A shim that lacks GQ_CAN_WAIT would take a
 * long silence for an outage, so its request must be decided after PARK_MS.
 */
bool peer_can_wait(const struct peer *peer, const struct gq_ask *ask);

/*
 * Puts off a request for which peer_can_wait(), and returns what the handler should. After PARK_MS
 * the shim is told to ask again, which restarts peer_waited_ms(), so the caller needs a deadline of
 * its own. The user sees @text once, unless it is empty.
 */
int peer_put_off(struct peer *peer, const char *text);

int peers_init(void);

/* Whether there has been any connection since the last call. */
bool peers_were_seen(void);

/* Makes the loop handle all parked requests again. */
void peers_wake(void);
