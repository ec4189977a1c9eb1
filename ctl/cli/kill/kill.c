/* SPDX-License-Identifier: MIT */
/* gpuquota kill chooses targets from the daemon's status, lists them, asks, and ends them. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/kill/choose.h"
#include "ctl/cli/kill/target.h"
#include "ctl/cli/kill/terminate.h"

struct options {
	struct choice choice;
	bool yes, dry_run, json;
};

static void cell_pids(struct gq_text *cell, const json_t *row, const char *key)
{
	field_for_each(pid, row, key)
		gq_text_add(cell, "%s%" JSON_INTEGER_FORMAT, cell->len ? "," : "",
			    json_integer_value(pid));
}

static const struct column columns[] = {
	/* clang-format off */
	{ "PID", "pid", cell_number_or_blank, RIGHT },
	{ "JOB", "job", cell_text, RIGHT },
	{ "USER", "user", cell_text, SHRINK },
	{ "GPUS", "gpus", cell_gpus, 0 },
	{ "CURRENT", "current", cell_size, RIGHT },
	{ "COMMAND", "command", cell_text, SHRINK },
	{ "STATE", "flags", cell_state, 0 },
	{ "SURVIVORS", "survivors", cell_pids, SHRINK },
	{ 0 },
	/* clang-format on */
};

/*
 * Drops the targets that no longer match. The user may have taken an hour to answer, in which a
 * notebook woke up or a job left the queue.
 */
static int targets_recheck(const struct gq_site *site, const struct options *options,
			   struct list *targets)
{
	const char *state = options->choice.flag    ? "idle" :
			    options->choice.waiting ? "waiting" :
						      "on that GPU";
	struct list fresh = LIST_INIT(fresh);
	struct gq_error error;
	int ret = targets_choose(site, &options->choice, &fresh, &error);

	for (struct list *node = targets->prev; !ret && node != targets;) {
		struct target *target = container_of(node, struct target, node);

		node = node->prev;
		if (targets_have(&fresh, target))
			continue;
		print_error(0, "leaving %s, which is no longer %s", target->name, state);
		target_free(target);
	}
	targets_free(&fresh);
	return ret ? print_error(EXIT_FAILURE, "%s", error.text) : EXIT_SUCCESS;
}

/* Asks the user whether to go on. Returns an exit status, which is 0 for yes. */
static int confirm(const struct gq_site *site, const struct options *options, struct list *targets)
{
	size_t count = list_length(targets);
	char answer[16];

	fflush(stdout);
	if (!isatty(STDIN_FILENO) || options->json)
		return print_error(EXIT_FAILURE, "nothing was ended: %s, add --yes",
				   options->json ? "with --json" : "with no terminal to ask on");
	fprintf(stderr, count == 1 ? "End it? [y/N] " : "End these %zu? [y/N] ", count);
	if (!fgets(answer, sizeof(answer), stdin) ||
	    (strcasecmp(answer, "y\n") != 0 && strcasecmp(answer, "yes\n") != 0))
		return print_error(EXIT_FAILURE, "nothing was ended");
	return options->choice.job || *options->choice.pids ?
		       0 :
		       targets_recheck(site, options, targets);
}

/* Returns a new list of the targets' rows, each with its "outcome" so far. */
static json_t *targets_rows(const struct list *targets)
{
	static const char *const outcomes[] = {
		[TARGET_GONE] = "gone",         [TARGET_ENDED] = "ended",
		[TARGET_KILLED] = "killed",     [TARGET_DENIED] = "denied",
		[TARGET_SURVIVED] = "survived",
	};
	const struct target *target;
	json_t *rows = json_array();

	list_for_each(target, targets, node) {
		json_object_set_new(target->row, "outcome",
				    json_pack("s?", outcomes[target->outcome]));
		json_array_append(rows, target->row);
	}
	return rows;
}

/* A process that we have ended may have had children, which keep its memory. */
static void leftovers_note(const struct gq_site *site, struct list *targets)
{
	json_auto_t *status = daemon_ask(site, json_pack("{ss}", "verb", "status"), false, NULL);
	struct target *target;

	list_for_each(target, targets, node)
		target_note_leftover(target, status);
}

static int targets_handle(const struct gq_site *site, const struct options *options,
			  struct list *targets)
{
	json_auto_t *rows = targets_rows(targets);
	bool acts = !list_empty(targets) && !options->dry_run;
	int status = EXIT_SUCCESS;

	if (!options->json && list_empty(targets))
		puts("nothing to end");
	else if (!options->json && table_print(columns, rows))
		return print_error(EXIT_FAILURE, "cannot print the table");
	if (acts && !options->yes)
		status = confirm(site, options, targets);
	if (acts && !status) {
		/* If the reader of our output leaves, we must still get from SIGTERM to SIGKILL. */
		signal(SIGPIPE, SIG_IGN);
		fflush(stdout);
		status = terminate_targets(targets);
		leftovers_note(site, targets);
	}
	if (options->json)
		json_print_new(json_pack("{si so sI}", "version", 1, "targets",
					 targets_rows(targets), "freed",
					 (json_int_t)targets_freed_bytes(targets)));
	else
		targets_report(targets);
	return status;
}

