/* SPDX-License-Identifier: MIT */
#include "core/policy/values.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "core/policy/ini.h"

/* Polling NVML much faster stalls other programs on the driver's lock. */
#define INTERVAL_MIN_MS 100
#define WEIGHT_MAX 10000

static int interval_parse(const char *value, int64_t *ms, struct gq_error *error)
{
	if (gq_time_parse(value, ms, error))
		return -EINVAL;
	if (*ms < INTERVAL_MIN_MS)
		return gq_fail(error, -EINVAL, "it must be %dms or more", INTERVAL_MIN_MS);
	return 0;
}

/* Elsewhere 0 often means "off", and here it would end work at once. */
static int interval_or_never_parse(const char *value, int64_t *ms, struct gq_error *error)
{
	struct gq_error cause;

	if (!strcasecmp(value, "never"))
		*ms = GQ_NEVER;
	else if (interval_parse(value, ms, &cause))
		return gq_fail(error, -EINVAL, "%s; 'never' turns it off", cause.text);
	return 0;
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

static int weight_parse(const char *value, uint64_t *weight, struct gq_error *error)
{
	if (count_parse(value, weight, error) || !*weight || *weight > WEIGHT_MAX)
		return gq_fail(error, -EINVAL, "'%.64s' is not a number from 1 to %d", value,
			       WEIGHT_MAX);
	return 0;
}

static int word_parse(const struct gq_key_info *key, const char *value, unsigned int *word,
		      struct gq_error *error)
{
	struct gq_text choices = GQ_TEXT(128);

	for (*word = 0; key->words[*word]; ++*word) {
		if (!strcasecmp(value, key->words[*word]))
			return 0;
		gq_text_add(&choices, "%s%s", choices.len ? " or " : "", key->words[*word]);
	}
	return gq_fail(error, -EINVAL, "'%.64s' is not %s", value, choices.buf);
}

/* Gives @setting its own copy of the @size bytes at @value. */
static int setting_store(struct gq_setting *setting, const void *value, size_t size,
			 struct gq_error *error)
{
	setting->owned = malloc(size);
	if (!setting->owned)
		return gq_fail(error, -ENOMEM, "out of memory");
	memcpy(setting->owned, value, size);
	return 0;
}

/*
 * Only commas separate names, since a name may contain a space. The names are first packed together
 * within @value.
 */
static int names_parse(char *value, bool groups, struct gq_setting *setting, struct gq_error *error)
{
	char *packed = value, *rest = value, *item;

	while ((item = strsep(&rest, ","))) {
		const char *name = gq_ini_unquote(item);
		bool group = groups && *name == '@';

		if (!*name && !rest && packed != value)
			break;
		name = gq_name_parse(name + group, group, error);
		if (!name)
			return -EINVAL;
		if (group)
			*packed++ = '@';
		packed = (char *)memmove(packed, name, strlen(name) + 1);
		packed += strlen(packed) + 1;
	}
	setting->names = calloc(packed - value + 1, 1);
	if (!setting->names)
		return gq_fail(error, -ENOMEM, "out of memory");
	memcpy(setting->names, value, packed - value);
	return 0;
}

/* Parses @value by the type of @key. The message in @error lacks the key's name. */
static int value_parse(const struct gq_key_info *key, char *value, struct gq_setting *setting,
		       struct gq_error *error)
{
	struct gq_gpu_set gpus;
	struct gq_date date;

	switch (key->type) {
	case VALUE_WORD:
		return word_parse(key, value, &setting->word, error);
	case VALUE_COUNT:
		return count_parse(value, &setting->count, error);
	case VALUE_WEIGHT:
		return weight_parse(value, &setting->count, error);
	case VALUE_INTERVAL:
		return interval_parse(value, &setting->ms, error);
	case VALUE_INTERVAL_OR_NEVER:
		return interval_or_never_parse(value, &setting->ms, error);
	case VALUE_TIME:
		return gq_time_parse(value, &setting->ms, error);
	case VALUE_PATH:
		/* A webhook's URL is a secret, so the message does not repeat it. */
		if (*value != '/' && strstr(value, "://"))
			return gq_fail(
				error, -EINVAL,
				"this takes a path and no URL; for a webhook, see docs/alerts.md");
		if (*value != '/')
			return gq_fail(error, -EINVAL, "'%.64s' is not an absolute path", value);
		return setting_store(setting, value, strlen(gq_text_clean(value)) + 1, error);
	case VALUE_TEXT:
		return setting_store(setting, value, strlen(gq_text_clean(value)) + 1, error);
	case VALUE_NAMES:
	case VALUE_NAMES_OR_GROUPS:
		return names_parse(value, key->type != VALUE_NAMES, setting, error);
	case VALUE_GPUS:
		if (gq_gpu_set_parse(value, &gpus, error))
			return -EINVAL;
		return setting_store(setting, &gpus, gq_gpu_set_size(&gpus), error);
	case VALUE_DATE:
		if (gq_date_parse(value, &date, error))
			return -EINVAL;
		return setting_store(setting, &date, sizeof(date), error);
	default:
		return gq_size_parse(value, &setting->size, error);
	}
}

/* Whether @value reads like "no". As the reason in "closed", it would do the opposite of that. */
static bool means_no(const char *value)
{
	static const char *const words[] = { "no", "false", "off", "0", "none", "open" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (!strcasecmp(value, words[i]))
			return true;
	return false;
}

int gq_setting_parse(enum gq_key key, char *value, struct gq_setting *setting,
		     struct gq_error *error)
{
	bool names = gq_key_table[key].type == VALUE_NAMES ||
		     gq_key_table[key].type == VALUE_NAMES_OR_GROUPS;
	struct gq_error cause;
	int ret;

	/* ';' and '#' are ordinary in free text: "ask in #gpu-help". */
	if (!gq_key_is_text(key))
		value = gq_ini_uncomment(value);
	/* In the list "a", "b" each name has its own quotes, so the outer two are not a pair. */
	if (!names || !*value || strchr(value + 1, *value) == strrchr(value, *value))
		value = gq_ini_unquote(value);
	if (!*value && (gq_key_is_text(key) || names))
		return gq_fail(error, -EINVAL, "%s is empty; give it a value or remove the line",
			       gq_key_table[key].name);

	if (key == GQ_KEY_CLOSED && means_no(value))
		return gq_fail(error, -EINVAL,
			       "closed takes a reason, so '%s' would close the GPU; to open it, "
			       "remove the line, as 'gpuquota unset gpu:LIST closed' does",
			       value);

	ret = value_parse(&gq_key_table[key], value, setting, &cause);
	return ret ? gq_fail(error, ret, "%s: %s", gq_key_table[key].name, cause.text) : 0;
}

void gq_setting_print(enum gq_key key, const struct gq_setting *setting, struct gq_text *text)
{
	switch (gq_key_table[key].type) {
	case VALUE_WORD:
		gq_text_add(text, "%s", gq_key_table[key].words[setting->word]);
		break;
	case VALUE_COUNT:
	case VALUE_WEIGHT:
		if (setting->count == GQ_UNLIMITED)
			gq_text_add(text, "max");
		else
			gq_text_add(text, "%u", (unsigned int)setting->count);
		break;
	case VALUE_INTERVAL:
	case VALUE_INTERVAL_OR_NEVER:
	case VALUE_TIME:
		gq_text_add(text, "%s",
			    setting->ms == GQ_NEVER ? "never" : gq_time_exact(setting->ms).str);
		break;
	case VALUE_TEXT:
	case VALUE_PATH:
		gq_text_add(text, "%s", setting->text);
		break;
	case VALUE_NAMES:
	case VALUE_NAMES_OR_GROUPS:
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

uint64_t gq_setting_rank(enum gq_key key, const struct gq_setting *setting)
{
	if (gq_key_is_size(key))
		return setting->size.bytes ?: setting->size.ppm;
	return gq_key_table[key].type == VALUE_WORD ? setting->word : setting->count;
}

void gq_setting_release(enum gq_key key, struct gq_setting *setting)
{
	if (setting->line && gq_key_table[key].type >= VALUE_TEXT)
		free(setting->owned);
}
