/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/print.h"

#include "core/protocol/messages.h"
#include "core/util/units.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"

#define LINE_WIDTH 80

/* A figure that is null was not recorded. One that a row does not have is left blank. */
static bool cell_is_known(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_null(json_object_get(row, key)))
		gq_text_add(cell, "-");
	return json_is_number(json_object_get(row, key));
}

static double field_real(const json_t *row, const char *key)
{
	return json_number_value(json_object_get(row, key));
}

static void cell_hours(struct gq_text *cell, const json_t *row, const char *key)
{
	if (cell_is_known(cell, row, key))
		gq_text_add(cell, "%.2f", field_real(row, key));
}

static void cell_gpu_hours(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_true(json_object_get(row, "partial")) &&
	    json_is_number(json_object_get(row, key)))
		gq_text_add(cell, ">");
	cell_hours(cell, row, key);
}

static void cell_fraction(struct gq_text *cell, const json_t *row, const char *key)
{
	if (cell_is_known(cell, row, key))
		gq_text_add(cell, "%.0f%%", 100 * field_real(row, key));
}

static void cell_known_size(struct gq_text *cell, const json_t *row, const char *key)
{
	if (cell_is_known(cell, row, key))
		cell_size(cell, row, key);
}

static void cell_count(struct gq_text *cell, const json_t *row, const char *key)
{
	if (cell_is_known(cell, row, key))
		cell_number(cell, row, key);
}

/* Waits are added up, so they are never rounded down to whole hours or days. */
static void cell_seconds(struct gq_text *cell, const json_t *row, const char *key)
{
	double seconds = field_real(row, key);

	if (!cell_is_known(cell, row, key))
		return;
	if (seconds < 120)
		gq_text_add(cell, "%.0f s", seconds);
	else if (seconds < 120 * 60)
		gq_text_add(cell, "%.0f min", seconds / 60);
	else
		gq_text_add(cell, "%.*f h", seconds < 100 * 3600, seconds / 3600);
}

/* Shows whose row this is. The row of totals has none of the fields that would say so. */
static void cell_subject(struct gq_text *cell, const json_t *row, const char *key)
{
	const json_t *value = json_object_get(row, key);

	if (!value)
		gq_text_add(cell, "total");
	else if (json_is_integer(value))
		cell_number(cell, row, key);
	else if (!json_is_null(value))
		cell_text(cell, row, key);
	else if (strcmp(key, "gpu") != 0)
		gq_text_add(cell, "(no group)");
	else
		gq_text_add(cell, "%s", field_text(row, "uuid") ? "MIG" : "unknown");
}

static void cell_members(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_object_get(row, key))
		gq_text_add(cell, "%zu", json_array_size(json_object_get(row, key)));
}

/* Shows runs. Older rows have only the number of calls, of which one run can make thousands. */
static void cell_would_refuse(struct gq_text *cell, const json_t *row, const char *key)
{
	bool runs = json_is_integer(json_object_get(row, key));
	json_int_t count = field_number(row, runs ? key : "would_refuse");

	gq_text_add(cell, "%" JSON_INTEGER_FORMAT, count);
	if (count)
		gq_text_add(cell, " %s%s", runs ? "run" : "call", count == 1 ? "" : "s");
}

/* clang-format off */
#define GIB_HOURS_COLUMN { "GIB-HOURS", "gib_hours", cell_hours, RIGHT }
#define GPU_HOURS_COLUMN { "GPU-HOURS", "gpu_hours", cell_gpu_hours, RIGHT }
#define PEAK_COLUMN { "PEAK", "peak", cell_known_size, RIGHT }
#define IDLE_COLUMN { "IDLE", "idle_share", cell_fraction, RIGHT }
#define FULL_COLUMN { "FULL", "memory_share", cell_fraction, RIGHT }
#define BUSY_COLUMN { "BUSY", "utilization", cell_fraction, RIGHT }

