/* SPDX-License-Identifier: MIT */
/* gpuquota why: its options, and its answers for people. */
#include <stdlib.h>
#include <unistd.h>

#include "core/types/jobid.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/ended/row.h"
#include "ctl/cli/findings/advice.h"
#include "ctl/cli/findings/diagnose.h"
#include "ctl/cli/why/answer_json.h"
#include "ctl/cli/why/end.h"
#include "ctl/cli/why/print.h"

#define LISTED_MAX 20

struct options {
	struct history_filter filter;
	bool as_json, list;
};

static void earlier_print(const json_t *json)
{
	struct gq_text what = GQ_TEXT(64);

	if (field_text(json, "job"))
		gq_text_add(&what, "job %s", field_text(json, "job"));
	else
		gq_text_add(&what, "pid %d", (int)field_number(json, "pid"));
	putchar('\n');
	print_paragraph("", "Before that, %s went wrong at %s: see 'gpuquota why --list'.",
			what.buf, date_for_people(field_text(json, "time") ?: "").text);
}

/* A job's result comes first, unless a failure or an end explains it. */
static void records_print(struct answer answer)
{
	bool result_leads = answer.result && !field_text(answer.main, "cause");
	struct findings findings;
	struct record record;

	record_read_current(&record, answer.main);
	record.job_went_wrong =
		answer.result && !field_is(answer.result, "result", gq_result_word(GQ_RESULT_OK));
	if (result_leads)
		result_print(answer.result, record_has_pool(&record));
	if (result_leads && answer.main)
		putchar('\n');
	if (record_is_end(answer.main)) {
		end_print(answer.main, &record);
	} else if (answer.main) {
		diagnose(&record, &findings);
		print_record(&record, &findings);
	}
	if (answer.result && !result_leads && !is_fatal(answer.main)) {
		putchar('\n');
		result_print(answer.result, record_has_pool(&record));
	}
	if (answer.earlier)
		earlier_print(answer.earlier);
}

/* Prints @answer for people, after a word on @latest, which may be NULL. */
static void answer_print(struct answer answer, const struct record *latest)
{
	const json_t *json = answer.main ?: answer.result;

	if (latest)
		print_latest_record(latest, json);
	else if (!json && daemon_was_down())
		puts("No out-of-memory failure is on record from before the daemon went down.");
	else if (!json)
		puts("No out-of-memory failure is on record, and no program that used a GPU. Only\n"
		     "programs under gpuquota are seen, as with 'gpuquota run -- COMMAND'.");
	records_print(answer);
}

/* CUDA's runtime turns down a device that is not there by itself, so no failure is recorded. */
static void shown_gpus_note(const struct gq_site *site)
{
	json_auto_t *reply = daemon_ask_quietly(site, json_pack("{ss}", "verb", "gpus"));
	size_t shown = json_array_size(json_object_get(reply, "shown"));
	size_t all = json_array_size(json_object_get(reply, "uuids"));

	if (shown && shown < all && !shell_chooses_gpus())
		print_shown_gpus(shown, all);
}

static int no_such_job_print(const struct gq_site *site, const char *id)
{
	json_auto_t *job =
		daemon_ask_quietly(site, json_pack("{ss ss}", "verb", "job_show", "id", id));

	if (field_text(job, "waiting_for"))
		return print_error(EXIT_FAILURE, "job %s has not started; it waits for %s", id,
				   field_text(job, "waiting_for"));
	return print_error(EXIT_FAILURE, "no process of job %s is on record", id);
}

static int explain(const struct gq_site *site, const json_t *records, const struct options *options)
{
	const struct history_filter *filter = &options->filter;
	json_auto_t *of_job = NULL;
	struct answer answer = answer_choose(site, records, filter, &of_job);
	const json_t *json = field_text(answer.main, "cause") ? answer.main :
			     answer.result                    ?:
								answer.main;
	json_auto_t *latest_json = filter->failed ? latest_find(site, *filter, json) : NULL;
	struct record latest;
	bool mention;

	if (!json && filter->job)
		return no_such_job_print(site, filter->job);
	if (!json && filter->pid > 0 && args_pid_is_own_job(site, (pid_t)filter->pid))
		return print_error(EXIT_FAILURE, "pid %d is not on record; did you mean --job %d?",
				   (int)filter->pid, (int)filter->pid);
	if (!json && filter->pid > 0)
		return print_error(
			EXIT_FAILURE,
			"pid %d is not on record as having used a GPU; for a job, write --job %d",
			(int)filter->pid, (int)filter->pid);
	/* The user may be asking about a later failure, inside a pool, which we could not see. */
	record_read(&latest, latest_json);
	mention = latest_json && (!json || record_has_pool(&latest));
	if (options->as_json)
		json_print_new(answer_json(answer, mention ? &latest : NULL));
	else
		answer_print(answer, mention ? &latest : NULL);
	if (!options->as_json && filter->uid == getuid() && !record_is_end(json) &&
	    (!json || (record_is_result(json) ? record_is_mishap(json) && answer.main :
						latest_json != NULL)))
		shown_gpus_note(site);
	return EXIT_SUCCESS;
}

static void cell_kind(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_text(cell, json_array_get(json_object_get(row, key), 0), "kind");
}