static int options_parse(struct options *options, int argc, char **argv)
{
	static const struct option known[] = {
		{ "job", required_argument, NULL, 'j' },
		{ "waiting", no_argument, NULL, 'w' },
		{ "idle", no_argument, NULL, 'i' },
		{ "orphans", no_argument, NULL, 'o' },
		{ "user", required_argument, NULL, 'u' },
		{ "all-users", no_argument, NULL, 'A' },
		{ "yes", no_argument, NULL, 'y' },
		{ "dry-run", no_argument, NULL, 'n' },
		{ "json", no_argument, NULL, 'J' },
		{ "gpu", required_argument, NULL, 'g' },
		OPTIONS_END,
	};
	struct choice *choice = &options->choice;
	struct gq_error error;
	int choices = 0; /* how many options choose targets, as --job and --idle do */
	int option;

	while ((option = option_next(&verb_kill, argc, argv, ":hu:g:ynJ", known)) > 0) {
		choices += !!strchr("jwio", option);
		if (option == 'j')
			choice->job = optarg;
		if (option == 'g' && choice->gpu_list)
			return print_usage_error(&verb_kill,
						 "give --gpu once, with a list such as 0,2");
		if (option == 'g')
			choice->gpu_list = optarg;
		if (option == 'u')
			choice->user = optarg;
		if (option == 'i' || option == 'o')
			choice->flag = option == 'i' ? "idle" : "orphan";
		choice->waiting |= option == 'w';
		choice->all_users |= option == 'A';
		options->yes |= option == 'y';
		options->dry_run |= option == 'n';
		options->json |= option == 'J';
	}
	choice->pids = argv + optind;

	/* With --idle or --orphans, --gpu only narrows the choice. */
	choices += choice->gpu_list && !choice->flag;
	if (choices + !!*choice->pids != 1)
		return print_usage_error(
			&verb_kill,
			"give one of PID..., --job, --waiting, --idle and --orphans, or --gpu");
	if (gq_gpu_set_parse(choice->gpu_list ?: "all", &choice->gpus, &error))
		return print_usage_error(&verb_kill, "--gpu: %s", error.text);
	if (choice->user && choice->all_users)
		return print_usage_error(&verb_kill, "give --user or --all-users, not both");
	for (char **word = choice->pids; *word; word++)
		if (!args_parse_pid(*word))
			return print_usage_error(&verb_kill, "'%s' is not a pid", *word);
	return 0;
}

static int kill_main(int argc, char **argv)
{
	struct options options = { 0 };
	struct gq_error error;
	struct gq_site site;
	struct list targets = LIST_INIT(targets);
	int status;

	if (options_parse(&options, argc, argv))
		return EXIT_USAGE;
	if (options.choice.user &&
	    args_parse_user(options.choice.user, &options.choice.uid, options.choice.user_name))
		return EXIT_FAILURE;
	if (site_find(&site, &error) || targets_choose(&site, &options.choice, &targets, &error))
		status = print_error(EXIT_FAILURE, "%s", error.text);
	else
		status = targets_handle(&site, &options, &targets);
	targets_free(&targets);
	return status;
}

const struct verb verb_kill = {
	.name = "kill",
	.summary = "end processes or jobs, and free their GPU memory",
	.help = "Usage: gpuquota kill [OPTION...] PID... | --job ID | --waiting | --idle\n"
		"                                 | --orphans | --gpu LIST\n"
		"\n"
		"Lists them and asks. Then sends TERM and CONT, and KILL after 5 s, with your\n"
		"own rights. Only your own are meant, unless you say otherwise.\n"
		"\n"
		"  PID...           these processes on a GPU, or the jobs with these pids\n"
		"  --job ID         all processes of this job, or its place in the queue;\n"
		"                   a Slurm job (slurm-ID) is for scancel to end\n"
		"  --waiting        the jobs in the queue\n"
		"  --idle           those that hold memory and have done nothing for idle_after,\n"
		"                   nor have their children or their job; not with mode = off;\n"
		"                   also jobs that have not used their booking for that long\n"
		"  --orphans        those idle ones whose launcher is dead; a minute is enough,\n"
		"                   unless nohup or setsid has detached them\n"
		"  -g, --gpu LIST   the jobs and processes on these GPUs, except desktops; with\n"
		"                   --idle or --orphans, only those that are on these GPUs\n"
		"  -u, --user USER  that user's, by name or uid\n"
		"  --all-users      everyone's\n"
		"  -y, --yes        do not ask\n"
		"  -n, --dry-run    only list them\n"
		"  -J, --json       for scripts, with --yes or --dry-run\n"
		"\n"
		"Examples:\n"
		"  gpuquota kill --orphans\n"
		"  sudo gpuquota kill --idle --all-users --dry-run\n"
		"  sudo gpuquota kill --gpu 0 --all-users\n",
	.main = kill_main,
};
