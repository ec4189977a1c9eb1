/* SPDX-License-Identifier: MIT */
/* Each table is one of the JSON's lists, and each column says how to show one field of a row. */
#include "ctl/cli/tables.h"

#include <errno.h>
#include <libsmartcols.h>
#include <string.h>

#include "core/size.h"
#include "ctl/cli/cli.h"

#define COLUMNS_MAX 8

struct column {
	const char *title;
	const char *key;
	void (*show)(struct gq_text *cell, const json_t *row, const char *key);
	int flags;
};

static void show_text(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%s", field_text(row, key) ?: "-");
}

static void show_number(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%" JSON_INTEGER_FORMAT, field_number(row, key));
}

static void show_size(struct gq_text *cell, const json_t *row, const char *key)
{
	uint64_t bytes = field_number(row, key);

	if (json_is_null(json_object_get(row, key)))
		bytes = GQ_UNLIMITED;
	gq_text_add(cell, "%s", gq_size_human(bytes).str);
}

static void show_percent(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_integer(json_object_get(row, key)))
		gq_text_add(cell, "%" JSON_INTEGER_FORMAT "%%", field_number(row, key));
}

static void show_state(struct gq_text *cell, const json_t *row, const char *key)
{
	json_t *word;
	size_t i;

	if (json_is_false(json_object_get(row, "tracked")))
		gq_text_add(cell, "untracked");
	json_array_foreach(json_object_get(row, key), i, word)
		gq_text_add(cell, "%s%s", cell->len ? "," : "", json_string_value(word) ?: "?");
}

/* The limits that the LIMIT column does not show, one on each line. */
static void show_limits(struct gq_text *cell, const json_t *row, const char *key)
{
	const char *previous = "";
	json_t *limit;
	size_t i;

	json_array_foreach(json_object_get(row, key), i, limit) {
		const char *name = field_text(limit, "key") ?: "?";
		double percent = json_number_value(json_object_get(limit, "percent"));

		if (!strcmp(name, "user_mem") || !strcmp(name, "group_mem"))
			continue;
		if (!strcmp(name, previous))
			gq_text_add(cell, " or ");
		else
			gq_text_add(cell, "%s%s ", cell->len ? "\n" : "", name);
		if (percent > 0)
			gq_text_add(cell, "%g%%", percent);
		else
			show_size(cell, limit, "max");
		previous = name;
	}
}

static const struct table {
	const char *key;
	struct column columns[COLUMNS_MAX];
} tables[] = {
	/* clang-format off */
	{ "gpus", {
		{ "GPU", "index", show_number, SCOLS_FL_RIGHT },
		{ "NAME", "name", show_text, SCOLS_FL_TRUNC },
		{ "CURRENT", "current", show_size, SCOLS_FL_RIGHT },
		{ "CAPACITY", "capacity", show_size, SCOLS_FL_RIGHT },
		{ "BUSY", "utilization", show_percent, SCOLS_FL_RIGHT },
	} },
	{ "users", {
		{ "USER", "name", show_text, 0 },
		{ "CURRENT", "current", show_size, SCOLS_FL_RIGHT },
		{ "PEAK", "peak", show_size, SCOLS_FL_RIGHT },
		{ "LIMIT", "max", show_size, SCOLS_FL_RIGHT },
		{ "REFUSALS", "refusals", show_number, SCOLS_FL_RIGHT },
		{ "OTHER LIMITS", "limits", show_limits, SCOLS_FL_WRAP },
	} },
	{ "groups", {
		{ "GROUP", "name", show_text, 0 },
		{ "CURRENT", "current", show_size, SCOLS_FL_RIGHT },
		{ "LIMIT", "max", show_size, SCOLS_FL_RIGHT },
		{ "REFUSALS", "refusals", show_number, SCOLS_FL_RIGHT },
		{ "OTHER LIMITS", "limits", show_limits, SCOLS_FL_WRAP },
	} },
	{ "jobs", {
		{ "JOB", "id", show_text, SCOLS_FL_RIGHT },
		{ "USER", "user", show_text, 0 },
		{ "CURRENT", "current", show_size, SCOLS_FL_RIGHT },
		{ "PEAK", "peak", show_size, SCOLS_FL_RIGHT },
		{ "LIMIT", "max", show_size, SCOLS_FL_RIGHT },
		{ "REFUSALS", "refusals", show_number, SCOLS_FL_RIGHT },
	} },
	{ "processes", {
		{ "PID", "pid", show_number, SCOLS_FL_RIGHT },
		{ "USER", "user", show_text, 0 },
		{ "GPU", "gpu", show_number, SCOLS_FL_RIGHT },
		{ "JOB", "job", show_text, SCOLS_FL_RIGHT },
		{ "CURRENT", "current", show_size, SCOLS_FL_RIGHT },
		{ "PEAK", "peak", show_size, SCOLS_FL_RIGHT },
		{ "COMMAND", "command", show_text, SCOLS_FL_TRUNC },
		{ "STATE", "flags", show_state, 0 },
	} },
	/* clang-format on */
};

