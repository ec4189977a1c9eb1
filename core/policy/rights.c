/* SPDX-License-Identifier: MIT */
#include "core/policy/rights.h"

#include "core/policy/names.h"

/* The notice of an idle end is a quarter of idle_kill, within these bounds. */
#define IDLE_NOTICE_MIN_MS 2000
#define IDLE_NOTICE_MAX_MS 3600000

/* The levels above [default], in the order of their precedence. */
static const enum gq_section_kind levels[] = { GQ_SECTION_USER_GRANT, GQ_SECTION_GROUP_GRANT,
					       GQ_SECTION_USER, GQ_SECTION_GROUP };

/* The search for the sections that decide one key. */
struct choice {
	enum gq_key key;
	uint64_t memory; /* the machine's, or 0 */
	struct gq_sources sources;
	struct gq_gpu_set *united; /* collects the lists of allowed_gpus, unless it is NULL */
};

static uint64_t memory_of(const struct gq_subject *subject)
{
	return subject->policy ? subject->policy->memory : 0;
}

/* Returns what @section says for the key, with a percentage of the machine turned into a size. */
static struct gq_setting choice_value(const struct choice *choice, const struct gq_section *section)
{
	struct gq_setting value = section->settings[choice->key];

	if (gq_key_is_sum(choice->key) && choice->memory)
		value.size = (struct gq_size){ .bytes = gq_size_bytes(value.size, choice->memory) };
	return value;
}

static bool is_percentage(enum gq_key key, const struct gq_setting *setting)
{
	return gq_key_is_size(key) && setting->size.ppm;
}

/*
 * Adds @section, which may be NULL, to the sources if it is the most generous so far. Whether 20G
 * or 50% is more generous depends on the GPU, so the best size and the best percentage are both
 * kept.
 */
static void choice_offer(struct choice *choice, const struct gq_section *section)
{
	struct gq_sources *sources = &choice->sources;
	enum gq_key key = choice->key;

	if (!section)
		return;
	if (choice->united)
		gq_gpu_set_unite(choice->united, section->settings[key].gpus);

	for (size_t i = 0; i < sources->count; i++) {
		struct gq_setting best = choice_value(choice, sources->sections[i]);
		struct gq_setting offered = choice_value(choice, section);

		if (sources->sections[i] == section)
			return;
		if (key == GQ_KEY_ALLOWED_GPUS ||
		    is_percentage(key, &best) != is_percentage(key, &offered))
			continue;
		if (gq_setting_rank(key, &offered) > gq_setting_rank(key, &best))
			sources->sections[i] = section;
		return;
	}
	if (sources->count < GQ_SOURCES_MAX)
		sources->sections[sources->count++] = section;
}

/* Returns the section with this header if it sets @key and is in force, and otherwise NULL. */
static const struct gq_section *section_with_key(const struct gq_subject *subject,
						 enum gq_section_kind kind, const char *name,
						 enum gq_key key)
{
	return gq_section_deciding(gq_policy_section(subject->policy, kind, name), key,
				   subject->now);
}

/* Returns the section of @who that sets @key. The last file wins, and in it the first spelling. */
static const struct gq_section *section_of(const struct gq_subject *subject,
					   enum gq_section_kind kind,
					   const struct gq_principal *who, enum gq_key key)
{
	const struct gq_section *found = NULL;
	const char *text;

	gq_for_each_spelling(text, subject->policy, gq_kind_is_group(kind), who) {
		const struct gq_section *section = section_with_key(subject, kind, text, key);

		if (section && (!found || gq_line_file(section->settings[key].line) >
						  gq_line_file(found->settings[key].line)))
			found = section;
	}
	return found;
}

static void choose_for_user(const struct gq_subject *subject, struct choice *choice)
{
	const struct gq_identity *identity = subject->identity;

	for (size_t i = 0; i < ARRAY_SIZE(levels) && !choice->sources.count; i++) {
		bool groups = gq_kind_is_group(levels[i]);
		const struct gq_principal *who = groups ? identity->groups : &identity->user;

		for (size_t n = groups ? identity->group_count : 1; n; n--)
			choice_offer(choice, section_of(subject, levels[i], who++, choice->key));
	}
}

static void choose(const struct gq_subject *subject, struct choice *choice)
{
	choice->memory = memory_of(subject);
	if (subject->identity->user.id == GQ_CONTAINERS_ID)
		choice_offer(choice,
			     section_with_key(subject, GQ_SECTION_CONTAINERS, "", choice->key));
	else
		choose_for_user(subject, choice);
	if (!choice->sources.count)
		choice_offer(choice,
			     section_with_key(subject, GQ_SECTION_DEFAULT, "", choice->key));
}

