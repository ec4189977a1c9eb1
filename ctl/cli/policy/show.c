/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/show.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/policy/cover.h"
#include "core/policy/keys.h"
#include "core/policy/rights.h"
#include "core/site/policy_file.h"
#include "core/site/site.h"
#include "core/users/members.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/policy/names.h"

/* Adds the setting of @key in @section to @limits, if there is one. */
static void limit_add(json_t *limits, const struct gq_policy *policy,
		      const struct gq_section *section, enum gq_key key)
{
	const struct gq_setting *setting = gq_section_setting(section, key);
	const struct gq_setting *until = gq_section_setting(section, GQ_KEY_UNTIL);
	const struct gq_setting *reason = gq_section_setting(section, GQ_KEY_REASON);
	struct gq_text text = GQ_TEXT(GQ_SET_TEXT_SIZE);
	uint64_t max = GQ_UNLIMITED;

	if (!policy || !setting)
		return;
	gq_setting_print(key, setting, &text);
	if (gq_key_is_size(key) && (!setting->size.ppm || (gq_key_is_sum(key) && policy->memory)))
		max = gq_size_bytes(setting->size, policy->memory);
	json_array_append_new(
		limits,
		json_pack("{ss ss so si ss ss? ss?}", "key", gq_key_name(key), "value", text.buf,
			  "max", max == GQ_UNLIMITED ? json_null() : json_integer((json_int_t)max),
			  "line", setting->line, "section",
			  gq_header_text(section->kind, section->name).str, "until",
			  until ? gq_date_utc(until->date->at).text : NULL, "reason",
			  reason ? reason->text : NULL));
}

/* Returns the settings that bind @subject. In the mode "off", only closed GPUs do. */
static json_t *limits_of(const struct gq_subject *subject, enum gq_mode mode)
{
	const struct gq_identity *identity = subject->identity;
	json_t *limits = json_array();

	if (!gq_policy_enforces(subject->policy))
		limit_add(limits, subject->policy,
			  gq_policy_section(subject->policy, GQ_SECTION_GLOBAL, ""),
			  GQ_KEY_ENFORCE);
	for (int key = 0; key < GQ_PERSONAL_KEYS; key++) {
		struct gq_sources sources = gq_sources_of(subject, key);

		if (mode != GQ_MODE_OFF || key == GQ_KEY_MODE)
			for (size_t i = 0; i < sources.count; i++)
				limit_add(limits, subject->policy, sources.sections[i], key);
		if (mode != GQ_MODE_OFF && key == GQ_KEY_IDLE_AFTER && !sources.count)
			limit_add(limits, subject->policy,
				  gq_policy_section(subject->policy, GQ_SECTION_GLOBAL, ""), key);
	}
	for (size_t i = 0; i < identity->group_count && mode != GQ_MODE_OFF; i++)
		for (int key = GQ_KEY_GROUP_MEM; key <= GQ_KEY_GROUP_MEM_PER_GPU; key++)
			limit_add(limits, subject->policy,
				  gq_source_of_group(subject, &identity->groups[i], key), key);
	for (const struct gq_section *gpus = subject->policy ? subject->policy->gpu_sections : NULL;
	     gpus; gpus = gpus->next_gpu_section) {
		limit_add(limits, subject->policy, gpus, GQ_KEY_CLOSED);
		if (mode == GQ_MODE_OFF)
			continue;
		limit_add(limits, subject->policy, gpus, GQ_KEY_OWNER);
		limit_add(limits, subject->policy, gpus, GQ_KEY_LEND);
		limit_add(limits, subject->policy, gpus, GQ_KEY_RECLAIM);
	}
	return limits;
}

/* Appends one of the "users" that --json prints. Takes over the reference to @name. */
static void row_append(json_t *rows, const struct gq_policy *policy,
		       const struct gq_identity *identity, json_t *name)
{
	struct gq_subject subject = { policy, identity, time(NULL) };
	json_t *uid = identity->user.id == GQ_NO_ID ? json_null() : json_integer(identity->user.id);
	struct gq_rights rights;

	gq_rights_of(&subject, &rights);
	json_array_append_new(rows, json_pack("{so so ss so}", "name", name, "uid", uid, "mode",
					      gq_mode_name(rights.mode), "limits",
					      limits_of(&subject, rights.mode)));
}

/* Adds the row of the user @uid, whom the caller has called @name or NULL. Returns an exit status.
 */
