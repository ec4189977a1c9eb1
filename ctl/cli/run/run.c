/* SPDX-License-Identifier: MIT */
#include "ctl/cli/run/run.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/task.h"
#include "core/protocol/messages.h"
#include "core/site/site.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/container/guard.h"
#include "ctl/cli/container/stand_in_path.h"
#include "ctl/cli/container/sudo.h"
#include "ctl/cli/detach/detach.h"

#define EXIT_TIMED_OUT 124

/*
 * Even without --wait, a job waits this long for the daemon to find its GPUs and its groups. The
 * daemon gives NVML 45 s to start, and the user directory less.
 */
#define START_TIMEOUT_MS 60000

/*
 * Puts the shim first in LD_PRELOAD. If another library there also takes over dlsym(), only the
 * first of the two sees the look-ups.
 */
static int preload_export(struct gq_error *error)
{
	const char *others = gq_getenv("LD_PRELOAD");
	char shim[PATH_MAX], *list;
	int ret = gq_sibling_find("/proc/self/exe", GQ_SHIM_NAME, shim, error);
	size_t len;

	if (ret)
		return ret;
	if (strpbrk(shim, " :"))
		return gq_fail(
			error, -EINVAL,
			"%s: LD_PRELOAD cannot take a path with a space or a colon; move gpuquota to a folder whose path has neither",
			shim);
	len = strlen(shim);
	if (others && !strncmp(others, shim, len) && strchr(" :", others[len]))
		return 0;

	if (asprintf(&list, "%s%s%s", shim, others ? ":" : "", others ?: "") < 0)
		return gq_fail_errno(error, "LD_PRELOAD");
	ret = setenv("LD_PRELOAD", list, true) ? gq_fail_errno(error, "LD_PRELOAD") : 0;
	free(list);
	return ret;
}

/* The paths are absolute, so that the job still finds its daemon after it changes its folder. */
static int environment_export(const struct gq_site *site, const struct run_options *options,
			      struct gq_error *error)
{
	int ret = setenv(GQ_ENV_JOB_MEM, gq_size_exact(run_options_cap(options)).str, true);

	if (!ret && !site->system)
		ret = setenv(GQ_ENV_SOCKET, site->socket, true);
	if (!ret && !site->system && *site->policy)
		ret = setenv(GQ_ENV_POLICY, site->policy, true);
	return ret ? gq_fail_errno(error, "cannot set the environment") : preload_export(error);
}

/*
 * Prints the closing line, with the job's peak and refusals. @sig ended the command, or is 0.
 * @status is its exit status, or negative to leave that to the shell.
 */
static void job_report(const struct gq_site *site, const char *id, int sig, int status)
{
	json_t *request = json_pack("{ssss}", "verb", "job_show", "id", id);
	struct gq_error error;
	json_auto_t *job = daemon_ask(site, request, true, &error);
	json_int_t refusals = field_number(job, "refusals");
	struct gq_text text = GQ_TEXT(sizeof(error) + 128);

	if (job) {
		gq_text_add(&text, "peak %s", gq_size_human(field_number(job, "peak")).str);
		if (json_is_integer(json_object_get(job, "max")))
			gq_text_add(&text, " of %s", gq_size_human(field_number(job, "max")).str);
		gq_text_add(&text, ", %" JSON_INTEGER_FORMAT " refusal%s", refusals,
			    refusals == 1 ? "" : "s");
	} else {
		gq_text_add(&text, "peak and refusals are unknown: %s", error.text);
	}
	/* A shell would report the signal, but it mostly sees only our exit status. */
	if (sig)
		gq_text_add(&text, "; ended by signal %d (%s)", sig, strsignal(sig));
	else if (status >= 0)
		gq_text_add(&text, "; exit status %d", status);
	print_error(0, "job %s: %s", id, text.buf);
}

static void pid_print(void *arg, pid_t pid, uint64_t start)
{
	struct gq_text *text = arg;

	gq_text_add(text, "%s%d", text->len ? ", " : "; left: pid ", pid);
}

