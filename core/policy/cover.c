/* SPDX-License-Identifier: MIT */
#include "core/policy/cover.h"

#include "core/policy/names.h"

bool gq_setting_is_limit(enum gq_key key, const struct gq_setting *setting)
{
	if (gq_key_is_size(key))
		return setting->size.ppm || setting->size.bytes != GQ_UNLIMITED;
	switch (key) {
	case GQ_KEY_ALLOWED_GPUS:
		return !setting->gpus->all;
	case GQ_KEY_USER_GPU_COUNT:
		return setting->count != GQ_UNLIMITED;
	case GQ_KEY_UNIFIED_MEMORY:
		return setting->word == GQ_UNIFIED_DENY;
	case GQ_KEY_FAIR_SHARE:
		return setting->word;
	default:
		return key == GQ_KEY_OWNER;
	}
}

static enum gq_reach reach_of(enum gq_section_kind kind, enum gq_key key)
{
	if (kind != GQ_SECTION_DEFAULT && kind != GQ_SECTION_GROUP)
		return gq_kind_is_grant(kind) ? GQ_REACH_GRANTS : GQ_REACH_FEW;
	if (!gq_key_is_size(key))
		return GQ_REACH_MANY;
	return kind == GQ_SECTION_GROUP ? GQ_REACH_GROUP_SIZE : GQ_REACH_DEFAULT_SIZE;
}

struct gq_cover gq_policy_cover(const struct gq_policy *policy, int64_t now)
{
	int in_file[GQ_POLICY_FILES_MAX] = { 0 };
	struct gq_cover cover = { 0 };

	for (size_t i = 0; policy && i < policy->count; i++) {
		const struct gq_section *section = policy->sections[i];

		for (int key = 0; key < GQ_KEYS; key++) {
			const struct gq_setting *setting = &section->settings[key];

			if (!setting->line || !gq_setting_is_limit(key, setting) ||
			    !gq_section_is_in_force(section, now))
				continue;
			cover.reach = (int)max_u64(cover.reach, reach_of(section->kind, key));
			if (gq_kind_is_grant(section->kind))
				continue;
			cover.limits++;
			cover.files += !in_file[gq_line_file(setting->line)]++;
		}
	}
	cover.main_limits = in_file[0];
	cover.main_is_bare = policy && !in_file[0] && !policy->main_is_overridden;
	return cover;
}

enum gq_loss gq_cover_loss(struct gq_cover old, struct gq_cover new)
{
	if (new.reach < old.reach && !new.limits)
		return old.limits && !old.main_limits ? GQ_LOSS_FRAGMENT : GQ_LOSS_MAIN;
	if (old.main_limits && new.main_is_bare &&new.limits < old.limits)
		return GQ_LOSS_MAIN;
	return new.reach < old.reach &&new.files < old.files ? GQ_LOSS_FRAGMENT : GQ_LOSS_NONE;
}

struct gq_path gq_loss_place(enum gq_loss loss, const char *path)
{
	struct gq_path place;
	struct gq_text text = gq_text_on(place.str, sizeof(place.str));

	gq_text_add(&text, "%s", loss == GQ_LOSS_FRAGMENT ? "a file of " : path);
	if (loss == GQ_LOSS_FRAGMENT)
		gq_folder_print(path, &text);
	return place;
}

bool gq_policy_grants(const struct gq_policy *policy, enum gq_section_kind kind, const char *name,
		      uint32_t id, int64_t now)
{
	const struct gq_principal who = { id, (char *)name };
	const char *text;

	if (gq_section_deciding(gq_policy_section(policy, kind, name), GQ_KEY_UNTIL, now))
		return true;
	gq_for_each_spelling(text, policy, gq_kind_is_group(kind), &who)
		if (gq_section_deciding(gq_policy_section(policy, kind, text), GQ_KEY_UNTIL, now))
			return true;
	return false;
}

bool gq_grant_is_lost(const struct gq_policy *old, const struct gq_section *section,
		      const struct gq_policy *new, int64_t now)
{
	const struct gq_name *name;

	if (!gq_kind_is_grant(section->kind) || !gq_section_is_in_force(section, now))
		return false;
	name = gq_names_find(old, gq_kind_is_group(section->kind), section->name);
	if (*name->canonical &&
	    gq_policy_grants(new, section->kind, name->canonical, name->id, now))
		return false;
	return !gq_policy_grants(new, section->kind, section->name, name->id, now);
}
