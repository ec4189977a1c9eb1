/* SPDX-License-Identifier: MIT */
#include "core/users/unknown_names.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "core/policy/names.h"
#include "core/policy/parse.h"

#define LINES_LISTED_MAX 50

static void fault_report(struct gq_check *check, unsigned int line, const struct gq_error *cause)
{
	struct gq_path file = gq_policy_file(check->policy, check->name ?: "", line);
	struct gq_error error;

	gq_fail_at(&error, 0, check->name ? file.str : NULL, gq_line_number(line), cause);
	check->report(check->arg, error.text);
	check->faults++;
}

/* Ids need no entry, because containers and outages of the directory give ids that have none. */
static int name_check(const struct gq_name *name, struct gq_error *error)
{
	const char *word = name->group ? "group" : "user";

	if (name->id != GQ_NO_ID && name->id == gq_name_as_id(name->text, name->group))
		return 0;
	if (name->error)
		return gq_fail(error, name->error, "cannot look up %s '%s': %s", word, name->text,
			       strerror(-name->error));
	if (name->state != GQ_NAME_MISSING)
		return 0;
	if (name->id != GQ_NO_ID)
		return gq_fail(
			error, -ENOENT,
			"unknown %s '%s'; in case the directory is down, it still means id %u",
			word, name->text, name->id);
	if (strchr(name->text, '*'))
		return gq_fail(error, -ENOENT,
			       "unknown %s '%s' (a * can stand only in the aliases of [default])",
			       word, name->text);
	return gq_fail(error, -ENOENT, "unknown %s '%s'%s", word, name->text,
		       strcmp(name->text, GQ_CONTAINERS_NAME) ?
			       "" :
			       " (for containers there is only the section [containers])");
}

/* Checks that no key is set in one file both in @section and in @other, which may be NULL. */
static int duplicates_check(const struct gq_section *section, const struct gq_section *other,
			    struct gq_error *error)
{
	for (int key = 0; key < GQ_KEYS; key++)
		if (key != GQ_KEY_UNTIL && key != GQ_KEY_REASON &&
		    gq_section_setting(section, key) && gq_section_setting(other, key) &&
		    gq_line_file(section->settings[key].line) ==
			    gq_line_file(other->settings[key].line))
			return gq_fail(error, -EEXIST,
				       "'%s' is given twice for %s '%s': also as %s on line %u",
				       gq_key_name(key),
				       gq_kind_is_group(section->kind) ? "group" : "user",
				       section->name, gq_header_text(other->kind, other->name).str,
				       gq_line_number(other->settings[key].line));
	return 0;
}

/* Checks the name of @section, and compares @section with those that it takes precedence over. */
static int header_check(const struct gq_policy *policy, const struct gq_section *section,
			struct gq_error *error)
{
	bool group = gq_kind_is_group(section->kind), passed = false;
	const struct gq_name *name = gq_names_find(policy, group, section->name);
	const struct gq_principal who = { .id = name->id };
	int ret = name_check(name, error);
	const char *text;

	gq_for_each_spelling(text, policy, group, &who) {
		if (passed && !ret)
			ret = duplicates_check(
				section, gq_policy_section(policy, section->kind, text), error);
		passed |= text == name->text;
	}
	return ret;
}

/* Checks the names in @list, which may be NULL. */
static void list_check(struct gq_check *check, const struct gq_setting *list)
{
	gq_for_each_name(text, list ? list->names : "") {
		bool group = *text == '@';
		struct gq_error cause;

		if (name_check(gq_names_find(check->policy, group, text + group), &cause))
			fault_report(check, list->line, &cause);
	}
}

static void section_check_names(struct gq_check *check, const struct gq_section *section)
{
	struct gq_error cause;

	if (gq_kind_is_named(section->kind) && header_check(check->policy, section, &cause))
		fault_report(check, section->line, &cause);
	if (section->kind != GQ_SECTION_DEFAULT)
		list_check(check, gq_section_setting(section, GQ_KEY_ALIASES));
	list_check(check, gq_section_setting(section, GQ_KEY_OWNER));
}

