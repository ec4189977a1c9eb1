/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/limit_events.h"

#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/policy/names.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/last_good.h"
#include "ctl/daemon/policy/names.h"
#include "ctl/daemon/publish/limit_diff.h"
#include "ctl/daemon/publish/people.h"
#include "ctl/daemon/state/gpu.h"

/* The tool saves the file before it says who it is. A change waits this long for that. */
#define AUTHOR_MS 500

/* A change waits at most this long for the directory to say whom it is about. */
#define LOOKUP_MS 3000

/*
 * To find who is not affected by a section takes a pass over the policy. An edit that changes more
 * sections than this does without, so some users are shown a change of their group that is void.
 */
#define SEARCHES_MAX 32

/* One step from the policy that was told to a later one. */
struct step {
	struct policy_at old, new;
	const char *by;                    /* or NULL */
	bool timed;                        /* only time has passed */
	const struct gq_section **changed; /* each from @new, or from @old if it is gone */
	size_t count;
	key_set keys; /* that differ in any of them */
};

static struct policy_at told;

/* The change of the policy that has not been told yet. */
static struct edit {
	int64_t at;      /* by gq_now_ms(); 0 if there is no such change */
	int64_t wall_ms; /* the same moment, counted from 1970 */
	char by[64];
} edit;

bool section_audience(const struct gq_policy *policy, const struct gq_section *section,
		      struct gq_principal *who, struct event_audience *audience)
{
	bool group = gq_kind_is_group(section->kind);
	const struct gq_name *name = gq_names_find(policy, group, section->name);
	struct user *self = settings.serves_all ? NULL : user_find(geteuid());
	const struct gq_identity *own = self ? &user_person(self)->identity : NULL;

	*audience = (struct event_audience){ 0 };
	if (section->kind == GQ_SECTION_CONTAINERS)
		*who = (struct gq_principal){ GQ_CONTAINERS_ID, (char *)GQ_CONTAINERS_NAME };
	else if (!gq_kind_is_named(section->kind))
		return true;
	else if (name && name->id != GQ_NO_ID)
		*who = (struct gq_principal){ name->id, *name->canonical ? (char *)name->canonical :
									   section->name };
	else
		return false;
	*(group ? &audience->group : &audience->user) = who;
	return settings.serves_all || group || (own && own->user.id == who->id);
}

struct author {
	char str[80];
};

/* Returns the words that follow "were changed". */
static struct author step_author(const struct step *step)
{
	struct author author = { "in the policy" };

	if (step->timed || step->by)
		gq_format(author.str, sizeof(author.str), "by %s",
			  step->by ?: "the end of a grant");
	return author;
}

/* An edit is told late, and is dated so that it comes before whatever it has caused. */
static int64_t step_time_ms(const struct step *step)
{
	return step->timed ? step->new.now * 1000 : edit.wall_ms - 1;
}

/* Whether @grant, which is a section of the old policy or the new, ends with @step. */
static bool grant_ends(const struct step *step, const struct gq_section *grant)
{
	return gq_kind_is_grant(grant->kind) && !section_at(&step->new, grant);
}

static bool grant_is_for(const struct step *step, const struct gq_section *grant,
			 const struct gq_identity *identity)
{
	bool group = gq_kind_is_group(grant->kind);
	const struct gq_name *name = gq_names_find(step->old.policy, group, grant->name);

	for (size_t i = 0; name && group && i < identity->group_count; i++)
		if (identity->groups[i].id == name->id)
			return true;
	return name && !group && identity->user.id == name->id;
}

/*
 * Records what @step means for @identity. @event says who that is, and @whose gives the name, or is
 * NULL for everybody. If @only is set, the end of any other grant is not told.
 */
static void identity_tell(const struct step *step, const struct gq_identity *identity,
			  struct event event, const struct gq_section *only, const char *whose)
{
	struct gq_subject subject = { step->new.policy, identity, step->new.now };
	const char *removal = step->by ? "was revoked" : "was removed from the policy";
	struct gq_text changes = GQ_TEXT(600), by = GQ_TEXT(160);
	struct gq_rights rights;
	bool ended = false;

