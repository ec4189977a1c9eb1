/* SPDX-License-Identifier: MIT */
/*
 * A row may take two microseconds, which Jansson and libsmartcols exceed many times over. So rows
 * are printed straight from their structs. The columns of a long table get their widths from a
 * sample of its rows, and a cell that is wider than all of those moves the rest of its line.
 */
#include "ctl/cli/report/job_rows.h"

#include <errno.h>
#include <time.h>

#include "core/types/jobid.h"
#include "core/types/result.h"
#include "core/util/units.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/table_text.h"
#include "ctl/cli/ended/row.h"
#include "ctl/cli/report/print.h"

#define SAMPLE_ROWS 10000

enum {
	HOST,
	JOB,
	IN_SLURM,
	USER,
	NAME,
	WAITED,
	START,
	END,
	RESULT,
	PEAK,
	GPUS,
	BOOKED,
	REFUSALS,
	COLUMNS
};

/* These only lay the table out. Each title is also the key of its column's widest cell. */
#define COLUMN(title, flags)                   \
	{                                      \
		title, title, cell_text, flags \
	}
static const struct column columns[COLUMNS + 1] = {
	[HOST] = COLUMN("HOST", SHRINK),
	[JOB] = COLUMN("JOB", RIGHT),
	[IN_SLURM] = COLUMN("IN SLURM", RIGHT),
	[USER] = COLUMN("USER", SHRINK),
	[NAME] = COLUMN("NAME", SHRINK),
	[WAITED] = COLUMN("WAITED", RIGHT),
	[START] = COLUMN("START", DROPPABLE),
	[END] = COLUMN("END", 0),
	[RESULT] = COLUMN("RESULT", 0),
	[PEAK] = COLUMN("PEAK", RIGHT),
	[GPUS] = COLUMN("GPUS", DROPPABLE),
	[BOOKED] = COLUMN("BOOKED", RIGHT | DROPPABLE),
	[REFUSALS] = COLUMN("REFUSALS", RIGHT | DROPPABLE),
};

struct printer {
	const json_t *head;
	struct ended_jobs *jobs;
	const char *host; /* of the row that is being visited, or NULL */
	size_t count;     /* of the rows that have been visited */
	size_t widest[COLUMNS];
	struct table_layout layout;
	struct gq_error error;
};

static int rows_visit(struct printer *printer, size_t most, ended_job_fn *visit)
{
	struct ended_job job;

	printer->count = 0;
	if (printer->jobs)
		return ended_jobs_visit(printer->jobs, most, visit, printer, &printer->error);
	field_for_each(row, printer->head, "jobs") {
		ended_job_from_row(&job, row);
		/* JSON gives a job that never started its end as a start. */
		if (job.start_ms == job.end_ms &&
		    (gq_result_parse(job.result) == GQ_RESULT_NOT_STARTED ||
		     gq_result_parse(job.result) == GQ_RESULT_CANCELLED))
			job.start_ms = 0;
		printer->host = field_text(row, "host");
		visit(&job, printer);
	}
	return 0;
}

/* Each function that fills @buf returns it, or else another text. */
static const char *number_text(char buf[CELL_SIZE], int64_t number, const char *unknown)
{
	char *at = buf + 20;

	if (number < 0)
		return unknown;
	*at = '\0';
	do
		*--at = (char)('0' + number % 10);
	while (number /= 10);
	return at;
}

static char *two_digits_add(char *at, int64_t number, char after)
{
	*at++ = (char)('0' + number / 10);
	*at++ = (char)('0' + number % 10);
	*at++ = after;
	return at;
}

/* Gives "01-15 18:00", as cell_time() does. */
static const char *local_time_text(char buf[CELL_SIZE], int64_t ms)
{
	time_t seconds = ms / 1000;
	struct tm parts;
	char *at = buf;

	if (!localtime_r(&seconds, &parts))
		return "?";
	at = two_digits_add(at, parts.tm_mon + 1, '-');
	at = two_digits_add(at, parts.tm_mday, ' ');
	at = two_digits_add(at, parts.tm_hour, ':');
	two_digits_add(at, parts.tm_min, '\0');
	return buf;
}

static const char *unit_text(char buf[CELL_SIZE], struct gq_unit_text text)
{
	return memcpy(buf, text.str, sizeof(text.str));
}