struct gq_sources gq_sources_of(const struct gq_subject *subject, enum gq_key key)
{
	struct choice choice = { .key = key };

	choose(subject, &choice);
	return choice.sources;
}

/*
 * Enters @setting, which may be NULL, in @quota, on a machine that has @memory. A percentage of
 * each GPU has 0 bytes, and so lowers the size to 0 unless another setting has given a size.
 */
static void quota_set(struct gq_quota *quota, enum gq_key key, const struct gq_setting *setting,
		      uint64_t memory)
{
	bool per_gpu = !gq_key_is_sum(key);
	struct gq_limit *limit = per_gpu ? &quota->per_gpu : &quota->total;

	if (!setting)
		return;
	if (setting->size.ppm && per_gpu) {
		quota->share_ppm = setting->size.ppm;
		quota->share_line = setting->line;
	}
	if (!setting->size.ppm || !limit->line) {
		limit->max = gq_size_bytes(setting->size, per_gpu ? 0 : memory);
		limit->line = setting->line;
	}
}

static void rights_set(struct gq_rights *rights, enum gq_key key, const struct gq_setting *setting,
		       uint64_t memory)
{
	switch (key) {
	case GQ_KEY_PROCESS_MEM:
	case GQ_KEY_PROCESS_MEM_PER_GPU:
		quota_set(&rights->process, key, setting, memory);
		break;
	case GQ_KEY_USER_MEM:
	case GQ_KEY_USER_MEM_PER_GPU:
		quota_set(&rights->user, key, setting, memory);
		break;
	case GQ_KEY_ALLOWED_GPUS:
		rights->gpus_line = rights->gpus_line ?: setting->line;
		break;
	case GQ_KEY_USER_GPU_COUNT:
		rights->gpu_count = setting->count;
		rights->gpu_count_line = setting->line;
		break;
	case GQ_KEY_PLACEMENT:
		rights->placement = setting->word;
		break;
	case GQ_KEY_UNIFIED_MEMORY:
		rights->unified = setting->word;
		rights->unified_line = setting->line;
		break;
	case GQ_KEY_WEIGHT:
		rights->weight = setting->count;
		break;
	case GQ_KEY_MODE:
		rights->mode = setting->word;
		break;
	case GQ_KEY_IDLE_AFTER:
		rights->idle.after_ms = setting->ms;
		break;
	case GQ_KEY_IDLE_KILL:
		rights->idle.kill_ms = setting->ms;
		rights->idle.kill_line = setting->line;
		break;
	case GQ_KEY_IDLE_KILL_WHEN:
		rights->idle.when = setting->word;
		break;
	default:
		break;
	}
}

static void rights_set_unlimited(struct gq_rights *rights)
{
	rights->user = gq_quota_unlimited(GQ_SCOPE_USER);
	rights->process = gq_quota_unlimited(GQ_SCOPE_PROCESS);
	rights->gpu_count = GQ_UNLIMITED;
	rights->placement = GQ_PLACEMENT_UNSET;
	rights->idle.kill_ms = GQ_NEVER;
	rights->gpus_line = rights->gpu_count_line = 0;
	if (rights->unified != GQ_UNIFIED_IGNORE)
		rights->unified = GQ_UNIFIED_CHARGE;
}

/* Fills @rights with the values of the keys, whatever the mode. */
static void rights_collect(const struct gq_subject *subject, struct gq_rights *rights)
{
	*rights = (struct gq_rights){ .mode = GQ_MODE_ENFORCE, .weight = 100 };
	rights->idle.after_ms = gq_policy_idle_ms(subject->policy);
	rights_set_unlimited(rights);

	for (int key = 0; key < GQ_PERSONAL_KEYS; key++) {
		struct choice choice = { .key = key };

		if (key == GQ_KEY_ALLOWED_GPUS)
			choice.united = &rights->gpus;
		choose(subject, &choice);
		for (size_t i = 0; i < choice.sources.count; i++) {
			const struct gq_section *section = choice.sources.sections[i];
			const struct gq_setting *until = gq_section_setting(section, GQ_KEY_UNTIL);

			rights_set(rights, key, &section->settings[key], choice.memory);
			if (until &&
			    (!rights->grant_until || until->date->at < rights->grant_until))
				rights->grant_until = until->date->at;
		}
	}
	rights->gpus.all |= !rights->gpus_line;
}