/* Says that a booking outlives its command, since others may wait for that memory. */
static void booking_report(const struct job *job)
{
	struct gq_text pids = GQ_TEXT(256);
	char shown[80];

	if (!job->gpus || !run_options_book(job->options) || !job->id)
		return;
	/* What was signalled along with the command has mostly gone by now. */
	if (!gq_task_each_descendant(job->keeper, pid_print, &pids) && !pids.len)
		return;
	gq_text_shorten(shown, pids.buf, sizeof(shown));
	print_error(
		0,
		"job %s has left processes running, so %s stays booked; it is given back once they have been idle for a minute, or 'gpuquota kill --job %s' ends them%s",
		job->id, gq_size_human(job_cap(job)).str, job->id, shown);
}

/*
 * Lists the GPUs that the command is to see. If the daemon has placed the job on none, because NVML
 * does not list them, the job can still run with a cap where there is nothing to choose.
 */
static int gpus_list(const struct job *job, struct gq_text *list, struct gq_error *error)
{
	const struct run_options *options = job->options;
	bool has_size = options->size != GQ_UNLIMITED;

	if (job->gpus) {
		gq_gpu_mask_print(job->gpus, false, list);
		return 0;
	}
	if (options->ppm && options->ppm < GQ_WHOLE_PPM)
		return gq_fail(error, -ENODEV,
			       "a percentage needs a GPU that NVML lists; give a size such as 8G");
	if (options->has_on && options->count == gq_gpu_mask_count(options->candidates))
		gq_gpu_mask_print(options->candidates, false, list);
	else if (options->count > 1 || options->has_on || (options->count && !has_size))
		return gq_fail(error, -ENODEV,
			       "cannot choose GPUs: NVML lists no whole one of a known size");
	if (has_size)
		print_error(
			0, GQ_MESSAGE_WARNING
			"the GPU is not one that NVML lists, so the job has a cap and no booking");
	return 0;
}

/*
 * Learns the @caller's GPUs. While the list is empty only because NVML is late, choosing from it
 * would fail or book nothing, so that gives -EINPROGRESS to a job that has a use for the list.
 */
static int gpus_ask(const struct job *job, struct caller_gpus *caller, struct gq_error *error)
{
	const struct run_options *options = job->options;
	int ret = visible_ask_daemon(&job->site, caller, error);

	if (ret)
		return ret;
	if (!run_options_book(options) && !options->count && !options->has_on)
		return 0;
	if (caller->nvml_starts)
		return gq_fail(error, -EINPROGRESS,
			       "NVML, which lists the GPUs, is still starting");
	if (caller->nvml_hangs && options->wait_ms >= 0)
		return gq_fail(
			error, -EINPROGRESS,
			"NVML, which lists the GPUs, hangs; ask an admin to check nvidia-smi");
	return 0;
}

int run_print_failure(const struct run_options *options, int ret, const struct gq_error *error)
{
	bool timed_out = ret == -ETIMEDOUT && options->wait_ms >= 0;

	return print_error(timed_out ? EXIT_TIMED_OUT : EXIT_RUN_FAILED, "%s", error->text);
}

int run_prepare(struct job *job, struct run_options *options, struct caller_gpus *caller,
		struct gq_error *error)
{
	int ret;

	*job = (struct job){ .options = options, .fd = -1 };
	job->deadline = gq_now_ms() + (options->wait_ms >= 0 ? options->wait_ms : START_TIMEOUT_MS);
	ret = site_find(&job->site, error);
	if (ret)
		return ret;
	do
		ret = gpus_ask(job, caller, error);
	while (job_asks_again(job, &ret, error));
	if (ret && ret != -ETIMEDOUT)
		return ret;
	if (!ret)
		ret = run_options_resolve(options, caller, error);
	if (!ret)
		ret = visible_apply_pin(caller, error);
	if (ret)
		job_give_up(job, error->text);
	job->candidates = options->candidates;
	job->gpu_count = options->count;
	return ret;
}

