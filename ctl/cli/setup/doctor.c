/* SPDX-License-Identifier: MIT */
/*
 * gpuquota doctor: check the installation, and say how to fix what fails.
 *
 * Each check is reported as soon as it ends, so that the user can see which one is slow. A check
 * that depends on a failed one is skipped, so that one cause gives one failure.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "core/policy/policy.h"
#include "core/site/policy_file.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/setup/doctor_apptainer.h"
#include "ctl/cli/setup/doctor_trial.h"
#include "ctl/cli/setup/permissions.h"
#include "ctl/cli/setup/preload_entry.h"
#include "ctl/cli/setup/preload_list.h"

#define TIMEOUT_MS 30000
#define FIX_STUCK "look for 'NVRM' in dmesg and reset the GPU or reboot; or give a longer --timeout"
#define FIX_NOTIFY "name a program with 'gpuquota set global notify=PATH'"
#define FIX_INSTALL "install gpuquota anew"

enum result {
	OK,
	WARNING,
	SKIPPED,
	FAILED
};

struct doctor {
	bool json, failed;
	bool sends_test; /* to the notify program */
	int64_t timeout_ms;
	const char *check;          /* the name of the check that is running */
	json_t *checks, *untracked; /* the lists that --json prints */

	/* What earlier checks have found, for the later ones. */
	struct gq_site site;
	bool has_site, has_driver, has_shim, policy_failed, preload_is_on;
	json_t *status; /* the daemon's, or NULL */
};

/* Reports a result of the running check. @fix says what to do about it, or is NULL. */
static void PRINTF(4, 5)
	report(struct doctor *doctor, enum result result, const char *fix, const char *fmt, ...)
{
	static const char *const result_names[] = { "ok", "warning", "skipped", "failed" };
	struct gq_text text = GQ_TEXT(1024);
	va_list args;

	va_start(args, fmt);
	gq_text_vadd(&text, fmt, args);
	va_end(args);
	gq_text_clean(text.buf);
	doctor->failed |= result == FAILED;
	json_array_append_new(doctor->checks,
			      json_pack("{ss ss ss ss?}", "name", doctor->check, "result",
					result_names[result], "text", text.buf, "fix", fix));
	if (doctor->json)
		return;
	printf("%-7s  %-9s  %s\n", result_names[result], doctor->check, text.buf);
	if (fix)
		printf("%20sfix: %s\n", "", fix);
	fflush(stdout);
}

/* Reports what a trial has found. @fix is for a trial that ran to its end, and failed. */
static void trial_report(struct doctor *doctor, enum trial_result result, const char *fix,
			 const char *message)
{
	if (result == TRIAL_PASSED)
		report(doctor, OK, NULL, "%s", message);
	else
		report(doctor, FAILED, result == TRIAL_HUNG_OR_DIED ? FIX_STUCK : fix, "%s",
		       message);
}

/* Runs the trial that has the check's name. Returns whether it passed. */
static bool library_check(struct doctor *doctor, const char *fix_missing)
{
	const char *fix = "see what nvidia-smi says, and that you may open /dev/nvidia*; "
			  "after a driver upgrade, reboot";
	char message[TRIAL_MESSAGE_SIZE];
	enum trial_result result =
		doctor_trial_run(doctor->check, NULL, doctor->timeout_ms, message);

	trial_report(doctor, result, result == TRIAL_NO_LIBRARY ? fix_missing : fix, message);
	return result == TRIAL_PASSED;
}

static void driver_check(struct doctor *doctor)
{
	doctor->has_driver = library_check(doctor, "install NVIDIA's driver, and run ldconfig");
}

static void nvml_check(struct doctor *doctor)
{
	library_check(doctor, "install the driver's NVML, which comes with nvidia-smi");
}

static const char *policy_fix(int ret)
{
	if (ret == -ENOENT)
		return "create it, as with 'gpuquota set default user_mem=12G'";
	if (ret == -EACCES)
		return "'chmod a+rX' the policy's files and the folders above them";
	return "edit it until 'gpuquota check' accepts it";
}

static int fragment_check(void *error, const char *path)
{
	return permissions_check(path, PERMISSIONS_READABLE, error);
}