static void rights_apply_mode(const struct gq_subject *subject, struct gq_rights *rights)
{
	if (rights->mode == GQ_MODE_ENFORCE && !gq_policy_enforces(subject->policy))
		rights->mode = GQ_MODE_WATCH;
	if (rights->mode == GQ_MODE_OFF)
		rights_set_unlimited(rights);
	rights->gpus.all |= !rights->gpus_line;
}

void gq_rights_of(const struct gq_subject *subject, struct gq_rights *rights)
{
	rights_collect(subject, rights);
	rights_apply_mode(subject, rights);
}

bool gq_name_is_in_doubt(const struct gq_subject *subject, bool identified,
			 const struct gq_name *name)
{
	const struct gq_principal *user = &subject->identity->user;

	if (name->group)
		return !identified || name->state == GQ_NAME_UNANSWERED;
	if (!identified)
		return name->state == GQ_NAME_UNANSWERED ||
		       (name->id == user->id && gq_policy_alias_owner(subject->policy, name->text));
	/* One name that hangs must not hold up every user, so only those count that look alike. */
	return name->state == GQ_NAME_UNANSWERED && user->name &&
	       gq_names_resemble(name->text, user->name) && strcmp(name->text, user->name) != 0;
}

bool gq_rights_are_in_doubt(const struct gq_subject *subject, bool identified)
{
	const struct gq_policy *policy = subject->policy;

	if (!policy || (identified && !policy->unanswered) ||
	    subject->identity->user.id == GQ_CONTAINERS_ID)
		return false;
	if (!identified && policy->has_patterns)
		return true;
	gq_for_each_policy_name(name, policy)
		if (gq_name_is_in_doubt(subject, identified, name))
			return true;
	return false;
}

/* Lowers @quota to @setting. A size and a percentage are compared on a GPU of @capacity bytes. */
static void quota_tighten(struct gq_quota *quota, enum gq_key key, const struct gq_setting *setting,
			  uint64_t capacity, uint64_t memory)
{
	struct gq_quota other = gq_quota_unlimited(quota->total.scope);

	quota_set(&other, key, setting, memory);
	gq_limit_tighten(&quota->total, other.total);
	if (gq_quota_on_gpu(&other, capacity).max >= gq_quota_on_gpu(quota, capacity).max)
		return;
	other.total = quota->total;
	*quota = other;
}

/* Takes the GPUs out of @rights that @setting does not list in the same form. */
static void gpus_tighten(struct gq_rights *rights, const struct gq_setting *setting)
{
	struct gq_gpu_set both = { .indices = rights->gpus.indices & setting->gpus->indices,
				   .open = rights->gpus.open && setting->gpus->open };

	if (setting->gpus->all)
		return;
	if (rights->gpus.all)
		gq_gpu_set_unite(&both, setting->gpus);
	for (unsigned int i = 0; !rights->gpus.all && i < rights->gpus.uuid_count; i++)
		if (gq_gpu_set_has(setting->gpus, -1, &rights->gpus.uuids[i]))
			both.uuids[both.uuid_count++] = rights->gpus.uuids[i];
	rights->gpus = both;
	rights->gpus_line = setting->line;
}

static void rights_tighten(struct gq_rights *rights, enum gq_key key,
			   const struct gq_setting *setting, uint64_t capacity, uint64_t memory)
{
	if (key == GQ_KEY_PROCESS_MEM || key == GQ_KEY_PROCESS_MEM_PER_GPU)
		quota_tighten(&rights->process, key, setting, capacity, memory);
	else if (key == GQ_KEY_USER_MEM || key == GQ_KEY_USER_MEM_PER_GPU)
		quota_tighten(&rights->user, key, setting, capacity, memory);
	else if (key == GQ_KEY_ALLOWED_GPUS)
		gpus_tighten(rights, setting);
	else if ((key == GQ_KEY_USER_GPU_COUNT && setting->count < rights->gpu_count) ||
		 (key == GQ_KEY_UNIFIED_MEMORY && setting->word < rights->unified) ||
		 (key == GQ_KEY_MODE && setting->word < rights->mode))
		rights_set(rights, key, setting, memory);
}

