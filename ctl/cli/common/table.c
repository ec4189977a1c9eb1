/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/table.h"

#include <errno.h>
#include <langinfo.h>
#include <libsmartcols.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "core/os/title.h"
#include "core/site/site.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/table_text.h"

#define SHRUNK_WIDTH_MIN 9
#define TITLE_LEAD 12  /* how much wider than other shrunk columns a TITLE column stays */
#define ESCAPE_WIDTH 4 /* of "\xNN" */

bool table_has_colour(void)
{
	return isatty(STDOUT_FILENO) && !gq_getenv("NO_COLOR") &&
	       strcmp(gq_getenv("TERM") ?: "dumb", "dumb") != 0;
}

bool table_has_unicode(void)
{
	return !strcmp(nl_langinfo(CODESET), "UTF-8");
}

struct winsize table_screen_size(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || !size.ws_col || !size.ws_row)
		size = (struct winsize){ .ws_row = USHRT_MAX, .ws_col = 80 };
	return size;
}

/* Returns how many bytes at the start of @text are printable ASCII, which needs no locale. */
static size_t ascii_length(const char *text)
{
	size_t len = 0;

	while (text[len] >= ' ' && text[len] <= '~')
		len++;
	return len;
}

/*
 * Moves *@text past one character and returns its width on the screen. A byte that the locale
 * cannot print is shown as "\xNN", and has the width of that.
 */
static size_t character_take(const char **text)
{
	wchar_t character;
	int len, width;

	if (**text >= ' ' && **text <= '~') {
		++*text;
		return 1;
	}
	len = mbtowc(&character, *text, MB_CUR_MAX);
	width = len > 0 ? wcwidth(character) : -1;
	*text += width < 0 ? 1 : len;
	return width < 0 ? ESCAPE_WIDTH : width;
}

size_t table_text_width(const char *text)
{
	size_t width = ascii_length(text);

	for (text += width; *text;)
		width += character_take(&text);
	return width;
}

static const char *ellipsis(void)
{
	return table_has_unicode() ? "…" : "~";
}

/* Replaces the middle of @whole, because long names tend to differ at one end or the other. */
void table_text_cut(char cell[CELL_SIZE], const char *whole, size_t width)
{
	const char *head = whole, *tail = whole;

	for (size_t used = character_take(&tail); used <= width / 2; used += character_take(&tail))
		head = tail;
	tail = head;
	for (size_t rest = table_text_width(tail); rest > (width - 1) / 2;)
		rest -= character_take(&tail);
	gq_format(cell, CELL_SIZE, "%.*s%s%s", (int)(head - whole), whole, ellipsis(), tail);
}

/*
 * Leaves out words or folders from the beginning of @title, because its end has the script or the
 * notebook. A notebook keeps its first word for as long as its own folder fits beside that.
 */
static void title_cut(char cell[CELL_SIZE], const char *title, size_t width)
{
	bool notebook = gq_title_is_notebook(title);
	const char *separator = notebook ? "/" : " ", *last = title, *at;

	for (at = title; notebook && (at = strchr(at + 1, '/')) && strchr(at + 1, '/');) {
		gq_format(cell, CELL_SIZE, GQ_TITLE_NOTEBOOK " %s%s", ellipsis(), at);
		if (table_text_width(cell) <= width)
			return;
	}
	for (at = title; (at = strpbrk(at + 1, separator)); last = at + 1) {
		gq_format(cell, CELL_SIZE, "%s%s", ellipsis(), notebook ? at : at + 1);
		if (table_text_width(cell) <= width)
			return;
	}
	if (table_text_width(last) <= width)
		gq_format(cell, CELL_SIZE, "%s", last);
	else
		table_text_cut(cell, last, width);
}

/* Formats one cell, no wider than @width. */
static void cell_fill(char cell[CELL_SIZE], const struct column *column, const json_t *row,
		      size_t width)
{
	char whole[CELL_SIZE];
	struct gq_text text = gq_text_on(whole, sizeof(whole) - 4);

	column->show(&text, row, column->key);
	if (table_text_width(whole) <= width)
		memcpy(cell, whole, CELL_SIZE);
	else if (column->flags & TITLE && field_is(row, "title", whole))
		title_cut(cell, whole, width);
	else
		table_text_cut(cell, whole, width);
}

static void layout_measure(struct table_layout *layout, const json_t *rows)
{
	while (layout->count < COLUMNS_MAX && layout->columns[layout->count].title) {
		const struct column *column = &layout->columns[layout->count];
		size_t width = 0;
		char cell[CELL_SIZE];

		rows_for_each(row, rows) {
			cell_fill(cell, column, row, SIZE_MAX);
			width = max_u64(width, table_text_width(cell));
		}
		layout->widths[layout->count++] = width ? max_u64(width, strlen(column->title)) : 0;
	}
}

static bool layout_fits(const struct table_layout *layout, size_t room)
{
	size_t total = 0;

	for (size_t i = 0; i < layout->count; i++)
		total += layout->widths[i] ? layout->widths[i] + strlen(TABLE_GAP) : 0;
	return total <= room + strlen(TABLE_GAP);
}