static int uid_add(json_t *rows, const struct gq_policy *policy, uint32_t uid, const char *name)
{
	struct gq_identity identity;
	int ret = gq_identity_lookup(policy, uid, &identity);

	if (ret)
		return print_error(EXIT_FAILURE, "cannot look up uid %u: %s", uid, strerror(-ret));
	if (name && identity.user.id != uid && identity.user.name)
		print_error(0, "%s is an alias of %s", name, identity.user.name);
	row_append(rows, policy, &identity, principal_json(&identity.user));
	gq_identity_release(&identity);
	return 0;
}

/*
 * Adds the row of the user that the command line calls @word, or of somebody who is only in the
 * group of that name. Returns an exit status.
 */
static int row_add(json_t *rows, const struct gq_policy *policy, const char *word, bool group)
{
	struct gq_principal who = { 0 };
	struct gq_identity identity = { .user.id = GQ_NO_ID, .groups = &who, .group_count = 1 };
	struct gq_error error;
	const char *name = gq_name_parse(word, group, &error);
	int ret;

	if (!name)
		return print_error(EXIT_FAILURE, "%s", error.text);
	ret = group ? gq_principal_lookup(name, true, &who) : gq_user_lookup(name, &who);
	free(who.name);
	who.name = NULL;
	if (ret) {
		args_lookup_fail(name, group, ret, &error);
		return print_error(EXIT_FAILURE, "%s", error.text);
	}
	if (!group)
		return uid_add(rows, policy, who.id, name);
	row_append(rows, policy, &identity, json_sprintf("@%s", name));
	return 0;
}

static void default_add(json_t *rows, const struct gq_policy *policy)
{
	const struct gq_identity anyone = { .user.id = GQ_NO_ID };

	row_append(rows, policy, &anyone, json_string("default"));
}

static void member_count(void *count, const char *name)
{
	++*(size_t *)count;
}

/* Nothing is printed until the directory has answered about each member, so we say why. */
static void large_group_tell(const struct gq_policy *policy)
{
	gq_for_each_policy_name(name, policy) {
		size_t count = 0;
		uint32_t gid;

		if (!name->group || gq_group_lookup(name->text, &gid, member_count, &count) ||
		    count <= GQ_MEMBERS_SAMPLE)
			continue;
		print_error(0,
			    "looking up the %zu members of @%s, which can take minutes; "
			    "'gpuquota show NAME' is quick",
			    count, name->text);
		return;
	}
}

static int everyone_add(json_t *rows, const struct gq_policy *policy)
{
	struct gq_members members = { 0 };
	int ret;

	large_group_tell(policy);
	ret = policy ? gq_members_find(policy, true, &members) : 0;
	default_add(rows, policy);
	for (size_t i = 0; i < members.count; i++) {
		const struct gq_identity *identity = &members.logins[i].identity;

		/* An alias has the limits of the user it belongs to, and gets no row. */
		if (members.logins[i].uid == identity->user.id)
			row_append(rows, policy, identity, principal_json(&identity->user));
	}
	gq_members_release(&members);
	if (ret)
		return print_error(EXIT_FAILURE, "out of memory");
	if (!gq_policy_section(policy, GQ_SECTION_CONTAINERS, ""))
		return 0;
	return row_add(rows, policy, GQ_CONTAINERS_NAME, false);
}

/* Splits each "line" in @rows into the "file" and the number in it. @path is the main file's. */
static void files_add(const json_t *rows, const struct gq_policy *policy, const char *path)
{
	json_t *row, *limit;
	size_t i, n;

	json_array_foreach(rows, i, row) {
		json_array_foreach(json_object_get(row, "limits"), n, limit) {
			uint32_t line = field_number(limit, "line");

			json_object_set_new(limit, "line", json_integer(gq_line_number(line)));
			json_object_set_new(limit, "file",
					    json_string(gq_policy_file(policy, path, line).str));
		}
	}
}

static void limit_print(const json_t *limit)
{
	printf("  %-20s %-8s %s:%" JSON_INTEGER_FORMAT " %s", field_text(limit, "key"),
	       field_text(limit, "value"), field_text(limit, "file"), field_number(limit, "line"),
	       field_text(limit, "section"));
	if (strchr(field_text(limit, "value"), '%') &&
	    json_is_integer(json_object_get(limit, "max")))
		printf("\n%32swhich is %s on this machine", "",
		       gq_size_human(field_number(limit, "max")).str);
	if (field_text(limit, "until"))
		printf("\n%32suntil %s", "", date_for_people(field_text(limit, "until")).text);
	if (field_text(limit, "reason"))
		printf(" (%s)", field_text(limit, "reason"));
	putchar('\n');
}

static void rows_print(const json_t *rows)
{
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		const char *mode = field_text(row, "mode");

		printf("%s%s: ", i ? "\n" : "", field_text(row, "name"));
		if (!json_array_size(json_object_get(row, "limits")))
			puts("no limits");
		else if (!strcmp(mode, "off"))
			puts("counted, and held to nothing");
		else
			puts(strcmp(mode, "watch") ? "enforced" : "watched, so nothing is refused");
		field_for_each(limit, row, "limits")
			limit_print(limit);
	}
}