static void policy_check(struct doctor *doctor)
{
	const struct gq_site *site = &doctor->site;
	struct gq_policy *policy = NULL;
	struct gq_error error;
	int ret = site_find(&doctor->site, &error);

	doctor->has_site = !ret;
	if (ret) {
		report(doctor, FAILED, "correct or unset " GQ_ENV_POLICY " and " GQ_ENV_SOCKET,
		       "%s", error.text);
		return;
	}
	if (!*site->policy) {
		report(doctor, OK, NULL,
		       "none, and 'gpuquota run --mem' needs none; " GQ_ENV_POLICY " can name one");
		return;
	}

	/*
	 * Everybody must be able to read the system's policy: the daemon does not run as root, and
	 * "gpuquota show" reads the file for each user.
	 */
	if (site->system)
		ret = permissions_check(site->policy, PERMISSIONS_READABLE, &error);
	if (site->system && !ret)
		ret = gq_fragments_visit(site->policy, fragment_check, &error, &error);
	if (!ret)
		ret = gq_policy_load(site->policy, &policy, &error);
	gq_policy_put(policy);
	doctor->policy_failed = ret;
	if (ret)
		report(doctor, FAILED, policy_fix(ret), "%s", error.text);
	else
		report(doctor, OK, NULL, "%s", site->policy);
}

/* Returns the trouble of which @text is the warning, or NULL. */
static const json_t *trouble_find(const struct doctor *doctor, const char *text)
{
	field_for_each(trouble, doctor->status, "troubles")
		if (field_is(trouble, "text", text))
			return trouble;
	return NULL;
}

/*
 * A trouble is a failure. It is left out where another check fails for the same cause, as is the
 * last run of a notify program that is about to be tested. The daemon may lack NVML though our own
 * trial of it passed, since it can be another user.
 */
static void daemon_warnings_report(struct doctor *doctor)
{
	field_for_each(warning, doctor->status, "warnings") {
		const char *text = json_string_value(warning) ?: "";
		const json_t *trouble = trouble_find(doctor, text);

		if (field_is(trouble, "cause", "preload") ||
		    (field_is(trouble, "cause", "policy") && doctor->policy_failed) ||
		    (doctor->sends_test && text_after(text, "notify: ")))
			continue;
		if (!trouble)
			report(doctor, WARNING, NULL, "%s", text);
		else
			report(doctor, FAILED, field_text(trouble, "fix"), "%s", text);
	}
}

/* Reports the GPUs that take no new work although nothing is wrong with them. */
static void gpu_states_report(struct doctor *doctor)
{
	field_for_each(gpu, doctor->status, "gpus") {
		struct gq_text state = GQ_TEXT(512);
		struct gq_text fix = GQ_TEXT(512);
		int index = (int)field_number(gpu, "index");

		cell_add_gpu_state(&state, gpu);
		gq_text_add(&fix, "'gpuquota unset gpu:%s closed' opens it",
			    field_text(gpu, "closed_list") ?: "LIST");
		if (field_text(gpu, "closed"))
			report(doctor, WARNING, fix.buf, "GPU %d: %s", index, state.buf);
		else if (state.len)
			report(doctor, OK, NULL, "GPU %d: %s", index, state.buf);
	}
}

/* Returns the daemon's status. If there is none, reports a failure that starts with @lead. */
static json_t *status_ask(struct doctor *doctor, const char *lead)
{
	struct gq_text fix = GQ_TEXT(512);
	struct gq_error error;
	json_t *status;
	int ret = daemon_try(&doctor->site, json_pack("{ss}", "verb", "status"), true, &status,
			     &error);
	bool awaited = ret == -EHOSTDOWN && daemon_is_awaited(&doctor->site);

	if (!ret)
		return status;
	daemon_print_fix(&doctor->site, awaited, &fix);
	report(doctor, FAILED, fix.buf, "%s%s%s", lead, error.text,
	       awaited ? "; " PROGRAMS_WAIT : "");
	return NULL;
}