static const char *cell_of(char buf[CELL_SIZE], const struct printer *printer,
			   const struct ended_job *job, int column)
{
	struct gq_text text = gq_text_on(buf, CELL_SIZE);

	switch (column) {
	case HOST:
		return printer->host ?: "";
	case JOB:
		return job->id;
	case IN_SLURM:
		/* A Slurm job's id has its number already. */
		return gq_job_slurm(gq_job_id_parse(job->id)) ?
			       "" :
			       number_text(buf, job->slurm_job, "");
	case USER:
		return job->user;
	case NAME:
		return job->name;
	case WAITED:
		if (job->wait_seconds <= 0)
			return job->wait_seconds ? "" : "0 s";
		return unit_text(
			buf, gq_age_human(1000 * (int64_t)min_u64(job->wait_seconds, INT32_MAX)));
	case START:
		return job->start_ms ? local_time_text(buf, job->start_ms) : "";
	case END:
		return local_time_text(buf, job->end_ms);
	case RESULT:
		ended_job_result_add(&text, job);
		return buf;
	case PEAK:
		return unit_text(buf, gq_size_human(job->peak));
	case GPUS:
		gq_gpu_mask_print(job->gpus, true, &text);
		return buf;
	case BOOKED:
		return job->booked ? unit_text(buf, gq_size_human(job->booked)) : "";
	default:
		return number_text(buf, job->refusals, "");
	}
}

static void row_measure(const struct ended_job *job, void *arg)
{
	struct printer *printer = arg;
	char buf[CELL_SIZE];

	printer->count++;
	for (int i = 0; i < COLUMNS; i++)
		printer->widest[i] = max_u64(printer->widest[i],
					     table_text_width(cell_of(buf, printer, job, i)));
}

static void table_lay_out_widest(struct printer *printer)
{
	json_t *row = json_object();
	json_auto_t *rows = json_pack("[o]", row);

	for (int i = 0; i < COLUMNS; i++)
		json_object_set_new(row, columns[i].key,
				    json_sprintf("%*s", (int)printer->widest[i], ""));
	printer->layout = table_lay_out(columns, rows, table_screen_size().ws_col);
}

static void spaces_print(size_t count)
{
	while (count--)
		putchar_unlocked(' ');
}

/* Prints @job, or the titles if it is NULL. */
static void table_row_print(const struct ended_job *job, void *arg)
{
	const struct printer *printer = arg;
	size_t pending = 0; /* spaces, which the end of a line does without */

	for (int i = 0; i < COLUMNS; i++) {
		size_t room = printer->layout.widths[i], width;
		char buf[CELL_SIZE], cut[CELL_SIZE];
		const char *text;

		if (!room)
			continue;
		text = job ? cell_of(buf, printer, job, i) : columns[i].title;
		width = table_text_width(text);
		if (width > room && room < printer->widest[i]) {
			table_text_cut(cut, text, room);
			width = table_text_width(text = cut);
		}
		if (width) {
			spaces_print(pending +
				     (columns[i].flags & RIGHT ? sub_floor(room, width) : 0));
			table_text_print(text);
			pending = columns[i].flags & RIGHT ? 0 : sub_floor(room, width);
		} else {
			pending += room;
		}
		pending += strlen(TABLE_GAP);
	}
	putchar_unlocked('\n');
}

static int table_rows_print(struct printer *printer)
{
	int ret = rows_visit(printer, SAMPLE_ROWS, row_measure);

	if (ret)
		return ret;
	if (!printer->count) {
		report_print_empty(printer->head, "job");
		return 0;
	}
	table_lay_out_widest(printer);
	report_print_heading(printer->head, "Jobs");
	putchar('\n');
	table_row_print(NULL, printer);
	return rows_visit(printer, SIZE_MAX, table_row_print);
}

static void put(const char *text)
{
	fputs_unlocked(text, stdout);
}

static void number_put(const char *before, int64_t number, const char *unknown)
{
	char buf[CELL_SIZE];

	put(before);
	put(number_text(buf, number, unknown));
}

/* Prints what gq_date_utc() would, but asks it only when the day changes. */
static void utc_put(int64_t ms)
{
	static struct gq_date day = { .at = -1 };
	int64_t at = ms > 0 ? ms / 1000 : 0, second = at % 86400;
	char clock[] = "T00:00:00Z";

	if (day.at != at - second) {
		day = gq_date_utc(at - second);
		*strchrnul(day.text, 'T') = '\0';
	}
	two_digits_add(two_digits_add(clock + 1, second / 3600, ':'), second / 60 % 60, ':');
	two_digits_add(clock + strlen("T00:00:"), second % 60, 'Z');
	put(day.text);
	put(clock);
}

/* Scripts rely on a date as the start, so a job that never ran gets its end, and lasts no time. */
static void times_put(const char *before, const struct ended_job *job, const char *between)
{
	put(before);
	utc_put(job->start_ms ?: job->end_ms);
	put(between);
	utc_put(job->end_ms);
}

