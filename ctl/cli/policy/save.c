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
#include "core/users/alias_patterns.h"
#include "core/users/lookup.h"
#include "core/users/unknown_names.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/effect/diff.h"
#include "ctl/cli/policy/names.h"
#include "ctl/cli/policy/notes.h"
#include "ctl/cli/policy/notify.h"
#include "ctl/cli/policy/rewrite.h"
#include "ctl/cli/policy/save_state.h"
#include "ctl/cli/replay/dry_run.h"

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
		json_unpack(json_object_get(reply, "cover"), "[iiii]", &save->cover.reach,
			    &save->cover.limits, &save->cover.main_limits, &save->cover.files);
		save->daemon_is_old = !json_object_get(reply, "folder");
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

/* Fails if naming the user @name in the policy would part that account from its person. */
static int pattern_check(const struct save *save, const char *name, struct gq_error *error)
{
	struct gq_identity person = { 0 };
	struct gq_principal who;
	int ret = 0;

	if (!save->before || !save->before->has_patterns || gq_principal_lookup(name, false, &who))
		return 0;
	if (gq_patterns_claim(save->before, &who) &&
	    !gq_identity_lookup(save->before, who.id, &person) && person.user.id != who.id)
		ret = gq_fail(error, -EINVAL,
			      "'%s' is an alias of %s by the aliases of [default], and shares "
			      "that user's limits; name %s in its place",
			      name, person.user.name ?: "another user",
			      person.user.name ?: "that user");
	gq_identity_release(&person);
	free(who.name);
	return ret;
}

static int patterns_check(const struct save *save, const struct gq_section *section,
			  struct gq_error *error)
{
	const struct gq_setting *owners = gq_section_setting(section, GQ_KEY_OWNER);

	gq_for_each_name(text, owners ? owners->names : "")
		if (*text != '@' && pattern_check(save, text, error))
			return -EINVAL;
	if (!section || !gq_kind_is_named(section->kind) || gq_kind_is_group(section->kind))
		return 0;
	return pattern_check(save, section->name, error);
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
	if (owners_check(save->policy, section, error) || patterns_check(save, section, error))
		return -EINVAL;
	gq_check_names(&check, section);
	if (edit->values[GQ_KEY_ALLOWED_GPUS] || header->kind == GQ_SECTION_GPU)
		gq_check_gpus(&check, section, &save->inventory);
	for (size_t n = 0; (text = save_spelling(save, save->policy, n)); n++)
		if ((section = gq_policy_section(save->policy, header->kind, text)))
			gq_check_names(&check, section);
	return check.faults ? -EINVAL : 0;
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
	if (gq_cover_loss(save->cover, gq_policy_cover(save->policy, time(NULL))) &&
	    gq_state_file_remove(&save->site, GQ_SYSTEM_STATE, GQ_STATE_POLICY))
		print_error(
			0,
			"a file has no limit left; run 'gpuquota reload' once the daemon is back");
}

/* Returns whose grant is revoked, or NULL. The daemon warns of any other grant that has gone. */
static json_t *revoked_json(const struct save *save)
{
	const struct gq_header *header = &save->change->edit.header;

	if (!save_revokes(save))
		return NULL;
	return json_pack("{sb ss sI}", "group", gq_kind_is_group(header->kind), "name",
			 header->name, "id",
			 (json_int_t)(save->who_known ? save->who.id : GQ_NO_ID));
}

/* Whether @edit is about how much memory, or which GPUs, somebody may have. */
static bool edit_may_fail_work(const struct gq_edit *edit)
{
	static const enum gq_key keys[] = { GQ_KEY_ALLOWED_GPUS, GQ_KEY_USER_GPU_COUNT,
					    GQ_KEY_MODE,         GQ_KEY_ENFORCE,
					    GQ_KEY_ALIASES,      GQ_KEY_UNTIL,
					    GQ_KEY_OWNER,        GQ_KEY_LEND };
	bool may = edit->clear || edit->values[GQ_KEY_CLOSED];

	for (int key = 0; key < GQ_KEYS; key++)
		may |= gq_key_is_size(key) && (edit->values[key] || edit->removed[key]);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		may |= edit->values[keys[i]] || edit->removed[keys[i]];
	return may;
}

