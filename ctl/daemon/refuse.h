/* SPDX-License-Identifier: MIT */
/* Saying no to a process: whether that is certain yet, in which words, and keeping the count. */
#pragma once

#include "ctl/daemon/access.h"
#include "ctl/daemon/peer.h"
#include "ctl/daemon/snapshot.h"

/* Whether to park a request that does not fit, because figures in its way may be out of date. */
bool refusal_must_wait(struct peer *peer, unsigned int device, uint64_t bytes,
		       const struct gq_verdict *verdict);

/* Each of these puts the words for a refusal of @request in @reply, and returns the facts. */
struct failure refuse_by_limit(struct process *process, const struct gq_request *request,
			       uint64_t bytes, const struct gq_verdict *verdict,
			       struct gq_reply *reply);
struct failure refuse_access(struct process *process, const struct gq_request *request,
			     enum access access, struct gq_reply *reply);
struct failure refuse_without_policy(struct process *process, const struct gq_request *request,
				     struct gq_reply *reply);
struct failure refuse_managed(struct process *process, const struct gq_request *request,
			      struct gq_reply *reply);

/* Then one of these follows. The first makes @reply a refusal; the second only notes its words. */
void refusal_count(struct process *process, const struct failure *failure, struct gq_reply *reply);
void refusal_waive(struct process *process, const struct failure *failure,
		   const struct gq_reply *reply);

/* Whether to park the news of a full card, because the books show room and may be out of date. */
bool full_must_wait(struct peer *peer, const struct gq_request *request);

/* The card has no room for @request, which is no rule of ours: it is recorded, and not counted. */
void refuse_full(struct process *process, const struct gq_request *request, struct gq_reply *reply);