int show_one(const struct gq_policy *policy, const char *path, const char *name, bool group)
{
	json_auto_t *rows = json_array();
	int status = row_add(rows, policy, name, group);

	files_add(rows, policy, basename(path));
	rows_print(rows);
	return status;
}

/*
 * Loads the policy that is in force, and leaves *@policy NULL if there is none. If the file is
 * broken or has lost all its limits, that is its last good text, and the fault goes in @warnings.
 * Returns an exit status.
 */
static int policy_find(struct gq_site *site, struct gq_policy **policy, json_t *warnings)
{
	struct gq_policy *last_good;
	struct gq_error error;

	if (site_find(site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (site->named && !daemon_is_absent(site)) {
		json_auto_t *reply = daemon_ask_verb(site, "gpus", &error);

		if (!reply || site_adopt_policy(site, reply, &error))
			return print_error(EXIT_FAILURE, "%s", error.text);
	}
	if (!*site->policy)
		return 0;
	if (gq_folder_is_foreign(site->policy, &error))
		json_array_append_new(warnings, json_string(error.text));
	last_good = site_last_good(site);
	if (!gq_policy_load(site->policy, policy, &error)) {
		enum gq_loss loss = gq_cover_loss(gq_policy_cover(last_good, time(NULL)),
						  gq_policy_cover(*policy, time(NULL)));

		if (!loss) {
			gq_policy_put(last_good);
			return 0;
		}
		gq_error_set(&error, "%s has lost all its limits",
			     gq_loss_place(loss, site->policy).str);
		gq_policy_put(*policy);
	}
	*policy = last_good;
	if (!last_good)
		return print_error(EXIT_FAILURE, "%s", error.text);
	json_array_append_new(warnings,
			      json_sprintf("%s; the lines are those of the last good policy, "
					   "which stays in force",
					   error.text));
	return 0;
}

/* Adds the row of the WHO on the command line, or the caller's if @who is NULL. */
static int who_add(json_t *rows, const struct gq_policy *policy, const char *who)
{
	if (!who)
		return uid_add(rows, policy, getuid(), NULL);
	if (text_after(who, "gpu:"))
		return print_error(
			EXIT_FAILURE,
			"show is about users, and lists closed and owned GPUs for each; 'gpuquota status --gpu %s' is about a GPU",
			text_after(who, "gpu:"));
	if (strcmp(who, "default") != 0)
		return row_add(rows, policy, who + (*who == '@'), *who == '@');
	default_add(rows, policy);
	return 0;
}

static int show_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "all", no_argument, NULL, 'a' },
		{ "json", no_argument, NULL, 'J' },
		OPTIONS_END,
	};
	struct gq_policy *policy = NULL;
	bool all = false, json = false;
	json_auto_t *reply = json_pack("{si s[] s[]}", "version", 1, "warnings", "users");
	json_t *rows = json_object_get(reply, "users");
	struct gq_site site = { 0 };
	int option, status;

	while ((option = option_next(&verb_show, argc, argv, ":haJ", options)) > 0) {
		all |= option == 'a';
		json |= option == 'J';
	}
	if (argc - optind > !all)
		return print_usage_error(&verb_show, "unexpected argument '%s'", argv[argc - 1]);
	/* The policy's dates are in the server's time zone. */
	if (gq_system_is_installed())
		unsetenv("TZ");

	status = policy_find(&site, &policy, json_object_get(reply, "warnings"));
	policy_names_resolve(&site, policy);
	if (!status)
		status = all ? everyone_add(rows, policy) : who_add(rows, policy, argv[optind]);
	files_add(rows, policy, json ? site.policy : basename(site.policy));
	if (!status && json) {
		json_print_new(json_incref(reply));
	} else if (!status) {
		daemon_print_warnings(reply);
		rows_print(rows);
	}
	gq_policy_put(policy);
	return status;
}

const struct verb verb_show = {
	.name = "show",
	.summary = "show the limits on a user, and the line behind each",
	.help = "Usage: gpuquota show [WHO | --all]\n"
		"\n"
		"Shows the limits in force, and the line of the policy that set each. WHO is a\n"
		"user, by default you; a @group, for somebody who is in no other; containers;\n"
		"or default.\n"
		"\n"
		"  -a, --all   default, and every user whom the policy names or has in a group\n"
		"  -J, --json  for scripts\n"
		"\n"
		"Example:\n"
		"  gpuquota show alice\n",
	.main = show_main,
};
