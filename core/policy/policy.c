/* SPDX-License-Identifier: MIT */
#include "core/policy/policy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/policy/ini.h"

/* An alias is entered in the hash table under this kind, and leads to its user's section. */
#define ALIAS GQ_SECTION_KINDS

/*
 * The hash table never grows. It is sized from the length of the file, which has at most one name
 * in this many bytes unless the names are very short. With a tsearch() tree in its place, a large
 * policy takes about 60% longer to read.
 */
#define BYTES_PER_BUCKET 16

struct gq_policy_entry {
	struct gq_policy_entry *next;
	struct gq_section *section;
	const char *name;
	int kind;
};

static int64_t end_of(const struct gq_section *grant)
{
	return grant->settings[GQ_KEY_UNTIL].date->at;
}

static int section_compare(const void *left, const void *right)
{
	const struct gq_section *a = *(void *const *)left, *b = *(void *const *)right;
	int order = (int)a->kind - (int)b->kind ?: strcmp(a->name, b->name);

	if (order || a == b)
		return order;
	/* Only grants share a header, and the last to end comes first. */
	if (end_of(a) != end_of(b))
		return end_of(a) > end_of(b) ? -1 : 1;
	return a->line > b->line ? -1 : 1;
}

static struct gq_policy_entry **bucket_of(const struct gq_policy *policy, const char *name)
{
	return &policy->buckets[gq_hash_add(GQ_HASH_START, name) % policy->bucket_count];
}

static struct gq_section *section_find(const struct gq_policy *policy, int kind, const char *name)
{
	const struct gq_policy_entry *entry = policy ? *bucket_of(policy, name) : NULL;

	while (entry && (entry->kind != kind || strcmp(entry->name, name) != 0))
		entry = entry->next;
	return entry ? entry->section : NULL;
}

static bool entry_add(struct gq_policy *policy, int kind, const char *name,
		      struct gq_section *section)
{
	struct gq_policy_entry *entry = malloc(sizeof(*entry)), **bucket = bucket_of(policy, name);

	if (!entry)
		return false;
	*entry = (struct gq_policy_entry){ *bucket, section, name, kind };
	*bucket = entry;
	return true;
}

int gq_policy_add_alias(struct gq_policy *policy, const char *name, struct gq_section *owner)
{
	policy->has_aliases = true;
	return entry_add(policy, ALIAS, name, owner) ? 0 : -ENOMEM;
}

struct gq_section *gq_policy_add_section(struct gq_policy *policy, enum gq_section_kind kind,
					 const char *name, unsigned int line)
{
	struct gq_section *earlier = section_find(policy, kind, name), *section, **grown;
	size_t name_size = strlen(name) + 1;

	if (earlier &&
	    (!gq_kind_is_grant(kind) || gq_line_file(earlier->line) == gq_line_file(line)))
		return earlier;
	if (policy->count == policy->capacity) {
		policy->capacity = policy->capacity * 2 ?: 16;
		grown = realloc(policy->sections, policy->capacity * sizeof(void *));
		if (!grown)
			return NULL;
		policy->sections = grown;
	}

	section = calloc(1, sizeof(*section) + name_size);
	if (!section)
		return NULL;
	section->kind = kind;
	section->line = line;
	section->earlier = earlier;
	section->name = memcpy(section + 1, name, name_size);
	if (!entry_add(policy, kind, section->name, section)) {
		free(section);
		return NULL;
	}
	policy->sections[policy->count++] = section;
	if (kind == GQ_SECTION_GPU) {
		section->next_gpu_section = policy->gpu_sections;
		policy->gpu_sections = section;
	}
	return section;
}

const struct gq_section *gq_policy_alias_owner(const struct gq_policy *policy, const char *name)
{
	return section_find(policy, ALIAS, name);
}

struct gq_policy *gq_policy_new(size_t len)
{
	size_t buckets = len / BYTES_PER_BUCKET | 1;
	struct gq_policy *policy = calloc(1, sizeof(*policy) + buckets * sizeof(void *));

	if (policy)
		*policy = (struct gq_policy){ .refs = 1,
					      .buckets = (void *)(policy + 1),
					      .bucket_count = buckets };
	return policy;
}

struct gq_policy *gq_policy_get(struct gq_policy *policy)
{
	if (policy)
		policy->refs++;
	return policy;
}

