/* SPDX-License-Identifier: MIT */
#include "core/policy/parse.h"

#include <errno.h>
#include <stdlib.h>

#include "core/policy/cover.h"
#include "core/policy/ini.h"
#include "core/policy/names.h"

#define GPU_HEADERS_MAX 256

struct parser {
	struct gq_policy *policy;
	const char *name;           /* of the main file, or NULL */
	unsigned int file;          /* the number of the one being read */
	struct gq_section *section; /* the one being read */
	unsigned int gpu_headers;
};

static bool are_in_one_file(const struct gq_setting *a, const struct gq_setting *b)
{
	return a->line && b->line && gq_line_file(a->line) == gq_line_file(b->line);
}

int gq_section_clash(const struct gq_policy *policy, const struct gq_section *section,
		     const struct gq_inventory *inventory, struct gq_error *error)
{
	struct gq_gpu_set set, other_set;

	gq_section_gpus(section, &set);
	for (const struct gq_section *other = policy->gpu_sections; other;
	     other = other->next_gpu_section) {
		if (other == section)
			continue;
		gq_section_gpus(other, &other_set);
		/* [gpu all] gives way to any other section. */
		if (set.all || other_set.all)
			continue;
		for (int key = 0; key < GQ_KEYS; key++)
			if (are_in_one_file(&section->settings[key], &other->settings[key]) &&
			    gq_gpu_sets_overlap(&set, &other_set, inventory))
				return gq_fail(error, -EEXIST,
					       "'%s' is given twice for one GPU: in %s and in %s",
					       gq_key_name(key),
					       gq_header_text(section->kind, section->name).str,
					       gq_header_text(other->kind, other->name).str);
	}
	return 0;
}

static int parser_section(void *arg, char *text, unsigned int line, struct gq_error *error)
{
	struct parser *parser = arg;
	struct gq_header header;

	if (gq_header_parse(text, &header, error))
		return -EINVAL;
	/* Each [gpu] section is compared with all others, so their number must be bounded. */
	if (header.kind == GQ_SECTION_GPU && ++parser->gpu_headers > GPU_HEADERS_MAX)
		return gq_fail(error, -EINVAL, "there are more than %d [gpu] sections",
			       GPU_HEADERS_MAX);
	parser->section = gq_policy_add_section(parser->policy, header.kind, header.name,
						gq_line_make(parser->file, line));
	return parser->section ? 0 : gq_fail(error, -ENOMEM, "out of memory");
}

/* core/users/alias_patterns.h says what the patterns mean. */
static int patterns_add(struct gq_policy *policy, const char *patterns, struct gq_error *error)
{
	gq_for_each_name(pattern, patterns) {
		const char *star = strchr(pattern, '*');

		if (!star || strchr(star + 1, '*') || !pattern[1])
			return gq_fail(
				error, -EINVAL,
				"'%.64s' is no pattern: an alias in [default] is a name with "
				"one * in place of the user, such as jupyter-*",
				pattern);
	}
	policy->has_aliases = policy->has_patterns = true;
	return 0;
}

static int aliases_add(struct gq_policy *policy, struct gq_section *owner, struct gq_error *error)
{
	const struct gq_setting *aliases = gq_section_setting(owner, GQ_KEY_ALIASES);

	if (aliases && owner->kind == GQ_SECTION_DEFAULT)
		return patterns_add(policy, aliases->names, error);
	gq_for_each_name(name, aliases ? aliases->names : "") {
		const struct gq_section *other = gq_policy_alias_owner(policy, name);

		if (other)
			return gq_fail(error, -EINVAL, "'%s' is an alias of %s already", name,
				       other->name);
		if (gq_policy_add_alias(policy, name, owner))
			return gq_fail(error, -ENOMEM, "out of memory");
	}
	return 0;
}

/* Gives a @grant that names no end that of the grant in an earlier file, which it thus amends. */
static int end_inherit(struct gq_section *grant, struct gq_error *error)
{
	const struct gq_setting *earlier = gq_section_setting(grant->earlier, GQ_KEY_UNTIL);
	struct gq_setting *until = &grant->settings[GQ_KEY_UNTIL];

	if (!earlier)
		return gq_fail(error, -EINVAL,
			       "%s needs an end, such as 'until = 2027-01-15 18:00'",
			       gq_header_text(grant->kind, grant->name).str);
	until->date = malloc(sizeof(*until->date));
	if (!until->date)
		return gq_fail(error, -ENOMEM, "out of memory");
	*until->date = *earlier->date;
	until->line = earlier->line;
	return 0;
}

/* Finds the faults in @section that show only once all files have been read. */
static int section_check(const struct parser *parser, struct gq_section *section,
			 struct gq_error *error)
{
	const struct gq_policy *policy = parser->policy;
	const struct gq_section *owner = gq_policy_alias_owner(policy, section->name);

