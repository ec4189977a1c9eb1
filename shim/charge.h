/* SPDX-License-Identifier: MIT */
/*
 * What a hook does round a call that takes memory: charge, call the driver, then commit or cancel.
 * The charge comes first, or two racing callers could both take the last byte.
 *
 * A charge without a context is inert. That is what a hook gets when nothing governs the process
 * or the driver is about to reject the call, so hooks need no second path.
 */
#pragma once

#include "shim/cuda.h"
#include "shim/table.h"

/* Charges @bytes to the device of the current context. Returns 0, or -errno for a refusal. */
int gq_try_charge(struct gq_allocation *charge, uint64_t bytes);

/* Corrects an estimate. Returns 0, or -errno for a refusal, which leaves @charge as it was. */
int gq_try_recharge(struct gq_allocation *charge, uint64_t bytes);

/* Commits @charge to @address if @res is success, and else cancels it. Returns @res. */
CUresult gq_settle(struct gq_allocation *charge, CUresult res, uint64_t address);

/* Round a call that frees @address. The charge goes only once the driver has let go. */
void gq_free_begin(struct gq_allocation *charge, uint64_t address);
CUresult gq_free_end(const struct gq_allocation *charge, CUresult res);
