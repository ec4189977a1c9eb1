/* SPDX-License-Identifier: MIT */
/* gpuquota run: register a job, give its command the shim, and report how it went. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/size.h"
#include "ctl/cli/cli.h"
#include "ctl/cli/env.h"
#include "ctl/cli/keeper.h"

#define SHIM "libgpuquota.so"

struct run {
	uint64_t mem;
	bool quiet;
	char **argv;
	struct gq_site site;
};

static int mem_parse(const char *word, uint64_t *mem)
{
	struct gq_error error;
	struct gq_size size;

	if (strchr(word, '%'))
		return complain_usage(&verb_run, "--mem takes a size such as 8G, not a percentage");
	if (gq_size_parse(word, &size, &error))
		return complain_usage(&verb_run, "--mem: %s", error.text);
	*mem = size.bytes;
	return 0;
}

static int options_parse(struct run *run, int argc, char **argv)
{
	static const struct option known[] = {
		{ "mem", required_argument, NULL, 'm' },
		{ "quiet", no_argument, NULL, 'q' },
		OPTIONS_END,
	};
	int option;

	while ((option = option_next(&verb_run, argc, argv, "+:hqm:", known)) > 0) {
		if (option == 'q')
			run->quiet = true;
		else if (mem_parse(optarg, &run->mem))
			return EXIT_USAGE;
	}
	run->argv = argv + optind;
	return optind < argc ? 0 : complain_usage(&verb_run, "run needs a command");
}

/* Ours goes first: of two libraries that both take over dlsym(), only the first sees look-ups. */
static int preload_export(struct gq_error *error)
{
	const char *others = gq_getenv("LD_PRELOAD");
	char shim[PATH_MAX], *list;
	int ret = gq_sibling_find("/proc/self/exe", SHIM, shim, error);
	size_t len;

	if (ret)
		return ret;
	if (strpbrk(shim, " :"))
		return gq_fail(error, -EINVAL,
			       "%s: LD_PRELOAD cannot take a path with a space or a colon", shim);
	len = strlen(shim);
	if (others && !strncmp(others, shim, len) && strchr(" :", others[len]))
		return 0;

	if (asprintf(&list, "%s%s%s", shim, others ? ":" : "", others ?: "") < 0)
		return gq_fail_errno(error, "LD_PRELOAD");
	ret = setenv("LD_PRELOAD", list, true) ? gq_fail_errno(error, "LD_PRELOAD") : 0;
	free(list);
	return ret;
}

/* Absolute paths, so that the job finds the daemon that knows it wherever it moves. */
static int environment_export(const struct run *run, struct gq_error *error)
{
	const struct gq_site *site = &run->site;
	struct gq_size cap = { .bytes = min_u64(run->mem, gq_job_cap()) };
	int ret = setenv(GQ_ENV_JOB_MEM, gq_size_exact(cap).str, true);

	if (!ret && !site->system)
		ret = setenv(GQ_ENV_SOCKET, site->socket, true);
	if (!ret && !site->system && *site->policy)
		ret = setenv(GQ_ENV_POLICY, site->policy, true);
	return ret ? gq_fail_errno(error, "cannot set the environment") : preload_export(error);
}

static json_t *job_start(const struct run *run, pid_t keeper, struct gq_error *error)
{
	json_t *mem = run->mem == GQ_UNLIMITED ? json_null() : json_integer((json_int_t)run->mem);
	json_t *request = json_pack("{sssiso}", "verb", "job_start", "keeper", keeper, "mem", mem);
	json_t *job = daemon_ask(&run->site, request, true, error);

	if (job)
		policy_mismatch_warn(&run->site, job);
	warnings_complain(job);
	return job;
}

static void job_report(const struct run *run, const char *id, int sig)
{
	json_t *request = json_pack("{ssss}", "verb", "job_show", "id", id);
	struct gq_error error;
	json_t *job = daemon_ask(&run->site, request, true, &error);
	json_int_t refusals = field_number(job, "refusals");
	char line[sizeof(error) + 128];
	struct gq_text text = gq_text_on(line, sizeof(line));

	if (job) {
		gq_text_add(&text, "peak %s", gq_size_human(field_number(job, "peak")).str);
		if (run->mem != GQ_UNLIMITED)
			gq_text_add(&text, " of %s", gq_size_human(run->mem).str);
		gq_text_add(&text, ", %" JSON_INTEGER_FORMAT " refusal%s", refusals,
			    refusals == 1 ? "" : "s");
	} else {
		gq_text_add(&text, "peak and refusals are unknown: %s", error.text);
	}
	/* The shell would have said so, but sees only our exit status. */
	if (sig)
		gq_text_add(&text, "; ended by signal %d (%s)", sig, strsignal(sig));
	complain(0, "job %s: %s", id, line);
	json_decref(job);
}

static int run_main(int argc, char **argv)
{
	struct run run = { .mem = GQ_UNLIMITED };
	struct gq_error error;
	struct keeper keeper;
	int status;
	json_t *job;

	if (options_parse(&run, argc, argv))
		return EXIT_USAGE;
	if (site_find(&run.site, &error) || env_apply_pin(&run.site, &error) ||
	    environment_export(&run, &error) || keeper_start(&keeper, run.argv, &error))
		return complain(EXIT_RUN_FAILED, "%s", error.text);

	job = job_start(&run, keeper.pid, &error);
	status = job ? keeper_run(&keeper) : complain(EXIT_RUN_FAILED, "%s", error.text);
	if (job && !run.quiet)
		job_report(&run, field_text(job, "id") ?: "?", keeper.signal);
	keeper_release(&keeper);
	json_decref(job);
	return status;
}

const struct verb verb_run = {
	.name = "run",
	.summary = "run a command and its descendants as one job, with a cap",
	.help = "Usage: gpuquota run [OPTION...] [--] COMMAND [ARGUMENT...]\n"
		"\n"
		"Runs COMMAND under the shim. It and all its descendants are one job, held to\n"
		"the policy and to the job's own cap. Programs see the cap as the card's size.\n"
		"\n"
		"  -m, --mem SIZE  the most that the job may hold, such as 512M or 7.5G\n"
		"  -q, --quiet     no closing line with the peak and the refusals\n"
		"\n"
		"Exit status: COMMAND's, or 128 + its signal; 125 if run itself fails, 126 if\n"
		"COMMAND cannot be run, 127 if it is not found.\n"
		"\n"
		"Examples:\n"
		"  gpuquota run --mem 8G -- python train.py\n"
		"  gpuquota run --mem 20G -- bash    a shell in which everything shares 20 GiB\n",
	.main = run_main,
};