	if (section->kind == GQ_SECTION_GPU)
		return gq_section_clash(policy, section, &(struct gq_inventory){ 0 }, error);
	if (owner && !gq_kind_is_group(section->kind))
		return gq_fail(error, -EINVAL,
			       "'%s' is an alias of %s (%s), whose limits it shares, so it "
			       "can have no section of its own",
			       section->name, owner->name,
			       gq_policy_line_seen_from(policy, parser->name,
							owner->settings[GQ_KEY_ALIASES].line,
							section->line)
				       .str);
	if (gq_kind_is_grant(section->kind) && !gq_section_setting(section, GQ_KEY_UNTIL))
		return end_inherit(section, error);
	return 0;
}

static int parser_setting(void *arg, const char *word, char *value, unsigned int line,
			  struct gq_error *error)
{
	struct parser *parser = arg;
	struct gq_section *section = parser->section;
	struct gq_setting *setting;
	int key, ret;

	if (!section)
		return gq_fail(error, -EINVAL,
			       "'%.64s' stands before any section; put [default] above it", word);
	key = gq_key_parse(word, section->kind, error);
	if (key < 0)
		return key;

	setting = &section->settings[key];
	if (setting->line && gq_line_file(setting->line) == parser->file)
		return gq_fail(error, -EINVAL, "'%s' is given twice (first on line %u)",
			       gq_key_name(key), gq_line_number(setting->line));
	if (setting->line && !gq_line_file(setting->line) && gq_setting_is_limit(key, setting))
		parser->policy->main_is_overridden = true;
	gq_setting_release(key, setting);
	*setting = (struct gq_setting){ 0 };
	ret = gq_setting_parse(key, value, setting, error);
	if (!ret)
		setting->line = gq_line_make(parser->file, line);
	return ret;
}

size_t gq_texts_len(const struct gq_texts *texts)
{
	size_t len = 0;

	for (size_t i = 0; i < texts->count; i++)
		len += texts->list[i].file.len;
	return len;
}

/* Returns the names of the fragments in @texts, for the caller to free; or NULL. */
static char *fragments_list(const struct gq_texts *texts)
{
	size_t size = 1;
	char *list, *end;

	for (size_t i = 1; i < texts->count; i++)
		size += strlen(texts->list[i].name) + 1;
	list = end = calloc(1, size);
	for (size_t i = 1; list && i < texts->count; i++)
		end = stpcpy(stpcpy(end, texts->list[i].name), "/");
	return list;
}

static int files_parse(struct parser *parser, const struct gq_texts *texts, struct gq_error *error)
{
	static const struct gq_ini_ops ops = { parser_section, parser_setting };
	int ret = 0;

	for (parser->file = 0; !ret && parser->file < texts->count; parser->file++) {
		const struct gq_file *text = &texts->list[parser->file].file;
		struct gq_path file = gq_policy_file(parser->policy, parser->name ?: "",
						     gq_line_make(parser->file, 0));

		parser->section = NULL;
		ret = gq_ini_parse(parser->name ? file.str : NULL, text->data, text->len, &ops,
				   parser, error);
	}
	return ret;
}

static int parser_fail(const struct parser *parser, int ret, uint32_t line,
		       const struct gq_error *cause, struct gq_error *error)
{
	struct gq_path file = gq_policy_file(parser->policy, parser->name ?: "", line);

	return gq_fail_at(error, ret, parser->name ? file.str : NULL, gq_line_number(line), cause);
}

/* The aliases are entered only now, because a later file can replace a user's list. */
static int sections_finish(const struct parser *parser, struct gq_error *error)
{
	struct gq_section **sections = parser->policy->sections;
	struct gq_error cause;
	int ret;

	for (size_t i = 0; i < parser->policy->count; i++) {
		ret = aliases_add(parser->policy, sections[i], &cause);
		if (ret)
			return parser_fail(parser, ret, sections[i]->settings[GQ_KEY_ALIASES].line,
					   &cause, error);
	}
	for (size_t i = 0; i < parser->policy->count; i++) {
		ret = section_check(parser, sections[i], &cause);
		if (ret)
			return parser_fail(parser, ret == -ENOMEM ? ret : -EINVAL,
					   sections[i]->line, &cause, error);
	}
	if (gq_names_list(parser->policy))
		return gq_fail(error, -ENOMEM, "%s: out of memory", parser->name ?: "the policy");
	return 0;
}

int gq_policy_parse_all(const char *name, const struct gq_texts *texts, struct gq_policy **policy,
			struct gq_error *error)
{
	struct parser parser = { .policy = gq_policy_new(gq_texts_len(texts)), .name = name };
	int ret;

	if (!parser.policy)
		return gq_fail_errno(error, "%s", name ?: "the policy");
	parser.policy->fragments = fragments_list(texts);
	if (parser.policy->fragments)
		ret = files_parse(&parser, texts, error);
	else
		ret = gq_fail_errno(error, "%s", name ?: "the policy");
	if (!ret)
		ret = sections_finish(&parser, error);
	if (ret) {
		gq_policy_put(parser.policy);
		return ret;
	}

	*policy = parser.policy;
	return 0;
}

int gq_policy_parse(const char *name, const char *data, size_t len, struct gq_policy **policy,
		    struct gq_error *error)
{
	const struct gq_texts texts = { 1, { { .file = { .data = (char *)data, .len = len } } } };

	return gq_policy_parse_all(name, &texts, policy, error);
}