static void daemon_check(struct doctor *doctor)
{
	const struct gq_site *site = &doctor->site;

	if (!doctor->has_site) {
		report(doctor, SKIPPED, NULL, "it is not clear which one is meant");
		return;
	}
	doctor->status = status_ask(doctor, "");
	if (!doctor->status)
		return;
	report(doctor, OK, NULL, "%s, at %s", site->system ? "the system's" : "personal",
	       site->socket);
	site_warn_of_mismatch(site, doctor->status);
	daemon_warnings_report(doctor);
	gpu_states_report(doctor);
}

static void entry_check(struct doctor *doctor, const char *entry)
{
	struct gq_error error;

	doctor->preload_is_on = true;
	if (permissions_check(GQ_PRELOAD_FILE, PERMISSIONS_ROOT_ONLY, &error))
		report(doctor, FAILED, "give " GQ_PRELOAD_FILE " to root, with mode 644", "%s",
		       error.text);
	else if (preload_entry_check(entry, &error) || preload_entry_try(entry, &error))
		report(doctor, FAILED,
		       "as root, mend that or " FIX_INSTALL ", and run 'gpuquota preload on'", "%s",
		       error.text);
	else if (preload_entry_warns_32_bit(entry))
		report(doctor, WARNING, FIX_INSTALL ", and run 'gpuquota preload on'",
		       "on, but 32-bit programs print a loader error for %s", entry);
	else
		report(doctor, OK, NULL, "on: %s", entry);
}

/* Without the system's preload, a policy of the user's own binds only programs that load @shim. */
static void personal_preload_report(struct doctor *doctor, const char *shim)
{
	if (!*doctor->site.policy)
		report(doctor, OK, NULL, "off; 'gpuquota run' gives its jobs the shim");
	else if (preload_entry_is_loaded(shim))
		report(doctor, OK, NULL, "on in this shell, by LD_PRELOAD");
	else
		report(doctor, OK, NULL,
		       "off, so your policy limits only what 'gpuquota run' starts; "
		       "for your other programs, export LD_PRELOAD=%s",
		       shim);
}

static void preload_check(struct doctor *doctor)
{
	char shim[PATH_MAX], path[PATH_MAX];
	struct gq_error error;

	doctor->has_shim = !gq_sibling_find("/proc/self/exe", GQ_SHIM_NAME, shim, &error);
	if (!doctor->has_shim)
		report(doctor, FAILED, FIX_INSTALL, "%s", error.text);
	else if (gq_preload_list_read(path, &error))
		report(doctor, FAILED, "make " GQ_PRELOAD_FILE " a file with mode 644", "%s",
		       error.text);
	else if (*path)
		entry_check(doctor, path);
	else if (doctor->site.system && !access(GQ_PRELOAD_OFF_FILE, F_OK))
		report(doctor, OK, NULL,
		       "off for good, so only what 'gpuquota run' starts is limited");
	else if (doctor->site.system)
		report(doctor, FAILED, "as root, run 'gpuquota preload on'",
		       "off, so only what 'gpuquota run' starts is limited");
	else
		personal_preload_report(doctor, shim);
}

static void apptainer_report(struct doctor *doctor, const char *path)
{
	const char *fix_build = "use a build that is linked dynamically, as the official ones are";
	struct gq_error error;

	if (!doctor->has_shim)
		report(doctor, SKIPPED, NULL, "it needs the shim");
	else if (apptainer_check_files(&error))
		report(doctor, FAILED, FIX_INSTALL, "%s", error.text);
	else if (apptainer_try(path, doctor->preload_is_on, doctor->timeout_ms, &error))
		report(doctor, FAILED, fix_build, "%s, so its containers are never refused",
		       error.text);
	else if (doctor->preload_is_on)
		report(doctor, OK, NULL, "the containers of %s are limited", path);
	else if (doctor->site.system && access(GQ_PRELOAD_OFF_FILE, F_OK))
		report(doctor, WARNING, "as root, run 'gpuquota preload on'",
		       "the containers of %s are limited only under 'gpuquota run'", path);
	else
		report(doctor, OK, NULL, "the containers of %s are limited under 'gpuquota run'",
		       path);
}

/* This reports nothing on a machine that has neither program. */
static void apptainer_check(struct doctor *doctor)
{
	char apptainer[PATH_MAX], singularity[PATH_MAX];
	bool has_apptainer = apptainer_find("apptainer", apptainer);

	if (has_apptainer)
		apptainer_report(doctor, apptainer);
	if (apptainer_find("singularity", singularity) &&
	    !(has_apptainer && gq_paths_agree(apptainer, singularity)))
		apptainer_report(doctor, singularity);
}

