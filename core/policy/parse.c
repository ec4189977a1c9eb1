/* SPDX-License-Identifier: MIT */
#include "core/policy/parse.h"

#include <errno.h>

#include "core/policy/ini.h"
#include "core/policy/names.h"

#define GPU_HEADERS_MAX 256

struct parser {
	struct gq_policy *policy;
	struct gq_section *section; /* the one being read */
	unsigned int gpu_headers;
};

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
			if (section->settings[key].line && other->settings[key].line &&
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
	parser->section = gq_policy_add_section(parser->policy, header.kind, header.name, line);
	return parser->section ? 0 : gq_fail(error, -ENOMEM, "out of memory");
}

static int aliases_add(struct gq_policy *policy, struct gq_section *owner, struct gq_error *error)
{
	gq_for_each_name(name, owner->settings[GQ_KEY_ALIASES].names) {
		const struct gq_section *other = gq_policy_alias_owner(policy, name);

		if (other)
			return gq_fail(error, -EINVAL, "'%s' is an alias of %s already", name,
				       other->name);
		if (gq_policy_add_alias(policy, name, owner))
			return gq_fail(error, -ENOMEM, "out of memory");
	}
	return 0;
}

/* Finds the faults in @section that show only once the whole file has been read. */
static int section_check(const struct gq_policy *policy, const struct gq_section *section,
			 struct gq_error *error)
{
	const struct gq_section *owner = gq_policy_alias_owner(policy, section->name);

	if (section->kind == GQ_SECTION_GPU)
		return gq_section_clash(policy, section, &(struct gq_inventory){ 0 }, error);
	if (owner && !gq_kind_is_group(section->kind))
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
	if (setting->line)
		return gq_fail(error, -EINVAL, "'%s' is given twice (first on line %u)",
			       gq_key_name(key), setting->line);
	ret = gq_setting_parse(key, value, setting, error);
	if (ret)
		return ret;
	setting->line = line;
	return key == GQ_KEY_ALIASES ? aliases_add(parser->policy, section, error) : 0;
}

int gq_policy_parse(const char *name, const char *data, size_t len, struct gq_policy **policy,
		    struct gq_error *error)
{
	static const struct gq_ini_ops ops = { parser_section, parser_setting };
	struct parser parser = { .policy = gq_policy_new(len) };
	int ret;

	if (!parser.policy)
		return gq_fail_errno(error, "%s", name ?: "the policy");
	ret = gq_ini_parse(name, data, len, &ops, &parser, error);
	for (size_t i = 0; !ret && i < parser.policy->count; i++) {
		const struct gq_section *section = parser.policy->sections[i];
		struct gq_error cause;

		if (section_check(parser.policy, section, &cause))
			ret = gq_fail_at(error, -EINVAL, name, section->line, &cause);
	}
	if (!ret && gq_names_list(parser.policy))
		ret = gq_fail(error, -ENOMEM, "%s: out of memory", name ?: "the policy");
	if (ret) {
		gq_policy_put(parser.policy);
		return ret;
	}

	*policy = parser.policy;
	return 0;
}
