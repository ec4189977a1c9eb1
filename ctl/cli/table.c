/* SPDX-License-Identifier: MIT */
#include "ctl/cli/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/size.h"

void show_text(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%s", field_text(row, key) ?: "");
}

void show_number(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%" JSON_INTEGER_FORMAT, field_number(row, key));
}

void show_size(struct gq_text *cell, const json_t *row, const char *key)
{
	uint64_t bytes = field_number(row, key);

	if (json_is_null(json_object_get(row, key)))
		bytes = GQ_UNLIMITED;
	gq_text_add(cell, "%s", gq_size_human(bytes).str);
}

bool table_has_colour(void)
{
	return isatty(STDOUT_FILENO) && !gq_getenv("NO_COLOR") &&
	       strcmp(gq_getenv("TERM") ?: "dumb", "dumb") != 0;
}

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

static int row_add(struct libscols_table *out, const struct column *const *columns,
		   const json_t *row)
{
	struct libscols_line *line = scols_table_new_line(out, NULL);
	int ret = line ? scols_line_set_color(line, field_text(row, "colour")) : -ENOMEM;

	for (size_t i = 0; !ret && columns[i]; i++) {
		char buf[256];
		struct gq_text cell = gq_text_on(buf, sizeof(buf));

		columns[i]->show(&cell, row, columns[i]->key);
		ret = scols_line_set_data(line, i, buf);
	}
	return ret;
}

int table_print(const struct column *columns, const json_t *rows)
{
	const struct column *shown[COLUMNS_MAX + 1] = { 0 };
	struct libscols_table *out = scols_new_table();
	int ret = out ? scols_table_set_column_separator(out, "  ") : -ENOMEM;
	size_t count = 0;

	if (!ret && !isatty(STDOUT_FILENO))
		ret = scols_table_set_termforce(out, SCOLS_TERMFORCE_ALWAYS) ?:
			      scols_table_set_termwidth(out, 80);
	ret = ret ?: scols_table_enable_colors(out, table_has_colour());

	for (const struct column *column = columns; !ret && column->title; column++) {
		if (column_is_empty(column, rows))
			continue;
		shown[count++] = column;
		ret = scols_table_new_column(out, column->title, 0, column->flags) ? 0 : -ENOMEM;
	}
	for (size_t i = 0; !ret && i < json_array_size(rows); i++)
		ret = row_add(out, shown, json_array_get(rows, i));
	ret = ret ?: scols_print_table(out);
	scols_unref_table(out);
	return ret;
}
