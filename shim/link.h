/* SPDX-License-Identifier: MIT */
/* This process's standing with the daemon. These calls can wait, so none is on the fast path. */
#pragma once

#include "core/wire.h"
#include "shim/table.h"

/**
 * gq_link_start() - join the daemon, or settle for living without it
 * @hopeless: why there is no use in waiting for one, or NULL
 *
 * Needs gq_devices and empty books. Then, with no lock held, call gq_link_finish_start(), in as
 * many threads as got that far.
 */
void gq_link_start(const struct gq_error *hopeless);
void gq_link_finish_start(void);

/* Adds @bytes to @charge. Returns 0 or -EDQUOT; with GQ_ASK, the user has then been told why. */
int gq_link_charge(struct gq_allocation *charge, uint64_t bytes, enum gq_manner manner);

/* Returns how managed memory counts, as an enum gq_kind; or -EDQUOT, and tells the user why. */
int gq_link_managed(unsigned int device, uint64_t bytes);

/*
 * Round a call that creates a context. The first charges @advance for it, and returns as
 * gq_link_charge() does. The second waits, briefly, until it has been measured.
 */
int gq_link_context_begin(unsigned int device, uint64_t *advance, enum gq_manner manner);
void gq_link_context_end(unsigned int device, bool made, uint64_t advance);
void gq_link_context_gone(unsigned int device);

/* The driver has refused @bytes, or with 0 a context, and their charge has been cancelled. */
void gq_link_full(unsigned int device, uint64_t bytes);

/* Returns the lowest limit on @device and, unless @room is NULL, how much more would fit there. */
uint64_t gq_link_limit(unsigned int device, uint64_t *room);

/* For a forked child. */
void gq_link_forget(void);
