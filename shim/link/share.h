/* SPDX-License-Identifier: MIT */
/* Finding out what a process may have on a GPU, before it has joined the daemon. */
#pragma once

#include "shim/link/offline.h"

/*
 * Returns the caps that this process would have on @gpu if it joined now, holding nothing. Only the
 * UUID and the capacity of @gpu are used. This may start a personal daemon, so no lock of ours may
 * be held.
 */
struct gq_caps gq_share_find(const struct gq_wire_device *gpu);
