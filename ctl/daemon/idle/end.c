/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/idle/end.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/idle/need.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/event.h"

/* By the last review. Before the first, there may be warnings from the roster. */
static bool any_warning = true, any_due;

static struct end_text unit_name(const struct idle_unit *unit)
{
	return terminate_name_of(unit->job, unit->process);
}

/* Tells the owner of @unit the @text of an event, on stderr too. */
static void unit_announce(const struct idle_unit *unit, enum event_kind kind, int64_t ends_at,
			  const char *text)
{
	idle_unit_tell(unit, text);
	event_record(&(struct event){ .kind = kind,
				      .process = unit->process,
				      .job = unit->job,
				      .cause = "idle",
				      .ends_at = ends_at },
		     "%s", text);
}

static void unit_warn(const struct idle_unit *unit)
{
	const struct gq_idle_rule *rule = &unit->user->rights.idle;
	int64_t left_ms =
		(int64_t)max_u64(sub_floor(rule->kill_ms, unit->quiet_ms), gq_idle_notice_ms(rule));
	int64_t ends_at = (gq_wall_ms() + left_ms) / 1000;
	struct idle_warning *warning = &unit->termination->idle;
	struct gq_text text = GQ_TEXT(GQ_NOTICE_SIZE);

	*warning = (struct idle_warning){ gq_now_ms(), gq_now_ms() + left_ms, rule->kill_ms,
					  rule->when, warning->cell };
	gq_text_add(&text, "%s is idle, and will be ended at %s%s (idle_kill = %s, %s)\n",
		    unit_name(unit).str, gq_date_at(ends_at).text,
		    rule->when == GQ_IDLE_NEEDED ? " or later, if somebody needs its memory" : "",
		    gq_time_exact(rule->kill_ms).str, policy_place(rule->kill_line).str);
	gq_text_add(&text, "  it %s %s of GPU memory, and has done nothing for %s\n",
		    unit->job && unit->job->booking.bytes ? "has booked" : "holds",
		    gq_size_human(idle_unit_bytes(unit)).str, gq_age_human(unit->quiet_ms).str);
	/* A few commands at a shell are too little to count as work. */
	gq_text_add(&text, "  to keep it, %s; or save your work, and let it go",
		    unit->job && booking_quiet_ms(unit->job) >= 0 ?
			    "use the GPU in it" :
			    "run anything in it, such as a cell of a notebook");
	unit_announce(unit, EVENT_WARNED, ends_at, text.buf);
}

static void unit_spare(const struct idle_unit *unit, const char *cause)
{
	char text[GQ_NOTICE_SIZE];

	unit->termination->idle.at = 0;
	gq_format(text, sizeof(text), "%s will not be ended after all: %s", unit_name(unit).str,
		  cause);
	unit_announce(unit, EVENT_SPARED, 0, text);
}

/* Gives, renews or cancels the warning of @unit. */
static void unit_review(const struct idle_unit *unit)
{
	const struct idle_warning *warning = &unit->termination->idle;
	const struct gq_idle_rule *rule = &unit->user->rights.idle;
	bool idle = unit->quiet_ms >= gq_idle_after_ms(rule);
	bool same_rule = warning->kill_ms == rule->kill_ms && warning->when == rule->when;

	if (warning->at && (!gq_rights_end_idle(&unit->user->rights) || (!same_rule && !idle)))
		unit_spare(unit, "the rule for idle work has changed");
	else if (warning->at && (!idle || unit->quiet_ms < gq_now_ms() - warning->at))
		unit_spare(unit, idle_unit_has_worked(unit, warning->at) ?
					 "it has worked again" :
					 "it is no longer certain that it is idle");
	else if (!same_rule)
		unit->termination->idle.at = 0;

	/* The notice begins only once the event can be sent, as the owner may hear nothing else. */
	if (idle && !warning->at && idle_unit_is_in_reach(unit) && !sampler_warning() &&
	    event_would_be_told(EVENT_WARNED, unit->user))
		unit_warn(unit);
}

static bool unit_is_due(const struct idle_unit *unit)
{
	const struct idle_warning *warning = &unit->termination->idle;

	return warning->at && gq_now_ms() >= warning->ends_at && idle_unit_is_in_reach(unit);
}

static void unit_end(const struct idle_unit *unit, const struct user *needy)
{
	const struct gq_idle_rule *rule = &unit->user->rights.idle;
	struct gq_unit_text value = gq_time_exact(rule->kill_ms);
	struct gq_text reason = GQ_TEXT(192);
	struct end_order order = { .cause = GQ_RESULT_IDLE,
				   .by = needy ? needy->name : NULL,
				   .key = "idle_kill",
				   .value = value.str,
				   .line = rule->kill_line,
				   .reason = reason.buf };

	gq_text_add(&reason, "it has been idle for %s", gq_age_human(unit->quiet_ms).str);
	if (needy)
		gq_text_add(&reason, ", and %s needs its memory", needy->name);
	unit->termination->idle.at = 0;
	if (unit->job)
		terminate_job(unit->job, &order);
	else
		terminate_process(unit->process, &order);
}

/*
 * Reviews all units, and returns whether any is to be ended. Only with @act are they ended. Those
 * that go in any case go first, since their memory may be all that anybody needs.
 */
static bool units_review(bool act)
{
	const struct user *needy = NULL;
	size_t count, always = 0, needed = 0;
	struct idle_unit *units = idle_units_list(&count);

	if (!units)
		return false;
	any_warning = false;
	for (size_t i = 0; i < count; i++) {
		/* A warning from the roster waits for the directory, and is not cancelled
		 * meanwhile. */
		bool known = idle_unit_has_known_rule(&units[i]);

		if (known)
			unit_review(&units[i]);
		any_warning = any_warning || units[i].termination->idle.at;
		if (!known || !unit_is_due(&units[i]))
			continue;
		if (units[i].termination->idle.when == GQ_IDLE_NEEDED) {
			units[needed++] = units[i];
			continue;
		}
		always++;
		if (act)
			unit_end(&units[i], NULL);
	}
	needed = idle_need_choose(units, always ? 0 : needed, &needy);
	for (size_t i = 0; act && i < needed; i++)
		unit_end(&units[i], needy);
	if (act && always + needed)
		idle_need_serve();
	free(units);
	return always + needed;
}

static bool any_user_has_rule(void)
{
	const struct user *user;

	list_for_each(user, &users, node)
		if (!user->person && gq_rights_end_idle(&user->rights))
			return true;
	return false;
}

void idle_end_tick(void)
{
	any_due = (any_warning || any_user_has_rule()) && !sampler_is_starting() &&
		  units_review(false);
	if (any_due)
		sampler_request(0);
}

void idle_end_due(void)
{
	if (!any_due)
		return;
	any_due = false;
	activity_update_exactly();
	units_review(true);
}
