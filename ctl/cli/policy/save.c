/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/save.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "core/policy/cover.h"
#include "core/policy/parse.h"
#include "core/users/lookup.h"
#include "core/users/unknown_names.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/edit_file.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/policy/names.h"
#include "ctl/cli/policy/notes.h"
#include "ctl/cli/policy/notify.h"
#include "ctl/cli/policy/save_state.h"
#include "ctl/cli/replay/dry_run.h"

#define SAVE_TRIES 8 /* while an editor, which takes no lock, keeps changing the file */
#define LOG_LINE_SIZE 512

/* Finds out which policy is meant, and lists the GPUs. The system daemon need not be running. */
static int site_prepare(struct save *save, struct gq_error *error)
{
	struct gq_site *site = &save->site;
	int ret = site_find(site, error);

	if (ret)
		return ret;
	save->daemon_down = site->system && daemon_is_absent(site);
	if (!save->daemon_down && (site->system || site->named)) {
		struct gq_error cause;
		json_auto_t *reply = daemon_ask_gpus(site, &save->inventory, &cause);

		if (!reply)
			return gq_fail(error, -EIO,
				       "nothing was changed or saved: %s; see 'gpuquota doctor'",
				       cause.text);
		ret = site_adopt_policy(site, reply, error);
		if (ret)
			return ret;
		save->cover = field_number(reply, "cover");
	}
	if (save->daemon_down)
		save->cover = site_last_good_cover(site);
	return site_needs_policy(site, error);
}

static void who_look_up(struct save *save)
{
	const struct gq_header *header = &save->change->edit.header;

	if (!gq_kind_is_named(header->kind))
		return;
	save->lookup_result =
		gq_principal_lookup(header->name, gq_kind_is_group(header->kind), &save->who);
	save->who_known = !save->lookup_result;
}

/* Whether the list of names @key of @section has @name. */
static bool list_has(const struct gq_section *section, enum gq_key key, const struct gq_name *name)
{
	const struct gq_setting *list = gq_section_setting(section, key);

	gq_for_each_name(text, list ? list->names : "")
		if ((*text == '@') == name->group && !strcmp(text + name->group, name->text))
			return true;
	return false;
}

/*
 * Looks up the names of @policy that the edit of @section concerns. The others are left alone,
 * because a name that hangs must not stand in the way of every other change.
 */
static void names_look_up(const struct save *save, struct gq_policy *policy,
			  const struct gq_section *section)
{
	gq_for_each_policy_name(name, policy)
		if (save_may_be_who(save, name) || list_has(section, GQ_KEY_ALIASES, name) ||
		    list_has(section, GQ_KEY_OWNER, name))
			gq_name_look_up(name);
	gq_names_index(policy);
}

/* Returns the spelling number @n under which @policy may have the edited section, or NULL. */
static const char *spelling(const struct save *save, const struct gq_policy *policy, size_t n)
{
	bool group = gq_kind_is_group(save->change->edit.header.kind);

	return save->who_known ? gq_spelling(policy, group, &save->who, n) : NULL;
}

/*
 * Returns the name under which to edit: that of a section that exists, or else the directory's own
 * spelling. An id stays an id.
 */
static const char *name_choose(const struct save *save, const struct gq_header *header)
{
	const char *text;

	if (gq_policy_section(save->before, header->kind, header->name))
		return header->name;
	for (size_t n = 0; (text = spelling(save, save->before, n)); n++)
		if (gq_policy_section(save->before, header->kind, text))
			return text;
	if (save->who.name && !gq_name_is_id(header->name) &&
	    gq_name_parse(save->who.name, gq_kind_is_group(header->kind), NULL))
		return save->who.name;
	return header->name;
}

/*
 * Adapts @edit to the policy in @file, in which the section may have another spelling, or be a
 * grant that has run out. A policy that does not parse is no failure here, because the edit may
 * mend it. Its error is left in @parse_error.
 */
static void edit_adapt(struct save *save, const struct gq_file *file, struct gq_edit *edit,
		       struct gq_error *parse_error)
{
	const struct gq_section *section;

	gq_policy_put(save->before);
	save->before = NULL;
	if (gq_policy_parse(save->site.policy, file->data, file->len, &save->before, parse_error))
		return;
	save->file_is_held = gq_policy_cover(save->before, time(NULL)) < save->cover;
	names_look_up(save, save->before, NULL);
	edit->header.name = name_choose(save, &edit->header);
	section = gq_policy_section(save->before, edit->header.kind, edit->header.name);
	/* A new end must not bring the keys of a grant that has run out back to life. */
	if (section && !gq_section_is_in_force(section, time(NULL)))
		edit->clear = true;
	else if (section && gq_kind_is_grant(section->kind))
		save->old_end = *section->settings[GQ_KEY_UNTIL].date;
}

/* Makes the new text. An edit that only removes is applied under every spelling. */
static int text_edit(const struct save *save, struct gq_edit edit, const struct gq_file *before,
		     struct gq_file *after, struct gq_error *error)
{
	int ret = gq_edit_apply(&edit, save->site.policy, before, after, error);

