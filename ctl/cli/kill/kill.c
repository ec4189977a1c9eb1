/* SPDX-License-Identifier: MIT */
/* gpuquota kill chooses targets from the daemon's status, lists them, asks, and ends them. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "core/types/jobid.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/kill/choose.h"
#include "ctl/cli/kill/target.h"
#include "ctl/cli/kill/terminate.h"

#define ONE_CHOICE "give one of PID..., --job, --name, --waiting, --idle and --orphans, or --gpu"

struct options {
	struct choice choice;
	const char *reason; /* or NULL */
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
	{ "RUNS AS", "login", cell_login, SHRINK | DROP_LAST },
	{ "GPUS", "gpus", cell_gpus, 0 },
	{ "CURRENT", "current", cell_size, RIGHT },
	{ "TIME", "run_ms", cell_elapsed, RIGHT | DROP_LAST },
	{ "IDLE", "idle_ms", cell_idle, RIGHT | DROP_LAST },
	{ "COMMAND", "command", cell_title, SHRINK | TITLE },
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
	/* An id, a pid or a name stays what it was. */
	if (!options->choice.flag && !options->choice.gpu_list && !options->choice.waiting)
		return 0;
	return targets_recheck(site, options, targets);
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

/*
 * Ends the jobs in the queue before all else, and the last of them first. Otherwise each would
 * start in the room that the one before it has left. Returns an exit status.
 */
static int targets_end(const struct gq_site *site, struct list *targets, const char *reason)
{
	struct list waiting = LIST_INIT(waiting), rest = LIST_INIT(rest);
	int status;

	while (!list_empty(targets)) {
		struct target *target = container_of(targets->prev, struct target, node);

		list_del(&target->node);
		list_add(target->waiting ? &waiting : rest.next, &target->node);
	}
	status = terminate_targets(site, &waiting, reason);
	status |= terminate_targets(site, &rest, reason);
	list_splice(targets, &rest);
	while (!list_empty(&waiting)) {
		struct list *node = waiting.prev;

		list_del(node);
		list_add(targets, node);
	}
	return status;
}

