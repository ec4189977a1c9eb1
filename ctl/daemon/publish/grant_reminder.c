/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/grant_reminder.h"

#include <stdlib.h>
#include <time.h>

#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/limit_events.h"

/* A grant's end is announced halfway through what is left of it, but at most this long before. */
#define GRANT_NOTICE_S 86400

/* When the end of one grant is to be announced. */
struct reminder {
	struct list node;
	struct gq_header_text grant;
	int64_t until, due; /* seconds since 1970; @due is 0 after sending */
	bool in_policy;     /* this tick has found the grant */
};

static struct list reminders = LIST_INIT(reminders);

static struct reminder *reminder_of(const struct gq_section *grant, int64_t until, int64_t now)
{
	struct gq_header_text name = gq_header_text(grant->kind, grant->name);
	struct reminder *reminder;

	list_for_each(reminder, &reminders, node)
		if (reminder->until == until && !strcmp(reminder->grant.str, name.str))
			return reminder;
	reminder = calloc(1, sizeof(*reminder));
	if (reminder) {
		*reminder = (struct reminder){ .grant = name, .until = until };
		reminder->due = until - (int64_t)min_u64((until - now + 1) / 2, GRANT_NOTICE_S);
		list_add(&reminders, &reminder->node);
	}
	return reminder;
}

static void grant_remind(const struct gq_section *grant, int64_t now)
{
	int64_t until = grant->settings[GQ_KEY_UNTIL].date->at;
	struct reminder *reminder = reminder_of(grant, until, now);
	struct event_audience audience;
	struct gq_principal who;

	if (!reminder)
		return;
	reminder->in_policy = true;
	if (!reminder->due || now < reminder->due)
		return;
	reminder->due = 0;
	if (!section_audience(policy_current(), grant, &who, &audience))
		return;
	event_record(
		&(struct event){ EVENT_GRANT_EXPIRING, .audience = &audience, .ends_at = until },
		"the grant of GPU memory to %s%s ends at %s", audience.group ? "@" : "",
		grant->name, gq_date_at(until).text);
}

void grant_reminder_tick(void)
{
	static int64_t ticked_at;
	const struct gq_policy *policy = policy_current();
	struct reminder *reminder, *next;
	int64_t now = time(NULL);

	if (!policy || now == ticked_at)
		return;
	ticked_at = now;
	for (size_t i = 0; i < policy->count; i++)
		if (gq_kind_is_grant(policy->sections[i]->kind) &&
		    gq_section_is_in_force(policy->sections[i], now))
			grant_remind(policy->sections[i], now);

	/* Forget the grants that have ended or left the policy. */
	list_for_each_safe(reminder, next, &reminders, node) {
		if (reminder->in_policy) {
			reminder->in_policy = false;
			continue;
		}
		list_del(&reminder->node);
		free(reminder);
	}
}
