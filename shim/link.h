/* SPDX-License-Identifier: MIT */
/* This process's standing with the daemon. These calls can wait, so none is on the fast path. */
#pragma once

#include "core/text.h"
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

/* Adds @bytes to @charge. Returns 0, or -EDQUOT once the user has been told why not. */
int gq_link_charge(struct gq_allocation *charge, uint64_t bytes);

/* Returns the lowest limit on @device and, unless @room is NULL, how much more would fit there. */
uint64_t gq_link_limit(unsigned int device, uint64_t *room);

/* For a forked child. */
void gq_link_forget(void);
