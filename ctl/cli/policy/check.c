/* SPDX-License-Identifier: MIT */
/* gpuquota check parses a policy and looks up its names. It asks the daemon about GPUs and the
 * notify program. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/os/file.h"
#include "core/policy/parse.h"
#include "core/protocol/messages.h"
#include "core/site/policy_file.h"
#include "core/users/lookup.h"
#include "core/users/unknown_names.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/policy/notify.h"

static void report(void *arg, const char *text)
{
	fprintf(stderr, "%s\n", text);
}

/* Unlike gq_texts_read(), this reads stdin for "-", and is willing to wait for a pipe. */
static int texts_read(const char *path, struct gq_texts *texts, struct gq_error *error)
{
	bool from_stdin = !strcmp(path, "-");
	AUTO_CLOSE int fd = from_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY);
	struct gq_file file;
	int ret;

	if (fd < 0)
		return gq_fail_errno(error, "%s", path);
	ret = gq_file_read_fd(fd, path, GQ_POLICY_SIZE_MAX, &file, error);
	if (ret)
		return ret;
	if (from_stdin)
		return gq_texts_put(texts, path, NULL, file, error);
	return gq_texts_read_beside(path, file, texts, error);
}

static void report_warning(void *arg, const char *text)
{
	print_error(0, GQ_MESSAGE_WARNING "%s", text);
}

static void numbers_check(struct gq_check check, const struct gq_site *site)
{
	struct gq_error error;
	json_auto_t *reply = daemon_ask_verb(site, "numbers", &error);
	struct gq_gpu_numbers numbers;

	check.report = report_warning;
	if (!gq_numbers_parse(field_text(reply, "numbers") ?: "", &numbers))
		gq_check_numbers(&check, &numbers);
}

static void gpus_check(struct gq_check *check)
{
	struct gq_inventory inventory = { 0 };
	struct gq_error error = { "NVML does not list them" };
	struct gq_site site;

	if (!site_find(&site, &error)) {
		json_auto_t *reply = daemon_ask_gpus(&site, &inventory, &error);

		if (reply)
			numbers_check(*check, &site);
	}
	if (!inventory.count)
		print_error(0, "warning: the GPUs are unchecked: %s", error.text);
	gq_check_gpus(check, NULL, &inventory);
}

static bool program_is_in_force(const struct gq_site *site, const char *program)
{
	struct gq_policy *in_force = site_last_good(site);
	bool same = !strcmp(program, gq_policy_path(in_force, GQ_KEY_NOTIFY) ?: "");

	gq_policy_put(in_force);
	return same;
}

/* A new file that keeps a broken program makes nothing worse, and its other changes may be urgent.
 */
static void program_check(struct gq_check *check)
{
	const struct gq_section *global = gq_policy_section(check->policy, GQ_SECTION_GLOBAL, "");
	const struct gq_setting *notify = gq_section_setting(global, GQ_KEY_NOTIFY);
	struct gq_error error;
	struct gq_site site;
	bool inherited;

	if (!notify || site_find(&site, NULL) || !notify_verify(&site, notify->text, &error))
		return;
	inherited = !gq_paths_agree(check->name, site.policy) &&
		    program_is_in_force(&site, notify->text);
	fprintf(stderr, "%s%s: %s\n", inherited ? GQ_MESSAGE_PREFIX GQ_MESSAGE_WARNING : "",
		gq_policy_place(check->policy, check->name, notify->line).str, error.text);
	check->faults += !inherited;
}

/* Adds to @texts the fragments of @site that they lack, and parses the whole. */
static int installed_parse(const struct gq_site *site, struct gq_texts *texts,
			   struct gq_policy **policy, struct gq_error *error)
{
	struct gq_texts theirs;
	int ret = gq_texts_read_beside(site->policy, (struct gq_file){ 0 }, &theirs, error);

	for (size_t i = 1; !ret && i < theirs.count; i++) {
		struct gq_named_text *text = &theirs.list[i];

		if (gq_texts_find(texts, text->name))
			continue;
		ret = gq_texts_put(texts, site->policy, text->name, text->file, error);
		text->file.data = NULL;
	}
	gq_texts_release(&theirs);
	return ret ?: gq_policy_parse_all(site->policy, texts, policy, error);
}

