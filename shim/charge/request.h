/* SPDX-License-Identifier: MIT */
/*
 * What the hooks ask of the daemon. While the daemon is down, the offline limits answer instead,
 * or have growth wait until it is back. These calls can wait, so none of them is on the fast path.
 */
#pragma once

#include "core/protocol/wire.h"
#include "shim/books/table.h"

/* Memory that a call needs, and that only the daemon can allow. */
struct gq_growth {
	unsigned int device;
	uint64_t bytes;
};

/*
 * Adds @bytes to @charge. Returns 0 or -EDQUOT. With GQ_CHARGE_NORMAL a refusal is also reported to
 * the user, through gq_retry_refused(). If a daemon that is down has to decide, this returns
 * -EAGAIN, and the caller goes on with gq_request_await().
 */
int gq_request_charge(struct gq_allocation *charge, uint64_t bytes, enum gq_charge_mode mode);

/*
 * Waits until @growth can be decided, and returns 0: the caller then tries again. If a signal ends
 * the wait, this reports a refusal and returns -EDQUOT. The caller must not hold the lock of a pool
 * or of the graphs, because frees, synchronises and exit handlers need those.
 */
int gq_request_await(const struct gq_growth *growth);

/* Returns how managed memory counts, as an enum gq_kind; or -EDQUOT, and tells the user why. */
int gq_request_managed(unsigned int device, uint64_t bytes);

/*
 * Asks whether a context may be created. The daemon charges an estimate of the context's size, and
 * that goes in @advance. This may wait for the daemon. Returns 0, or -EDQUOT and reports as
 * gq_request_charge() does.
 */
int gq_request_context_begin(unsigned int device, uint64_t *advance, enum gq_charge_mode mode);

/* Reports that the context was made, and waits until it has been measured. */
void gq_request_context_made(unsigned int device, uint64_t advance);

/* Reports that the driver has refused the context with its error @code, and tells the user why. */
void gq_request_context_failed(unsigned int device, uint64_t advance, int code);

/* Reports that a context has been destroyed. */
void gq_request_context_gone(unsigned int device);

/*
 * Reports that the GPU is full: the driver has refused @charge, which is no longer in the books. A
 * charge of no bytes stands for a context.
 */
void gq_request_report_full(const struct gq_allocation *charge);

/* Returns the lowest limit on @device and, unless @room is NULL, how much more would fit there. */
uint64_t gq_request_limit(unsigned int device, uint64_t *room);