	limits_differ(&step->old, &step->new, identity, step->keys, &changes);
	gq_text_add(&by, "%s%s", step->by ? " by " : "", step->by ?: "");
	event.by = step->by;
	event.at_ms = step_time_ms(step);
	event.kind = EVENT_GRANT_ENDED;
	for (size_t i = 0; i < step->count; i++) {
		const struct gq_section *grant = step->changed[i];

		if ((only && grant != only) || !grant_ends(step, grant) ||
		    !grant_is_for(step, grant, identity))
			continue;
		ended = true;
		event_record(&event, "the grant to %s%s %s%s%s%s",
			     gq_kind_is_group(grant->kind) ? "@" : "", grant->name,
			     step->timed ? "ran out" : removal, by.buf,
			     changes.len ? ", which changes " : ", which changes no limit",
			     changes.buf);
	}
	if (!changes.len)
		return;

	gq_rights_of(&subject, &rights);
	event.kind = EVENT_LIMIT_CHANGED;
	event.echo = ended;
	event_record(&event, "the %s%s were changed %s: %s%s%s",
		     whose ? "limits of " : "default limits", whose ?: "", step_author(step).str,
		     changes.buf, rights.grant_until ? "; a grant applies until " : "",
		     rights.grant_until ? gq_date_at(rights.grant_until).text : "");
}

static bool is_told_alone(const struct user *user)
{
	return user && !user->person && user_is_identified(user) && user_is_governed(user);
}

static void seen_users_tell(const struct step *step, json_t *alone)
{
	struct user *user;

	list_for_each(user, &users, node) {
		if (!is_told_alone(user))
			continue;
		json_array_append_new(alone, json_sprintf("u%u", user->identity.user.id));
		identity_tell(step, &user->identity, (struct event){ .user = user }, NULL,
			      user->name);
	}
}

/* Returns the policy of @step that has the names of @section. */
static const struct gq_policy *policy_of(const struct step *step, const struct gq_section *section)
{
	return section_at(&step->new, section) ? step->new.policy : step->old.policy;
}

/* Both a user's grant and their section can have changed, and @done keeps that to one event. */
static void named_users_tell(const struct step *step, json_t *alone)
{
	json_auto_t *done = json_object();

	for (size_t i = 0; i < step->count; i++) {
		const struct gq_section *section = step->changed[i];
		struct event_audience audience;
		struct gq_identity bare = { 0 };
		char key[16];

		if (!section_audience(policy_of(step, section), section, &bare.user, &audience) ||
		    !audience.user || is_told_alone(user_find(bare.user.id)))
			continue;
		gq_format(key, sizeof(key), "u%u", bare.user.id);
		if (json_object_get(done, key))
			continue;
		json_object_set_new(done, key, json_true());
		json_array_append_new(alone, json_string(key));
		identity_tell(step, people_identity(bare.user.id) ?: &bare,
			      (struct event){ .audience = &audience }, NULL, bare.user.name);
	}
}

/* Adds to @except those whose own section voids what @step means for @member of a group or none. */
static void unaffected_add(const struct step *step, const struct gq_identity *member, key_set keys,
			   json_t *except)
{
	const struct gq_policy *policy = step->new.policy;

	for (size_t i = 0; i < policy->count; i++) {
		struct gq_principal who, both[2];
		struct gq_identity identity = { member->user, both, member->group_count };
		struct event_audience audience;

		if (!(sections_differ(NULL, &step->new, policy->sections[i]) &
		      (keys | (key_set)1 << GQ_KEY_MODE)) ||
		    !section_audience(policy, policy->sections[i], &who, &audience) ||
		    !(audience.user || audience.group))
			continue;
		both[0] = member->groups[0];
		if (audience.user)
			identity.user = who;
		else
			both[identity.group_count++] = who;
		if (!limits_differ(&step->old, &step->new, &identity, keys, NULL))
			json_array_append_new(
				except, json_sprintf("%c%u", audience.user ? 'u' : 'g', who.id));
	}
}