static void gpus_put(gq_gpu_mask gpus, const char *between)
{
	gq_for_each_gpu(gpu, gpus)
		number_put(gpu == gq_gpu_mask_first(gpus) ? "" : between, gpu, "");
}

static void csv_text_put(const char *text)
{
	put(",");
	csv_text_print(text);
}

/* Scripts count the columns of CSV, so a new one goes at the end. */
#define CSV_TITLES \
	"id,slurm_job,user,name,start,end,gpus,booked,peak,refusals,wait_seconds,result,exit_code"

static void csv_row_print(const struct ended_job *job, void *arg)
{
	const struct printer *printer = arg;
	const char *quote = gq_gpu_mask_count(job->gpus) > 1 ? "\"" : "";

	csv_text_print(job->id);
	number_put(",", job->slurm_job, "");
	csv_text_put(job->user);
	csv_text_put(job->name);
	times_put(",", job, ",");
	/* A list has spaces, because a spreadsheet reads 1-3 as a date and 1,3 as a fraction. */
	put(",");
	put(quote);
	gpus_put(job->gpus, " ");
	put(quote);
	number_put(",", job->booked, "");
	number_put(",", job->peak, "");
	number_put(",", job->refusals, "");
	number_put(",", job->wait_seconds, "");
	csv_text_put(job->result);
	number_put(",", job->exit_code, "");
	if (printer->host)
		csv_text_put(printer->host);
	put("\n");
}

/* Clean text has no control characters, so JSON needs only these two escaped. */
static void json_text_put(const char *before, const char *text, bool empty_is_null)
{
	put(before);
	if (!*text && empty_is_null) {
		put("null");
		return;
	}
	putchar_unlocked('"');
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar_unlocked('\\');
		putchar_unlocked(*text);
	}
	putchar_unlocked('"');
}

#define KEY(name) ",\n      \"" name "\": "

static void json_row_print(const struct ended_job *job, void *arg)
{
	struct printer *printer = arg;

	put(printer->count++ ? "," : "");
	json_text_put("\n    {\n      \"id\": ", job->id, false);
	number_put(KEY("slurm_job"), job->slurm_job, "null");
	json_text_put(KEY("user"), job->user, false);
	number_put(KEY("uid"), job->uid, "null");
	json_text_put(KEY("name"), job->name, false);
	times_put(KEY("start") "\"", job, "\"" KEY("end") "\"");
	put("\"" KEY("gpus") "[");
	gpus_put(job->gpus, ", ");
	number_put("]" KEY("booked"), job->booked, "null");
	number_put(KEY("peak"), job->peak, "null");
	number_put(KEY("refusals"), job->refusals, "null");
	number_put(KEY("wait_seconds"), job->wait_seconds, "null");
	json_text_put(KEY("result"), job->result, true);
	number_put(KEY("exit_code"), job->exit_code, "null");
	number_put(KEY("signal"), job->signal, "null");
	json_text_put(KEY("by"), job->by, true);
	put("\n    }");
}

/* After a failure the document is left open, so that no script can take it for whole. */
static int json_rows_print(struct printer *printer)
{
	AUTO_FREE char *head = json_dumps(printer->head, JSON_INDENT(2));
	int ret;

	if (!head)
		return gq_fail(&printer->error, -ENOMEM, "out of memory");
	printf("%.*s,\n  \"jobs\": [", (int)(strlen(head) - strlen("\n}")), head);
	ret = rows_visit(printer, SIZE_MAX, json_row_print);
	if (!ret)
		put(printer->count ? "\n  ]\n}\n" : "]\n}\n");
	return ret;
}

int job_rows_print(const json_t *head, struct ended_jobs *jobs, enum report_format format)
{
	static char buffer[64 * GQ_KIB];
	const json_t *first = json_array_get(json_object_get(head, "jobs"), 0);
	struct printer printer = { .head = head, .jobs = jobs };
	int ret;

	tzset();
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	if (format != FORMAT_JSON)
		report_print_warnings(head);
	if (format == FORMAT_JSON) {
		ret = json_rows_print(&printer);
	} else if (format == FORMAT_CSV) {
		puts(field_text(first, "host") ? CSV_TITLES ",host" : CSV_TITLES);
		ret = rows_visit(&printer, SIZE_MAX, csv_row_print);
	} else {
		ret = table_rows_print(&printer);
	}
	return ret ? print_error(EXIT_FAILURE, "%s", printer.error.text) : EXIT_SUCCESS;
}