/*
 * Reports a failure if the daemon has stopped answering since its own check, and returns
 * whether.
 */
static bool daemon_loss_report(struct doctor *doctor)
{
	json_auto_t *status = status_ask(doctor, "the test job lost its daemon: ");

	return !status;
}

/*
 * Checks that a limit holds. We try a job's cap, because that is enforced in every mode, and
 * "gpuquota run" finds an allowed GPU with room. If the context does not fit, we try a larger cap.
 */
static void limit_check(struct doctor *doctor)
{
	static const char *const sizes[] = { "1G", "2G" };
	const char *fix = "try 'GPUQUOTA_DEBUG=1 gpuquota run --mem 1G' with a CUDA program, "
			  "and the program alone";
	enum trial_result result = TRIAL_CAP_TOO_SMALL;
	char message[TRIAL_MESSAGE_SIZE];

	if (!doctor->has_driver || !doctor->status || !doctor->has_shim) {
		report(doctor, SKIPPED, NULL, "it needs the driver, the daemon and the shim");
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes) && result == TRIAL_CAP_TOO_SMALL; i++)
		result = doctor_trial_run("job", sizes[i], doctor->timeout_ms, message);

	if (result == TRIAL_NO_ROOM || result == TRIAL_CAP_TOO_SMALL) {
		report(doctor, SKIPPED, "try again when you have room on a GPU", "%s", message);
		return;
	}
	/* An allocation that waits for the daemon looks like a driver that hangs. */
	if (result == TRIAL_HUNG_OR_DIED && daemon_loss_report(doctor))
		return;
	if (result == TRIAL_NOT_ENFORCED)
		fix = "remove other preloads that wrap CUDA, or " FIX_INSTALL
		      "; a libcuda.so.1 that forwards to another, as under WSL, cannot be limited";
	trial_report(doctor, result, fix, message);
}

static void processes_check(struct doctor *doctor)
{
	json_t *rows = json_object_get(doctor->status, "processes"), *row;
	size_t i;

	if (!json_array_size(json_object_get(doctor->status, "gpus"))) {
		report(doctor, SKIPPED, NULL, "it needs a daemon that sees the GPUs");
		return;
	}
	json_array_foreach(rows, i, row)
		if (json_is_false(json_object_get(row, "tracked")) && !row_has_flag(row, "dead"))
			json_array_append(doctor->untracked, row);
	if (!json_array_size(doctor->untracked)) {
		report(doctor, OK, NULL, "none is seen on a GPU without the shim");
		return;
	}
	report(doctor, WARNING,
	       doctor->site.system ?
		       "restart them with the preload on, and a container with "
		       "'gpuquota docker run' or 'gpuquota podman run'; see 'untracked' in "
		       "gpuquota.ini(5) for those that avoid it" :
		       "start your own with 'gpuquota run'",
	       "some are on a GPU without the shim, and are never refused");
	for (i = 0; !doctor->json && (row = json_array_get(doctor->untracked, i)); i++) {
		char line[512];

		gq_format_clean(line, sizeof(line), "pid %d (%s) of %s holds %s on GPU %d",
				(int)field_number(row, "pid"), field_text(row, "command") ?: "?",
				field_text(row, "user") ?: "?",
				gq_size_human(field_number(row, "current")).str,
				(int)field_number(row, "gpu"));
		printf("%20s%s\n", "", line);
	}
}

/* The program may take longer than daemon_ask() waits. */
static void notify_test(struct doctor *doctor, const char *program)
{
	int fd = daemon_send(&doctor->site, json_pack("{ss}", "verb", "notify_test"));
	json_auto_t *reply = NULL;
	const char *output;

	if (fd >= 0 && !gq_wait_readable(fd, gq_now_ms() + doctor->timeout_ms))
		reply = daemon_receive(fd);
	else if (fd >= 0)
		close(fd);
	output = field_text(reply, "output") ?: "";
	if (!reply)
		report(doctor, FAILED, "try again, with a longer --timeout",
		       "the daemon has not said how the test went");
	else if (field_text(reply, "error"))
		report(doctor, FAILED, doctor->site.system ? "use sudo" : NULL, "%s",
		       field_text(reply, "error"));
	else if (field_text(reply, "fault"))
		report(doctor, FAILED, "mend the program or its settings, and try again",
		       "the test event has failed: %s%s%s", field_text(reply, "fault"),
		       *output ? ": " : "", output);
	else
		report(doctor, OK, NULL, "%s has taken a test event, and succeeded", program);
}