int run_job(struct job *job, struct keeper_container *container, int no_room_status)
{
	const struct run_options *options = job->options;
	struct log_request log = { options->log, options->name, options->argv[0] };
	struct gq_text gpus = GQ_TEXT(GQ_MASK_TEXT_SIZE);
	struct gq_error error;
	struct keeper keeper;
	int status, ret;

	if (options->detach && !detach_start(&log, &status))
		return status;
	if (keeper_start(&keeper, job, container, &error))
		return print_error(EXIT_RUN_FAILED, "%s", error.text);
	job->keeper = keeper.pid;
	ret = sudo_leave_root(&error);
	if (!ret)
		ret = job_request_start(job, &error);
	if (!ret)
		ret = gpus_list(job, &gpus, &error);

	if (ret == -ENOSPC)
		status = print_error(no_room_status, "%s", error.text);
	else if (ret)
		status = run_print_failure(options, ret, &error);
	else
		status = keeper_run(&keeper, gpus.buf, job);

	if (!ret && !options->quiet) {
		if (container && keeper.work_continues)
			print_error(0, "job %s goes on with its container", job->id ?: "?");
		else
			job_report(&job->site, job->id ?: "?", keeper.signal,
				   options->detach ? status : -1);
	}
	if (!ret && !container && keeper.work_continues)
		booking_report(job);
	keeper_release(&keeper);
	job_release(job);
	return status;
}

int run_command(int argc, char **argv, int no_room_status, bool trial)
{
	struct run_options options;
	struct caller_gpus caller = { 0 };
	struct gq_error error;
	struct job job;
	bool books;
	int ret;

	if (run_options_parse(&options, &verb_run, false, argc, argv))
		return EXIT_USAGE;
	books = run_options_book(&options) || options.count || options.has_on;
	if (guard_check_command(options.argv, books, &error))
		return print_error(EXIT_USAGE, "%s", error.text);
	ret = run_prepare(&job, &options, &caller, &error);
	if (!ret)
		ret = environment_export(&job.site, &options, &error);
	if (!ret && books)
		ret = stand_in_path_add(&error);
	if (ret)
		return run_print_failure(&options, ret, &error);
	job.trial = trial;
	return run_job(&job, NULL, no_room_status);
}

static int run_main(int argc, char **argv)
{
	return run_command(argc, argv, EXIT_RUN_FAILED, false);
}

const struct verb verb_run = {
	.name = "run",
	.summary = "run a command as one job, with GPUs and memory of its own",
	.help = "Usage: gpuquota run [OPTION...] [--] COMMAND [ARGUMENT...]\n"
		"\n"
		"Runs COMMAND under the shim. It and all its descendants are one job. A size is\n"
		"both its cap and kept for it; programs see it as the size of the card.\n"
		"\n"
		"  -m, --mem SIZE          so much, such as 7.5G or 50%, on the emptiest GPU\n"
		"  --mem-per-gpu SIZE      so much on each of its GPUs\n"
		"  --gpus COUNT            that many GPUs: the emptiest, and equal if possible\n"
		"  --on LIST               these GPUs; with --gpus, those to choose from\n"
		"  --wait[=TIME]           queue until there is room, or for at most TIME;\n"
		"                          with --gpus and no size, for whole GPUs\n"
		"  --borrow                also consider GPUs that their owners lend\n"
		"  --name TEXT             for 'gpuquota jobs' and 'gpuquota kill --name'\n"
		"  --detach                queue as --wait does, print the job's id, and return;\n"
		"                          the job outlives the login, and writes NAME-ID.log\n"
		"  --log FILE              with --detach: this new file instead, or /dev/null\n"
		"  -q, --quiet             no closing line with the peak and the refusals\n"
		"\n"
		"Exit status: COMMAND's, or 128 + its signal; 124 if the wait ran out, 125 if\n"
		"there is no room or run itself fails, 126 if COMMAND cannot be run, 127 if it\n"
		"is not found.\n"
		"\n"
		"Examples:\n"
		"  gpuquota run --mem 8G --wait -- python train.py\n"
		"  gpuquota run --mem 8G --detach --name lr3 -- python train.py --lr 3e-4\n"
		"  gpuquota run --gpus 4 --wait -- torchrun --nproc-per-node 4 train.py\n"
		"  gpuquota run --gpus 2 --mem-per-gpu 20G -- python serve.py\n",
	.main = run_main,
};