	for (size_t n = 0; !ret && !gq_edit_sets_any(&edit); n++) {
		struct gq_file last_pass = *after;

		edit.header.name = spelling(save, save->before, n);
		if (!edit.header.name)
			break;
		ret = gq_edit_apply(&edit, save->site.policy, &last_pass, after, error);
		free(last_pass.data);
	}
	return ret;
}

static void fault_keep(void *error, const char *text)
{
	gq_error_set(error, "%s", text);
}

/* Fails if an owner of @section is unknown. That is most often a group that lacks its '@'. */
static int owners_check(const struct gq_policy *policy, const struct gq_section *section,
			struct gq_error *error)
{
	const struct gq_setting *owners = gq_section_setting(section, GQ_KEY_OWNER);

	gq_for_each_name(text, owners ? owners->names : "") {
		const struct gq_name *name =
			gq_names_find(policy, *text == '@', text + (*text == '@'));

		if (name->state == GQ_NAME_MISSING && name->id == GQ_NO_ID)
			return args_lookup_fail(name->text, name->group, -ENOENT, error);
	}
	return 0;
}

/*
 * Checks that the users, groups, GPUs and program in the edit exist. The rest of the policy is not
 * checked, because a user who has left must not stand in the way of every other change.
 */
static int edit_check(const struct save *save, const struct gq_edit *edit, struct gq_error *error)
{
	/* The faults name no file and line, since those would be of a text that is never saved. */
	struct gq_check check = { .policy = save->policy, .report = fault_keep, .arg = error };
	const struct gq_header *header = &edit->header;
	const struct gq_section *section =
		gq_policy_section(save->policy, header->kind, header->name);
	const char *text;

	if (gq_kind_is_named(header->kind) && !save->who_known &&
	    (gq_edit_sets_any(edit) || !save->differs))
		return args_lookup_fail(header->name, gq_kind_is_group(header->kind),
					save->lookup_result, error);
	if (!gq_edit_sets_any(edit))
		return 0;
	if (edit->values[GQ_KEY_NOTIFY] &&
	    notify_verify(&save->site, edit->values[GQ_KEY_NOTIFY], error))
		return -EINVAL;
	names_look_up(save, save->policy, section);
	if (owners_check(save->policy, section, error))
		return -EINVAL;
	gq_check_names(&check, section);
	if (edit->values[GQ_KEY_ALLOWED_GPUS] || header->kind == GQ_SECTION_GPU)
		gq_check_gpus(&check, section, &save->inventory);
	for (size_t n = 0; (text = spelling(save, save->policy, n)); n++)
		if ((section = gq_policy_section(save->policy, header->kind, text)))
			gq_check_names(&check, section);
	return check.faults ? -EINVAL : 0;
}

/* Fails if the missing policy once existed, since a new file would silently drop all its limits. */
static int missing_file_check(const struct gq_site *site, struct gq_error *error)
{
	char path[PATH_MAX];

	if (!site_state_file(site, GQ_STATE_POLICY, path))
		return 0;
	return gq_fail(error, -ENOENT, "%s is missing; put back its last good text from %s",
		       site->policy, path);
}

/*
 * Parses the edited @text into @save->policy. If the file did not parse before the edit either,
 * @old_error is reported, since it has the file's name and the line.
 */
static int result_parse(struct save *save, const struct gq_file *text,
			const struct gq_error *old_error, struct gq_error *error)
{
	struct gq_error cause;
	int ret;

	gq_policy_put(save->policy);
	save->policy = NULL;
	if (text->len > GQ_POLICY_SIZE_MAX)
		return gq_fail(error, -EFBIG, "%s would be larger than 4 MiB", save->site.policy);
	ret = gq_policy_parse(NULL, text->data, text->len, &save->policy, &cause);
	if (ret)
		return gq_fail(error, ret, "nothing was changed: %s",
			       *old_error->text ? old_error->text : cause.text);
	return 0;
}

static int edit_try(struct save *save, struct edit_file *locked, struct gq_error *error)
{
	struct gq_edit edit = save->change->edit;
	struct gq_error old_error = { "" };
	struct gq_file text;
	int ret = locked->fd < 0 ? missing_file_check(&save->site, error) : 0;

	if (ret)
		return ret;
	edit_adapt(save, &locked->file, &edit, &old_error);
	/* The edit would be taken as a confirmation, and all other limits would be gone. */
	if (save->file_is_held)
		return gq_fail(error, -EINVAL,
			       "nothing was changed: %s has lost all its limits. Restore it as "
			       "'gpuquota status' says, or confirm it with 'gpuquota reload'",
			       save->site.policy);
	ret = text_edit(save, edit, &locked->file, &text, error);
	if (ret)
		return ret;
	save->differs = strcmp(text.data, locked->file.data) != 0;

	ret = result_parse(save, &text, &old_error, error);
	if (!ret)
		ret = edit_check(save, &edit, error);
	if (!ret && save->differs && !save->change->dry_run)
		ret = edit_file_replace(locked, &text, error);
	free(text.data);
	return ret;
}

