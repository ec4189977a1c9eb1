/* SPDX-License-Identifier: MIT */
/* Sections: collecting them from a file and finding them again. A repeated header continues one. */
#include "core/policy.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "core/file.h"
#include "core/ini.h"
#include "core/keys.h"

struct parser {
	struct gq_policy *policy;
	struct gq_section *section; /* the one being read */
	size_t room;                /* in policy->sections */
};

static int section_compare(const void *left, const void *right)
{
	const struct gq_section *a = left, *b = right;

	return (int)a->kind - (int)b->kind ?: strcmp(a->name, b->name);
}

static int section_compare_indirect(const void *left, const void *right)
{
	return section_compare(*(void *const *)left, *(void *const *)right);
}

static void section_free(void *arg)
{
	struct gq_section *section = arg;

	for (int key = 0; key < GQ_KEYS; key++)
		gq_setting_release(key, &section->settings[key]);
	free(section);
}

static struct gq_section *section_find(const struct gq_policy *policy, enum gq_section_kind kind,
				       const char *name)
{
	struct gq_section wanted = { .kind = kind, .name = (char *)name };
	struct gq_section **found = tfind(&wanted, &policy->index, section_compare);

	return found ? *found : NULL;
}

static struct gq_section *section_add(struct parser *parser, enum gq_section_kind kind,
				      const char *name, unsigned int line)
{
	struct gq_policy *policy = parser->policy;
	size_t name_size = strlen(name) + 1;
	struct gq_section *section, **grown;

	if (policy->count == parser->room) {
		parser->room = parser->room * 2 ?: 16;
		grown = reallocarray(policy->sections, parser->room, sizeof(void *));
		if (!grown)
			return NULL;
		policy->sections = grown;
	}

	section = calloc(1, sizeof(*section) + name_size);
	if (!section)
		return NULL;
	section->kind = kind;
	section->line = line;
	section->name = memcpy(section + 1, name, name_size);
	if (!tsearch(section, &policy->index, section_compare)) {
		free(section);
		return NULL;
	}
	policy->sections[policy->count++] = section;
	return section;
}

static bool is_numeric(const char *name)
{
	return *name && !name[strspn(name, "0123456789")];
}

static int name_check(enum gq_section_kind kind, const char *name, struct gq_error *error)
{
	bool needs_name = kind == GQ_SECTION_USER || kind == GQ_SECTION_GROUP;
	const char *word = gq_section_word(kind);
	char clean[256];

	if (!needs_name && *name)
		return gq_fail(error, -EINVAL, "[%s] takes no name, but has '%.64s'", word, name);
	if (needs_name && !*name)
		return gq_fail(error, -EINVAL, "[%s] needs a name or an id: [%s NAME]", word, word);

	gq_text_copy(clean, name, sizeof(clean));
	if (strcmp(clean, name) != 0 || strpbrk(name, "\":,") || *name == '\'' ||
	    (is_numeric(name) && strtoull(name, NULL, 10) >= UINT32_MAX))
		return gq_fail(error, -EINVAL, "'%.64s' cannot be the name or id of one %s", name,
			       word);
	return 0;
}

static int parser_section(void *arg, char *header, unsigned int line, struct gq_error *error)
{
	struct parser *parser = arg;
	char *name = header + strcspn(header, " \t");
	int kind;

	if (*name)
		*name++ = '\0';
	kind = gq_section_kind_parse(header, error);
	if (kind < 0)
		return kind;

	name = gq_ini_unquote(name);
	if (is_numeric(name))
		while (name[0] == '0' && name[1])
			name++;
	if (name_check(kind, name, error))
		return -EINVAL;

	parser->section =
		section_find(parser->policy, kind, name) ?: section_add(parser, kind, name, line);
	return parser->section ? 0 : gq_fail(error, -ENOMEM, "out of memory");
}

static int parser_setting(void *arg, const char *word, char *value, unsigned int line,
			  struct gq_error *error)
{
	struct gq_section *section = ((struct parser *)arg)->section;
	struct gq_setting *setting;
	int key, ret;

	if (!section)
		return gq_fail(error, -EINVAL,
			       "'%.64s' stands before any section; put [default] above it", word);
	key = gq_key_parse(word, section->kind, error);
	if (key < 0)
		return key;

	setting = &section->settings[key];
	if (setting->line)
		return gq_fail(error, -EINVAL, "'%s' is given twice (first on line %u)",
			       gq_key_name(key), setting->line);
	ret = gq_setting_parse(key, value, setting, error);
	if (!ret)
		setting->line = line;
	return ret;
}

int gq_policy_parse(const char *name, const char *data, size_t len, struct gq_policy **policy,
		    struct gq_error *error)
{
	static const struct gq_ini_ops ops = { parser_section, parser_setting };
	struct parser parser = { .policy = calloc(1, sizeof(**policy)) };
	int ret;

	if (!parser.policy)
		return gq_fail_errno(error, "%s", name);
	ret = gq_ini_parse(name, data, len, &ops, &parser, error);
	if (ret) {
		gq_policy_free(parser.policy);
		return ret;
	}

	if (parser.policy->count)
		qsort(parser.policy->sections, parser.policy->count, sizeof(void *),
		      section_compare_indirect);
	*policy = parser.policy;
	return 0;
}

int gq_policy_load(const char *path, struct gq_policy **policy, struct gq_error *error)
{
	struct gq_file file;
	int ret = gq_file_read(path, GQ_POLICY_SIZE_MAX, &file, error);

	if (ret)
		return ret;
	ret = gq_policy_parse(path, file.data, file.len, policy, error);
	free(file.data);
	return ret;
}

void gq_policy_free(struct gq_policy *policy)
{
	if (!policy)
		return;
	tdestroy(policy->index, section_free);
	free(policy->sections);
	free(policy);
}

void gq_policy_print(const struct gq_policy *policy, FILE *out)
{
	for (size_t i = 0; i < policy->count; i++) {
		const struct gq_section *section = policy->sections[i];

		fprintf(out, "%s[%s%s%s]\n", i ? "\n" : "", gq_section_word(section->kind),
			*section->name ? " " : "", section->name);
		for (int key = 0; key < GQ_KEYS; key++)
			if (section->settings[key].line)
				gq_setting_print(key, &section->settings[key], out);
	}
}

const struct gq_section *gq_policy_section(const struct gq_policy *policy,
					   enum gq_section_kind kind, const char *name)
{
	return policy ? section_find(policy, kind, name) : NULL;
}

const struct gq_setting *gq_section_setting(const struct gq_section *section, enum gq_key key)
{
	return section && section->settings[key].line ? &section->settings[key] : NULL;
}

bool gq_section_is_numeric(const struct gq_section *section)
{
	return is_numeric(section->name);
}

static const struct gq_setting *global_setting(const struct gq_policy *policy, enum gq_key key)
{
	return gq_section_setting(gq_policy_section(policy, GQ_SECTION_GLOBAL, ""), key);
}

const char *gq_policy_contact(const struct gq_policy *policy)
{
	const struct gq_setting *setting = global_setting(policy, GQ_KEY_CONTACT);

	return setting ? setting->text : NULL;
}

enum gq_down gq_policy_on_daemon_down(const struct gq_policy *policy)
{
	const struct gq_setting *setting = global_setting(policy, GQ_KEY_ON_DAEMON_DOWN);

	return setting ? setting->word : GQ_DOWN_LOCAL;
}

int64_t gq_policy_poll_ms(const struct gq_policy *policy)
{
	const struct gq_setting *setting = global_setting(policy, GQ_KEY_POLL);

	return setting ? setting->ms : 1000;
}
