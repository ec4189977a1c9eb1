/* SPDX-License-Identifier: MIT */
/*
 * A *pin* is the list of GPUs that a user's programs are shown as they start; see shown.h. The
 * system daemon writes each pin to a file, which the shim's constructor reads; core/site/site.h has
 * the layout. A provisional list is kept fresh, because some launchers hand its numbers on.
 */
#pragma once

/* Marks the files as out of date, after a change of anybody's rights or of the GPUs. */
void pins_outdate(void);

/* Rewrites the files if they are out of date. */
void pins_flush(void);

/* Returns why the files could not be written, or NULL. */
const char *pins_warning(void);

void pins_tick(void);
