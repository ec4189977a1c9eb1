/* SPDX-License-Identifier: MIT */
#include "core/policy/gpu_rules.h"

#include "core/policy/names.h"

/* Of the sections that list a card, the last file wins, and in it the one that has the UUID. */
static unsigned int rank_of(const struct gq_gpu_set *set, uint32_t line, const struct gq_uuid *uuid)
{
	return set->all ? 1 : 2 + 2 * gq_line_file(line) + gq_gpu_set_has(set, -1, uuid);
}

/* Fills @sources, which starts as all NULL, with the section that decides each key. */
static void sources_find(const struct gq_policy *policy, int index, const struct gq_uuid *uuid,
			 const struct gq_section *sources[GQ_KEYS])
{
	unsigned int ranks[GQ_KEYS] = { 0 };

	for (const struct gq_section *section = policy ? policy->gpu_sections : NULL; section;
	     section = section->next_gpu_section) {
		struct gq_gpu_set set;

		gq_section_gpus(section, &set);
		if (!gq_gpu_set_has(&set, index, uuid))
			continue;
		for (int key = 0; key < GQ_KEYS; key++) {
			uint32_t line = section->settings[key].line;
			unsigned int rank = line ? rank_of(&set, line, uuid) : 0;

			if (rank > ranks[key]) {
				sources[key] = section;
				ranks[key] = rank;
			}
		}
	}
}

const struct gq_section *gq_source_of_gpu(const struct gq_policy *policy, int index,
					  const struct gq_uuid *uuid, enum gq_key key)
{
	const struct gq_section *sources[GQ_KEYS] = { 0 };

	sources_find(policy, index, uuid, sources);
	return sources[key];
}

struct gq_gpu_rules gq_gpu_rules_of(const struct gq_policy *policy, int index,
				    const struct gq_uuid *uuid)
{
	const struct gq_section *sources[GQ_KEYS] = { 0 };
	const struct gq_setting *found[GQ_KEYS];

	sources_find(policy, index, uuid, sources);
	for (int key = 0; key < GQ_KEYS; key++)
		found[key] = sources[key] ? &sources[key]->settings[key] : NULL;
	return (struct gq_gpu_rules){
		.policy = policy,
		.owner = found[GQ_KEY_OWNER],
		.closed = found[GQ_KEY_CLOSED],
		.lend = found[GQ_KEY_LEND] && found[GQ_KEY_LEND]->word,
		.fair_share = found[GQ_KEY_FAIR_SHARE] && found[GQ_KEY_FAIR_SHARE]->word,
		.terminate = found[GQ_KEY_RECLAIM] && found[GQ_KEY_RECLAIM]->word,
		.reclaim_line = found[GQ_KEY_RECLAIM] ? found[GQ_KEY_RECLAIM]->line : 0,
	};
}

static bool principal_is(const struct gq_policy *policy, bool group, const struct gq_principal *who,
			 const char *name)
{
	const char *text;

	gq_for_each_spelling(text, policy, group, who)
		if (!strcmp(text, name))
			return true;
	return false;
}

bool gq_gpu_is_owned_by(const struct gq_gpu_rules *rules, const struct gq_identity *identity)
{
	if (identity->user.id == GQ_CONTAINERS_ID)
		return false;
	gq_for_each_name(name, rules->owner ? rules->owner->names : "") {
		if (*name != '@' && principal_is(rules->policy, false, &identity->user, name))
			return true;
		for (size_t i = 0; *name == '@' && i < identity->group_count; i++)
			if (principal_is(rules->policy, true, &identity->groups[i], name + 1))
				return true;
	}
	return false;
}