/* The program is optional, so without --notify this reports only a fault. */
static void notify_check(struct doctor *doctor)
{
	json_auto_t *reply = NULL;
	struct gq_error error;
	const char *program;

	if (!doctor->status) {
		if (doctor->sends_test)
			report(doctor, SKIPPED, NULL, "it needs the daemon");
		return;
	}
	reply = daemon_ask_verb(&doctor->site, "notify_check", &error);
	program = field_text(reply, "program");
	if (field_text(reply, "fault"))
		report(doctor, FAILED, "mend that, or " FIX_NOTIFY, "%s",
		       field_text(reply, "fault"));
	else if (!doctor->sends_test)
		return;
	else if (!reply)
		report(doctor, FAILED, NULL, "%s", error.text);
	else if (!program)
		report(doctor, FAILED, FIX_NOTIFY, "the policy names no program to test");
	else
		notify_test(doctor, program);
}

static const struct check {
	const char *name;
	void (*run)(struct doctor *doctor);
} checks[] = {
	{ "driver", driver_check },   { "nvml", nvml_check },
	{ "policy", policy_check },   { "daemon", daemon_check },
	{ "preload", preload_check }, { "apptainer", apptainer_check },
	{ "limit", limit_check },     { "processes", processes_check },
	{ "notify", notify_check },
};

static int checks_run(struct doctor *doctor)
{
	doctor->checks = json_array();
	doctor->untracked = json_array();
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		doctor->check = checks[i].name;
		checks[i].run(doctor);
	}
	if (doctor->json)
		json_print_new(json_pack("{si sb sO sO}", "version", 1, "ok", !doctor->failed,
					 "checks", doctor->checks, "untracked", doctor->untracked));
	json_decref(doctor->checks);
	json_decref(doctor->untracked);
	json_decref(doctor->status);
	return doctor->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int doctor_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'J' },
		{ "notify", no_argument, NULL, 'n' },
		{ "timeout", required_argument, NULL, 't' },
		{ "trial", required_argument, NULL, 'T' }, /* for doctor_trial_run() */
		OPTIONS_END,
	};
	struct doctor doctor = { .timeout_ms = TIMEOUT_MS };
	struct gq_error error;
	int option;

	while ((option = option_next(&verb_doctor, argc, argv, ":hJ", options)) > 0) {
		if (option == 'T')
			return doctor_trial_main(optarg, argv[optind], doctor.timeout_ms);
		if (option == 't' && gq_time_parse(optarg, &doctor.timeout_ms, &error))
			return print_usage_error(&verb_doctor, "--timeout: %s", error.text);
		doctor.json |= option == 'J';
		doctor.sends_test |= option == 'n';
	}
	if (optind < argc)
		return print_usage_error(&verb_doctor, "unexpected argument '%s'", argv[optind]);
	return checks_run(&doctor);
}

const struct verb verb_doctor = {
	.name = "doctor",
	.summary = "check that it all works, and say how to fix what does not",
	.help = "Usage: gpuquota doctor [OPTION...]\n"
		"\n"
		"Checks the driver, NVML, the policy, the daemon, its disks, the preload,\n"
		"Apptainer and the notify program. Runs a small job to see too much refused, and\n"
		"lists GPU processes that have no shim. Each failed check names its fix, and\n"
		"makes the exit status 1.\n"
		"\n"
		"  --notify          have the daemon send the notify program a test event\n"
		"  --timeout TIME    for each test process; 30s by default\n"
		"  -J, --json        for scripts\n"
		"\n"
		"Example:\n"
		"  sudo gpuquota preload on && gpuquota doctor\n",
	.main = doctor_main,
};
