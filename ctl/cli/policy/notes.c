/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/notes.h"

#include <stdarg.h>
#include <time.h>

#include "core/policy/rights.h"
#include "core/users/lookup.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/effect/defeat.h"
#include "ctl/cli/policy/names.h"

#define NOTE_SIZE (2 * PATH_MAX)

void notes_add(const struct save *save, const char *kind, const char *fmt, ...)
{
	char text[NOTE_SIZE];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	print_error(0, "%s: %s", kind, text);
	json_array_append_new(save->warnings, json_string(gq_text_clean(text)));
}

static struct gq_place place_of(const struct save *save, uint32_t line)
{
	return gq_policy_place(save->policy, basename(save->site.policy), line);
}

/* Whether @section is about the same user, group or GPUs as the edited section. */
static bool is_about_the_same(const struct save *save, const struct gq_section *section)
{
	const struct gq_header *header = &save->change->edit.header;
	struct gq_gpu_set ours, theirs;

	if (section->kind != header->kind)
		return false;
	if (!strcmp(section->name, header->name))
		return true;
	if (gq_kind_is_named(section->kind))
		return save->who_known &&
		       (!strcmp(section->name, save->who.name ?: "") ||
			gq_names_find(save->policy, gq_kind_is_group(section->kind), section->name)
					->id == save->who.id);
	gq_gpu_set_parse(header->name, &ours, NULL);
	gq_section_gpus(section, &theirs);
	return !theirs.all && gq_gpu_sets_overlap(&ours, &theirs, &save->inventory);
}

/* Prints a note for each edited key that @section sets in a file after the edited one. */
static void later_keys_print(const struct save *save, const struct gq_section *section)
{
	const struct gq_edit *edit = &save->change->edit;

	for (int key = 0; key < GQ_KEYS; key++) {
		const struct gq_setting *setting = gq_section_setting(section, key);
		struct gq_text value = GQ_TEXT(GQ_SET_TEXT_SIZE);

		if (!setting || gq_line_file(setting->line) <= save->target ||
		    !(edit->values[key] || edit->removed[key] || edit->clear))
			continue;
		gq_setting_print(key, setting, &value);
		notes_add(save, "note", "%s overrides this, with %s = %s in %s",
			  place_of(save, setting->line).str, gq_key_name(key), value.buf,
			  gq_header_text(section->kind, section->name).str);
	}
}

int notes_print_files(const struct save *save)
{
	int status = EXIT_SUCCESS;

	if (*save->why_in_main.text)
		notes_add(save, "note",
			  "the grant goes into %s, and a new copy of that file would end it: %s",
			  save->site.policy, save->why_in_main.text);
	else if (save->daemon_is_old && *save->policy->fragments)
		notes_add(
			save, "warning",
			"the running daemon is older than this tool, and does not read %s; restart it",
			gq_policy_folder(save->site.policy).str);
	gq_for_each_policy_name(name, save->policy)
		if (name->state == GQ_NAME_UNANSWERED && save_may_be_who(save, name))
			gq_name_look_up(name);
	gq_names_index(save->policy);

	for (size_t i = 0; i < save->policy->count; i++) {
		const struct gq_section *section = save->policy->sections[i];

		if (!gq_section_is_in_force(section, time(NULL)) ||
		    !is_about_the_same(save, section))
			continue;
		if (!save_revokes(save))
			later_keys_print(save, section);
		if (!save->change->grant ||
		    (!save_revokes(save) && gq_line_file(section->line) == save->target))
			continue;
		notes_add(save, save_revokes(save) ? "warning" : "note",
			  "%s in %s runs on until %s; edit that file to end it",
			  gq_header_text(section->kind, section->name).str,
			  place_of(save, section->line).str,
			  section->settings[GQ_KEY_UNTIL].date->text);
		if (save_revokes(save))
			status = EXIT_FAILURE;
	}
	return status;
}

/*
 * Prints a note for each edited key of a user that some other section decides, such as a grant. The
 * admin would otherwise expect the edit to have taken effect.
 */
static void overrides_print(const struct save *save)
{
	const struct gq_edit *edit = &save->change->edit;
	struct gq_identity identity;
	struct gq_subject subject = { save->policy, &identity, time(NULL) };

	if (gq_identity_lookup(save->policy, save->who.id, &identity))
		return;
	for (int key = 0; key < GQ_PERSONAL_KEYS; key++) {
		struct gq_sources sources = gq_sources_of(&subject, key);
		const struct gq_section *source = sources.count ? sources.sections[0] : NULL;

		if (!source || source->kind == edit->header.kind)
			continue;
		if (edit->values[key] || edit->removed[key] ||
		    (edit->clear && gq_kind_is_grant(source->kind)))
			notes_add(save, "note", "for now, %s of %s comes from %s (%s)",
				  gq_key_name(key), edit->header.name,
				  gq_header_text(source->kind, source->name).str,
				  place_of(save, source->settings[key].line).str);
	}
	gq_identity_release(&identity);
}

