/* SPDX-License-Identifier: MIT */
/* gpuquota kill chooses targets from the daemon's status, lists them, asks, and ends them. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "core/os/task.h"
#include "core/protocol/messages.h"
#include "core/types/gpuset.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/kill/target.h"
#include "ctl/cli/kill/terminate.h"

struct options {
	char **pids; /* ends with NULL */
	const char *job, *user;
	const char *gpu_list;
	struct gq_gpu_set gpus;       /* what @gpu_list names, or else all */
	const char *flag;             /* of the processes to end: "idle" or "orphan" */
	char user_name[GQ_NAME_SIZE]; /* what @user was resolved to */
	uint32_t uid;                 /* of @user */
	bool waiting, all_users, yes, dry_run, json;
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

/* Returns the daemon's status, with all jobs in place of only the running ones. */
static json_t *status_fetch(const struct gq_site *site, struct gq_error *error)
{
	json_auto_t *status = daemon_ask_verb(site, "status", error);
	json_auto_t *all = status ? daemon_ask_verb(site, "jobs", error) : NULL;

	if (!all)
		return NULL;
	json_object_set(status, "jobs", json_object_get(all, "jobs"));
	return json_incref(status);
}

/* Returns the daemon's name for the user whose processes are meant, or NULL for all users. */
static const char *owner_find(const json_t *status, const struct options *options)
{
	json_t *user = rows_find(json_object_get(status, "users"), "uid", options->uid);

	if (options->user)
		return field_text(user, "name") ?: options->user_name;
	return options->all_users ? NULL : daemon_caller_name(status);
}

static bool is_owned(const char *user, const char *owner)
{
	return !owner || !strcmp(user ?: "", owner);
}

/* Takes over @target, and adds it unless it is NULL or is in the list already. */
static void target_add(struct list *targets, struct target *target)
{
	if (target && !targets_have(targets, target))
		list_add(targets, &target->node);
	else
		target_free(target);
}

/* Takes over a @target that the command line names, and refuses one that is not @owner's. */
static int named_target_add(struct list *targets, struct target *target, const char *owner,
			    struct gq_error *error)
{
	if (target->dead && !target->member_count) {
		gq_error_set(error,
			     "%s has ended, and no child of it is in sight; " GQ_MESSAGE_FUSER,
			     target->name);
		target_free(target);
		return -ESRCH;
	}
	if (is_owned(target->user, owner)) {
		target_add(targets, target);
		return 0;
	}
	gq_error_set(error, "%s is not %s's; to end it, add --user %s", target->name, owner,
		     target->user);
	target_free(target);
	return -EPERM;
}

/* "gpuquota jobs" shows the pid of a job's "gpuquota run", so that pid stands for the job. */
static struct target *target_of_pid(const json_t *status, pid_t pid)
{
	field_for_each(job, status, "jobs") {
		struct target *target;

		if (field_number(job, "pid") != pid)
			continue;
		target = target_of_job(status, field_text(job, "id") ?: "");
		/* If that "gpuquota run" has died, the pid may be another process's by now. */
		if (target && target->runner.start)
			return target;
		target_free(target);
	}
	return target_of_process(status, pid);
}

/*
 * Only Slurm can end one of its jobs, which may be on other nodes too. A bare number means our own
 * job if @owner has one with that id, and otherwise Slurm's.
 */
static int job_add(struct list *targets, const json_t *status, const char *word, const char *owner,
		   struct gq_error *error)
{
	uint64_t id = gq_job_id_parse(word);
	struct gq_job_name slurm_name = gq_job_name(gq_job_as_slurm(id));
	struct target *target =
		gq_job_slurm(id) ? NULL : target_of_job(status, gq_job_name(id).str);
	struct target *slurm_job = target_of_job(status, slurm_name.str);
	bool means_slurm = slurm_job && !(target && is_owned(target->user, owner));

	target_free(slurm_job);
	if (means_slurm) {
		target_free(target);
		return gq_fail(error, -EPERM, "job %s is Slurm's; end it with 'scancel %u'",
			       slurm_name.str, (uint32_t)id);
	}
	if (!target)
		return gq_fail(error, -ESRCH, "there is no job %s; see 'gpuquota jobs'", word);
	return named_target_add(targets, target, owner, error);
}

static int pids_add(struct list *targets, const json_t *status, char **pids, const char *owner,
		    struct gq_error *error)
{
	int ret = 0;

