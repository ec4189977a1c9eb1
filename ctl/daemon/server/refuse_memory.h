/* SPDX-License-Identifier: MIT */
/*
 * Saying no to a request for memory, which takes three steps:
 *
 * 1. refuse_must_wait() says whether the answer rests on old figures, and should wait for new ones.
 * 2. A refuse_by_*() function describes the failure, including the message for the user.
 * 3. refuse_note() records, counts and announces the failure. For a user who is only watched, the
 *    request goes through, and refuse_waive() takes the place of refuse_note().
 *
 * shim_requests.c decides which rule applies, and sends the reply.
 */
#pragma once

#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/server/peer.h"
#include "ctl/daemon/why/snapshot.h"

/* Returns the struct gq_ask that holds @request. shim_requests_handle() always provides one. */
static inline const struct gq_ask *ask_of(const struct gq_request *request)
{
	return container_of(request, const struct gq_ask, request);
}

/*
 * Whether to park the request until NVML has been asked again. A recent sample is good enough, so
 * a framework that probes by failing does not wait each time, and cannot hurry the sampler much.
 */
bool refuse_awaits_new_sample(struct peer *peer);

/* Whether to park a request that does not fit @room, because newer figures may let it fit. */
bool refuse_must_wait(struct peer *peer, unsigned int device, uint64_t bytes,
		      const struct gq_room *room);

/*
 * Whether to park the report of a full GPU, because the ledger shows room and may be out of date.
 */
bool refuse_full_must_wait(struct peer *peer, const struct gq_request *request);

/* Describes a request for @bytes that does not fit the limit in @room. */
void refuse_by_limit(struct process *process, const struct gq_request *request, uint64_t bytes,
		     const struct gq_room *room, struct failure *failure);

/* Describes a request on a GPU that the rule @access forbids to the process. */
void refuse_by_access(struct process *process, const struct gq_request *request,
		      enum gpu_access access, struct failure *failure);

/* Describes a request on a GPU that is not one of those of the process's job. */
void refuse_by_job(struct process *process, const struct gq_request *request,
		   struct failure *failure);

/* Describes a request that is refused because no policy could be loaded. */
void refuse_by_no_policy(struct process *process, const struct gq_request *request,
			 struct failure *failure);

/* Describes a request for managed memory that unified_memory = deny forbids. */
void refuse_by_unified(struct process *process, const struct gq_request *request,
		       struct failure *failure);

/*
 * Describes a request for which the GPU has no room. That is recorded, but is no refusal of ours.
 */
void refuse_by_full_gpu(struct process *process, const struct gq_request *request,
			struct failure *failure);

/*
 * Describes a context that the driver has refused with CUDA's error @code, and counts that against
 * the GPU if nothing else explains it. Returns false, and does neither, if the GPU was full or the
 * program had made a mistake.
 */
bool refuse_by_driver(struct process *process, const struct gq_request *request, int code,
		      struct failure *failure);

/*
 * Records, counts and announces @failure. If the framework will free its cache and try again, the
 * failure only counts as a retry, and stays pending until refuse_confirm().
 */
void refuse_note(struct process *process, const struct failure *failure);

/*
 * Announces the pending failure, because @request says that the framework has given up. If the
 * framework never asked the driver, nothing is pending, and this describes @failure first.
 */
void refuse_confirm(struct process *process, const struct gq_request *request,
		    struct failure *failure);

/* Logs and counts @failure as one that would have happened, were the user not only watched. */
void refuse_waive(struct process *process, const struct failure *failure);
