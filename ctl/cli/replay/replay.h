/* SPDX-License-Identifier: MIT */
/*
 * A *replay* goes through the changes of a past, and holds them against the rules of a policy.
 *
 * Each run is first put on the GPUs that it would have got; see placing.h. Its memory then counts
 * as the daemon would have counted it. There are two questions, and a replay answers one of them:
 *
 * - Who would have been over a limit, and for how long? Nothing is refused for this.
 * - Which runs would have failed? A run fails when it grows past a limit, and what it held is then
 *   free for the others. So of two runs that do not fit together, only one fails.
 */
#pragma once

#include "ctl/cli/replay/rules.h"

/* Sets the peak and the time over of each gauge in @rules. Returns 0 or -ENOMEM. */
int replay_measure(struct rules *rules);

/* Counts the failed runs in the gauges and users of @rules. Returns 0 or -ENOMEM. */
int replay_enforce(struct rules *rules);
