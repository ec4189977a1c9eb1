/* SPDX-License-Identifier: MIT */
#include "ctl/cli/effect/diff.h"

#include <time.h>

#include "core/policy/ini.h"
#include "ctl/cli/common/json.h"

/* Returns what the command line calls the section. */
static json_t *who_json(enum gq_section_kind kind, const char *name)
{
	struct gq_header_text header = gq_header_text(kind, "");

	if (kind == GQ_SECTION_GPU)
		return json_sprintf("gpu:%s", name);
	if (gq_kind_is_named(kind))
		return json_sprintf("%s%s", gq_kind_is_group(kind) ? "@" : "", name);
	return json_stringn(header.str + 1, strlen(header.str) - 2);
}

/* Adds a row unless the two values are equal. Takes over the references to them. */
static void row_add(json_t *diff, const struct gq_header *header, enum gq_key key, json_t *old,
		    json_t *new)
{
	if (!json_equal(old, new))
		json_array_append_new(diff,
				      json_pack("{ss so ss sO sO}", "section",
						gq_header_text(header->kind, header->name).str,
						"who", who_json(header->kind, header->name), "key",
						gq_key_name(key), "old", old, "new", new));
	json_decref(old);
	json_decref(new);
}

static json_t *setting_json(enum gq_key key, const struct gq_setting *setting)
{
	struct gq_text text = GQ_TEXT(2 * GQ_INI_LINE_MAX);

	gq_setting_print(key, setting, &text);
	return json_string(text.buf);
}

static json_t *value_json(const struct gq_policy *policy, const struct gq_header *header,
			  enum gq_key key, int64_t now)
{
	const struct gq_section *section = gq_section_deciding(
		gq_policy_section(policy, header->kind, header->name), key, now);

	return section ? setting_json(key, &section->settings[key]) : json_null();
}

/*
 * Compares the sections of the edited kind that @policy has and @except lacks. An edit may reach
 * several, since a user can have a section under each spelling of their name.
 */
static void sections_compare(json_t *diff, const struct gq_edit *edit,
			     const struct gq_policy *const pair[2], const struct gq_policy *policy,
			     const struct gq_policy *except)
{
	/* A grant that has run out sets nothing, but to remove it is still a change. */
	int64_t now = gq_edit_sets_any(edit) ? time(NULL) : INT64_MIN;

	for (size_t i = 0; i < policy->count; i++) {
		const struct gq_header header = { edit->header.kind, policy->sections[i]->name };

		if (gq_policy_section(policy, header.kind, header.name) != policy->sections[i] ||
		    gq_policy_section(except, header.kind, header.name))
			continue;
		for (int key = 0; key < GQ_KEYS; key++)
			row_add(diff, &header, key, value_json(pair[0], &header, key, now),
				value_json(pair[1], &header, key, now));
	}
}

json_t *diff_make(const struct gq_edit *edit, const struct gq_policy *before,
		  const struct gq_policy *after)
{
	const struct gq_policy *const pair[2] = { before, after };
	json_t *diff = json_array();

	if (before) {
		sections_compare(diff, edit, pair, before, NULL);
		sections_compare(diff, edit, pair, after, before);
		return diff;
	}
	for (int key = 0; key < GQ_KEYS; key++)
		if (edit->values[key] || edit->removed[key])
			row_add(diff, &edit->header, key, json_string("?"),
				json_pack("s?", edit->values[key]));
	return diff;
}

void diff_print(const json_t *diff, bool changed)
{
	rows_for_each(row, diff)
		printf("%s%s: %s %s -> %s\n",
		       strncmp(field_text(row, "section"), "[grant ", 7) ? "" : "grant for ",
		       field_text(row, "who"), field_text(row, "key"),
		       field_text(row, "old") ?: "(not set)",
		       field_text(row, "new") ?: "(not set)");
	if (!json_array_size(diff))
		puts(changed ? "changed the file, but no value" : "unchanged");
	/* In a log that has both streams, the warnings belong after these lines. */
	fflush(stdout);
}