/* Returns the index in levels[] of the sections that decide @key now, or one past the last. */
static size_t level_of(const struct gq_subject *subject, enum gq_key key)
{
	struct gq_sources sources = gq_sources_of(subject, key);
	size_t level = 0;

	while (level < ARRAY_SIZE(levels) &&
	       !(sources.count && sources.sections[0]->kind == levels[level]))
		level++;
	return level;
}

/* Lowers @rights to what they would be if the sections of @name turned out to apply. */
static void rights_tighten_by_name(const struct gq_subject *subject, const struct gq_name *name,
				   const size_t *level_of_key, uint64_t capacity,
				   struct gq_rights *rights)
{
	for (size_t level = 0; level < ARRAY_SIZE(levels); level++) {
		const struct gq_section *last =
			gq_policy_section(subject->policy, levels[level], name->text);

		if (!last || gq_kind_is_group(last->kind) != name->group)
			continue;
		/* Within a level the most generous value wins, so only a higher level can take. */
		for (int key = 0; key < GQ_PERSONAL_KEYS; key++) {
			const struct gq_section *section =
				gq_section_deciding(last, key, subject->now);

			if (section && level < level_of_key[key])
				rights_tighten(rights, key, &section->settings[key], capacity,
					       memory_of(subject));
		}
	}
}

/*
 * Lowers @rights for the account that the user would share with others if @name turned out to be
 * their group or to make them an alias. That account may be full already.
 */
static void rights_tighten_by_sharing(const struct gq_subject *subject, const struct gq_name *name,
				      const struct gq_doubt *doubt, struct gq_rights *rights)
{
	const struct gq_principal group = { GQ_NO_ID, (char *)name->text };
	bool shares = !name->group && gq_policy_alias_owner(subject->policy, name->text);

	for (int key = GQ_KEY_GROUP_MEM; name->group && key <= GQ_KEY_GROUP_MEM_PER_GPU; key++) {
		const struct gq_setting *pool =
			gq_section_setting(gq_source_of_group(subject, &group, key), key);

		quota_tighten(&rights->user, key, pool, doubt->capacity, memory_of(subject));
		shares |= pool != NULL;
	}
	if (shares && !doubt->overdue)
		rights->user.total.max = 0;
}

void gq_rights_strictest(const struct gq_subject *subject, const struct gq_doubt *doubt,
			 struct gq_rights *rights)
{
	size_t level_of_key[GQ_PERSONAL_KEYS];

	rights_collect(subject, rights);
	for (int key = 0; key < GQ_PERSONAL_KEYS; key++)
		level_of_key[key] = level_of(subject, key);
	gq_for_each_policy_name(name, subject->policy) {
		if (!gq_name_is_in_doubt(subject, doubt->identified, name) ||
		    (doubt->overdue && !name->group))
			continue;
		rights_tighten_by_name(subject, name, level_of_key, doubt->capacity, rights);
		rights_tighten_by_sharing(subject, name, doubt, rights);
	}
	/* Anybody may turn out to be an alias by a pattern, of a person whose account is full. */
	if (!doubt->identified && !doubt->overdue && subject->policy &&
	    subject->policy->has_patterns)
		rights->user.total.max = 0;
	rights_apply_mode(subject, rights);
}

int64_t gq_idle_notice_ms(const struct gq_idle_rule *rule)
{
	return (int64_t)max_u64(min_u64(rule->kill_ms / 4, IDLE_NOTICE_MAX_MS), IDLE_NOTICE_MIN_MS);
}

int64_t gq_idle_after_ms(const struct gq_idle_rule *rule)
{
	uint64_t latest = sub_floor(rule->kill_ms, gq_idle_notice_ms(rule));

	return (int64_t)min_u64(rule->after_ms, max_u64(latest, rule->kill_ms / 2));
}

const struct gq_section *gq_source_of_group(const struct gq_subject *subject,
					    const struct gq_principal *group, enum gq_key key)
{
	return section_of(subject, GQ_SECTION_GROUP_GRANT, group, key) ?:
		       section_of(subject, GQ_SECTION_GROUP, group, key);
}

struct gq_quota gq_quota_of_group(const struct gq_subject *subject,
				  const struct gq_principal *group)
{
	struct gq_quota quota = gq_quota_unlimited(GQ_SCOPE_GROUP);

	for (int key = GQ_KEY_GROUP_MEM; key <= GQ_KEY_GROUP_MEM_PER_GPU; key++)
		quota_set(&quota, key,
			  gq_section_setting(gq_source_of_group(subject, group, key), key),
			  memory_of(subject));
	return quota;
}
