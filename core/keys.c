/* SPDX-License-Identifier: MIT */
#include "core/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/ini.h"

/* From VALUE_TEXT on, a setting owns memory. */
enum value_type {
	VALUE_BYTES,
	VALUE_BYTES_OR_SHARE,
	VALUE_WORD,
	VALUE_COUNT,
	VALUE_INTERVAL,
	VALUE_TEXT,
	VALUE_NAMES,
	VALUE_GPUS,
	VALUE_DATE,
};

/* Polling NVML much faster stalls other programs on the driver's lock. */
#define INTERVAL_MIN_MS 100

#define IN_GLOBAL (1 << GQ_SECTION_GLOBAL)
#define IN_USER (1 << GQ_SECTION_USER)
#define IN_GROUP (1 << GQ_SECTION_GROUP | 1 << GQ_SECTION_GROUP_GRANT)
#define IN_GRANT (1 << GQ_SECTION_USER_GRANT | 1 << GQ_SECTION_GROUP_GRANT)
#define IN_PEOPLE (1 << GQ_SECTION_DEFAULT | IN_GROUP | IN_USER | IN_GRANT)

/* Each is in the order of its enum. */
static const char *const down_words[] = { "local", "deny", NULL };
static const char *const unified_words[] = { "deny", "charge", "ignore", NULL };
static const char *const mode_words[] = { "enforce", "watch", "off", NULL };
static const char *const truth_words[] = { "no", "yes", NULL };

static const struct key {
	const char *name;
	enum value_type type;
	unsigned int sections;
	const char *const *words;
} keys[GQ_KEYS] = {
	/* clang-format off */
	[GQ_KEY_PROCESS_MEM] = { "process_mem", VALUE_BYTES, IN_PEOPLE, NULL },
	[GQ_KEY_PROCESS_MEM_PER_GPU] =
		{ "process_mem_per_gpu", VALUE_BYTES_OR_SHARE, IN_PEOPLE, NULL },
	[GQ_KEY_USER_MEM] = { "user_mem", VALUE_BYTES, IN_PEOPLE, NULL },
	[GQ_KEY_USER_MEM_PER_GPU] = { "user_mem_per_gpu", VALUE_BYTES_OR_SHARE, IN_PEOPLE, NULL },
	[GQ_KEY_ALLOWED_GPUS] = { "allowed_gpus", VALUE_GPUS, IN_PEOPLE, NULL },
	[GQ_KEY_USER_GPU_COUNT] = { "user_gpu_count", VALUE_COUNT, IN_PEOPLE, NULL },
	[GQ_KEY_UNIFIED_MEMORY] = { "unified_memory", VALUE_WORD, IN_PEOPLE, unified_words },
	[GQ_KEY_MODE] = { "mode", VALUE_WORD, IN_PEOPLE, mode_words },
	[GQ_KEY_GROUP_MEM] = { "group_mem", VALUE_BYTES, IN_GROUP, NULL },
	[GQ_KEY_GROUP_MEM_PER_GPU] = { "group_mem_per_gpu", VALUE_BYTES_OR_SHARE, IN_GROUP, NULL },
	[GQ_KEY_ALIASES] = { "aliases", VALUE_NAMES, IN_USER, NULL },
	[GQ_KEY_UNTIL] = { "until", VALUE_DATE, IN_GRANT, NULL },
	[GQ_KEY_REASON] = { "reason", VALUE_TEXT, IN_GRANT, NULL },
	[GQ_KEY_CONTACT] = { "contact", VALUE_TEXT, IN_GLOBAL, NULL },
	[GQ_KEY_ENFORCE] = { "enforce", VALUE_WORD, IN_GLOBAL, truth_words },
	[GQ_KEY_ON_DAEMON_DOWN] = { "on_daemon_down", VALUE_WORD, IN_GLOBAL, down_words },
	[GQ_KEY_POLL] = { "poll", VALUE_INTERVAL, IN_GLOBAL, NULL },
	/* clang-format on */
};

static const char *const section_words[GQ_SECTION_KINDS] = {
	[GQ_SECTION_GLOBAL] = "global",     [GQ_SECTION_DEFAULT] = "default",
	[GQ_SECTION_GROUP] = "group",       [GQ_SECTION_USER] = "user",
	[GQ_SECTION_GROUP_GRANT] = "grant", [GQ_SECTION_USER_GRANT] = "grant",
};

const char *gq_key_name(enum gq_key key)
{
	return keys[key].name;
}

const char *gq_mode_name(enum gq_mode mode)
{
	return mode_words[mode];
}

bool gq_key_is_size(enum gq_key key)
{
	return keys[key].type <= VALUE_BYTES_OR_SHARE;
}

bool gq_key_is_text(enum gq_key key)
{
	return keys[key].type == VALUE_TEXT;
}