/* Prints a note for each other section that still closes one of the GPUs that were to be opened. */
static void still_closed_print(const struct save *save)
{
	struct gq_gpu_set opened, closed;

	gq_gpu_set_parse(save->change->edit.header.name, &opened, NULL);
	for (const struct gq_section *section = save->policy->gpu_sections; section;
	     section = section->next_gpu_section) {
		gq_section_gpus(section, &closed);
		if (gq_section_setting(section, GQ_KEY_CLOSED) &&
		    gq_gpu_sets_overlap(&opened, &closed, &save->inventory))
			notes_add(
				save, "note",
				"[gpu %s] is still closed; 'gpuquota unset gpu:%s closed' opens all of it",
				section->name, section->name);
	}
}

static bool has_placement_off(const struct gq_policy *policy)
{
	for (size_t i = 0; i < policy->count; i++) {
		const struct gq_setting *setting =
			gq_section_setting(policy->sections[i], GQ_KEY_PLACEMENT);

		if (setting && setting->word == GQ_PLACEMENT_OFF)
			return true;
	}
	return false;
}

static bool has_idle_kill(const struct gq_policy *policy)
{
	for (size_t i = 0; i < policy->count; i++) {
		const struct gq_setting *setting =
			gq_section_setting(policy->sections[i], GQ_KEY_IDLE_KILL);

		if (setting && setting->ms != GQ_NEVER)
			return true;
	}
	return false;
}

/* Whoever has turned placement off relies on the numbers, which shift when a GPU is hidden. */
static void renumbering_print(const struct save *save)
{
	struct gq_gpu_set set;
	gq_gpu_mask hidden;
	int first;

	gq_gpu_set_parse(save->change->edit.header.name, &set, NULL);
	hidden = gq_gpu_set_resolve(&set, &save->inventory);
	first = hidden ? gq_gpu_mask_first(hidden) : GQ_GPUS_MAX;
	if (first + gq_gpu_mask_count(hidden) < save->inventory.count &&
	    has_placement_off(save->policy))
		notes_add(
			save, "note",
			"where GPU %d is hidden, those after it get lower cuda:N numbers, also under placement = off; numbers in CUDA_VISIBLE_DEVICES keep their meaning",
			first);
}

/* Looks up what is needed to tell which sections apply to a user. */
static void groups_look_up(const struct save *save)
{
	policy_names_recall(&save->site, save->policy);
	gq_for_each_policy_name(name, save->policy)
		if (name->state == GQ_NAME_UNANSWERED &&
		    (name->group || save_may_be_who(save, name)))
			gq_name_look_up(name);
	gq_names_index(save->policy);
}

static void defeats_print(const struct save *save)
{
	json_auto_t *warnings = json_array(), *notes = json_array();
	/* A replay goes as if every limit were enforced. */
	const struct defeat_query query = {
		&save->change->edit, save->who_known ? &save->who : NULL,
		save->policy,        basename(save->site.policy),
		&save->inventory,    save->change->since_ms ? NULL : notes
	};

	defeats_find(&query, warnings);
	rows_for_each(warning, warnings)
		notes_add(save, "warning", "%s", json_string_value(warning));
	rows_for_each(note, notes)
		notes_add(save, "note", "%s", json_string_value(note));
}

void notes_print(const struct save *save)
{
	const struct gq_edit *edit = &save->change->edit;
	const struct gq_header *header = &edit->header;
	struct gq_date end;

	if (gq_name_is_id(header->name) && save->who.name &&
	    strcmp(header->name, save->who.name) != 0)
		notes_add(save, "note", "%s is the id of %s", header->name, save->who.name);
	if (edit->values[GQ_KEY_UNTIL] && !gq_date_parse(edit->values[GQ_KEY_UNTIL], &end, NULL) &&
	    end.at < save->old_end.at)
		notes_add(save, "note", "this cuts short a grant that ran until %s",
			  save->old_end.text);
	if (save->who_known || edit->values[GQ_KEY_OWNER])
		groups_look_up(save);
	else
		policy_names_recall(&save->site, save->policy);
	if (save->who_known && !gq_kind_is_group(header->kind))
		overrides_print(save);
	defeats_print(save);
	if (header->kind == GQ_SECTION_GPU && (edit->removed[GQ_KEY_CLOSED] || edit->clear))
		still_closed_print(save);
	if (edit->values[GQ_KEY_CLOSED] || edit->values[GQ_KEY_OWNER])
		renumbering_print(save);
	if (edit->values[GQ_KEY_IDLE_KILL_WHEN] && !has_idle_kill(save->policy))
		notes_add(
			save, "note",
			"idle_kill_when does nothing until idle_kill is set, as in idle_kill=12h");
}