/* The second table of a list says what went unused, and who waited. */
#define UNUSED_COLUMNS(title, key) \
	HOST_COLUMN, \
	{ title, key, cell_subject, SHRINK }, \
	{ "IDLE GIB-H", "idle_gib_hours", cell_hours, RIGHT }, \
	{ "IDLE GPU-H", "idle_gpu_hours", cell_gpu_hours, RIGHT | DROP_LAST }, \
	{ "BOOKED UNUSED", "booked_gib_hours", cell_hours, RIGHT }
#define WASTE_COLUMNS(title, key) (const struct column[]){ \
	UNUSED_COLUMNS(title, key), \
	{ "JOBS", "jobs", cell_count, RIGHT }, \
	{ "WAITED", "waited_jobs", cell_count, RIGHT }, \
	{ "WAITS", "wait_seconds", cell_seconds, RIGHT }, \
	{ "LONGEST", "longest_wait_seconds", cell_seconds, RIGHT | DROPPABLE }, \
	{ 0 } }

/* Scripts count the columns of CSV, so a new one goes at the end. */
#define USE_KEYS \
	"gib_hours", "peak", "idle_share", "refusals", "would_refuse", "booked_gib_hours", \
	"idle_gib_hours", "gpu_hours", "idle_gpu_hours", "jobs", "waited_jobs", "wait_seconds", \
	"longest_wait_seconds"
#define CAPACITY_KEYS \
	"capacity", "capacity_gib_hours", "capacity_gpu_hours", "memory_share", "utilization"
/* clang-format on */

static const struct column user_columns[] = {
	HOST_COLUMN,
	{ "USER", "name", cell_subject, SHRINK },
	GIB_HOURS_COLUMN,
	PEAK_COLUMN,
	IDLE_COLUMN,
	{ "REFUSALS", "refusals", cell_count, RIGHT },
	{ "WOULD REFUSE", "would_refuse_runs", cell_would_refuse, RIGHT },
	GPU_HOURS_COLUMN,
	{ 0 },
};

static const struct column group_columns[] = {
	HOST_COLUMN,
	{ "GROUP", "name", cell_subject, SHRINK },
	{ "USERS", "members", cell_members, RIGHT },
	GIB_HOURS_COLUMN,
	GPU_HOURS_COLUMN,
	IDLE_COLUMN,
	{ "REFUSALS", "refusals", cell_count, RIGHT | DROPPABLE },
	{ "WOULD REFUSE", "would_refuse_runs", cell_would_refuse, RIGHT | DROPPABLE },
	{ 0 },
};

static const struct column limit_columns[] = {
	HOST_COLUMN,
	{ "GROUP", "name", cell_subject, SHRINK },
	{ "RUNS", "runs", cell_count, RIGHT },
	{ "TYPICAL", "typical", cell_known_size, RIGHT },
	{ "95%", "p95", cell_known_size, RIGHT },
	PEAK_COLUMN,
	{ 0 },
};

static const struct column gpu_columns[] = {
	HOST_COLUMN,
	{ "GPU", "gpu", cell_subject, 0 },
	{ "MODEL", "model", cell_model, SHRINK | DROP_LAST },
	{ "SIZE", "capacity", cell_known_size, RIGHT },
	GIB_HOURS_COLUMN,
	GPU_HOURS_COLUMN,
	PEAK_COLUMN,
	FULL_COLUMN,
	BUSY_COLUMN,
	IDLE_COLUMN,
	{ 0 },
};

static const struct column day_columns[] = {
	HOST_COLUMN,
	{ "DAY", "day", cell_subject, 0 },
	GIB_HOURS_COLUMN,
	GPU_HOURS_COLUMN,
	PEAK_COLUMN,
	FULL_COLUMN,
	BUSY_COLUMN,
	IDLE_COLUMN,
	{ 0 },
};

