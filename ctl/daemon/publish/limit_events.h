/* SPDX-License-Identifier: MIT */
/*
 * The events that a user's limits have changed, and that a grant has ended. They come from
 * comparing the policy with the one that was last *told*, as of the time at which it was.
 *
 * A group can be a whole university. So only the users whom the daemon has seen, and those whose
 * own section has changed, get an event each. One more event stands for all other users to whom a
 * changed section of a group or [default] applies, and "gpuquota log" finds out who those are.
 * A change in the rules of a GPU is one event for everybody.
 */
#pragma once

#include "core/policy/policy.h"
#include "ctl/daemon/publish/event.h"

/* Call this whenever a policy has been installed. */
void limit_events_see_policy(void);

/* Says that @by has made the change that was last seen. */
void limit_events_credit(const char *by);

/* Whether a change or the end of a grant has not been looked at yet. */
bool limit_events_are_pending(void);

/* Records the pending events now. */
void limit_events_tell(void);

/* Records them once the directory has answered, and the author has had time to speak. */
void limit_events_tick(void);

/*
 * Fills @audience with those whom @section is about, and may point it to @who. Returns false if
 * that is nobody whom this daemon governs.
 */
bool section_audience(const struct gq_policy *policy, const struct gq_section *section,
		      struct gq_principal *who, struct event_audience *audience);