/*
 * Drops the last DROPPABLE column, or else narrows the widest SHRINK column by one. Returns whether
 * it changed anything.
 */
static bool layout_tighten(struct table_layout *layout)
{
	size_t most = 0, *spare = NULL, *widest = NULL;

	for (size_t i = 0; i < layout->count; i++) {
		size_t *width = &layout->widths[i];
		size_t weight = *width + (layout->columns[i].flags & TITLE ? 0 : TITLE_LEAD);

		if (*width && layout->columns[i].flags & DROPPABLE)
			spare = width;
		if (layout->columns[i].flags & SHRINK && *width > SHRUNK_WIDTH_MIN &&
		    weight > most) {
			most = weight;
			widest = width;
		}
	}
	if (!spare && !widest)
		return false;
	if (spare)
		*spare = 0;
	else
		--*widest;
	return true;
}

struct table_layout table_lay_out(const struct column *columns, const json_t *rows, size_t room)
{
	struct table_layout measured = { .columns = columns }, layout;
	size_t next = 0;

	layout_measure(&measured, rows);
	for (;;) {
		layout = measured;
		while (!layout_fits(&layout, room) && layout_tighten(&layout))
			continue;
		while (next < layout.count && !(columns[next].flags & DROP_LAST))
			next++;
		if (layout_fits(&layout, room) || next == layout.count)
			return layout;
		measured.widths[next++] = 0;
	}
}

static int row_add(struct libscols_table *out, const struct table_layout *layout, const json_t *row,
		   const char *colour)
{
	struct libscols_line *line = scols_table_new_line(out, NULL);
	int ret = line ? scols_line_set_color(line, colour) : -ENOMEM;

	for (size_t i = 0, at = 0; !ret && i < layout->count; i++) {
		char cell[CELL_SIZE];

		if (!layout->widths[i])
			continue;
		cell_fill(cell, &layout->columns[i], row, layout->widths[i]);
		ret = scols_line_set_data(line, at++, cell);
	}
	return ret;
}

static int columns_add(struct libscols_table *out, const struct table_layout *layout)
{
	/* We have cut the cells already. The library would cut any column, and without a mark. */
	if (scols_table_set_termforce(out, SCOLS_TERMFORCE_NEVER) ||
	    scols_table_set_column_separator(out, TABLE_GAP) ||
	    scols_table_enable_colors(out, table_has_colour()))
		return -ENOMEM;
	for (size_t i = 0; i < layout->count; i++) {
		const struct column *column = &layout->columns[i];
		int flags = column->flags & RIGHT ? SCOLS_FL_RIGHT : 0;

		if (layout->widths[i] && !scols_table_new_column(out, column->title, 0, flags))
			return -ENOMEM;
	}
	return 0;
}

int table_print_coloured(const struct column *columns, const json_t *rows,
			 const char *(*colour_of)(const json_t *row, const void *arg),
			 const void *arg)
{
	struct table_layout layout = table_lay_out(columns, rows, table_screen_size().ws_col);
	struct libscols_table *out = scols_new_table();
	int ret = out ? columns_add(out, &layout) : -ENOMEM;

	for (size_t i = 0; !ret && i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i);

		ret = row_add(out, &layout, row, colour_of ? colour_of(row, arg) : NULL);
	}
	if (!ret)
		ret = scols_print_table(out);
	scols_unref_table(out);
	return ret;
}

size_t table_text_add(struct gq_text *out, const char *text, size_t room)
{
	size_t used = 0;

	while (*text) {
		const char *character = text;
		size_t width = character_take(&text);

		if (used + width > room)
			break;
		used += width;
		if (width == ESCAPE_WIDTH)
			gq_text_add(out, "\\x%02x", (unsigned char)*character);
		else
			gq_text_add(out, "%.*s", (int)(text - character), character);
	}
	return used;
}

void table_text_print(const char *text)
{
	text += fwrite_unlocked(text, 1, ascii_length(text), stdout);
	while (*text) {
		const char *character = text;

		if (character_take(&text) == ESCAPE_WIDTH)
			printf("\\x%02x", (unsigned char)*character);
		else
			while (character < text)
				putchar_unlocked(*character++);
	}
}

char *table_line(const struct table_layout *layout, const json_t *row, char buf[TABLE_LINE_SIZE])
{
	struct gq_text line = gq_text_on(buf, TABLE_LINE_SIZE);

	for (size_t i = 0; i < layout->count; i++) {
		const struct column *column = &layout->columns[i];
		char cell[CELL_SIZE];
		int slack;

		if (!layout->widths[i])
			continue;
		if (row)
			cell_fill(cell, column, row, layout->widths[i]);
		else
			gq_format(cell, sizeof(cell), "%s", column->title);
		slack = (int)sub_floor(layout->widths[i], table_text_width(cell));
		gq_text_add(&line, "%s%*s", line.len ? TABLE_GAP : "",
			    column->flags & RIGHT ? slack : 0, "");
		table_text_add(&line, cell, SIZE_MAX);
		gq_text_add(&line, "%*s", column->flags & RIGHT ? 0 : slack, "");
	}
	return buf;
}