/* Has the daemon load the saved policy, and waits until it has. Returns an exit status. */
static int daemon_notify(const struct save *save)
{
	bool group = gq_kind_is_group(save->change->edit.header.kind);
	char sudoer[LOG_LINE_SIZE];
	struct gq_error error;
	json_auto_t *reply = NULL;

	gq_format_clean(sudoer, sizeof(sudoer), "%s", sudo_user() ?: "");
	gq_error_set(&error, "the daemon at %s is down", save->site.socket);
	if (!save->daemon_down)
		reply = daemon_ask(
			&save->site,
			json_pack("{ss ss so ss? so*}", "verb",
				  save->differs ? "changed" : "reload", "change",
				  gq_text_clean(save->change->description), group ? "gid" : "uid",
				  save->who_known ? json_integer(save->who.id) : json_null(),
				  "sudo_user", sudo_user() ? sudoer : NULL, "revoked",
				  revoked_json(save)),
			true, &error);
	else
		last_good_drop(save);
	if (save->differs && (!reply || !save->site.system))
		change_log(save);

	if (!reply)
		notes_add(save, "warning",
			  "the change is saved, but not in force for running jobs: %s", error.text);
	if (json_is_true(json_object_get(reply, "pending")))
		notes_add(save, "warning",
			  "users are still being looked up; their limits and pins follow");
	if (!save->differs || !edit_may_fail_work(&save->change->edit))
		json_object_del(reply, "failing");
	field_for_each(line, reply, "failing")
		notes_add(save, "warning", "%s", json_string_value(line) ?: "");
	return reply || save->daemon_down ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Compares the files that the tool edits, since another file may hide a change in them. */
static json_t *changes_list(const struct save *save)
{
	if (!save->differs)
		return json_array();
	if (save->own_before && save->own_after)
		return diff_make(&save->change->edit, save->own_before, save->own_after);
	return diff_make(&save->change->edit, save->before, save->policy);
}

/* Prints the answer of --json. @answer has what --dry-run has found, or is NULL; it is dropped. */
static void answer_print(const struct save *save, json_t *changes, json_t *answer)
{
	if (!answer)
		answer = json_pack("{si}", "version", 1);
	json_array_extend(save->warnings, json_object_get(answer, "warnings"));
	json_object_update_new(answer, json_pack("{sb sO sO}", "changed", save->differs, "changes",
						 changes, "warnings", save->warnings));
	json_print_new(answer);
}

static int save_finish(const struct save *save)
{
	const struct change *change = save->change;
	const struct gq_header *header = &change->edit.header;
	json_auto_t *changes = changes_list(save);
	int status, files_status;

	if (!change->json && !change->dry_run)
		diff_print(changes, save->differs);
	if (change->edit.values[GQ_KEY_ALLOWED_GPUS] && !save->inventory.count)
		notes_add(save, "warning",
			  "the machine's GPUs are not known, so the list is unchecked");
	if (!save->differs && !gq_edit_sets_any(&change->edit))
		print_error(0, "there is nothing to remove from %s",
			    gq_header_text(header->kind, header->name).str);
	files_status = notes_print_files(save);
	if (change->dry_run) {
		json_t *answer = NULL;

		policy_names_resolve(&save->site, save->policy);
		notes_print(save);
		status = dry_run(&save->site, save->policy, change->since_ms,
				 change->json ? &answer : NULL);
		if (answer)
			answer_print(save, changes, answer);
		return status;
	}

	status = daemon_notify(save) ?: files_status;
	notes_print(save);
	if (change->json)
		answer_print(save, changes, NULL);
	if (status || change->json || !change->done)
		return status;
	policy_names_resolve(&save->site, save->policy);
	return change->done(change, save->policy, save->site.policy);
}

int save_change(struct change *change, int status)
{
	struct save save = { .change = change, .warnings = json_array() };
	struct gq_error error;

	if (!status) {
		who_look_up(&save);
		if (site_prepare(&save, &error) || rewrite_policy(&save, edit_check, &error))
			status = print_error(EXIT_FAILURE, "%s", error.text);
		else
			status = save_finish(&save);
	}
	gq_policy_put(save.before);
	gq_policy_put(save.policy);
	gq_policy_put(save.own_before);
	gq_policy_put(save.own_after);
	json_decref(save.warnings);
	free(save.who.name);
	gq_edit_release(&change->edit);
	return status;
}