/* Returns what the owners are told, or NULL. */
static const char *reason_of(const struct options *options)
{
	const char *flag = options->choice.flag;

	if (options->reason || !flag)
		return options->reason;
	return strcmp(flag, "idle") != 0 ? "it was idle, and what had started it was gone" :
					   "it was idle";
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
		status = targets_end(site, targets, reason_of(options));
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

static int option_apply(struct options *options, int option, const char *value)
{
	struct choice *choice = &options->choice;
	struct gq_error error;

	switch (option) {
	case 'j':
		if (choice_add_jobs(choice, value, &error))
			return print_usage_error(&verb_kill, "--job: %s", error.text);
		return 0;
	case 'N':
		if (choice->name || !*value)
			return print_usage_error(&verb_kill,
						 "give --name once, with a pattern such as 'lr*'");
		choice->name = value;
		return 0;
	case 'g':
		if (choice->gpu_list)
			return print_usage_error(&verb_kill,
						 "give --gpu once, with a list such as 0,2");
		choice->gpu_list = value;
		return 0;
	case 'u':
		choice->user = value;
		return 0;
	case 'i':
	case 'o':
		if (choice->flag)
			return print_usage_error(&verb_kill, ONE_CHOICE);
		choice->flag = option == 'i' ? "idle" : "orphan";
		if (option == 'i' && value && gq_time_parse(value, &choice->idle_ms, &error))
			return print_usage_error(&verb_kill, "--idle: %s", error.text);
		return 0;
	case 'r':
		if (strlen(value) > KILL_REASON_MAX)
			return print_usage_error(&verb_kill, "--reason can have at most %d bytes",
						 KILL_REASON_MAX);
		options->reason = value;
		return 0;
	default:
		choice->waiting |= option == 'w';
		choice->all_users |= option == 'A';
		options->yes |= option == 'y';
		options->dry_run |= option == 'n';
		options->json |= option == 'J';
		return 0;
	}
}

/* Checks that the options make one choice, and fills in its GPUs. Returns an exit status. */
static int choice_check(struct choice *choice)
{
	const char *word = *choice->pids;
	/* With --idle or --orphans, --gpu only narrows the choice. So does --name, with any. */
	int count =
		!!word + !!choice->job_count + choice->waiting + (choice->flag || choice->gpu_list);
	struct gq_error error;
	int64_t ms;

	if (word && choice->flag && !gq_time_parse(word, &ms, NULL))
		return print_usage_error(&verb_kill, "write --idle=%s, with an equals sign", word);
	if (word && choice->flag && !strcmp(choice->flag, "idle") && args_parse_pid(word))
		return print_usage_error(
			&verb_kill,
			"for a time, write --idle=%sh, with an equals sign and a unit; for a pid, leave out --idle",
			word);
	if (word && choice->job_count)
		return print_usage_error(
			&verb_kill,
			"unexpected argument '%s'; --job takes one list, as in --job %s,%s", word,
			gq_job_name(choice->jobs[0].first).str, word);
	if (word && choice->name)
		return print_usage_error(
			&verb_kill, "unexpected argument '%s'; --name takes one pattern, in quotes",
			word);
	if (count > 1 || (!count && !choice->name))
		return print_usage_error(&verb_kill, ONE_CHOICE);
	if (gq_gpu_set_parse(choice->gpu_list ?: "all", &choice->gpus, &error))
		return print_usage_error(&verb_kill, "--gpu: %s", error.text);
	if (choice->user && choice->all_users)
		return print_usage_error(&verb_kill, "give --user or --all-users, not both");
	for (char **pid = choice->pids; *pid; pid++)
		if (!args_parse_pid(*pid))
			return print_usage_error(&verb_kill, "'%s' is not a pid", *pid);
	return 0;
}

static int options_parse(struct options *options, int argc, char **argv)
{
	static const struct option known[] = {
		{ "job", required_argument, NULL, 'j' },
		{ "name", required_argument, NULL, 'N' },
		{ "waiting", no_argument, NULL, 'w' },
		{ "idle", optional_argument, NULL, 'i' },
		{ "orphans", no_argument, NULL, 'o' },
		{ "user", required_argument, NULL, 'u' },
		{ "all-users", no_argument, NULL, 'A' },
		{ "yes", no_argument, NULL, 'y' },
		{ "dry-run", no_argument, NULL, 'n' },
		{ "json", no_argument, NULL, 'J' },
		{ "gpu", required_argument, NULL, 'g' },
		{ "reason", required_argument, NULL, 'r' },
		OPTIONS_END,
	};
	int option;

	while ((option = option_next(&verb_kill, argc, argv, ":hu:g:ynJ", known)) > 0)
		if (option_apply(options, option, optarg))
			return EXIT_USAGE;
	options->choice.pids = argv + optind;
	return choice_check(&options->choice);
}

static int kill_chosen(struct options *options)
{
	struct choice *choice = &options->choice;
	struct list targets = LIST_INIT(targets);
	int ret, status = EXIT_FAILURE;
	struct gq_error error;
	struct gq_site site;

	if (choice->user && args_parse_user(choice->user, &choice->uid, choice->user_name))
		return EXIT_FAILURE;
	ret = site_find(&site, &error);
	if (!ret)
		ret = targets_choose(&site, choice, &targets, &error);
	if (ret < 0)
		print_error(0, "%s", error.text);
	else if (!ret || !list_empty(&targets))
		status = targets_handle(&site, options, &targets);
	targets_free(&targets);
	return ret ? EXIT_FAILURE : status;
}

static int kill_main(int argc, char **argv)
{
	struct options options = { .choice.idle_ms = -1 };
	int status = options_parse(&options, argc, argv);

	if (!status)
		status = kill_chosen(&options);
	free(options.choice.jobs);
	return status;
}

const struct verb verb_kill = {
	.name = "kill",
	.summary = "end processes or jobs, and free their GPU memory",
	.help = "Usage: gpuquota kill [OPTION...] PID... | --job LIST | --name PATTERN\n"
		"                     | --waiting | --idle[=TIME] | --orphans | --gpu LIST\n"
		"\n"
		"Lists them and asks. Then sends TERM and CONT, and KILL after 5 s. Only your\n"
		"own are meant, unless you say otherwise. Root can end other users' work, and so\n"
		"can whoever may write the policy, except for root's.\n"
		"\n"
		"  PID...           these processes on a GPU, or the jobs with these pids\n"
		"  --job LIST       these jobs, running or waiting, as in 5,6,9-13; a range\n"
		"                   skips other people's; slurm-ID is for scancel to end\n"
		"  --name PATTERN   the jobs whose --name matches, as in 'lr*'; with another\n"
		"                   of these options, it narrows the choice\n"
		"  --waiting        the jobs in the queue\n"
		"  --idle           those that hold memory and have done nothing for idle_after,\n"
		"                   nor have their children or their job; not with mode = off;\n"
		"                   also jobs that have not used their booking for that long\n"
		"  --idle=TIME      the same, for TIME in place of idle_after\n"
		"  --orphans        those idle ones whose launcher is dead; a minute is enough,\n"
		"                   unless nohup or setsid has detached them\n"
		"  -g, --gpu LIST   the jobs and processes on these GPUs, except desktops; with\n"
		"                   --idle or --orphans, only those that are on these GPUs\n"
		"  -u, --user USER  that user's, by name or uid\n"
		"  --all-users      everyone's\n"
		"  --reason TEXT    tell the owners why; it is kept where all can read it\n"
		"  -y, --yes        do not ask\n"
		"  -n, --dry-run    only list them\n"
		"  -J, --json       for scripts, with --yes or --dry-run\n"
		"\n"
		"Examples:\n"
		"  gpuquota kill --orphans\n"
		"  gpuquota kill --name 'lr*'\n"
		"  sudo gpuquota kill --idle=8h --all-users --dry-run\n"
		"  sudo gpuquota kill --gpu 0 --all-users\n",
	.main = kill_main,
};