static bool column_is_empty(const struct column *column, const json_t *rows)
{
	char buf[8];
	struct gq_text cell = gq_text_on(buf, sizeof(buf));
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row)
		column->show(&cell, row, column->key);
	return !cell.len;
}

static int column_add(struct libscols_table *out, const struct column *column)
{
	struct libscols_column *added =
		scols_table_new_column(out, column->title, 0, column->flags);

	if (!added)
		return -ENOMEM;
	if (!(column->flags & SCOLS_FL_WRAP))
		return 0;
	scols_column_set_wrapfunc(added, scols_wrapnl_chunksize, scols_wrapnl_nextchunk, NULL);
	return scols_column_set_safechars(added, "\n");
}

static int row_add(struct libscols_table *out, const struct column *const *columns,
		   const json_t *row)
{
	struct libscols_line *line = scols_table_new_line(out, NULL);
	int ret = line ? 0 : -ENOMEM;

	for (size_t i = 0; !ret && columns[i]; i++) {
		char buf[256];
		struct gq_text cell = gq_text_on(buf, sizeof(buf));

		columns[i]->show(&cell, row, columns[i]->key);
		ret = scols_line_set_data(line, i, buf);
	}
	return ret;
}

static int table_print(const struct table *table, const json_t *rows)
{
	const struct column *shown[COLUMNS_MAX + 1] = { 0 };
	struct libscols_table *out = scols_new_table();
	int ret = out ? scols_table_set_column_separator(out, "  ") : -ENOMEM;
	size_t count = 0;

	for (size_t i = 0; !ret && i < COLUMNS_MAX && table->columns[i].title; i++) {
		if (column_is_empty(&table->columns[i], rows))
			continue;
		shown[count++] = &table->columns[i];
		ret = column_add(out, &table->columns[i]);
	}
	for (size_t i = 0; !ret && i < json_array_size(rows); i++)
		ret = row_add(out, shown, json_array_get(rows, i));
	ret = ret ?: scols_print_table(out);
	scols_unref_table(out);
	return ret;
}

int tables_print(const json_t *status)
{
	json_t *warning;
	size_t i;
	int ret = 0;

	json_array_foreach(json_object_get(status, "warnings"), i, warning)
		printf("warning: %s\n", json_string_value(warning) ?: "");
	printf("policy: %s\n",
	       field_text(status, "policy") ?: "none; only 'run --mem' sets limits");

	for (i = 0; !ret && i < ARRAY_SIZE(tables); i++) {
		const json_t *rows = json_object_get(status, tables[i].key);

		if (!json_array_size(rows))
			continue;
		putchar('\n');
		ret = table_print(&tables[i], rows);
	}
	return ret;
}
