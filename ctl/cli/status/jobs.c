/* SPDX-License-Identifier: MIT */
/*
 * gpuquota jobs lists the running and the waiting jobs, and says what each waits for. With --all it
 * adds the jobs that have ended, from the history.
 */
#include <unistd.h>

#include "core/os/clock.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/history.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/detach/log_file.h"
#include "ctl/cli/ended/row.h"
#include "ctl/cli/hosts/hosts.h"

#define REASON_KEY_SIZE 512
#define RECENT_DAYS 7
#define OTHERS_MAX 20 /* ended jobs of other users, in the table */

struct options {
	const char *user;
	char user_name[GQ_NAME_SIZE]; /* what @user was resolved to */
	uint32_t uid;                 /* of @user */
	bool all, json;
	struct hosts hosts;
};

static void cell_state_or_result(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_is(row, key, "ended") && field_text(row, "result"))
		cell_result(cell, row, "result");
	else
		cell_text(cell, row, key);
}

/* The history gives a job without a name its program's, which says less than its command. */
static void cell_job_name(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_is(row, "state", "ended") && field_text(row, "command"))
		key = "command";
	cell_name_or_command(cell, row, key);
}

/* Returns what follows @folder and a slash in @path, or NULL if @path is not inside @folder. */
static const char *path_within(const char *path, const char *folder)
{
	const char *rest = folder ? text_after(path, folder) : NULL;

	return rest && *rest == '/' ? rest + 1 : NULL;
}

/* Shows a path as briefly as it can be typed in the current folder, unless it is elsewhere. */
static void cell_path(struct gq_text *cell, const json_t *row, const char *key)
{
	const char *path = field_text(row, key) ?: "";
	char folder[PATH_MAX];
	const char *here = path_within(path, getcwd(folder, sizeof(folder)));
	const char *at_home = path_within(path, gq_getenv("HOME"));

	if (field_text(row, "host"))
		gq_text_add(cell, "%s", path);
	else if (!here && at_home)
		gq_text_add(cell, "~/%s", at_home);
	else
		gq_text_add(cell, "%s", here ?: path);
	gq_text_clean(cell->buf);
}

static const struct column columns[] = {
	HOST_COLUMN,
	{ "JOB", "id", cell_job, RIGHT },
	{ "USER", "user", cell_text, SHRINK },
	{ "PID", "pid", cell_number_or_blank, RIGHT | DROPPABLE },
	{ "STATE", "state", cell_text, 0 },
	{ "GPUS", "gpus", cell_gpus, 0 },
	{ "MEMORY", "mem_per_gpu", cell_requested_memory, RIGHT },
	{ "CURRENT", "current", cell_size, RIGHT | DROPPABLE },
	{ "TIME", "run_ms", cell_elapsed, RIGHT },
	{ "BOOKING", "flags", cell_state, 0 },
	{ "CONTAINER", "container", cell_container, 0 },
	{ "NAME", "name", cell_name_or_command, SHRINK | TITLE },
	{ "LOG", "log", cell_path, DROPPABLE },
	{ 0 },
};

static const struct column all_columns[] = {
	HOST_COLUMN,
	{ "JOB", "id", cell_job, RIGHT },
	{ "USER", "user", cell_text, SHRINK },
	{ "STATE", "state", cell_state_or_result, 0 },
	{ "ENDED", "end", cell_time, DROPPABLE },
	{ "WAITED", "wait_ms", cell_duration, RIGHT },
	{ "RAN", "run_ms", cell_duration, RIGHT },
	{ "PEAK", "peak", cell_size_or_blank, RIGHT | DROPPABLE },
	{ "GPUS", "gpus", cell_gpus, DROPPABLE },
	{ "NAME", "name", cell_job_name, SHRINK },
	{ "LOG", "log", cell_path, SHRINK },
	{ 0 },
};

/*
 * Jobs with the same key belong to one user on one host, and wait for the same thing. What follows
 * a semicolon, such as the job just ahead, is a detail.
 */
static const char *reason_key(const json_t *job, char key[REASON_KEY_SIZE])
{
	const char *reason = field_text(job, "waiting_for") ?: "";

	gq_format(key, REASON_KEY_SIZE, "%s %s %llx %.*s", field_text(job, "host") ?: "",
		  field_text(job, "user") ?: "", (unsigned long long)field_mask(job, "candidates"),
		  (int)strcspn(reason, ";"), reason);
	return key;
}

/* Prints one line for all jobs of a user that wait for the same thing. */
static void reasons_print(const json_t *jobs)
{
	json_auto_t *counts = json_object();
	char key[REASON_KEY_SIZE];
	bool first = true;

	rows_for_each(job, jobs) {
		reason_key(job, key);
		json_object_set_new(counts, key, json_integer(field_number(counts, key) + 1));
	}
	rows_for_each(job, jobs) {
		const char *reason = field_text(job, "waiting_for");
		struct gq_text gpus = GQ_TEXT(GQ_MASK_TEXT_SIZE);
		json_int_t count = field_number(counts, reason_key(job, key));

		if (!reason || !count)
			continue;
		json_object_del(counts, key);
		printf("%s%sjob %s of %s", first ? "\n" : "", host_phrase("", job, ": ").str,
		       field_text(job, "id") ?: "?", field_text(job, "user") ?: "?");
		if (count > 1)
			printf(" and %" JSON_INTEGER_FORMAT " more", count - 1);
		cell_gpus(&gpus, job, "candidates");
		printf("%s%s: waiting for %s\n", gpus.len ? ", for GPU " : "", gpus.buf, reason);
		first = false;
	}
}