/* Returns the index of @word among @count @names. @what is "key" or "section". */
static int word_find(const char *word, const char *const *names, int count, const char *what,
		     const char *advice, struct gq_error *error)
{
	unsigned int nearest = 1 + max_u64(2, strlen(word) / 3);
	const char *guess = NULL;

	for (int i = 0; i < count; i++)
		if (!strcasecmp(word, names[i]))
			return i;

	for (int i = 0; i < count; i++) {
		unsigned int distance = gq_text_distance(word, names[i]);

		if (distance < nearest) {
			nearest = distance;
			guess = names[i];
		}
	}
	if (guess)
		return gq_fail(error, -EINVAL, "unknown %s '%.64s' (did you mean '%s'?)", what,
			       word, guess);
	return gq_fail(error, -EINVAL, "unknown %s '%.64s' (%s)", what, word, advice);
}

const char *gq_name_parse(const char *name, bool group, struct gq_error *error)
{
	size_t len = strlen(name);
	char clean[GQ_NAME_SIZE];

	gq_text_copy(clean, name, sizeof(clean));
	if (!len || strcmp(clean, name) != 0 || strpbrk(name, "\":,]") || strchr("'@ ", *name) ||
	    name[len - 1] == ' ' ||
	    (gq_name_is_id(name) && strtoull(name, NULL, 10) >= UINT32_MAX)) {
		gq_fail(error, -EINVAL, "'%.64s' cannot be the name or id of one %s", name,
			group ? "group" : "user");
		return NULL;
	}
	while (name[0] == '0' && name[1] && gq_name_is_id(name))
		name++;
	return name;
}

int gq_header_parse(char *text, struct gq_header *header, struct gq_error *error)
{
	char *name = text + strcspn(text, " \t");
	const char *word;
	int kind;

	if (*name)
		*name++ = '\0';
	kind = word_find(text, section_words, GQ_SECTION_KINDS, "section",
			 "write [user NAME], [group NAME], [grant NAME], [default] or [global]",
			 error);
	if (kind < 0)
		return kind;
	word = section_words[kind];
	name = gq_ini_unquote(name);
	if (gq_kind_is_grant(kind) && *name != '@')
		kind = GQ_SECTION_USER_GRANT;
	if (gq_kind_is_group(kind) && *name == '@')
		name = gq_ini_unquote(name + 1);

	*header = (struct gq_header){ kind, name };
	if (kind <= GQ_SECTION_DEFAULT)
		return *name ? gq_fail(error, -EINVAL, "[%s] takes no name, but has '%.64s'", word,
				       name) :
			       0;
	if (!*name)
		return gq_fail(error, -EINVAL, "[%s] needs a name or an id: [%s NAME]", word, word);
	header->name = gq_name_parse(name, gq_kind_is_group(kind), error);
	return header->name ? 0 : -EINVAL;
}

struct gq_header_text gq_header_text(enum gq_section_kind kind, const char *name)
{
	struct gq_header_text text;

	gq_format(text.str, sizeof(text.str), "[%s%s%s%s]", section_words[kind], *name ? " " : "",
		  kind == GQ_SECTION_GROUP_GRANT ? "@" : "", name);
	return text;
}

static const char *places_name(unsigned int sections)
{
	switch (sections) {
	case IN_GLOBAL:
		return "[global]";
	case IN_USER:
		return "[user]";
	case IN_GROUP:
		return "[group] or a group's [grant]";
	case IN_GRANT:
		return "[grant]";
	default:
		return "[default], [group], [user] or [grant]";
	}
}

int gq_key_parse(const char *word, enum gq_section_kind kind, struct gq_error *error)
{
	const char *names[GQ_KEYS];
	int key;

	for (key = 0; key < GQ_KEYS; key++)
		names[key] = keys[key].name;
	key = word_find(word, names, GQ_KEYS, "key", "see gpuquota.ini(5)", error);
	if (key < 0 || keys[key].sections & 1 << kind)
		return key;
	return gq_fail(error, -EINVAL, "'%s' cannot stand in %s[%s], only in %s", keys[key].name,
		       kind == GQ_SECTION_USER_GRANT ? "a user's " : "", section_words[kind],
		       places_name(keys[key].sections));
}

/* These parse one type of value each. Their messages lack the key's name. */
static int size_parse(const struct key *key, const char *value, struct gq_size *size,
		      struct gq_error *error)
{
	if (gq_size_parse(value, size, error))
		return -EINVAL;
	if (key->type == VALUE_BYTES && strchr(value, '%'))
		return gq_fail(
			error, -EINVAL,
			"it is summed over all GPUs and takes no percentage; %s_per_gpu does",
			key->name);
	return 0;
}

static int interval_parse(const char *value, int64_t *ms, struct gq_error *error)
{
	if (gq_time_parse(value, ms, error))
		return -EINVAL;
	return *ms < INTERVAL_MIN_MS ?
		       gq_fail(error, -EINVAL, "it must be %dms or more", INTERVAL_MIN_MS) :
		       0;
}

static int count_parse(const char *value, uint64_t *count, struct gq_error *error)
{
	if (!strcasecmp(value, "max") || !strcasecmp(value, "unlimited"))
		*count = GQ_UNLIMITED;
	else if (gq_name_is_id(value) && strlen(value) < 10)
		*count = strtoull(value, NULL, 10);
	else
		return gq_fail(error, -EINVAL, "'%.64s' is not a whole number, or max", value);
	return 0;
}