/* Tells everybody else whom the changed @section is about, as somebody who is in no other group. */
static void section_tell(const struct step *step, const struct gq_section *section,
			 const json_t *alone, size_t *searches)
{
	struct gq_principal group = { 0 };
	struct gq_identity member = { .user.id = GQ_NO_ID, .groups = &group };
	struct step own = *step;
	struct event_audience audience;
	json_auto_t *except = NULL;
	AUTO_FREE char *text = NULL;
	char whose[GQ_NAME_SIZE + 1];

	if (!section_audience(policy_of(step, section), section, &group, &audience) ||
	    audience.user)
		return;
	member.group_count = audience.group != NULL;
	gq_format(whose, sizeof(whose), "@%s", section->name);
	own.keys = sections_differ(&step->old, &step->new, section);
	except = json_copy((json_t *)alone);
	if ((*searches)++ < SEARCHES_MAX)
		unaffected_add(step, &member, own.keys, except);
	text = json_dumps(except, JSON_COMPACT);
	audience.except = text;
	identity_tell(&own, &member, (struct event){ .audience = &audience }, section,
		      audience.group ? whose : NULL);
}

/* Tells everybody of the GPUs whose rules differ. Those that have changed alike share an event. */
static void gpus_tell(const struct step *step)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	unsigned int count = gpus_list(gpus);
	gq_gpu_mask done = 0;

	for (unsigned int first = 0; first < count; first++) {
		struct gq_text changes = GQ_TEXT(600), which = GQ_TEXT(GQ_MASK_TEXT_SIZE);
		struct event event = { EVENT_LIMIT_CHANGED, .by = step->by,
				       .at_ms = step_time_ms(step),
				       .audience = &(struct event_audience){ 0 } };

		if (done & gq_gpu_bit(gpus[first]->index))
			continue;
		gpu_rules_differ(step->old.policy, step->new.policy, gpus[first]->index,
				 &gpus[first]->uuid, &changes);
		for (unsigned int i = first; changes.len && i < count; i++) {
			struct gq_text other = GQ_TEXT(600);

			gpu_rules_differ(step->old.policy, step->new.policy, gpus[i]->index,
					 &gpus[i]->uuid, &other);
			if (!gpu_is_instance(gpus[i]) && !strcmp(other.buf, changes.buf))
				event.gpus |= gq_gpu_bit(gpus[i]->index);
		}
		done |= event.gpus;
		gq_gpu_mask_print(event.gpus, true, &which);
		if (event.gpus)
			event_record(&event, "the rules of GPU %s were changed %s: %s", which.buf,
				     step_author(step).str, changes.buf);
	}
}

/* Lists the sections of @at that @step changes. Those of the old policy count only if they go. */
static void changed_add(struct step *step, const struct policy_at *at)
{
	for (size_t i = 0; i < at->policy->count; i++) {
		const struct gq_section *section = at->policy->sections[i];
		const struct gq_section *new = section_at(&step->new, section);
		key_set keys = sections_differ(&step->old, &step->new, section);

		/* Where several files have a grant with one header, the last stands for all. */
		if (section != gq_policy_section(at->policy, section->kind, section->name))
			continue;
		if (!keys || section->kind == GQ_SECTION_GPU || (at == &step->new) != (new != NULL))
			continue;
		step->changed[step->count++] = section;
		step->keys |= keys;
	}
}

static void step_tell(struct step step)
{
	json_auto_t *alone = json_array();
	size_t searches = 0;

	step.changed = calloc(step.old.policy->count + step.new.policy->count + 1, sizeof(void *));
	if (!step.changed)
		return;
	changed_add(&step, &step.new);
	changed_add(&step, &step.old);
	if (step.count) {
		seen_users_tell(&step, alone);
		named_users_tell(&step, alone);
	}
	for (size_t i = 0; settings.serves_all && i < step.count; i++)
		section_tell(&step, step.changed[i], alone, &searches);
	free(step.changed);
	gpus_tell(&step);
}

