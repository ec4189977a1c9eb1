/* SPDX-License-Identifier: MIT */
#include "core/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/ini.h"

enum value_type {
	VALUE_BYTES,
	VALUE_BYTES_OR_SHARE,
	VALUE_WORD,
	VALUE_INTERVAL,
	VALUE_TEXT,
};

/* Polling NVML much faster stalls other programs on the driver's lock. */
#define INTERVAL_MIN_MS 100

#define IN_GLOBAL (1 << GQ_SECTION_GLOBAL)
#define IN_GROUP (1 << GQ_SECTION_GROUP)
#define IN_PEOPLE (1 << GQ_SECTION_DEFAULT | IN_GROUP | 1 << GQ_SECTION_USER)

static const char *const down_words[] = { [GQ_DOWN_LOCAL] = "local", [GQ_DOWN_DENY] = "deny", 0 };

static const char *const unified_words[] = { [GQ_UNIFIED_DENY] = "deny",
					     [GQ_UNIFIED_CHARGE] = "charge",
					     [GQ_UNIFIED_IGNORE] = "ignore",
					     0 };

static const struct key {
	const char *name;
	enum value_type type;
	unsigned int sections;
	const char *const *words;
} keys[GQ_KEYS] = {
	[GQ_KEY_PROCESS_MEM] = { "process_mem", VALUE_BYTES, IN_PEOPLE, NULL },
	[GQ_KEY_PROCESS_MEM_PER_GPU] = { "process_mem_per_gpu", VALUE_BYTES_OR_SHARE, IN_PEOPLE,
					 NULL },
	[GQ_KEY_USER_MEM] = { "user_mem", VALUE_BYTES, IN_PEOPLE, NULL },
	[GQ_KEY_USER_MEM_PER_GPU] = { "user_mem_per_gpu", VALUE_BYTES_OR_SHARE, IN_PEOPLE, NULL },
	[GQ_KEY_GROUP_MEM] = { "group_mem", VALUE_BYTES, IN_GROUP, NULL },
	[GQ_KEY_GROUP_MEM_PER_GPU] = { "group_mem_per_gpu", VALUE_BYTES_OR_SHARE, IN_GROUP, NULL },
	[GQ_KEY_UNIFIED_MEMORY] = { "unified_memory", VALUE_WORD, IN_PEOPLE, unified_words },
	[GQ_KEY_CONTACT] = { "contact", VALUE_TEXT, IN_GLOBAL, NULL },
	[GQ_KEY_ON_DAEMON_DOWN] = { "on_daemon_down", VALUE_WORD, IN_GLOBAL, down_words },
	[GQ_KEY_POLL] = { "poll", VALUE_INTERVAL, IN_GLOBAL, NULL },
};

static const char *const section_words[GQ_SECTION_KINDS] = {
	[GQ_SECTION_GLOBAL] = "global",
	[GQ_SECTION_DEFAULT] = "default",
	[GQ_SECTION_GROUP] = "group",
	[GQ_SECTION_USER] = "user",
};

const char *gq_section_word(enum gq_section_kind kind)
{
	return section_words[kind];
}

const char *gq_key_name(enum gq_key key)
{
	return keys[key].name;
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

int gq_section_kind_parse(const char *word, struct gq_error *error)
{
	return word_find(word, section_words, GQ_SECTION_KINDS, "section",
			 "write [user NAME], [group NAME], [default] or [global]", error);
}

int gq_key_parse(const char *word, enum gq_section_kind kind, struct gq_error *error)
{
	const char *names[GQ_KEYS];
	char places[64];
	struct gq_text text = gq_text_on(places, sizeof(places));
	int key;

	for (key = 0; key < GQ_KEYS; key++)
		names[key] = keys[key].name;
	key = word_find(word, names, GQ_KEYS, "key", "see gpuquota.ini(5)", error);
	if (key < 0 || keys[key].sections & 1 << kind)
		return key;

	for (int i = 0; i < GQ_SECTION_KINDS; i++)
		if (keys[key].sections & 1 << i)
			gq_text_add(&text, "%s[%s]", text.len ? " or " : "", section_words[i]);
	return gq_fail(error, -EINVAL, "'%s' cannot stand in [%s], only in %s", keys[key].name,
		       section_words[kind], places);
}

static int size_parse(const struct key *key, const char *value, struct gq_size *size,
		      struct gq_error *error)
{
	struct gq_error cause;

	if (gq_size_parse(value, size, &cause))
		return gq_fail(error, -EINVAL, "%s: %s", key->name, cause.text);
	if (key->type == VALUE_BYTES && strchr(value, '%'))
		return gq_fail(
			error, -EINVAL,
			"%s is summed over all GPUs and takes no percentage; %s_per_gpu does",
			key->name, key->name);
	return 0;
}

static int interval_parse(const struct key *key, const char *value, int64_t *ms,
			  struct gq_error *error)
{
	struct gq_error cause;

	if (gq_time_parse(value, ms, &cause))
		return gq_fail(error, -EINVAL, "%s: %s", key->name, cause.text);
	if (*ms < INTERVAL_MIN_MS)
		return gq_fail(error, -EINVAL, "%s must be %dms or more", key->name,
			       INTERVAL_MIN_MS);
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
	return gq_fail(error, -EINVAL, "%s: '%.64s' is not %s", key->name, value, choices);
}

static int text_parse(const struct key *key, char *value, char **text, struct gq_error *error)
{
	if (!*value)
		return gq_fail(error, -EINVAL, "%s is empty; give it a text or remove the line",
			       key->name);
	*text = strdup(gq_text_clean(value));
	return *text ? 0 : gq_fail_errno(error, "%s", key->name);
}

int gq_setting_parse(enum gq_key key, char *value, struct gq_setting *setting,
		     struct gq_error *error)
{
	/* ';' and '#' are ordinary in free text: "ask in #gpu-help". */
	if (keys[key].type == VALUE_TEXT)
		return text_parse(&keys[key], gq_ini_unquote(value), &setting->text, error);

	value = gq_ini_unquote(gq_ini_uncomment(value));
	if (keys[key].type == VALUE_WORD)
		return word_parse(&keys[key], value, &setting->word, error);
	if (keys[key].type == VALUE_INTERVAL)
		return interval_parse(&keys[key], value, &setting->ms, error);
	return size_parse(&keys[key], value, &setting->size, error);
}

void gq_setting_print(enum gq_key key, const struct gq_setting *setting, FILE *out)
{
	const char *quote = "", *value;
	struct gq_size_text size;

	if (keys[key].type == VALUE_TEXT) {
		value = setting->text;
		/* Quotes that belong to the text need a pair around them to survive. */
		if (*value == '"' || *value == '\'')
			quote = "\"";
	} else if (keys[key].type == VALUE_WORD) {
		value = keys[key].words[setting->word];
	} else {
		size = keys[key].type == VALUE_INTERVAL ? gq_time_exact(setting->ms) :
							  gq_size_exact(setting->size);
		value = size.str;
	}
	fprintf(out, "%s = %s%s%s\n", keys[key].name, quote, value, quote);
}

void gq_setting_release(enum gq_key key, struct gq_setting *setting)
{
	if (setting->line && keys[key].type == VALUE_TEXT)
		free(setting->text);
}
