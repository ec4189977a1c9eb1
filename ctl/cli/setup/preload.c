/* SPDX-License-Identifier: MIT */
/*
 * gpuquota preload: load the shim into every program of the machine, or stop doing so. Turning the
 * preload off needs neither the library nor a daemon.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/file.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/setup/preload_entry.h"
#include "ctl/cli/setup/preload_list.h"

/*
 * Chooses the entry: the path through the platform folder if that loads, and otherwise the shim's
 * own. An entry's permissions are checked before it is tried, because trying runs it as root.
 */
static int entry_choose(char entry[PATH_MAX], struct gq_error *error)
{
	char shim[PATH_MAX];
	int ret = gq_sibling_find("/proc/self/exe", GQ_SHIM_NAME, shim, error), folder_len;

	if (ret)
		return ret;
	if (strpbrk(shim, " \t\n:#$"))
		return gq_fail(error, -EINVAL,
			       "%s: " GQ_PRELOAD_FILE " cannot hold white space, ':', '#' or '$'",
			       shim);
	if (strcmp(basename(shim), GQ_SHIM_NAME) != 0)
		return gq_fail(error, -EINVAL, "%s: the library must be called " GQ_SHIM_NAME,
			       shim);
	ret = preload_entry_check(shim, error);
	if (ret)
		return ret;

	folder_len = (int)(basename(shim) - shim);
	gq_format(entry, PATH_MAX, "%.*splatform", folder_len, shim);
	if (!access(entry, F_OK)) {
		gq_format(entry, PATH_MAX, "%.*splatform/" PRELOAD_PLATFORM "/" GQ_SHIM_NAME,
			  folder_len, shim);
		ret = preload_entry_check(entry, error);
		if (ret && ret != -ENOENT)
			return ret;
		if (!ret && !preload_entry_try(entry, error))
			return 0;
	}
	gq_format(entry, PATH_MAX, "%s", shim);
	return preload_entry_try(entry, error);
}

/* Warns of whatever else keeps the preload from working well. */
static void warnings_print(const char *entry)
{
	struct gq_site site;
	struct stat list;

	if (preload_entry_warns_32_bit(entry))
		print_error(0, "warning: 32-bit programs will print a loader error as they start: "
			       "no usable 'platform' folder lies beside the library");
	if (!stat(GQ_PRELOAD_FILE, &list) && !(list.st_mode & S_IROTH))
		print_error(0,
			    "warning: users are not limited until 'chmod 644 " GQ_PRELOAD_FILE "'");
	if (access(GQ_SYSTEM_POLICY, F_OK))
		print_error(0, "warning: no limits are set: there is no " GQ_SYSTEM_POLICY);
	if (gq_site_find(&site, NULL) || !site.system || daemon_is_absent(&site))
		print_error(0, "warning: the system daemon is not running; " START_DAEMON);
}

/* Tells the daemon and the doctor that the preload is meant to be off. */
static int off_mark(struct gq_error *error)
{
	static char text[] =
		"The preload is off on purpose. 'gpuquota preload on' removes this file.\n";

	/* The daemon must be able to look, whatever our umask is. */
	umask(022);
	mkdir(GQ_PRELOAD_OFF_DIR, 0755);
	return gq_file_replace(GQ_PRELOAD_OFF_FILE,
			       &(struct gq_file){ text, sizeof(text) - 1, 0644 }, error);
}

/* Turns the preload @on or off, and says what has changed. Returns an exit status. */
static int preload_switch(bool on, bool for_good)
{
	char entry[PATH_MAX];
	struct gq_error error;
	int changed;

	if (on && entry_choose(entry, &error))
		return print_error(EXIT_FAILURE, "not fit to be loaded into every program: %s",
				   error.text);
	/* The mark comes first, so that no alarm is raised in between. */
	if (for_good && off_mark(&error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	changed = preload_list_set(on ? entry : NULL, &error);
	if (changed < 0)
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (on && unlink(GQ_PRELOAD_OFF_FILE) && errno != ENOENT)
		print_error(0,
			    "warning: you will not hear if it is turned off: " GQ_PRELOAD_OFF_FILE
			    ": %s",
			    strerror(errno));
	if (on) {
		puts(changed ?
			     "The preload is on. Running programs are unaffected until they restart." :
			     "The preload is on already.");
		warnings_print(entry);
	} else if (changed) {
		puts("The preload is off. Running programs keep their limits until they end.");
	}
	if (for_good)
		puts("Until 'gpuquota preload on', it is no trouble that the preload is off.");
	return EXIT_SUCCESS;
}

static int preload_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "for-good", no_argument, NULL, 'g' },
		{ "is-loaded", required_argument, NULL, 'L' }, /* for preload_entry_try() */
		OPTIONS_END,
	};
	char entry[PATH_MAX];
	struct gq_error error;
	bool for_good = false;
	const char *action;
	int option;

	while ((option = option_next(&verb_preload, argc, argv, ":h", options)) > 0) {
		if (option == 'L')
			return !preload_entry_is_loaded(optarg);
		for_good = true;
	}
	action = argv[optind];
	if (action &&
	    (argv[optind + 1] || (strcmp(action, "on") != 0 && strcmp(action, "off") != 0)))
		return print_usage_error(&verb_preload, "preload takes 'on' or 'off'");
	if (for_good && (!action || strcmp(action, "off") != 0))
		return print_usage_error(&verb_preload, "--for-good goes with 'off'");
	if (gq_preload_list_read(entry, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);

	if (!action)
		return printf("%s%s\n", *entry ? "on: " : "off", gq_text_clean(entry)) < 0;
	if (!strcmp(action, "off") && !*entry && !for_good)
		return EXIT_SUCCESS;
	if (geteuid())
		return print_error(EXIT_FAILURE,
				   "only root can change " GQ_PRELOAD_FILE "; use sudo");
	return preload_switch(!strcmp(action, "on"), for_good);
}

const struct verb verb_preload = {
	.name = "preload",
	.summary = "load the shim into every program of the machine",
	.help = "Usage: gpuquota preload [on | off [--for-good]]\n"
		"\n"
		"Puts the shim into " GQ_PRELOAD_FILE ", or takes it out, and keeps the other\n"
		"entries. Both need root, and neither affects running programs. 'on' first loads\n"
		"the shim in a test process, and refuses one that a user could replace. With no\n"
		"argument, says whether it is on. While it is, Apptainer's and Singularity's\n"
		"containers get the shim too.\n"
		"\n"
		"  --for-good    it is meant to stay off, so raise no alert about that\n"
		"\n"
		"Example:\n"
		"  sudo gpuquota preload on && gpuquota doctor\n",
	.main = preload_main,
};