/* Warns of what is lost if @policy, whose main file is at @path, follows the one in force. */
static void losses_check(const struct gq_site *site, const struct gq_policy *policy,
			 const char *path)
{
	struct gq_policy *in_force = site_last_good(site);
	int64_t now = time(NULL);
	enum gq_loss loss =
		gq_cover_loss(gq_policy_cover(in_force, now), gq_policy_cover(policy, now));

	if (loss)
		print_error(
			0,
			GQ_MESSAGE_WARNING GQ_MESSAGE_NO_LIMITS
			"%s. The daemon holds such a file, and keeps the last good policy in force "
			"until 'gpuquota reload' confirms it; see 'gpuquota status'",
			gq_loss_place(loss, path).str);
	for (size_t i = 0; in_force && i < in_force->count; i++) {
		const struct gq_section *grant = in_force->sections[i];

		if (gq_grant_is_lost(in_force, grant, policy, now))
			print_error(
				0,
				GQ_MESSAGE_WARNING
				"as the policy, this file would end %s (%s), which is to run "
				"until %s. Grant it again first, and it moves to %s",
				gq_header_text(grant->kind, grant->name).str,
				gq_policy_place(in_force, basename(site->policy), grant->line).str,
				grant->settings[GQ_KEY_UNTIL].date->text,
				gq_fragment_path(basename(site->policy), GQ_GRANTS_NAME).str);
	}
	gq_policy_put(in_force);
}

/*
 * Warns of what @texts would do in place of the main file here, if they have its name or none. A
 * file of another name may be meant as a fragment. These are no faults, because the file may be for
 * another machine.
 */
static void replacement_check(struct gq_texts *texts, const char *path)
{
	struct gq_policy *policy;
	struct gq_error error;
	struct gq_site site;

	if (site_find(&site, NULL) || !*site.policy)
		return;
	if (strcmp(path, "-") != 0 && strcmp(basename(path), basename(site.policy)) != 0)
		return;
	if (installed_parse(&site, texts, &policy, &error)) {
		print_error(0, GQ_MESSAGE_WARNING "as the policy, this file would not apply: %s",
			    error.text);
		return;
	}
	losses_check(&site, policy, path);
	gq_policy_put(policy);
}

/* Warns of files in the folder whose names look like a slip, since they would limit nobody. */
static void endings_check(const char *path)
{
	DIR *folder = opendir(gq_policy_folder(path).str);

	for (const struct dirent *entry; folder && (entry = readdir(folder));)
		if (!gq_is_fragment_name(entry->d_name) &&
		    !fnmatch("*.@(conf|cfg|ini)", entry->d_name,
			     FNM_PERIOD | FNM_EXTMATCH | FNM_CASEFOLD))
			print_error(0,
				    GQ_MESSAGE_WARNING
				    "%s is not read, since its name does not end in .ini",
				    gq_fragment_path(path, entry->d_name).str);
	if (folder)
		closedir(folder);
}

static int check(const char *path)
{
	struct gq_check check = { .name = path, .report = report };
	struct gq_policy *policy = NULL;
	struct gq_texts texts = { 0 };
	struct gq_error error;

	if (texts_read(path, &texts, &error) ||
	    gq_policy_parse_all(path, &texts, &policy, &error)) {
		report(NULL, error.text);
		gq_texts_release(&texts);
		return EXIT_FAILURE;
	}
	if (gq_folder_is_foreign(path, &error))
		report_warning(NULL, error.text);
	endings_check(path);
	check.policy = policy;
	gq_names_look_up(policy);
	gq_check_names(&check, NULL);
	if (gq_policy_names_gpus(policy))
		gpus_check(&check);
	program_check(&check);
	replacement_check(&texts, path);
	if (!check.faults)
		gq_policy_print(policy, stdout);
	gq_policy_put(policy);
	gq_texts_release(&texts);
	return check.faults ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int check_main(int argc, char **argv)
{
	static const struct option options[] = { OPTIONS_END };
	struct gq_error error;
	struct gq_site site;

	option_next(&verb_check, argc, argv, ":h", options);
	if (argc - optind > 1)
		return print_usage_error(&verb_check, "check takes one file");
	if (optind < argc)
		return check(argv[optind]);

	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (!*site.policy)
		return print_usage_error(&verb_check,
					 "no policy: name a file, or set " GQ_ENV_POLICY);
	return check(site.policy);
}

const struct verb verb_check = {
	.name = "check",
	.summary = "check a policy and print it in normal form",
	.help = "Usage: gpuquota check [FILE]\n"
		"\n"
		"Checks a policy, and that its users, groups and GPUs exist and its notify\n"
		"program can be run. Prints it in normal form, or says on stderr which line is\n"
		"wrong and exits with 1. FILE may be '-'; the default is the system's policy or\n"
		"$GPUQUOTA_POLICY. For NAME.ini, the files in NAME.d are read too. One of those\n"
		"can also be checked by itself.\n"
		"\n"
		"Example:\n"
		"  gpuquota check policy.ini && sudo cp policy.ini " GQ_SYSTEM_POLICY "\n",
	.main = check_main,
};
