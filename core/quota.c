/* SPDX-License-Identifier: MIT */
#include "core/quota.h"

static const enum gq_key scope_keys[][2] = {
	[GQ_SCOPE_PROCESS] = { GQ_KEY_PROCESS_MEM, GQ_KEY_PROCESS_MEM_PER_GPU },
	[GQ_SCOPE_USER] = { GQ_KEY_USER_MEM, GQ_KEY_USER_MEM_PER_GPU },
	[GQ_SCOPE_GROUP] = { GQ_KEY_GROUP_MEM, GQ_KEY_GROUP_MEM_PER_GPU },
};

/* The largest size and the largest share, or the most generous word, among settings of one key. */
struct choice {
	enum gq_key key;
	const struct gq_setting *word;
	const struct gq_setting *bytes;
	const struct gq_setting *share;
};

static void choice_offer(struct choice *choice, const struct gq_setting *setting)
{
	if (!setting)
		return;
	if (choice->key == GQ_KEY_UNIFIED_MEMORY) {
		if (!choice->word || setting->word > choice->word->word)
			choice->word = setting;
	} else if (setting->size.ppm) {
		if (!choice->share || setting->size.ppm > choice->share->size.ppm)
			choice->share = setting;
	} else if (!choice->bytes || setting->size.bytes > choice->bytes->size.bytes) {
		choice->bytes = setting;
	}
}

static bool choice_made(const struct choice *choice)
{
	return choice->word || choice->bytes || choice->share;
}

/* The section under the name counts before the one under the id. */
static const struct gq_setting *setting_of(const struct gq_policy *policy,
					   enum gq_section_kind kind,
					   const struct gq_principal *who, enum gq_key key)
{
	const struct gq_setting *setting = NULL;
	char id[16];

	if (who->name)
		setting = gq_section_setting(gq_policy_section(policy, kind, who->name), key);
	gq_format(id, sizeof(id), "%u", who->id);
	return setting ?: gq_section_setting(gq_policy_section(policy, kind, id), key);
}

static struct choice choose(const struct gq_policy *policy, const struct gq_identity *identity,
			    enum gq_key key)
{
	struct choice choice = { .key = key };

	choice_offer(&choice, setting_of(policy, GQ_SECTION_USER, &identity->user, key));
	if (choice_made(&choice))
		return choice;

	for (size_t i = 0; i < identity->group_count; i++)
		choice_offer(&choice,
			     setting_of(policy, GQ_SECTION_GROUP, &identity->groups[i], key));
	if (choice_made(&choice))
		return choice;

	choice_offer(&choice,
		     gq_section_setting(gq_policy_section(policy, GQ_SECTION_DEFAULT, ""), key));
	return choice;
}

static void limit_set(struct gq_limit *limit, const struct choice *choice)
{
	if (!choice->bytes && !choice->share)
		return;
	limit->max = choice->bytes ? choice->bytes->size.bytes : 0;
	limit->line = (choice->bytes ?: choice->share)->line;
}

static struct gq_quota quota_from(enum gq_scope scope, struct choice total, struct choice per_gpu)
{
	struct gq_quota quota = gq_quota_unlimited(scope);

	limit_set(&quota.total, &total);
	limit_set(&quota.per_gpu, &per_gpu);
	if (per_gpu.share) {
		quota.share_ppm = per_gpu.share->size.ppm;
		quota.share_line = per_gpu.share->line;
	}
	return quota;
}

struct gq_quota gq_quota_unlimited(enum gq_scope scope)
{
	return (struct gq_quota){
		.total = { .max = GQ_UNLIMITED, .scope = scope },
		.per_gpu = { .max = GQ_UNLIMITED, .scope = scope, .per_gpu = true },
	};
}

struct gq_quota gq_quota_of_user(const struct gq_policy *policy, const struct gq_identity *identity,
				 enum gq_scope scope)
{
	return quota_from(scope, choose(policy, identity, scope_keys[scope][0]),
			  choose(policy, identity, scope_keys[scope][1]));
}

struct gq_quota gq_quota_of_group(const struct gq_policy *policy, const struct gq_principal *group)
{
	struct choice total = { 0 }, per_gpu = { 0 };

	choice_offer(&total, setting_of(policy, GQ_SECTION_GROUP, group, GQ_KEY_GROUP_MEM));
	choice_offer(&per_gpu,
		     setting_of(policy, GQ_SECTION_GROUP, group, GQ_KEY_GROUP_MEM_PER_GPU));
	return quota_from(GQ_SCOPE_GROUP, total, per_gpu);
}

enum gq_unified gq_unified_of_user(const struct gq_policy *policy,
				   const struct gq_identity *identity, unsigned int *line)
{
	const struct gq_setting *setting = choose(policy, identity, GQ_KEY_UNIFIED_MEMORY).word;

	*line = setting ? setting->line : 0;
	return setting ? setting->word : GQ_UNIFIED_CHARGE;
}

struct gq_limit gq_quota_on_gpu(const struct gq_quota *quota, uint64_t capacity)
{
	uint64_t share = gq_size_bytes((struct gq_size){ .ppm = quota->share_ppm }, capacity);
	struct gq_limit limit = quota->per_gpu;

	if (share > limit.max) {
		limit.max = share;
		limit.line = quota->share_line;
	}
	return limit;
}

bool gq_quota_is_unlimited(const struct gq_quota *quota)
{
	return quota->total.max == GQ_UNLIMITED && quota->per_gpu.max == GQ_UNLIMITED;
}

void gq_limit_tighten(struct gq_limit *limit, struct gq_limit other)
{
	if (other.max < limit->max)
		*limit = other;
}

const char *gq_limit_name(const struct gq_limit *limit)
{
	/* The limit may come from a newer daemon's page. */
	if (limit->scope >= ARRAY_SIZE(scope_keys))
		return "a limit";
	if (limit->scope == GQ_SCOPE_JOB)
		return "job";
	return gq_key_name(scope_keys[limit->scope][!!limit->per_gpu]);
}
