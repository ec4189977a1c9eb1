/* SPDX-License-Identifier: MIT */
/* gpuquota report sums up the history by user or by job, as a table, CSV or JSON. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "core/protocol/messages.h"
#include "core/types/jobid.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/history.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"

#define REPORT_VERSION 1

struct options {
	int64_t since_ms; /* since 1970; 0 for all */
	const char *state_dir;
	bool jobs, csv, json;
};

static double field_real(const json_t *row, const char *key)
{
	return json_number_value(json_object_get(row, key));
}

static void cell_hours(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%.2f", field_real(row, key));
}

static void cell_fraction(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%.0f%%", 100 * field_real(row, key));
}

static const struct column user_columns[] = {
	{ "USER", "name", cell_text, SHRINK },
	{ "GIB-HOURS", "gib_hours", cell_hours, RIGHT },
	{ "PEAK", "peak", cell_size, RIGHT },
	{ "IDLE", "idle_share", cell_fraction, RIGHT },
	{ "REFUSALS", "refusals", cell_number, RIGHT },
	{ "WOULD REFUSE", "would_refuse", cell_number, RIGHT },
	{ "BOOKED UNUSED", "booked_gib_hours", cell_hours, RIGHT },
	{ 0 },
};

/* Shows the Slurm job that one of our own jobs ran in. A Slurm job's id says that already. */
static void cell_slurm_job(struct gq_text *cell, const json_t *row, const char *key)
{
	if (!gq_job_slurm(gq_job_id_parse(field_text(row, "id"))))
		cell_number_or_blank(cell, row, key);
}

static void cell_seconds(struct gq_text *cell, const json_t *row, const char *key)
{
	json_int_t seconds = field_number(row, key);

	if (json_is_integer(json_object_get(row, key)))
		gq_text_add(cell, "%s", seconds ? gq_age_human(1000 * seconds).str : "0 s");
}

static void cell_start(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_text(row, key))
		cell_time(cell, row, key);
}

/* RESULT includes the exit code of a job that failed. */
static const struct column job_columns[] = {
	{ "JOB", "id", cell_text, RIGHT },
	{ "IN SLURM", "slurm_job", cell_slurm_job, RIGHT },
	{ "USER", "user", cell_text, SHRINK },
	{ "NAME", "name", cell_text, SHRINK },
	{ "WAITED", "wait_seconds", cell_seconds, RIGHT },
	{ "START", "start", cell_start, DROPPABLE },
	{ "END", "end", cell_time, 0 },
	{ "RESULT", "result", cell_result, 0 },
	{ "PEAK", "peak", cell_size, RIGHT },
	{ "GPUS", "gpus", cell_gpus, DROPPABLE },
	{ "BOOKED", "booked", cell_size_or_blank, RIGHT | DROPPABLE },
	{ "REFUSALS", "refusals", cell_number, RIGHT | DROPPABLE },
	{ 0 },
};

/* Scripts count the columns of CSV, so a new one goes at the end. */
static const char *const user_keys[] = {
	"name",         "gib_hours",        "peak", "idle_share", "refusals",
	"would_refuse", "booked_gib_hours", NULL
};
static const char *const job_keys[] = { "id",        "slurm_job", "user",         "name",
					"start",     "end",       "gpus",         "booked",
					"peak",      "refusals",  "wait_seconds", "result",
					"exit_code", NULL };

/* A spreadsheet runs text that looks like a formula even in quotes, but not after an apostrophe. */
static void csv_text_print(const char *text)
{
	char first = text[strspn(text, " ")];
	bool formula = first && strchr("=+-@", first);
	bool quoted = formula || strpbrk(text, "\",; ");

	printf("%s%s", quoted ? "\"" : "", formula ? "'" : "");
	for (; *text; text++)
		printf("%s%c", *text == '"' ? "\"" : "", *text);
	printf("%s", quoted ? "\"" : "");
}

/* Numbers are printed as in JSON, so they have a decimal point whatever the locale. */
static void csv_field_print(const json_t *row, const char *key)
{
	const json_t *value = json_object_get(row, key);
	struct gq_text list = GQ_TEXT(GQ_MASK_TEXT_SIZE);

	/* A list has spaces, because a spreadsheet reads 1-3 as a date and 1,3 as a fraction. */
	field_for_each(index, row, key)
		gq_text_add(&list, "%s%d", list.len ? " " : "", (int)json_integer_value(index));
	if (json_is_number(value))
		json_dumpf(value, stdout, JSON_ENCODE_ANY);
	else
		csv_text_print(json_string_value(value) ?: list.buf);
}