	for (char **word = pids; !ret && *word; word++) {
		struct target *target = target_of_pid(status, args_parse_pid(*word));

		if (!target)
			return gq_fail(
				error, -ESRCH,
				"pid %s is neither on a GPU nor a job; see 'gpuquota status'",
				*word);
		ret = named_target_add(targets, target, owner, error);
	}
	return ret;
}

/* Whether the admin has exempted the user of the process @row, as for a service that waits. */
static bool is_exempt(const json_t *status, const json_t *row)
{
	const json_t *user =
		rows_find(json_object_get(status, "users"), "uid", field_number(row, "uid"));

	return field_is(user, "mode", "off") && json_is_true(json_object_get(user, "governed"));
}

/* Nothing is gained by ending a process that holds no memory. */
static bool holds_memory_on(const json_t *row, gq_gpu_mask gpus)
{
	return field_number(row, "current") && gpus & gq_gpu_bit((int)field_number(row, "gpu"));
}

/* Adds the processes and the booked jobs on @gpus that have @flag. */
static void flagged_add(struct list *targets, const json_t *status, const char *flag,
			gq_gpu_mask gpus, const char *owner)
{
	struct list exempt = LIST_INIT(exempt);
	const struct target *target;

	field_for_each(row, status, "processes")
		if (is_owned(field_text(row, "user"), owner) && row_has_flag(row, flag) &&
		    holds_memory_on(row, gpus))
			target_add(is_exempt(status, row) ? &exempt : targets,
				   target_of_row(status, row));
	/* Only Slurm can end one of its jobs, which have no keeper. */
	field_for_each(row, status, "jobs") {
		const char *id = field_text(row, "id") ?: "";

		if (!is_owned(field_text(row, "user"), owner) || !row_has_flag(row, flag) ||
		    !field_number(row, "keeper") || !(field_mask(row, "gpus") & gpus))
			continue;
		if (json_is_true(json_object_get(row, "works")))
			print_error(
				0,
				"leaving job %s, which has not used its booking but works on the processor; --job %s ends it",
				id, id);
		else
			target_add(is_exempt(status, row) ? &exempt : targets,
				   target_of_job(status, id));
	}
	list_for_each(target, &exempt, node)
		print_error(0, "leaving %s, whose mode is off; to end it, give its pid",
			    target->name);
	targets_free(&exempt);
}

/* Returns why the process of @row is not ended with the rest of its GPU, or NULL. */
static const char *reason_to_spare(const json_t *row)
{
	if (row_has_flag(row, "dead") && !json_array_size(json_object_get(row, "survivors")))
		return "which has ended already; " GQ_MESSAGE_FUSER;
	if (json_is_true(json_object_get(row, "desktop")) ||
	    gq_is_display_server(field_text(row, "command") ?: ""))
		return "which is part of a desktop; to end it, give its pid";
	return NULL;
}

static bool is_in_chosen_job(const struct list *targets, const json_t *row)
{
	const struct target *target;

	list_for_each(target, targets, node)
		if (target->is_job && field_is(row, "job", target->job))
			return true;
	return false;
}

/*
 * Adds all that is on @gpus. A job that was put there is ended whole, because it would otherwise
 * start its next process there. Only Slurm can end its jobs, so of those we end the processes.
 */
static void on_gpus_add(struct list *targets, const json_t *status, gq_gpu_mask gpus,
			const char *owner)
{
	size_t others = 0;

	field_for_each(job, status, "jobs") {
		const char *id = field_text(job, "id") ?: "";

		if (!(field_mask(job, "gpus") & gpus) || gq_job_slurm(gq_job_id_parse(id)))
			continue;
		if (is_owned(field_text(job, "user"), owner))
			target_add(targets, target_of_job(status, id));
		else
			others++;
	}
	field_for_each(row, status, "processes") {
		const char *spared = reason_to_spare(row);

		if (!holds_memory_on(row, gpus) || is_in_chosen_job(targets, row))
			continue;
		if (!is_owned(field_text(row, "user"), owner))
			others += !spared;
		else if (spared)
			print_error(0, "leaving pid %d (%s) on GPU %d, %s",
				    (int)field_number(row, "pid"),
				    field_text(row, "command") ?: "?",
				    (int)field_number(row, "gpu"), spared);
		else
			target_add(targets, target_of_row(status, row));
	}
	if (others)
		print_error(0, "leaving the work of other users; --all-users includes it");
}