static void sections_free(struct gq_policy *policy)
{
	for (size_t i = 0; i < policy->bucket_count; i++) {
		for (struct gq_policy_entry *entry = policy->buckets[i], *next; entry;
		     entry = next) {
			next = entry->next;
			free(entry);
		}
	}
	for (size_t i = 0; i < policy->count; i++) {
		for (int key = 0; key < GQ_KEYS; key++)
			gq_setting_release(key, &policy->sections[i]->settings[key]);
		free(policy->sections[i]);
	}
	free(policy->sections);
	free(policy->fragments);
}

void gq_policy_put(struct gq_policy *policy)
{
	while (policy && !--policy->refs) {
		struct gq_policy *original = policy->original;

		if (!original)
			sections_free(policy);
		free(policy->names);
		free(policy);
		policy = original;
	}
}

static void setting_print(enum gq_key key, const struct gq_setting *setting, FILE *out)
{
	char value[2 * GQ_INI_LINE_MAX];
	struct gq_text text = gq_text_on(value, sizeof(value));
	const char *quote;

	gq_setting_print(key, setting, &text);
	/* The reader strips one pair of quotes, so a text that starts with a quote needs a pair. */
	quote = *value == '"' || *value == '\'' ? "\"" : "";
	/* A very long line may have fitted only without spaces around the "=", so add none. */
	fprintf(out, "%s%s%s%s%s\n", gq_key_name(key),
		text.len < GQ_INI_LINE_MAX - 32 ? " = " : "=", quote, value, quote);
}

/* Takes the GPUs that @other lists in the same form out of @set. Returns whether there were any. */
static bool gpus_subtract(struct gq_gpu_set *set, const struct gq_gpu_set *other)
{
	struct gq_gpu_set rest = { .indices = set->indices & ~other->indices };
	bool any;

	rest.open = set->open && rest.indices & gq_gpu_bit(GQ_GPUS_MAX - 1);
	for (unsigned int i = 0; i < set->uuid_count; i++)
		if (!gq_gpu_set_has(other, -1, &set->uuids[i]))
			rest.uuids[rest.uuid_count++] = set->uuids[i];
	any = rest.indices != set->indices || rest.uuid_count != set->uuid_count;
	*set = rest;
	return any;
}

/* Whether a later file overrides @key for some GPUs of @section. If so, @rest gets the others. */
static bool is_narrowed(const struct gq_policy *policy, const struct gq_section *section,
			enum gq_key key, struct gq_gpu_set *rest)
{
	bool narrowed = false;

	if (section->kind != GQ_SECTION_GPU || !section->settings[key].line)
		return false;
	gq_section_gpus(section, rest);
	for (const struct gq_section *other = policy->gpu_sections; other && !rest->all;
	     other = other->next_gpu_section) {
		struct gq_gpu_set theirs;

		if (gq_line_file(other->settings[key].line) <=
		    gq_line_file(section->settings[key].line))
			continue;
		gq_section_gpus(other, &theirs);
		if (!theirs.all)
			narrowed |= gpus_subtract(rest, &theirs);
	}
	return narrowed;
}

/*
 * Prints @section, with @lead before each line. One file may not set a key twice for a GPU, so a
 * key that is partly overridden gets a header of its own, with the GPUs that are left to it.
 */
static void section_print(const struct gq_policy *policy, const struct gq_section *section,
			  const char *lead, FILE *out)
{
	struct gq_gpu_set rest;

	fprintf(out, "%s%s\n", lead, gq_header_text(section->kind, section->name).str);
	for (int key = 0; key < GQ_KEYS; key++) {
		if (!section->settings[key].line || is_narrowed(policy, section, key, &rest))
			continue;
		fputs(lead, out);
		setting_print(key, &section->settings[key], out);
	}
	for (int key = 0; key < GQ_KEYS; key++) {
		if (is_narrowed(policy, section, key, &rest) && gq_gpu_set_names_any(&rest)) {
			struct gq_text list = GQ_TEXT(GQ_SET_TEXT_SIZE);

			gq_gpu_set_print(&rest, &list);
			fprintf(out, "\n[gpu %s]\n", list.buf);
			setting_print(key, &section->settings[key], out);
		}
	}
}

void gq_policy_print(struct gq_policy *policy, FILE *out)
{
	struct gq_section **sections = policy->sections;

	if (policy->count)
		qsort(sections, policy->count, sizeof(void *), section_compare);
	for (size_t i = 0; i < policy->count; i++) {
		bool again = i && sections[i - 1]->kind == sections[i]->kind &&
			     !strcmp(sections[i - 1]->name, sections[i]->name);

		fputs(i ? "\n" : "", out);
		section_print(policy, sections[i], again ? "; " : "", out);
	}
}

