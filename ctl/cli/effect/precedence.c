/* SPDX-License-Identifier: MIT */
#include "ctl/cli/effect/precedence.h"

#include "core/policy/names.h"

static bool settings_are_equal(const struct gq_section *a, const struct gq_section *b,
			       enum gq_key key)
{
	return !strcmp(setting_text(a, key).str, setting_text(b, key).str);
}

/* Returns the section that decides @key for somebody who is in the edited group and no other. */
static const struct gq_section *source_in_group(const struct member *member, enum gq_key key)
{
	struct gq_principal group = *member->query->who;
	const struct gq_identity identity = { { .id = GQ_NO_ID }, &group, 1 };
	struct gq_subject subject = member->subject;

	subject.identity = &identity;
	return gq_sources_of(&subject, key).sections[0];
}

/* Notes the other sections that decide @key, which the edit sets or removes. */
static void other_sources_check(const struct member *member, enum gq_key key)
{
	struct gq_sources sources = gq_sources_of(&member->subject, key);
	const struct gq_section *own = source_in_group(member, key);
	const struct gq_section *edited = member_edited_source(member, key);
	const char *effect = edited ? "also applies" : "applies instead";
	bool removed = !member->query->edit->values[key];

	/* No other list can add to all GPUs. */
	if (key == GQ_KEY_ALLOWED_GPUS && edited && edited->settings[key].gpus->all)
		return;
	for (size_t i = 0; i < sources.count; i++) {
		const struct gq_section *other = sources.sections[i];

		if (section_is_edited(member->query, other) ||
		    (removed && !gq_kind_is_group(other->kind)) ||
		    (own && own != other && settings_are_equal(own, other, key)))
			continue;
		member_note(member, "%s %s", rule_text(member->query, other, key).str,
			    removed ? "still applies" : effect);
	}
}

/* Whether @a is stricter than @b. A size and a percentage are compared on the largest GPU. */
static bool is_stricter(const struct member *member, enum gq_key key, const struct gq_setting *a,
			const struct gq_setting *b)
{
	const struct gq_inventory *inventory = member->query->inventory;
	uint64_t whole = gq_key_is_sum(key) ? member->subject.policy->memory : 0;

	if (key == GQ_KEY_ALLOWED_GPUS)
		return !a->gpus->all &&
		       (b->gpus->all || gq_gpu_set_resolve(b->gpus, inventory) &
						~gq_gpu_set_resolve(a->gpus, inventory));
	if (!gq_key_is_size(key) || !a->size.ppm == !b->size.ppm)
		return gq_setting_rank(key, a) < gq_setting_rank(key, b);
	for (unsigned int i = 0; !gq_key_is_sum(key) && i < inventory->count; i++)
		whole = max_u64(whole, inventory->capacities[i]);
	return whole && gq_size_bytes(a->size, whole) < gq_size_bytes(b->size, whole);
}

/* A group's grant comes before all other sections, also those that give a member more. */
static void grant_check(const struct member *member, enum gq_key key)
{
	const struct gq_section *grant = member_edited_source(member, key), *usual;
	struct gq_subject later = member->subject;

	later.now = INT64_MAX;
	usual = gq_sources_of(&later, key).sections[0];
	if (!grant || !usual || usual->kind == GQ_SECTION_DEFAULT ||
	    (usual->kind == GQ_SECTION_GROUP &&
	     usual == gq_source_of_group(&later, member->query->who, key)))
		return;
	if (is_stricter(member, key, &grant->settings[key], &usual->settings[key]))
		member_note(member, "this grant takes away from %s",
			    rule_text(member->query, usual, key).str);
}

/* Whether the policy gives @group a size of its own. */
static bool group_has_size(const struct member *member, const struct gq_principal *group)
{
	for (int key = 0; key < GQ_KEYS; key++)
		if (gq_key_is_size(key) && gq_source_of_group(&member->subject, group, key))
			return true;
	return false;
}

/*
 * Each key is decided by itself. So one group's allowed_gpus or user_gpu_count, which is @key, also
 * holds for what a member has from another group, unless that group sets the key too.
 */
static void other_groups_check(const struct member *member, enum gq_key key)
{
	const struct defeat_query *query = member->query;
	const struct gq_identity *identity = member->subject.identity;
	const struct gq_section *source = gq_sources_of(&member->subject, key).sections[0];
	const struct gq_section *usual = gq_policy_section(query->policy, GQ_SECTION_DEFAULT, "");
	struct gq_gpu_set all = { .all = true };
	struct gq_setting lifted = { .count = GQ_UNLIMITED };
	struct gq_text value = GQ_TEXT(128);
	bool sets_size = false;

	if (key == GQ_KEY_ALLOWED_GPUS)
		lifted.gpus = &all;
	if (gq_section_setting(usual, key))
		lifted = usual->settings[key];
	if (!source || source->kind != GQ_SECTION_GROUP ||
	    (key == GQ_KEY_ALLOWED_GPUS && member->rights.gpus.all) ||
	    !is_stricter(member, key, &source->settings[key], &lifted))
		return;
	gq_setting_print(key, &lifted, &value);
	for (int size = 0; size < GQ_KEYS; size++)
		sets_size |= gq_key_is_size(size) && query->edit->values[size];

	for (size_t i = 0; i < identity->group_count; i++) {
		const struct gq_principal *group = &identity->groups[i];
		const char *name = gq_spelling(query->policy, true, group, 0);

		if (gq_source_of_group(&member->subject, group, key) ||
		    !group_has_size(member, group))
			continue;
		if (group->id == query->who->id ? sets_size : !!member_edited_source(member, key))
			member_note(member,
				    "%s holds although they are also in @%s, which has no %s; "
				    "%s=%s for @%s would lift it",
				    rule_text(query, source, key).str, name, gq_key_name(key),
				    gq_key_name(key), value.buf, name);
	}
}

void precedence_check(const struct member *member)
{
	const struct gq_edit *edit = member->query->edit;

	for (int key = 0; key < GQ_PERSONAL_KEYS; key++) {
		if (edit->values[key] || edit->removed[key])
			other_sources_check(member, key);
		if (gq_kind_is_grant(edit->header.kind))
			grant_check(member, key);
	}
	other_groups_check(member, GQ_KEY_ALLOWED_GPUS);
	other_groups_check(member, GQ_KEY_USER_GPU_COUNT);
}
