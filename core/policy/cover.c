/* SPDX-License-Identifier: MIT */
#include "core/policy/cover.h"

#include "core/policy/names.h"

/* Values such as "max" and "all" only exempt somebody from the limits of other sections. */
static bool is_limit(enum gq_key key, const struct gq_setting *setting)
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

static bool section_has_limit(const struct gq_section *section)
{
	for (int key = 0; key < GQ_KEYS; key++)
		if (section->settings[key].line && is_limit(key, &section->settings[key]))
			return true;
	return false;
}

enum gq_cover gq_policy_cover(const struct gq_policy *policy, int64_t now)
{
	enum gq_cover cover = GQ_COVER_NONE;

	for (size_t i = 0; policy && i < policy->count; i++) {
		const struct gq_section *section = policy->sections[i];

		if (!section_has_limit(section) || !gq_section_is_in_force(section, now))
			continue;
		if (!gq_kind_is_grant(section->kind))
			return GQ_COVER_LASTING;
		cover = GQ_COVER_GRANTS;
	}
	return cover;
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
