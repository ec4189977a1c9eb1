/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/limit_diff.h"

#include "core/policy/names.h"

#define VALUE_SIZE 256

_Static_assert(GQ_KEYS <= 64, "a key_set has a bit for each key");

static bool key_is_pool(enum gq_key key)
{
	return key == GQ_KEY_GROUP_MEM || key == GQ_KEY_GROUP_MEM_PER_GPU;
}

static bool key_is_limit(enum gq_key key)
{
	return key < GQ_PERSONAL_KEYS || key_is_pool(key) || key == GQ_KEY_ENFORCE;
}

const struct gq_section *section_at(const struct policy_at *at, const struct gq_section *like)
{
	const struct gq_section *section = gq_policy_section(at->policy, like->kind, like->name);

	return section && gq_section_is_in_force(section, at->now) ? section : NULL;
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

key_set sections_differ(const struct gq_section *old, const struct gq_section *new)
{
	key_set keys = 0;

	for (int key = 0; key < GQ_KEYS; key++) {
		if (key_is_limit(key) &&
		    (gq_section_setting(old, key) || gq_section_setting(new, key))) {
			struct gq_text was = GQ_TEXT(GQ_SET_TEXT_SIZE),
				       is = GQ_TEXT(GQ_SET_TEXT_SIZE);

			setting_add(&was, old, key);
			setting_add(&is, new, key);
			keys |= (key_set)(strcmp(was.buf, is.buf) != 0) << key;
		}
	}
	return keys;
}

/* A key that is not set reads as the value that would mean the same, so that the two are equal. */
static const char *unset_value(enum gq_key key)
{
	if (gq_key_is_size(key) || key == GQ_KEY_USER_GPU_COUNT)
		return "max";
	if (key == GQ_KEY_ALLOWED_GPUS)
		return "all";
	if (key == GQ_KEY_MODE)
		return gq_mode_name(GQ_MODE_ENFORCE);
	return key == GQ_KEY_ENFORCE ? "yes" : "unset";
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
		gq_text_add(&text, "%s", unset_value(key));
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