static const struct list_form {
	const char *name;
	const struct column *columns, *waste_columns;
	const char *const *csv_keys;
} forms[] = {
	{ "users", user_columns, WASTE_COLUMNS("USER", "name"),
	  (const char *const[]){ "name", USE_KEYS, "partial", "would_refuse_runs", NULL } },
	{ "groups", group_columns, WASTE_COLUMNS("GROUP", "name"),
	  (const char *const[]){ "name", USE_KEYS, "partial", "members", "would_refuse_runs",
				 "runs", "typical", "p95", "fitted_runs", "suggestion", NULL } },
	{ "gpus", gpu_columns, (const struct column[]){ UNUSED_COLUMNS("GPU", "gpu"), { 0 } },
	  (const char *const[]){ "gpu", "uuid", "model", "gib_hours", "peak", "idle_share",
				 "booked_gib_hours", "idle_gib_hours", "gpu_hours",
				 "idle_gpu_hours", CAPACITY_KEYS, NULL } },
	{ "days", day_columns, WASTE_COLUMNS("DAY", "day"),
	  (const char *const[]){ "day", USE_KEYS, "partial", "hours", CAPACITY_KEYS,
				 "would_refuse_runs", NULL } },
};

void report_print_warnings(const json_t *report)
{
	field_for_each(warning, report, "warnings")
		print_error(0, GQ_MESSAGE_WARNING "%s", json_string_value(warning) ?: "");
}

/* Prints the clean @text in lines that are broken between words. */
static void paragraph_print(const char *text)
{
	while (strlen(text) > LINE_WIDTH) {
		const char *space = memrchr(text, ' ', LINE_WIDTH + 1);

		if (!space)
			break;
		printf("%.*s\n", (int)(space - text), text);
		text = space + 1;
	}
	puts(text);
}

void report_print_heading(const json_t *report, const char *what)
{
	const char *user = field_text(report, "user");
	struct gq_error line;

	gq_format_clean(line.text, sizeof(line.text), "%s%s%s on %s, %s", what, user ? " for " : "",
			user ?: "", field_text(report, "host") ?: "?",
			field_text(report, "period") ?: "?");
	paragraph_print(line.text);
}

/* Scripts look for the first words, which were all that 0.1.0 printed. */
void report_print_empty(const json_t *report, const char *what)
{
	char words[32];

	gq_format(words, sizeof(words), "no %s is recorded", what);
	if (field_text(report, "since") || field_text(report, "until") ||
	    field_text(report, "user"))
		report_print_heading(report, words);
	else
		puts(words);
}

static bool has_waste(const json_t *row)
{
	return field_real(row, "idle_gib_hours") > 0 || field_real(row, "booked_gib_hours") > 0 ||
	       field_number(row, "jobs");
}

/* Prints @rows, to which it adds the totals. A report of several hosts has a list of those. */
static int rows_print(const struct column *columns, json_t *rows, const json_t *report)
{
	json_t *totals = json_object_get(report, "totals");

	if (json_is_array(totals))
		json_array_extend(rows, totals);
	else
		json_array_append(rows, totals);
	putchar('\n');
	return table_print(columns, rows);
}

static int list_print(const struct list_form *form, const json_t *report)
{
	json_auto_t *rows = json_copy(json_object_get(report, form->name));
	json_auto_t *wasteful = json_array();
	int ret;

	rows_for_each(row, rows)
		if (has_waste(row))
			json_array_append(wasteful, row);
	ret = rows_print(form->columns, rows, report);
	if (ret || !json_array_size(wasteful))
		return ret;
	return rows_print(form->waste_columns, wasteful, report);
}

/* Says so if fewer runs than 95% fit under the line of @group, and returns whether it has. */
static bool shortfall_print(const json_t *group)
{
	const char *host = field_text(group, "host"), *key = field_text(group, "failed_by");
	double runs = field_real(group, "runs"), fitted = field_real(group, "fitted_runs");
	struct gq_error line;

	if (!field_text(group, "suggestion") || fitted * 100 >= runs * 95)
		return false;
	gq_format_clean(
		line.text, sizeof(line.text),
		"Under the line for %s%s%s, %.0f of %.0f run%s would still have failed%s%s. "
		"Try it with --dry-run --since to see whose.",
		field_text(group, "name") ?: "default", host ? " on " : "", host ?: "",
		runs - fitted, runs, runs == 1 ? "" : "s", key ? ", mostly by " : "", key ?: "");
	putchar('\n');
	paragraph_print(line.text);
	return true;
}

