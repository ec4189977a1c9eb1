/* SPDX-License-Identifier: MIT */
#include "ctl/cli/effect/member.h"

#include <stdarg.h>

#include "core/policy/gpu_rules.h"
#include "core/policy/names.h"

#define VALUE_SIZE 128
#define SENTENCE_SIZE 2048

struct rule_text setting_text(const struct gq_section *section, enum gq_key key)
{
	struct gq_text value = GQ_TEXT(VALUE_SIZE);
	struct rule_text text;

	gq_setting_print(key, &section->settings[key], &value);
	gq_format(text.str, sizeof(text.str), "%s = %s", gq_key_name(key), value.buf);
	return text;
}

struct rule_text rule_text(const struct defeat_query *query, const struct gq_section *section,
			   enum gq_key key)
{
	struct rule_text text;

	gq_format(text.str, sizeof(text.str), "%s in %s (%s)", setting_text(section, key).str,
		  gq_header_text(section->kind, section->name).str,
		  gq_policy_place(query->policy, query->file, section->settings[key].line).str);
	return text;
}

void member_note(const struct member *member, const char *fmt, ...)
{
	char sentence[SENTENCE_SIZE];
	va_list args;

	va_start(args, fmt);
	vsnprintf(sentence, sizeof(sentence), fmt, args);
	va_end(args);
	if (!json_object_get(member->found, gq_text_clean(sentence)))
		json_object_set_new(member->found, sentence, json_object());
	json_object_set_new(json_object_get(member->found, sentence), member->name, json_true());
}

bool section_is_edited(const struct defeat_query *query, const struct gq_section *section)
{
	const struct gq_header *header = &query->edit->header;
	const char *text;

	if (!section || section->kind != header->kind)
		return false;
	if (!query->who)
		return !strcmp(section->name, header->name);
	gq_for_each_spelling(text, query->policy, gq_kind_is_group(header->kind), query->who)
		if (!strcmp(section->name, text))
			return true;
	return false;
}

const struct gq_section *member_edited_source(const struct member *member, enum gq_key key)
{
	struct gq_sources sources = gq_sources_of(&member->subject, key);

	for (size_t i = 0; member->query->edit->values[key] && i < sources.count; i++)
		if (section_is_edited(member->query, sources.sections[i]))
			return sources.sections[i];
	return NULL;
}

enum gq_access_rule member_access(const struct member *member, int index)
{
	const struct gq_access_query query = { .policy = member->subject.policy,
					       .identity = member->subject.identity,
					       .rights = &member->rights,
					       .index = index,
					       .uuid = &member->query->inventory->uuids[index] };

	return gq_access_of(&query).rule;
}

gq_gpu_mask member_gpus(const struct member *member)
{
	gq_gpu_mask mask = 0;

	for (int i = 0; i < (int)member->query->inventory->count; i++)
		if (!gq_access_is_barred(&(struct gq_access){ .rule = member_access(member, i) }))
			mask |= gq_gpu_bit(i);
	return mask;
}

void cause_add(const struct member *member, const struct gq_section *section, enum gq_key key,
	       struct gq_text *text)
{
	struct rule_text rule = rule_text(member->query, section, key);

	if (!strstr(text->buf, rule.str))
		gq_text_add(text, "%s%s", text->len ? " and " : "", rule.str);
}

void member_print_bars(const struct member *member, gq_gpu_mask mask, struct gq_text *text)
{
	const struct gq_inventory *inventory = member->query->inventory;
	struct gq_sources pins = gq_sources_of(&member->subject, GQ_KEY_ALLOWED_GPUS);

	for (int i = 0; i < (int)inventory->count; i++) {
		enum gq_access_rule rule =
			mask & gq_gpu_bit(i) ? member_access(member, i) : GQ_ACCESS_OPEN;

		for (size_t n = 0; rule == GQ_ACCESS_NOT_ALLOWED && n < pins.count; n++)
			cause_add(member, pins.sections[n], GQ_KEY_ALLOWED_GPUS, text);
		if (rule == GQ_ACCESS_OWNED)
			cause_add(member,
				  gq_source_of_gpu(member->subject.policy, i, &inventory->uuids[i],
						   GQ_KEY_OWNER),
				  GQ_KEY_OWNER, text);
	}
}