/* Returns a time stamp of the history in seconds since 1970, or 0 if the field is null. */
static int64_t field_time(const json_t *row, const char *key)
{
	struct gq_date date;

	return gq_date_parse(field_text(row, key) ?: "", &date, NULL) ? 0 : date.at;
}

/* Gives a row of the history the state and the times that the daemon's rows have. */
static void ended_job_complete(json_t *job)
{
	const json_t *waited = json_object_get(job, "wait_seconds");
	int64_t start = field_time(job, "start");

	json_object_set_new(job, "state", json_string("ended"));
	json_object_set_new(job, "command", json_null());
	json_object_set_new(job, "wait_ms",
			    json_is_integer(waited) ?
				    json_integer(json_integer_value(waited) * 1000) :
				    json_null());
	json_object_set_new(job, "run_ms",
			    start ? json_integer((field_time(job, "end") - start) * 1000) :
				    json_null());
}

/* Orders jobs by their ids, which is the order in which they came. Slurm's come last. */
static int job_compare(const void *a, const void *b, void *arg)
{
	uint64_t first = gq_job_id_parse(field_text(*(json_t *const *)a, "id") ?: "");
	uint64_t second = gq_job_id_parse(field_text(*(json_t *const *)b, "id") ?: "");

	return (first > second) - (first < second);
}

/* Adds the jobs that have ended lately to the daemon's @jobs. Returns an exit status. */
static int ended_jobs_add(const struct gq_site *site, json_t *jobs)
{
	int64_t since_ms = gq_wall_ms() - RECENT_DAYS * INT64_C(86400000);
	json_auto_t *ended = NULL, *listed = json_object();
	struct gq_error error;

	ended = history_jobs(site, NULL, since_ms, &error);
	if (!ended)
		return print_error(EXIT_FAILURE, "%s", error.text);
	/* A job may have ended since the daemon listed it, and Slurm's have rows as they go. */
	rows_for_each(job, jobs)
		json_object_set_new(listed, field_text(job, "id"), json_true());
	rows_for_each(job, ended) {
		if (json_object_get(listed, field_text(job, "id")))
			continue;
		ended_job_complete(job);
		json_array_append(jobs, job);
	}
	return rows_sort(jobs, job_compare, NULL) ? print_error(EXIT_FAILURE, "out of memory") : 0;
}

/* Gives @job its "log", which is null unless the caller has detached it, and any lost "command". */
static void log_add(const struct gq_site *site, json_t *job)
{
	time_t end = field_time(job, "end") ?: time(NULL);
	time_t queued = end - (field_number(job, "wait_ms") + field_number(job, "run_ms")) / 1000;
	struct job_log log;

	json_object_set_new(job, "log", json_null());
	if (!log_file_find(site, field_text(job, "id") ?: "?", queued, &log))
		return;
	json_object_set_new(job, "log",
			    json_string(log.path) ?: json_string(gq_text_clean(log.path)));
	if (*log.command && !field_text(job, "command"))
		json_object_set_new(job, "command", json_string(gq_text_clean(log.command)));
}

/* Returns those of @jobs that @options ask for, each with its "log". */
static json_t *jobs_choose(const struct gq_site *site, const struct options *options,
			   const json_t *jobs)
{
	json_t *chosen = json_array();

	rows_for_each(job, jobs) {
		if (options->user && field_number(job, "uid") != options->uid &&
		    !field_is(job, "login", options->user_name))
			continue;
		log_add(site, job);
		json_array_append(chosen, job);
	}
	return chosen;
}

/* The job of an alias has its person's uid, and is known by its log. */
static bool is_callers(const json_t *reply, const json_t *job)
{
	return field_number(job, "uid") == field_number(reply, "caller") || field_text(job, "log");
}

/* Keeps the caller's own runs from drowning in everybody's. Returns how many rows it removed. */
static size_t others_cut(const json_t *reply)
{
	json_t *jobs = json_object_get(reply, "jobs");
	size_t others = 0;

	for (size_t i = json_array_size(jobs); i--;) {
		const json_t *job = json_array_get(jobs, i);

		if (field_is(job, "state", "ended") && !is_callers(reply, job) &&
		    ++others > OTHERS_MAX)
			json_array_remove(jobs, i);
	}
	return sub_floor(others, OTHERS_MAX);
}

/* Points to "why" for the last of the caller's jobs on each host that has not ended well. */
static void why_hints_print(const json_t *replies)
{
	bool first = true;

	rows_for_each(reply, replies) {
		const char *id = NULL;

		field_for_each(job, reply, "jobs")
			if (field_text(job, "result") && !field_is(job, "result", "ok") &&
			    is_callers(reply, job))
				id = field_text(job, "id");
		if (!id)
			continue;
		printf("%s%s'gpuquota why --job %s' explains a result, and 'gpuquota log' all of them\n",
		       first ? "\n" : "", host_phrase("on ", reply, ", ").str, id);
		first = false;
	}
}