static int word_parse(const struct key *key, const char *value, unsigned int *word,
		      struct gq_error *error)
{
	char choices[128];
	struct gq_text text = gq_text_on(choices, sizeof(choices));

	for (*word = 0; key->words[*word]; ++*word) {
		if (!strcasecmp(value, key->words[*word]))
			return 0;
		gq_text_add(&text, "%s%s", text.len ? " or " : "", key->words[*word]);
	}
	return gq_fail(error, -EINVAL, "'%.64s' is not %s", value, choices);
}

static int setting_own(struct gq_setting *setting, const void *value, size_t size,
		       struct gq_error *error)
{
	setting->owned = malloc(size);
	if (!setting->owned)
		return gq_fail(error, -ENOMEM, "out of memory");
	memcpy(setting->owned, value, size);
	return 0;
}

/* Commas part the names, since a name can have a space in it. They are packed in place. */
static int names_parse(char *value, struct gq_setting *setting, struct gq_error *error)
{
	char *packed = value, *rest = value, *item;

	while ((item = strsep(&rest, ","))) {
		const char *name = gq_ini_unquote(item);

		if (!*name && !rest && packed != value)
			break;
		name = gq_name_parse(name, false, error);
		if (!name)
			return -EINVAL;
		packed = (char *)memmove(packed, name, strlen(name) + 1);
		packed += strlen(packed) + 1;
	}
	setting->names = calloc(packed - value + 1, 1);
	if (!setting->names)
		return gq_fail(error, -ENOMEM, "out of memory");
	memcpy(setting->names, value, packed - value);
	return 0;
}

static int value_parse(const struct key *key, char *value, struct gq_setting *setting,
		       struct gq_error *error)
{
	struct gq_gpu_set gpus;
	struct gq_date date;

	switch (key->type) {
	case VALUE_WORD:
		return word_parse(key, value, &setting->word, error);
	case VALUE_COUNT:
		return count_parse(value, &setting->count, error);
	case VALUE_INTERVAL:
		return interval_parse(value, &setting->ms, error);
	case VALUE_TEXT:
		gq_text_clean(value);
		return setting_own(setting, value, strlen(value) + 1, error);
	case VALUE_NAMES:
		return names_parse(value, setting, error);
	case VALUE_GPUS:
		return gq_gpu_set_parse(value, &gpus, error) ?:
			       setting_own(setting, &gpus, gq_gpu_set_size(&gpus), error);
	case VALUE_DATE:
		return gq_date_parse(value, &date, error) ?:
			       setting_own(setting, &date, sizeof(date), error);
	default:
		return size_parse(key, value, &setting->size, error);
	}
}

int gq_setting_parse(enum gq_key key, char *value, struct gq_setting *setting,
		     struct gq_error *error)
{
	struct gq_error cause;
	int ret;

	/* ';' and '#' are ordinary in free text: "ask in #gpu-help". */
	if (!gq_key_is_text(key))
		value = gq_ini_uncomment(value);
	/* In '"a", "b"' each name has its own quotes. */
	if (keys[key].type != VALUE_NAMES || !*value ||
	    strchr(value + 1, *value) == strrchr(value, *value))
		value = gq_ini_unquote(value);
	if (!*value && (gq_key_is_text(key) || keys[key].type == VALUE_NAMES))
		return gq_fail(error, -EINVAL, "%s is empty; give it a value or remove the line",
			       keys[key].name);

	ret = value_parse(&keys[key], value, setting, &cause);
	return ret ? gq_fail(error, ret, "%s: %s", keys[key].name, cause.text) : 0;
}

void gq_setting_print(enum gq_key key, const struct gq_setting *setting, struct gq_text *text)
{
	switch (keys[key].type) {
	case VALUE_WORD:
		gq_text_add(text, "%s", keys[key].words[setting->word]);
		break;
	case VALUE_COUNT:
		if (setting->count == GQ_UNLIMITED)
			gq_text_add(text, "max");
		else
			gq_text_add(text, "%u", (unsigned int)setting->count);
		break;
	case VALUE_INTERVAL:
		gq_text_add(text, "%s", gq_time_exact(setting->ms).str);
		break;
	case VALUE_TEXT:
		gq_text_add(text, "%s", setting->text);
		break;
	case VALUE_NAMES:
		gq_for_each_name(name, setting->names)
			gq_text_add(text, "%s%s", name == setting->names ? "" : ",", name);
		break;
	case VALUE_GPUS:
		gq_gpu_set_print(setting->gpus, text);
		break;
	case VALUE_DATE:
		gq_text_add(text, "%s", setting->date->text);
		break;
	default:
		gq_text_add(text, "%s", gq_size_exact(setting->size).str);
	}
}

uint64_t gq_setting_generosity(enum gq_key key, const struct gq_setting *setting)
{
	if (gq_key_is_size(key))
		return setting->size.bytes ?: setting->size.ppm;
	return keys[key].type == VALUE_WORD ? setting->word : setting->count;
}

void gq_setting_release(enum gq_key key, struct gq_setting *setting)
{
	if (setting->line && keys[key].type >= VALUE_TEXT)
		free(setting->owned);
}