const struct gq_section *gq_policy_section(const struct gq_policy *policy,
					   enum gq_section_kind kind, const char *name)
{
	return section_find(policy, kind, name);
}

const struct gq_setting *gq_section_setting(const struct gq_section *section, enum gq_key key)
{
	return section && section->settings[key].line ? &section->settings[key] : NULL;
}

bool gq_section_is_in_force(const struct gq_section *section, int64_t now)
{
	const struct gq_setting *until = gq_section_setting(section, GQ_KEY_UNTIL);

	return !until || now < until->date->at;
}

const struct gq_section *gq_section_deciding(const struct gq_section *section, enum gq_key key,
					     int64_t now)
{
	while (section && !(section->settings[key].line && gq_section_is_in_force(section, now)))
		section = section->earlier;
	return section;
}

struct gq_place gq_policy_place(const struct gq_policy *policy, const char *path, uint32_t line)
{
	return gq_line_place(path, policy ? policy->fragments : NULL, line);
}

struct gq_path gq_policy_file(const struct gq_policy *policy, const char *path, uint32_t line)
{
	struct gq_path file;
	struct gq_text text = gq_text_on(file.str, sizeof(file.str));

	gq_line_print_file(path, policy ? policy->fragments : NULL, line, &text);
	gq_text_clean(file.str);
	return file;
}

struct gq_place gq_policy_line_seen_from(const struct gq_policy *policy, const char *path,
					 uint32_t line, uint32_t from)
{
	struct gq_path file = gq_policy_file(policy, path ?: "the main file", line);
	bool same = gq_line_file(line) == gq_line_file(from);
	struct gq_place place;

	gq_format_clean(place.str, sizeof(place.str), "line %u%s%s", gq_line_number(line),
			same ? "" : " of ", same ? "" : basename(file.str));
	return place;
}

static const struct gq_setting *global_setting(const struct gq_policy *policy, enum gq_key key)
{
	return gq_section_setting(gq_policy_section(policy, GQ_SECTION_GLOBAL, ""), key);
}

static unsigned int global_word(const struct gq_policy *policy, enum gq_key key,
				unsigned int fallback)
{
	const struct gq_setting *setting = global_setting(policy, key);

	return setting ? setting->word : fallback;
}

static int64_t global_ms(const struct gq_policy *policy, enum gq_key key, int64_t fallback)
{
	const struct gq_setting *setting = global_setting(policy, key);

	return setting ? setting->ms : fallback;
}

const char *gq_policy_contact(const struct gq_policy *policy)
{
	const struct gq_setting *setting = global_setting(policy, GQ_KEY_CONTACT);

	return setting ? setting->text : NULL;
}

bool gq_policy_enforces(const struct gq_policy *policy)
{
	return global_word(policy, GQ_KEY_ENFORCE, true);
}

enum gq_down gq_policy_on_daemon_down(const struct gq_policy *policy)
{
	return global_word(policy, GQ_KEY_ON_DAEMON_DOWN, GQ_DOWN_WAIT);
}

int64_t gq_policy_poll_ms(const struct gq_policy *policy)
{
	return global_ms(policy, GQ_KEY_POLL, 1000);
}

int64_t gq_policy_grace_ms(const struct gq_policy *policy)
{
	return global_ms(policy, GQ_KEY_GRACE, INT64_C(5) * 60000);
}

int64_t gq_policy_idle_ms(const struct gq_policy *policy)
{
	return global_ms(policy, GQ_KEY_IDLE_AFTER, INT64_C(2) * 3600000);
}

int64_t gq_policy_history_ms(const struct gq_policy *policy)
{
	return global_ms(policy, GQ_KEY_HISTORY, INT64_C(400) * 86400000);
}

enum gq_untracked gq_policy_untracked(const struct gq_policy *policy)
{
	return global_word(policy, GQ_KEY_UNTRACKED, GQ_UNTRACKED_COUNT);
}

const char *gq_policy_path(const struct gq_policy *policy, enum gq_key key)
{
	const struct gq_setting *setting = global_setting(policy, key);

	return setting ? setting->text : NULL;
}

void gq_section_gpus(const struct gq_section *section, struct gq_gpu_set *set)
{
	gq_gpu_set_parse(section->name, set, NULL);
}