/* Prints this machine's reply, or the answers of other hosts. */
static int replies_print(json_t *replies, const void *arg)
{
	const struct options *options = arg;
	json_auto_t *jobs = NULL;
	size_t cut = 0;

	rows_for_each(reply, replies) {
		daemon_print_warnings(reply);
		cut += options->user ? 0 : others_cut(reply);
	}
	jobs = hosts_rows(replies, "jobs");
	if (!json_array_size(jobs)) {
		puts("no jobs");
		fflush(stdout);
		if (!options->all)
			print_error(0, "'gpuquota jobs --all' also lists those that have ended");
		return EXIT_SUCCESS;
	}
	if (table_print(options->all ? all_columns : columns, jobs))
		return print_error(EXIT_FAILURE, "cannot print the table");
	if (cut)
		printf("and %zu more of other users; --user lists all of one user's\n", cut);
	why_hints_print(replies);
	reasons_print(jobs);
	return EXIT_SUCCESS;
}

/* Returns the daemon's reply. With --all, the history is worth showing without one. */
static json_t *reply_fetch(struct gq_site *site, const struct options *options)
{
	json_t *reply = daemon_query(site, "jobs");
	struct gq_error error;

	if (reply && options->all)
		daemon_sync_history(site);
	if (reply || !options->all || site_find(site, &error))
		return reply;
	return json_pack("{si sn s[s] s[]}", "version", 1, "policy", "warnings",
			 "without the daemon, only the jobs that have ended are listed", "jobs");
}

static int options_parse(struct options *options, int argc, char **argv)
{
	static const struct option known[] = {
		{ "all", no_argument, NULL, 'a' },
		{ "user", required_argument, NULL, 'u' },
		{ "json", no_argument, NULL, 'J' },
		HOSTS_OPTIONS,
		OPTIONS_END,
	};
	int option;

	while ((option = option_next(&verb_jobs, argc, argv, ":hau:J", known)) > 0) {
		if (option == 'u')
			options->user = optarg;
		options->all |= option == 'a';
		options->json |= option == 'J';
		hosts_option(&options->hosts, &verb_jobs, option);
	}
	if (optind < argc)
		return print_usage_error(&verb_jobs, "unexpected argument '%s'", argv[optind]);
	/* Each host looks the user up for itself, and this machine need not know them. */
	if (hosts_are_wanted(&options->hosts, &verb_jobs) || !options->user)
		return 0;
	return args_parse_user(options->user, &options->uid, options->user_name);
}

static int hosts_show(const struct options *options)
{
	struct hosts_question question = {
		.verb = &verb_jobs,
		.list = "jobs",
		.json = options->json,
		.print = replies_print,
		.arg = options,
	};

	hosts_pass_flag(&question, "--all", options->all);
	hosts_pass(&question, "--user", options->user);
	return hosts_ask(&options->hosts, &question);
}

static int machine_show(const struct options *options)
{
	struct gq_site site;
	json_auto_t *reply = reply_fetch(&site, options), *replies = NULL;
	int status = EXIT_SUCCESS;

	if (!reply)
		return EXIT_FAILURE;
	if (options->all)
		status = ended_jobs_add(&site, json_object_get(reply, "jobs"));
	json_object_set_new(reply, "jobs",
			    jobs_choose(&site, options, json_object_get(reply, "jobs")));
	json_object_set_new(reply, "caller", json_integer(getuid()));
	if (options->json) {
		json_print_new(json_incref(reply));
		return status;
	}
	replies = json_pack("[O]", reply);
	return replies_print(replies, options) ?: status;
}

static int jobs_main(int argc, char **argv)
{
	struct options options = { 0 };
	int status = options_parse(&options, argc, argv);

	if (status)
		return status;
	return options.hosts.count ? hosts_show(&options) : machine_show(&options);
}

const struct verb verb_jobs = {
	.name = "jobs",
	.summary = "list running and waiting jobs, and the results of recent ones",
	.help = "Usage: gpuquota jobs [--all] [--user USER] [--json] [--hosts A,B [--timeout T]]\n"
		"\n"
		"Lists the jobs of 'gpuquota run' in the order in which they came, and what each\n"
		"waits for. 'gpuquota kill --job' takes one out of the queue or ends it. Slurm's\n"
		"jobs are listed as slurm-ID, and containers with their id.\n"
		"\n"
		"  -a, --all        also those that ended in the last 7 days, with their results\n"
		"  -u, --user USER  only that user's, by name or uid\n"
		"  -J, --json       for scripts\n"
		"      --hosts A,B  ask these machines through your ssh, and not this one\n"
		"      --timeout T  how long to wait for them; 10s if not given\n"
		"\n"
		"Examples:\n"
		"  watch gpuquota jobs\n"
		"  gpuquota jobs --all --user $USER\n",
	.main = jobs_main,
};