/* Returns when the next grant of the policy that was told runs out, or INT64_MAX. */
static int64_t next_grant_end(void)
{
	int64_t next = INT64_MAX;

	for (size_t i = 0; i < told.policy->count; i++) {
		const struct gq_setting *until =
			gq_section_setting(told.policy->sections[i], GQ_KEY_UNTIL);

		if (until && until->date->at > told.now && until->date->at < next)
			next = until->date->at;
	}
	return next;
}

static void told_replace(struct gq_policy *policy)
{
	gq_policy_get(policy);
	gq_policy_put(told.policy);
	told.policy = policy;
}

/* Records all events up to @policy, which is in force or has just been replaced. */
static void tell_up_to(struct gq_policy *policy)
{
	struct policy_at latest = { policy, policy_subject(NULL).now };

	/* The sections are the same, and the answers about their names may be newer. */
	if (!edit.at)
		told_replace(policy);
	for (int64_t end; (end = next_grant_end()) <= latest.now; told.now = end) {
		step_tell((struct step){ told, { told.policy, end }, .timed = true });
		last_good_touch();
	}
	told.now = latest.now;
	if (edit.at)
		step_tell((struct step){ told, latest, .by = *edit.by ? edit.by : NULL });
	told_replace(policy);
	edit = (struct edit){ 0 };
}

static bool has_other_sections(struct gq_policy *policy, struct gq_policy *other)
{
	const struct policy_at at = { policy, told.now }, other_at = { other, told.now };

	for (size_t i = 0; i < policy->count; i++)
		if (sections_differ(&at, &other_at, policy->sections[i]))
			return true;
	return false;
}

/* No search finds a user whom the policy no longer names, and their groups now decide. */
static void dropped_users_look_up(const struct gq_policy *old, const struct gq_policy *new)
{
	size_t count = 0;

	gq_for_each_policy_name(name, old)
		if (settings.serves_all && !name->group && name->id != GQ_NO_ID &&
		    !gq_names_find(new, false, name->text) && count++ < SEARCHES_MAX)
			user_get(name->id);
}

void limit_events_see_policy(void)
{
	struct gq_policy *old = (struct gq_policy *)policy_previous(), *new = policy_current();
	int64_t now = policy_subject(NULL).now;

	if (!old) {
		told_replace(new);
		told.now = (int64_t)min_u64(last_good_time() ?: now, now);
		return;
	}
	if (!has_other_sections(old, new) && !has_other_sections(new, old))
		return;
	if (edit.at)
		tell_up_to(old);
	told_replace(old);
	edit.at = gq_now_ms();
	edit.wall_ms = gq_wall_ms();
	dropped_users_look_up(old, new);
}

void limit_events_credit(const char *by)
{
	if (edit.at && !*edit.by)
		gq_text_copy(edit.by, by, sizeof(edit.by));
}

bool limit_events_are_pending(void)
{
	return told.policy && (edit.at || told.now != policy_subject(NULL).now);
}

void limit_events_tell(void)
{
	if (limit_events_are_pending())
		tell_up_to(policy_current());
}

void limit_events_tick(void)
{
	int64_t waited = gq_now_ms() - (edit.at ?: settings.started_at);

	if (!limit_events_are_pending() || (edit.at && waited < AUTHOR_MS))
		return;
	/* An edit that was made while no daemon ran can be about GPUs that NVML has yet to list. */
	if (edit.at && !gpus_inventory()->count && gq_now_ms() - settings.started_at < LOOKUP_MS)
		return;
	if (waited >= LOOKUP_MS ||
	    !(names_are_pending(LOOKUP_MS) || people_are_pending(LOOKUP_MS) ||
	      user_lookups_are_running(true, LOOKUP_MS)))
		limit_events_tell();
}