/* Sets @mask to the GPUs in @set. Returns 0, or -ENODEV if @status lacks one of them. */
static int gpus_resolve(const json_t *status, const struct gq_gpu_set *set, gq_gpu_mask *mask,
			struct gq_error *error)
{
	struct gq_inventory inventory = { 0 };

	field_for_each(gpu, status, "gpus") {
		uint64_t index = field_number(gpu, "index");

		if (index < GQ_GPUS_MAX &&
		    !gq_uuid_parse(field_text(gpu, "uuid") ?: "", &inventory.uuids[index]))
			inventory.count = max_u64(inventory.count, index + 1);
	}
	*mask = set->all ? ~(gq_gpu_mask)0 : gq_gpu_set_resolve(set, &inventory);
	return gq_gpu_set_check(set, &inventory, error);
}

static void waiting_add(struct list *targets, const json_t *status, const char *owner)
{
	field_for_each(row, status, "jobs")
		if (is_owned(field_text(row, "user"), owner) && field_text(row, "waiting_for"))
			target_add(targets, target_of_job(status, field_text(row, "id") ?: ""));
}

/* Fills the empty list @targets, which the caller frees even after a failure. */
static int targets_choose(const struct gq_site *site, const struct options *options,
			  struct list *targets, struct gq_error *error)
{
	json_auto_t *status = status_fetch(site, error);
	const char *owner = owner_find(status, options);
	gq_gpu_mask gpus;

	if (!status)
		return -EIO;
	if (gpus_resolve(status, &options->gpus, &gpus, error))
		return -ENODEV;
	if (owner)
		daemon_rename_namesakes(status, owner,
					options->user ? options->uid :
							field_number(status, "caller"));
	if (options->job)
		return job_add(targets, status, options->job, owner, error);
	if (*options->pids)
		return pids_add(targets, status, options->pids, owner, error);
	if (options->flag)
		flagged_add(targets, status, options->flag, gpus, owner);
	else if (options->gpu_list)
		on_gpus_add(targets, status, gpus, owner);
	else
		waiting_add(targets, status, owner);
	return 0;
}

/*
 * Drops the targets that no longer match. The user may have taken an hour to answer, in which a
 * notebook woke up or a job left the queue.
 */
static int targets_recheck(const struct gq_site *site, const struct options *options,
			   struct list *targets)
{
	const char *state = options->flag ? "idle" : options->waiting ? "waiting" : "on that GPU";
	struct list fresh = LIST_INIT(fresh);
	struct gq_error error;
	int ret = targets_choose(site, options, &fresh, &error);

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
	return options->job || *options->pids ? 0 : targets_recheck(site, options, targets);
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
	struct gq_error error;
	int choices = 0; /* how many options choose targets, as --job and --idle do */
	int option;

	while ((option = option_next(&verb_kill, argc, argv, ":hu:g:ynJ", known)) > 0) {
		choices += !!strchr("jwio", option);
		if (option == 'j')
			options->job = optarg;
		if (option == 'g' && options->gpu_list)
			return print_usage_error(&verb_kill,
						 "give --gpu once, with a list such as 0,2");
		if (option == 'g')
			options->gpu_list = optarg;
		if (option == 'u')
			options->user = optarg;
		if (option == 'i' || option == 'o')
			options->flag = option == 'i' ? "idle" : "orphan";
		options->waiting |= option == 'w';
		options->all_users |= option == 'A';
		options->yes |= option == 'y';
		options->dry_run |= option == 'n';
		options->json |= option == 'J';
	}
	options->pids = argv + optind;

	/* With --idle or --orphans, --gpu only narrows the choice. */
	choices += options->gpu_list && !options->flag;
	if (choices + !!*options->pids != 1)
		return print_usage_error(
			&verb_kill,
			"give one of PID..., --job, --waiting, --idle and --orphans, or --gpu");
	if (gq_gpu_set_parse(options->gpu_list ?: "all", &options->gpus, &error))
		return print_usage_error(&verb_kill, "--gpu: %s", error.text);
	if (options->user && options->all_users)
		return print_usage_error(&verb_kill, "give --user or --all-users, not both");
	for (char **word = options->pids; *word; word++)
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
	if (options.user && args_parse_user(options.user, &options.uid, options.user_name))
		return EXIT_FAILURE;
	if (site_find(&site, &error) || targets_choose(&site, &options, &targets, &error))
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