static void cell_gpu(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_integer(json_object_get(row, key)))
		cell_number(cell, row, key);
}

/* A job that failed by itself has no cause. */
static void cell_cause(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_text(row, key))
		cell_text(cell, row, key);
	else
		cell_result(cell, row, "result");
}

/* An outcome is a process's, and a job that never started had none. */
static void cell_outcome(struct gq_text *cell, const json_t *row, const char *key)
{
	if (!field_is(row, "result", gq_result_word(GQ_RESULT_NOT_STARTED)))
		cell_text(cell, row, key);
}

/* Whether @json is a job's mishap that none of @records explains. */
static bool is_unexplained(const json_t *json, const json_t *records)
{
	if (!record_is_mishap(json))
		return false;
	rows_for_each(other, records)
		if (is_fatal(other) && field_is(other, "job", field_text(json, "job") ?: ""))
			return false;
	return true;
}

static int list_print(const json_t *records, bool as_json)
{
	static const struct column columns[] = {
		{ "TIME", "time", cell_time, 0 },
		{ "PID", "pid", cell_number_or_blank, RIGHT },
		{ "JOB", "job", cell_text, RIGHT },
		{ "COMMAND", "command", cell_title, SHRINK | TITLE },
		{ "GPU", "gpu", cell_gpu, RIGHT },
		{ "ASKED", "requested", cell_size_or_blank, RIGHT | DROPPABLE },
		{ "CAUSE", "cause", cell_cause, 0 },
		{ "OUTCOME", "outcome", cell_outcome, 0 },
		{ "FINDING", "findings", cell_kind, 0 },
		{ 0 },
	};
	json_auto_t *rows = json_array();
	json_t *json;
	size_t i;

	json_array_foreach(records, i, json) {
		struct answer answer = { .main = field_text(json, "cause") ? json : NULL,
					 .result = result_find(records, field_text(json, "job")) };

		if ((answer.main || is_unexplained(json, records)) &&
		    json_array_size(rows) < (as_json ? RECORDS_MAX : LISTED_MAX))
			json_array_append_new(rows, answer_json(answer, NULL));
	}
	if (as_json)
		json_print_new(json_pack("{si sO}", "version", WHY_VERSION, "failures", rows));
	else if (!json_array_size(rows))
		puts("no failures");
	else if (table_print(columns, rows))
		return print_error(EXIT_FAILURE, "cannot print the table");
	return EXIT_SUCCESS;
}

static int options_parse(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "job", required_argument, NULL, 'j' },
		{ "user", required_argument, NULL, 'u' },
		{ "list", no_argument, NULL, 'l' },
		{ "json", no_argument, NULL, 'J' },
		OPTIONS_END,
	};
	struct history_filter *filter = &options->filter;
	const char *user = NULL;
	char name[GQ_NAME_SIZE];
	uint32_t uid = getuid();
	int letter;

	while ((letter = option_next(&verb_why, argc, argv, ":hj:u:lJ", known)) > 0) {
		filter->job = letter == 'j' ? optarg : filter->job;
		user = letter == 'u' ? optarg : user;
		options->list |= letter == 'l';
		options->as_json |= letter == 'J';
	}
	if (argc - optind + !!filter->job + !!user > 1)
		return print_usage_error(&verb_why, "give one of a pid, --job and --user");
	if (optind < argc) {
		filter->pid = args_parse_pid(argv[optind]);
		if (!filter->pid)
			return print_usage_error(&verb_why, "'%s' is not a pid", argv[optind]);
		return 0;
	}
	if (filter->job && !gq_job_id_parse(filter->job))
		return print_usage_error(&verb_why, "'%s' is not a job's id", filter->job);
	if (filter->job)
		return 0;
	if (user && args_parse_user(user, &uid, name))
		return EXIT_FAILURE;
	filter->failed = true;
	filter->uid = uid;
	return 0;
}

static int why_main(int argc, char **argv)
{
	struct options options = { .filter = { .uid = -1, .pid = -1, .limit = RECORDS_MAX } };
	int status = options_parse(argc, argv, &options);
	struct gq_error error;
	struct gq_site site;
	json_auto_t *records = NULL;

	if (status)
		return status;
	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	records = records_find(&site, options.filter);
	if (!records)
		return EXIT_FAILURE;
	if (options.list)
		return list_print(records, options.as_json);
	return explain(&site, records, &options);
}

const struct verb verb_why = {
	.name = "why",
	.summary = "explain why work failed or was ended",
	.help = "Usage: gpuquota why [PID | --job ID | --user USER] [--list] [--json]\n"
		"\n"
		"Explains the latest bad thing that happened to your work: memory ran out, it was\n"
		"ended by a rule or a person, or a job failed or was not started. It gives the\n"
		"cause and what to do next. A PID means that process, alive or dead.\n"
		"\n"
		"  -j, --job ID     what became of that job;\n"
		"                   Slurm's is slurm-ID, or ID if you have no such job\n"
		"  -u, --user USER  the latest for that user\n"
		"  -l, --list       list the latest failures and ends\n"
		"  -J, --json       for scripts\n"
		"\n"
		"Example:\n"
		"  gpuquota run -- python train.py || gpuquota why\n",
	.main = why_main,
};
