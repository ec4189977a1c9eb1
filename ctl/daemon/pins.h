/* SPDX-License-Identifier: MIT */
/*
 * The system daemon's files for the shim's constructor; core/site.h has their layout. A pin must be
 * there before its user's first program, so those whom the policy singles out are looked up ahead.
 */
#pragma once

#include <stdbool.h>

/* After a change of the policy or of the directory. */
void pins_look_up(void);

/* Whether that is under way, and has not taken long yet. */
bool pins_are_pending(void);

/* After a change of anybody's rights, or of the GPUs. The files follow at the next flush. */
void pins_outdate(void);
void pins_flush(void);

const char *pins_warning(void);
void pins_tick(void);
