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

struct alias {
	const char *name;
	const struct gq_section *owner;
};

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

static int parser_section(void *arg, char *text, unsigned int line, struct gq_error *error)
{
	struct parser *parser = arg;
	struct gq_header header;

	if (gq_header_parse(text, &header, error))
		return -EINVAL;
	parser->section = section_find(parser->policy, header.kind, header.name) ?:
				  section_add(parser, header.kind, header.name, line);
	return parser->section ? 0 : gq_fail(error, -ENOMEM, "out of memory");
}

static int alias_compare(const void *left, const void *right)
{
	return strcmp(((const struct alias *)left)->name, ((const struct alias *)right)->name);
}

const struct gq_section *gq_policy_alias_owner(const struct gq_policy *policy, const char *name)
{
	struct alias wanted = { .name = name };
	struct alias **found = policy ? tfind(&wanted, &policy->aliases, alias_compare) : NULL;

	return found ? (*found)->owner : NULL;
}

static int alias_add(struct gq_policy *policy, const struct gq_section *owner, const char *name,
		     struct gq_error *error)
{
	const struct gq_section *other = gq_policy_alias_owner(policy, name);
	struct alias *alias;

	if (other)
		return gq_fail(error, -EINVAL, "'%s' is an alias of %s already", name, other->name);
	alias = malloc(sizeof(*alias));
	if (alias)
		*alias = (struct alias){ name, owner };
	if (alias && tsearch(alias, &policy->aliases, alias_compare))
		return 0;
	free(alias);
	return gq_fail(error, -ENOMEM, "out of memory");
}

/* For what shows only once the whole file has been read. */
static int section_check(const struct gq_policy *policy, const struct gq_section *section,
			 struct gq_error *error)
{
	const struct gq_section *owner = gq_kind_is_group(section->kind) ?
						 NULL :
						 gq_policy_alias_owner(policy, section->name);

	if (owner)
		return gq_fail(error, -EINVAL,
			       "'%s' is an alias of %s (line %u), whose limits it shares, so it "
			       "can have no section of its own",
			       section->name, owner->name, owner->settings[GQ_KEY_ALIASES].line);
	if (gq_kind_is_grant(section->kind) && !gq_section_setting(section, GQ_KEY_UNTIL))
		return gq_fail(error, -EINVAL,
			       "%s needs an end, such as 'until = 2027-01-15 18:00'",
			       gq_header_text(section->kind, section->name).str);
	return 0;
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
	if (ret)
		return ret;
	setting->line = line;
	if (key == GQ_KEY_ALIASES)
		gq_for_each_name(name, setting->names)
			ret = ret   ?:
				      alias_add(((struct parser *)arg)->policy, section, name,
						error);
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
	parser.policy->refs = 1;
	ret = gq_ini_parse(name, data, len, &ops, &parser, error);
	for (size_t i = 0; !ret && i < parser.policy->count; i++) {
		const struct gq_section *section = parser.policy->sections[i];
		struct gq_error cause;

		if (section_check(parser.policy, section, &cause))
			ret = gq_fail(error, -EINVAL, "%s:%u: %s", name, section->line, cause.text);
	}
	if (ret) {
		gq_policy_put(parser.policy);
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

struct gq_policy *gq_policy_get(struct gq_policy *policy)
{
	if (policy)
		policy->refs++;
	return policy;
}

void gq_policy_put(struct gq_policy *policy)
{
	if (!policy || --policy->refs)
		return;
	tdestroy(policy->aliases, free);
	tdestroy(policy->index, section_free);
	free(policy->sections);
	free(policy);
}

static void setting_print(enum gq_key key, const struct gq_setting *setting, FILE *out)
{
	char value[2 * GQ_INI_LINE_MAX];
	struct gq_text text = gq_text_on(value, sizeof(value));
	const char *quote;

	gq_setting_print(key, setting, &text);
	/* Quotes that belong to a text need a pair around them to survive. */
	quote = *value == '"' || *value == '\'' ? "\"" : "";
	fprintf(out, "%s = %s%s%s\n", gq_key_name(key), quote, value, quote);
}

void gq_policy_print(const struct gq_policy *policy, FILE *out)
{
	for (size_t i = 0; i < policy->count; i++) {
		const struct gq_section *section = policy->sections[i];

		fprintf(out, "%s%s\n", i ? "\n" : "",
			gq_header_text(section->kind, section->name).str);
		for (int key = 0; key < GQ_KEYS; key++)
			if (section->settings[key].line)
				setting_print(key, &section->settings[key], out);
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

bool gq_section_holds(const struct gq_section *section, int64_t now)
{
	const struct gq_setting *until = gq_section_setting(section, GQ_KEY_UNTIL);

	return !until || now < until->date->at;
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

bool gq_policy_enforces(const struct gq_policy *policy)
{
	const struct gq_setting *setting = global_setting(policy, GQ_KEY_ENFORCE);

	return !setting || setting->word;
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