/* The commands have nothing else on their lines, so that they can be pasted. */
static void suggestions_print(const json_t *groups)
{
	const char *last_host = NULL;
	bool some_short = false;

	rows_for_each(row, groups)
		some_short |= shortfall_print(row);
	rows_for_each(row, groups) {
		const char *host = field_text(row, "host") ?: "";
		char line[2048];

		if (!field_text(row, "suggestion"))
			continue;
		gq_text_copy(line, host, GQ_NAME_SIZE);
		if (!last_host || strcmp(host, last_host) != 0)
			printf("\n%s95%% of each group's runs%s%s would have fitted under:\n",
			       some_short ? "Apart from that, " : "", *host ? " on " : "", line);
		last_host = host;
		gq_text_copy(line, field_text(row, "suggestion"), sizeof(line));
		puts(line);
	}
}

static int limits_print(const json_t *groups)
{
	json_auto_t *rows = json_array();

	rows_for_each(row, groups)
		if (field_number(row, "runs"))
			json_array_append(rows, row);
	if (!json_array_size(rows))
		return 0;
	puts("\nMemory that a member used at one time, on all GPUs together:");
	if (table_print(limit_columns, rows))
		return print_error(EXIT_FAILURE, "cannot print the table");
	suggestions_print(rows);
	return 0;
}

int report_print(const json_t *report)
{
	size_t rows = 0;

	report_print_warnings(report);
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
		rows += json_array_size(json_object_get(report, forms[i].name));
	if (rows)
		report_print_heading(report, "GPU use");
	else
		report_print_empty(report, "use");
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
		if (json_array_size(json_object_get(report, forms[i].name)) &&
		    list_print(&forms[i], report))
			return print_error(EXIT_FAILURE, "cannot print the table");
	field_for_each(note, report, "notes") {
		struct gq_error line;

		gq_text_copy(line.text, json_string_value(note) ?: "", sizeof(line.text));
		printf("%s", note_at ? "" : "\n");
		paragraph_print(line.text);
	}
	return limits_print(json_object_get(report, "groups"));
}

/* A spreadsheet runs text that looks like a formula even in quotes, but not after an apostrophe. */
void csv_text_print(const char *text)
{
	char first = text[strspn(text, " ")];
	bool formula = first && strchr("=+-@", first);

	if (!formula && !strpbrk(text, "\",; ")) {
		fputs(text, stdout);
		return;
	}
	fputs(formula ? "\"'" : "\"", stdout);
	for (; *text; text++) {
		if (*text == '"')
			putchar_unlocked('"');
		putchar_unlocked(*text);
	}
	putchar('"');
}

/* Numbers are printed as in JSON, so they have a decimal point whatever the locale. */
static void csv_field_print(const json_t *row, const char *key)
{
	const json_t *value = json_object_get(row, key);
	struct gq_text list = GQ_TEXT(16384);

	field_for_each(word, row, key)
		gq_text_add(&list, "%s%s", list.len ? " " : "", json_string_value(word) ?: "");
	if (json_is_number(value) || json_is_boolean(value))
		json_dumpf(value, stdout, JSON_ENCODE_ANY);
	else
		csv_text_print(json_string_value(value) ?: list.buf);
}

/* Prints @row, or the titles if it is NULL. */
static void csv_line_print(const char *const *keys, bool hosts, const json_t *row)
{
	for (const char *const *key = keys; *key || hosts; key++) {
		printf("%s", key == keys ? "" : ",");
		if (row)
			csv_field_print(row, *key ?: "host");
		else
			printf("%s", *key ?: "host");
		if (!*key)
			break;
	}
	putchar('\n');
}

void report_print_csv(const json_t *report)
{
	const struct list_form *form = forms;
	const json_t *rows;
	bool hosts;

	while (!(rows = json_object_get(report, form->name)) &&
	       form < &forms[ARRAY_SIZE(forms) - 1])
		form++;
	hosts = field_text(json_array_get(rows, 0), "host");
	report_print_warnings(report);
	field_for_each(note, report, "notes")
		print_error(0, "%s", json_string_value(note) ?: "");
	csv_line_print(form->csv_keys, hosts, NULL);
	rows_for_each(row, rows)
		csv_line_print(form->csv_keys, hosts, row);
}