static void csv_print(const char *const *keys, const json_t *rows)
{
	for (const char *const *key = keys; *key; key++)
		printf("%s%c", *key, key[1] ? ',' : '\n');
	rows_for_each(row, rows) {
		for (const char *const *key = keys; *key; key++) {
			csv_field_print(row, *key);
			putchar(key[1] ? ',' : '\n');
		}
	}
}

/* Scripts rely on a date as the start, so a job that never ran gets its end, and lasts no time. */
static void starts_fill(json_t *jobs)
{
	rows_for_each(job, jobs)
		if (!field_text(job, "start"))
			json_object_set(job, "start", json_object_get(job, "end"));
}

static int report_print(const struct options *options, json_t *rows, json_t *losses)
{
	const struct column *columns = options->jobs ? job_columns : user_columns;
	struct gq_date since = gq_date_utc(options->since_ms / 1000);

	if (!options->json)
		rows_for_each(loss, losses)
			print_error(0, GQ_MESSAGE_WARNING "%s", json_string_value(loss));
	if (options->jobs && (options->json || options->csv))
		starts_fill(rows);
	if (options->json)
		json_print_new(json_pack("{si ss? sO sO}", "version", REPORT_VERSION, "since",
					 options->since_ms ? since.text : NULL,
					 options->jobs ? "jobs" : "users", rows, "warnings",
					 losses));
	else if (options->csv)
		csv_print(options->jobs ? job_keys : user_keys, rows);
	else if (!json_array_size(rows))
		puts(options->jobs ? "no job is recorded" : "no use is recorded");
	else if (table_print(columns, rows))
		return print_error(EXIT_FAILURE, "cannot print the table");
	return EXIT_SUCCESS;
}

static int options_parse(int argc, char **argv, struct options *options)
{
	static const struct option known[] = { { "since", required_argument, NULL, 's' },
					       { "state-dir", required_argument, NULL, 'd' },
					       { "jobs", no_argument, NULL, 'j' },
					       { "csv", no_argument, NULL, 'c' },
					       { "json", no_argument, NULL, 'J' },
					       OPTIONS_END };
	struct gq_error error;
	int option;

	while ((option = option_next(&verb_report, argc, argv, ":hJ", known)) > 0) {
		if (option == 's' && args_parse_moment(optarg, true, &options->since_ms, &error))
			return print_usage_error(&verb_report, "--since: %s", error.text);
		if (option == 'd')
			options->state_dir = optarg;
		options->jobs |= option == 'j';
		options->csv |= option == 'c';
		options->json |= option == 'J';
	}
	if (optind < argc)
		return print_usage_error(&verb_report, "unexpected argument '%s'", argv[optind]);
	if (options->csv && options->json)
		return print_usage_error(&verb_report, "give --csv or --json, not both");
	if (options->state_dir && access(options->state_dir, X_OK))
		return print_error(EXIT_FAILURE, "%s: %s", options->state_dir, strerror(errno));
	return EXIT_SUCCESS;
}

static int report_main(int argc, char **argv)
{
	struct options options = { 0 };
	int status = options_parse(argc, argv, &options);
	struct gq_error error;
	struct gq_site site;
	json_auto_t *rows = NULL, *losses = NULL;

	if (status)
		return status;
	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (options.jobs) {
		daemon_sync_history(&site);
		rows = history_jobs(&site, options.state_dir, options.since_ms, &error);
	} else {
		rows = history_usage(&site, options.state_dir, options.since_ms, &error);
	}
	if (rows)
		losses = history_losses(&site, options.state_dir, options.since_ms, &error);
	if (!losses)
		return print_error(EXIT_FAILURE, "%s", error.text);
	return report_print(&options, rows, losses);
}

const struct verb verb_report = {
	.name = "report",
	.summary = "sum up each user's past use",
	.help = "Usage: gpuquota report [--jobs] [--since TIME|DATE] [--csv | --json]\n"
		"                       [--state-dir DIR]\n"
		"\n"
		"Shows each user's GiB-hours, peak, the share of those hours in which the memory\n"
		"lay idle, refusals, and the further GiB-hours that were booked and not used.\n"
		"It reads the history, and needs no daemon.\n"
		"\n"
		"      --jobs             a row for each job that has ended, Slurm's too, with\n"
		"                         its wait and its result\n"
		"      --since TIME|DATE  such as 7d or 2027-01-15; default: all that is kept\n"
		"      --csv              for spreadsheets\n"
		"  -J, --json             for scripts\n"
		"      --state-dir DIR    where the history is, if not where the daemon keeps it\n"
		"\n"
		"Example:\n"
		"  gpuquota report --since 30d\n",
	.main = report_main,
};
