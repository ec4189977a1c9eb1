/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/limit_diff.h"

#include "core/policy/gpu_rules.h"
#include "core/policy/names.h"

#define VALUE_SIZE 256

_Static_assert(GQ_KEYS <= 64, "a key_set has a bit for each key");

static bool key_is_pool(enum gq_key key)
{
	return key == GQ_KEY_GROUP_MEM || key == GQ_KEY_GROUP_MEM_PER_GPU;
}

static bool key_is_limit(enum gq_key key)
{
	return key < GQ_PERSONAL_KEYS || key_is_pool(key) || key == GQ_KEY_ENFORCE ||
	       gq_key_table[key].sections == 1 << GQ_SECTION_GPU;
}

const struct gq_section *section_at(const struct policy_at *at, const struct gq_section *like)
{
	const struct gq_section *section = gq_policy_section(at->policy, like->kind, like->name);

	while (section && !gq_section_is_in_force(section, at->now))
		section = section->earlier;
	return section;
}

/* Adds the value that @section, which may be NULL, has for @key. */
static void setting_add(struct gq_text *text, const struct gq_section *section, enum gq_key key)
{
	const struct gq_setting *setting = gq_section_setting(section, key);

	if (!setting)
		return;
	gq_text_add(text, "%s", text->len ? " or " : "");
	gq_setting_print(key, setting, text);
}

key_set sections_differ(const struct policy_at *old, const struct policy_at *new,
			const struct gq_section *like)
{
	const struct gq_section *from = old ? section_at(old, like) : NULL;
	const struct gq_section *to = section_at(new, like);
	key_set keys = 0;

	for (int key = 0; key < GQ_KEYS; key++) {
		const struct gq_section *before =
			gq_section_deciding(from, key, old ? old->now : 0);
		const struct gq_section *after = gq_section_deciding(to, key, new->now);

		if (key_is_limit(key) && (before || after)) {
			struct gq_text was = GQ_TEXT(GQ_SET_TEXT_SIZE),
				       is = GQ_TEXT(GQ_SET_TEXT_SIZE);

			setting_add(&was, before, key);
			setting_add(&is, after, key);
			keys |= (key_set)(strcmp(was.buf, is.buf) != 0) << key;
		}
	}
	return keys;
}

/* Adds the value that applies where no section of a user sets @key. */
static void default_add(struct gq_text *text, const struct gq_policy *policy, enum gq_key key)
{
	static const char *const defaults[GQ_KEYS] = {
		[GQ_KEY_ALLOWED_GPUS] = "all",      [GQ_KEY_PLACEMENT] = "automatic",
		[GQ_KEY_UNIFIED_MEMORY] = "charge", [GQ_KEY_WEIGHT] = "100",
		[GQ_KEY_MODE] = "enforce",          [GQ_KEY_IDLE_KILL] = "never",
		[GQ_KEY_IDLE_KILL_WHEN] = "always", [GQ_KEY_ENFORCE] = "yes",
	};

	if (key == GQ_KEY_IDLE_AFTER)
		gq_text_add(text, "%s", gq_time_exact(gq_policy_idle_ms(policy)).str);
	else
		gq_text_add(text, "%s", defaults[key] ?: "max");
}

struct value {
	char str[VALUE_SIZE];
};

/* Returns the value of @key for @subject, or for @group if the key is that of a pool. */
static struct value value_of(const struct gq_subject *subject, const struct gq_principal *group,
			     enum gq_key key)
{
	struct value value;
	struct gq_text text = gq_text_on(value.str, sizeof(value.str));
	struct gq_sources sources = { .count = 1 };

	if (group)
		sources.sections[0] = gq_source_of_group(subject, group, key);
	else if (key == GQ_KEY_ENFORCE)
		sources.sections[0] = gq_policy_section(subject->policy, GQ_SECTION_GLOBAL, "");
	else
		sources = gq_sources_of(subject, key);
	for (size_t i = 0; i < sources.count; i++)
		setting_add(&text, sources.sections[i], key);
	if (!text.len)
		default_add(&text, subject->policy, key);
	return value;
}

static bool value_differs(const struct gq_subject *old, const struct gq_subject *new,
			  const struct gq_principal *group, enum gq_key key, struct gq_text *text)
{
	struct value was = value_of(old, group, key), is = value_of(new, group, key);

	if (!strcmp(was.str, is.str))
		return false;
	if (!text)
		return true;
	gq_text_add(text, "%s%s", text->len ? ", " : "", gq_key_name(key));
	if (group)
		gq_text_add(text, " of @%s",
			    gq_spelling(new->policy, true, group, 0) ?:
				    gq_spelling(old->policy, true, group, 0));
	gq_text_add(text, " from %s to %s", was.str, is.str);
	return true;
}

static bool is_exempt(const struct gq_subject *subject)
{
	return !strcmp(value_of(subject, NULL, GQ_KEY_MODE).str, gq_mode_name(GQ_MODE_OFF));
}

key_set limits_differ(const struct policy_at *old, const struct policy_at *new,
		      const struct gq_identity *identity, key_set keys, struct gq_text *text)
{
	const struct gq_subject was = { old->policy, identity, old->now },
				is = { new->policy, identity, new->now };
	key_set found = 0;

	if (is_exempt(&was) && is_exempt(&is))
		return 0;
	for (int key = 0; key < GQ_KEYS; key++) {
		key_set bit = keys & (key_set)1 << key;

		if (bit && !key_is_pool(key) && value_differs(&was, &is, NULL, key, text))
			found |= bit;
		for (size_t i = 0; bit && key_is_pool(key) && i < identity->group_count; i++)
			if (value_differs(&was, &is, &identity->groups[i], key, text))
				found |= bit;
	}
	return found;
}

static void change_add(struct gq_text *text, enum gq_key key, const char *was, const char *is)
{
	if (strcmp(was, is) != 0)
		gq_text_add(text, "%s%s from %s to %s", text->len ? ", " : "", gq_key_name(key),
			    was, is);
}

static void word_change_add(struct gq_text *text, enum gq_key key, bool was, bool is)
{
	change_add(text, key, gq_key_table[key].words[was], gq_key_table[key].words[is]);
}

static struct value owner_of(const struct gq_gpu_rules *rules)
{
	struct value value;
	struct gq_text text = gq_text_on(value.str, sizeof(value.str));

	if (rules->owner)
		gq_setting_print(GQ_KEY_OWNER, rules->owner, &text);
	else
		gq_text_add(&text, "nobody");
	return value;
}

void gpu_rules_differ(const struct gq_policy *old, const struct gq_policy *new, int index,
		      const struct gq_uuid *uuid, struct gq_text *text)
{
	struct gq_gpu_rules was = gq_gpu_rules_of(old, index, uuid),
			    is = gq_gpu_rules_of(new, index, uuid);

	if (is.closed && (!was.closed || strcmp(was.closed->text, is.closed->text) != 0))
		gq_text_add(text, "it is closed (%.200s)", is.closed->text);
	else if (was.closed && !is.closed)
		gq_text_add(text, "it is open again");
	change_add(text, GQ_KEY_OWNER, owner_of(&was).str, owner_of(&is).str);
	word_change_add(text, GQ_KEY_LEND, was.lend, is.lend);
	word_change_add(text, GQ_KEY_FAIR_SHARE, was.fair_share, is.fair_share);
	word_change_add(text, GQ_KEY_RECLAIM, was.terminate, is.terminate);
}