void gq_check_names(struct gq_check *check, const struct gq_section *section)
{
	for (size_t i = 0; i < (section ? 1 : check->policy->count); i++)
		section_check_names(check, section ?: check->policy->sections[i]);
}

static void section_check_gpus(struct gq_check *check, const struct gq_section *section,
			       const struct gq_inventory *inventory)
{
	const struct gq_setting *allowed = gq_section_setting(section, GQ_KEY_ALLOWED_GPUS);
	struct gq_error cause;
	struct gq_gpu_set set;

	if (allowed && gq_gpu_set_check(allowed->gpus, inventory, &cause))
		fault_report(check, allowed->line, &cause);
	if (section->kind != GQ_SECTION_GPU)
		return;
	gq_section_gpus(section, &set);
	if (gq_gpu_set_check(&set, inventory, &cause) ||
	    gq_section_clash(check->policy, section, inventory, &cause))
		fault_report(check, section->line, &cause);
}

void gq_check_gpus(struct gq_check *check, const struct gq_section *section,
		   const struct gq_inventory *inventory)
{
	for (size_t i = 0; i < (section ? 1 : check->policy->count); i++)
		section_check_gpus(check, section ?: check->policy->sections[i], inventory);
}

/* Returns the GPUs that @section names by their numbers, and the @line on which it does. */
static gq_gpu_mask section_numbers(const struct gq_section *section, unsigned int *line)
{
	const struct gq_setting *allowed = gq_section_setting(section, GQ_KEY_ALLOWED_GPUS);
	struct gq_gpu_set set;

	*line = allowed ? allowed->line : section->line;
	if (allowed)
		return allowed->gpus->all ? 0 : allowed->gpus->indices;
	if (section->kind != GQ_SECTION_GPU)
		return 0;
	gq_section_gpus(section, &set);
	return set.all ? 0 : set.indices;
}

gq_gpu_mask gq_policy_gpu_numbers(const struct gq_policy *policy)
{
	gq_gpu_mask used = 0;
	unsigned int line;

	for (size_t i = 0; i < policy->count; i++)
		used |= section_numbers(policy->sections[i], &line);
	return used;
}

static void number_report(const struct gq_check *check, const struct gq_gpu_numbers *numbers,
			  int number)
{
	struct gq_text text = GQ_TEXT(PATH_MAX + 1024);
	unsigned int line, last = 0, count = 0;

	gq_text_add(&text, "the GPU numbers have moved: ");
	gq_numbers_describe(numbers, number, &text);
	gq_text_add(&text, "; that number is used at ");
	for (size_t i = 0; i < check->policy->count; i++) {
		if (!(section_numbers(check->policy->sections[i], &line) & gq_gpu_bit(number)) ||
		    ++count > LINES_LISTED_MAX)
			continue;
		gq_text_add(&text, "%s", last ? ", " : "");
		if (!last || gq_line_file(last) != gq_line_file(line))
			gq_text_add(&text,
				    "%s:", gq_policy_file(check->policy, check->name, line).str);
		gq_text_add(&text, "%u", gq_line_number(line));
		last = line;
	}
	if (count > LINES_LISTED_MAX)
		gq_text_add(&text, " and %u more", count - LINES_LISTED_MAX);
	check->report(check->arg, gq_text_clean(text.buf));
}

void gq_check_numbers(const struct gq_check *check, const struct gq_gpu_numbers *numbers)
{
	gq_gpu_mask moved = gq_numbers_moved(numbers);

	if (moved)
		moved &= gq_policy_gpu_numbers(check->policy);
	gq_for_each_gpu(number, moved)
		number_report(check, numbers, number);
	if (moved)
		check->report(
			check->arg,
			"pins and owners go by the new numbers. Check those lines, and prefer "
			"UUIDs; then somebody who may write the policy confirms the numbers "
			"with 'gpuquota reload'");
}

bool gq_policy_names_gpus(const struct gq_policy *policy)
{
	for (size_t i = 0; policy && i < policy->count; i++) {
		const struct gq_setting *setting =
			gq_section_setting(policy->sections[i], GQ_KEY_ALLOWED_GPUS);

		if (setting && gq_gpu_set_names_any(setting->gpus))
			return true;
	}
	return policy && policy->gpu_sections;
}
