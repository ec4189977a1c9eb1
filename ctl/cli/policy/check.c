/* SPDX-License-Identifier: MIT */
/* gpuquota check parses a policy and looks up its names. It needs the daemon only for GPUs. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/os/file.h"
#include "core/policy/parse.h"
#include "core/protocol/messages.h"
#include "core/users/lookup.h"
#include "core/users/unknown_names.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"

static void report(void *arg, const char *text)
{
	fprintf(stderr, "%s\n", text);
}

/* Unlike gq_policy_load(), this reads stdin for "-", and is willing to wait for a pipe. */
static int policy_read(const char *path, struct gq_policy **policy, struct gq_error *error)
{
	int fd = strcmp(path, "-") != 0 ? open(path, O_RDONLY) : dup(STDIN_FILENO), ret;
	struct gq_file file;

	if (fd < 0)
		return gq_fail_errno(error, "%s", path);
	ret = gq_file_read_fd(fd, path, GQ_POLICY_SIZE_MAX, &file, error);
	close(fd);
	if (ret)
		return ret;
	ret = gq_policy_parse(path, file.data, file.len, policy, error);
	free(file.data);
	return ret;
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

static void cover_check(const struct gq_policy *policy, const char *path)
{
	struct gq_site site;

	if (!site_find(&site, NULL) &&
	    gq_policy_cover(policy, time(NULL)) < site_last_good_cover(&site))
		print_error(
			0,
			GQ_MESSAGE_WARNING GQ_MESSAGE_NO_LIMITS
			"%s. The daemon holds such a file, and keeps the last good policy in force "
			"until 'gpuquota reload' lifts every limit; see 'gpuquota status'",
			path);
}

static int check(const char *path)
{
	struct gq_check check = { .name = path, .report = report };
	struct gq_policy *policy = NULL;
	struct gq_error error;

	if (policy_read(path, &policy, &error)) {
		report(NULL, error.text);
		return EXIT_FAILURE;
	}
	check.policy = policy;
	gq_names_look_up(policy);
	gq_check_names(&check, NULL);
	if (gq_policy_names_gpus(policy))
		gpus_check(&check);
	cover_check(policy, path);
	if (!check.faults)
		gq_policy_print(policy, stdout);
	gq_policy_put(policy);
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
		"Checks a policy, and that its users, groups and GPUs exist. Prints it in normal\n"
		"form, or says on stderr which line is wrong and exits with 1. FILE may be '-';\n"
		"the default is the system's policy or $GPUQUOTA_POLICY.\n"
		"\n"
		"Example:\n"
		"  gpuquota check new.ini && sudo cp new.ini " GQ_SYSTEM_POLICY "\n",
	.main = check_main,
};
