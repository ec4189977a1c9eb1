/* SPDX-License-Identifier: MIT */
#pragma once

#include "ctl/daemon/scene.h"

/* Ends borrowers for @ticket's claim, if their grace is over and that makes all the room it needs.
 */
void reclaim(const struct scene *scene, const struct gq_ticket *ticket);