static int edit_save(struct save *save, struct gq_error *error)
{
	int ret = -EAGAIN;

	for (int i = 0; i < SAVE_TRIES && ret == -EAGAIN; i++) {
		struct edit_file locked;

		ret = edit_file_open(&locked, save->site.policy, !save->change->dry_run, error);
		if (ret)
			return ret;
		ret = edit_try(save, &locked, error);
		edit_file_close(&locked);
	}
	return ret;
}

static const char *sudo_user(void)
{
	return getuid() ? NULL : gq_getenv("SUDO_USER");
}

/* Logs the change where the daemon will not: the system's is down, or a personal one has no log. */
static void change_log(const struct save *save)
{
	char path[PATH_MAX + 16], id[16], line[LOG_LINE_SIZE];
	const struct passwd *caller = getpwuid(getuid());
	FILE *log;

	gq_format(id, sizeof(id), "%u", getuid());
	gq_format_clean(line, sizeof(line), "%s (uid %s%s%s) changed the policy: %s",
			caller ? caller->pw_name : id, id, sudo_user() ? ", by sudo from " : "",
			sudo_user() ?: "", save->change->description);

	if (save->site.system) {
		syslog(LOG_DAEMON | LOG_NOTICE, "%s", line);
	} else if (gq_site_state_dir(false, path)) {
		gq_format(path + strlen(path), 16, "/changes.log");
		log = fopen(path, "ae");
		if (log) {
			fprintf(log, "%s %s: %s\n", gq_date_at(time(NULL)).text, save->site.policy,
				line);
			fclose(log);
		}
	}
}

/* The next daemon would take the removal of the last limit for an accident, if it knew of it. */
static void last_good_drop(const struct save *save)
{
	if (gq_policy_cover(save->policy, time(NULL)) < save->cover &&
	    gq_state_file_remove(&save->site, GQ_SYSTEM_STATE, GQ_STATE_POLICY))
		print_error(0, "no limit is left; run 'gpuquota reload' once the daemon is back");
}

/* Has the daemon load the saved policy, and waits until it has. Returns an exit status. */
static int daemon_notify(const struct save *save)
{
	bool about_user = save->who_known && !gq_kind_is_group(save->change->edit.header.kind);
	char sudoer[LOG_LINE_SIZE];
	struct gq_error error;
	json_auto_t *reply = NULL;

	gq_format_clean(sudoer, sizeof(sudoer), "%s", sudo_user() ?: "");
	gq_error_set(&error, "the daemon at %s is down", save->site.socket);
	if (!save->daemon_down)
		reply = daemon_ask(&save->site,
				   json_pack("{ss ss so ss?}", "verb",
					     save->differs ? "changed" : "reload", "change",
					     gq_text_clean(save->change->description), "uid",
					     about_user ? json_integer(save->who.id) : json_null(),
					     "sudo_user", sudo_user() ? sudoer : NULL),
				   true, &error);
	else
		last_good_drop(save);
	if (save->differs && (!reply || !save->site.system))
		change_log(save);

	if (!reply)
		print_error(0, "the change is saved, but not in force for running jobs: %s",
			    error.text);
	if (json_is_true(json_object_get(reply, "pending")))
		print_error(
			0,
			"warning: users are still being looked up; their limits and pins follow");
	field_for_each(line, reply, "failing")
		print_error(0, "warning: %s", json_string_value(line) ?: "");
	return reply || save->daemon_down ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int save_finish(const struct save *save)
{
	const struct change *change = save->change;
	const struct gq_header *header = &change->edit.header;
	int status;

	if (change->edit.values[GQ_KEY_ALLOWED_GPUS] && !save->inventory.count)
		print_error(0,
			    "warning: the machine's GPUs are not known, so the list is unchecked");
	if (!save->differs && !gq_edit_sets_any(&change->edit))
		print_error(0, "there is nothing to remove from %s",
			    gq_header_text(header->kind, header->name).str);
	if (change->dry_run) {
		policy_names_resolve(&save->site, save->policy);
		return dry_run_print(&save->site, save->policy, change->json);
	}

	status = daemon_notify(save);
	notes_print(save);
	if (status || !change->done)
		return status;
	policy_names_resolve(&save->site, save->policy);
	return change->done(change, save->policy, save->site.policy);
}

int save_change(struct change *change, int status)
{
	struct save save = { .change = change };
	struct gq_error error;

	if (!status) {
		who_look_up(&save);
		if (site_prepare(&save, &error) || edit_save(&save, &error))
			status = print_error(EXIT_FAILURE, "%s", error.text);
		else
			status = save_finish(&save);
	}
	gq_policy_put(save.before);
	gq_policy_put(save.policy);
	free(save.who.name);
	gq_edit_release(&change->edit);
	return status;
}
