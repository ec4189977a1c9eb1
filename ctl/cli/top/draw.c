/* SPDX-License-Identifier: MIT */
#include "ctl/cli/top/draw.h"

#include <curses.h>
#include <string.h>

#include "core/util/units.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/kill/target.h"
#include "ctl/cli/top/columns.h"
#include "ctl/cli/top/rows.h"

#define LINE_SIZE 4096
#define GRAPH_HEIGHT_MAX 4
#define GRAPH_STEPS 8 /* levels that one line of a graph can show */

static bool coloured;

void draw_init_colours(void)
{
	coloured = table_has_colour() && has_colors() && start_color() == OK &&
		   use_default_colors() == OK;
	/* Each pair has the number of its foreground, and the terminal's own background. */
	for (short colour = COLOR_RED; coloured && colour <= COLOR_CYAN; colour++)
		init_pair(colour, colour, -1);
}

static attr_t colour_attribute(short colour)
{
	return coloured ? COLOR_PAIR(colour) : A_NORMAL;
}

/* All text is drawn through this function, so that none can wrap or send the terminal an escape. */
static void text_put(int y, int x, attr_t attributes, const char *text)
{
	struct gq_text safe = GQ_TEXT(LINE_SIZE);

	if (x < 0 || x >= COLS)
		return;
	table_text_add(&safe, text ?: "", COLS - x);
	attrset(attributes);
	mvaddstr(y, x, safe.buf);
	attrset(A_NORMAL);
}

/* Draws a line whose attributes reach to the right edge. */
static void line_put(int y, attr_t attributes, const char *text)
{
	mvhline(y, 0, ' ' | attributes, COLS);
	text_put(y, 0, attributes, text);
}

/* Returns the bytes in one @column of a graph that shows the GPU's newest @width values. */
static uint64_t graph_level(const json_t *gpu, int width, int column)
{
	const json_t *graph = json_object_get(gpu, "graph");

	return json_integer_value(json_array_get(graph, json_array_size(graph) - width + column));
}

static short level_colour(uint64_t percent)
{
	if (percent >= 90)
		return COLOR_RED;
	return percent >= 70 ? COLOR_YELLOW : COLOR_GREEN;
}

static void graph_draw(const json_t *gpu, int y, int width, int height)
{
	static const char *const symbols[2][GRAPH_STEPS + 1] = {
		{ " ", "_", ".", "-", ":", "=", "+", "*", "#" },
		{ " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
	};
	uint64_t capacity = field_number(gpu, "capacity") ?: 1;

	for (int column = 0; column < width; column++) {
		uint64_t level = min_u64(graph_level(gpu, width, column), capacity);
		/* The height is rounded up, so that even the smallest use shows. */
		uint64_t steps = (level * GRAPH_STEPS * height + capacity - 1) / capacity;
		attr_t colour = colour_attribute(level_colour(level * 100 / capacity));

		for (int up = 0; up < height; up++, steps = sub_floor(steps, GRAPH_STEPS))
			text_put(y + height - 1 - up, COLS - width + column, colour,
				 symbols[table_has_unicode()][min_u64(steps, GRAPH_STEPS)]);
	}
}

/*
 * Returns the width that the table leaves for the graphs. It also sets "peak" in the pane's own
 * copy of each GPU's row, for the column PEAK, to the highest value that is in view at that width.
 */
static int graphs_fit(const json_t *gpus, size_t room)
{
	struct table_layout layout = table_lay_out(columns_of(PANE_GPUS), gpus, room);
	char titles[TABLE_LINE_SIZE];
	int width = (int)sub_floor(COLS, strlen(table_line(&layout, NULL, titles)) + 2);

	rows_for_each(gpu, gpus) {
		uint64_t peak = field_number(gpu, "taken");

		for (int column = 0; column < width; column++)
			peak = max_u64(peak, graph_level(gpu, width, column));
		json_object_set_new(gpu, "peak", json_integer((json_int_t)peak));
	}
	return width;
}

static attr_t row_attributes(const struct top *top, const json_t *row)
{
	const char *key = field_text(row, "user") ? "user" : "name";
	attr_t weight = field_is(row, key, daemon_caller_name(top->status)) ? A_BOLD : A_NORMAL;

	if (row_has_flag(row, "over"))
		return weight | colour_attribute(COLOR_RED);
	if (row_has_flag(row, "idle") || row_has_flag(row, "stopped") ||
	    row_has_flag(row, "stray_context") || row_has_flag(row, "dead"))
		return weight | colour_attribute(COLOR_YELLOW);
	return weight;
}

/* Returns the width of @titles without the padding at its end. */
static size_t titles_width(const char *titles)
{
	size_t len = strlen(titles);

	while (len && titles[len - 1] == ' ')
		len--;
	return len;
}

/* Draws a pane's titles, the time that its graphs span, and which of its rows are @shown. */
static void titles_draw(const struct top *top, const struct pane *pane, int y, const char *titles,
			size_t shown, int graph_width)
{
	attr_t attributes = A_BOLD | A_UNDERLINE | colour_attribute(COLOR_CYAN);
	size_t count = json_array_size(pane->rows);
	int seconds = graph_width * top->step;
	char text[64];

	line_put(y, attributes, count ? titles : "no processes");
	gq_format(text, sizeof(text), "LAST %d %s", seconds < 300 ? seconds : seconds / 60,
		  seconds < 300 ? "s" : "min");
	if (graph_width >= (int)strlen(text))
		text_put(y, COLS - graph_width, attributes, text);
	gq_format(text, sizeof(text), " %zu-%zu of %zu", pane->first + 1, pane->first + shown,
		  count);
	if (!graph_width && titles_width(titles) + strlen(text) > (size_t)COLS)
		gq_format(text, sizeof(text), " +%zu", count - shown);
	if (shown && shown < count)
		text_put(y, COLS - (int)strlen(text), attributes, text);
}

static void pane_draw(struct top *top, enum pane_id id, int y)
{
	struct pane *pane = &top->panes[id];
	size_t count = json_array_size(pane->rows), shown = min_u64(count, pane->height - 1);
	size_t room = id == PANE_GPUS ? COLS * 3 / 4 : COLS;
	int graph_width = id == PANE_GPUS ? graphs_fit(pane->rows, room) : 0;
	int row_height = id == PANE_GPUS && shown ? (pane->height - 1) / (int)shown : 1;
	struct table_layout layout = table_lay_out(columns_of(id), pane->rows, room);
	char line[TABLE_LINE_SIZE];

	/* Scroll as little as keeps the cursor in view. */
	pane->first = min_u64(min_u64(pane->first, pane->cursor), count - shown);
	pane->first = max_u64(pane->first, sub_floor(pane->cursor + 1, shown));
	titles_draw(top, pane, y++, table_line(&layout, NULL, line), shown, graph_width);
	for (size_t i = pane->first; i < pane->first + shown; i++, y += row_height) {
		const json_t *row = json_array_get(pane->rows, i);
		bool selected = id == top->focus && i == pane->cursor;

		line_put(y + row_height - 1, row_attributes(top, row) | (selected ? A_REVERSE : 0),
			 table_line(&layout, row, line));
		graph_draw(row, y, graph_width, row_height);
	}
}

/* Gives @pane up to @rows more lines out of *@room. The first row also costs a line of titles. */
static void pane_grow(struct pane *pane, int rows, int *room)
{
	for (; rows && pane->height <= (int)json_array_size(pane->rows); rows--) {
		int cost = pane->height ? 1 : 2;

		if (cost > *room || !json_array_size(pane->rows))
			return;
		pane->height += cost;
		*room -= cost;
	}
}

/*
 * Shares @room lines among the panes, a few at a time to each in turn. Lines that are left over go
 * between the panes, and then make the graphs taller. Returns the gap between two panes.
 */
static int heights_assign(struct top *top, int room)
{
	struct pane *panes = top->panes;
	int gpus = (int)json_array_size(panes[PANE_GPUS].rows), gap;

	for (enum pane_id id = 0; id < PANE_COUNT; id++)
		panes[id].height = 0;
	if (!json_array_size(panes[PANE_PROCESSES].rows) && room > 0) {
		panes[PANE_PROCESSES].height = 1;
		room--;
	}
	for (int before = -1; room != before;) {
		before = room;
		pane_grow(&panes[top->focus], 2, &room);
		pane_grow(&panes[PANE_GPUS], 8, &room);
		for (enum pane_id id = PANE_USERS; id < PANE_COUNT; id++)
			pane_grow(&panes[id], 1, &room);
	}
	gap = room >= PANE_COUNT;
	if (gpus && panes[PANE_GPUS].height > gpus)
		panes[PANE_GPUS].height +=
			gpus * (int)min_u64((room - gap * PANE_COUNT) / gpus, GRAPH_HEIGHT_MAX - 1);
	return gap;
}

static void panes_draw(struct top *top)
{
	int gap = heights_assign(top, LINES - 2), y = 1;

	for (enum pane_id id = 0; id < PANE_COUNT; id++) {
		if (!top->panes[id].height)
			continue;
		pane_draw(top, id, y + gap);
		y += gap + top->panes[id].height;
	}
}

/* Draws the lines of @text from number @first on, folded at the edge. Returns how many it has. */
static size_t page_put(const char *text, size_t first)
{
	size_t count = 0;

	while (*text) {
		char raw[LINE_SIZE], buf[LINE_SIZE];
		struct gq_text line = gq_text_on(buf, sizeof(buf));
		size_t len = strcspn(text, "\n");
		const char *rest = buf;

		gq_format(raw, sizeof(raw), "%.*s", (int)len, text);
		table_text_add(&line, raw, SIZE_MAX);
		text += len + !!text[len];
		do {
			struct gq_text part = gq_text_on(raw, sizeof(raw));

			table_text_add(&part, rest, max_u64(COLS, 4));
			rest += part.len;
			if (count >= first && count - first < sub_floor(LINES, 2))
				text_put((int)(count - first) + 1, 0, A_NORMAL, raw);
			count++;
		} while (*rest && *raw);
	}
	return count;
}

static void page_draw(struct top *top)
{
	size_t count = page_put(top->page, SIZE_MAX);

	top->page_scroll = min_u64(top->page_scroll, sub_floor(count + 2, LINES));
	page_put(top->page, top->page_scroll);
}

static void head_draw(const struct top *top)
{
	size_t warnings = json_array_size(json_object_get(top->status, "warnings"));
	uint64_t current = 0, capacity = 0;
	struct gq_text text = GQ_TEXT(512);

	field_for_each(gpu, top->status, "gpus") {
		current += field_number(gpu, "taken");
		capacity += field_number(gpu, "capacity");
	}
	gq_text_add(&text, "gpuquota  %s of %s", gq_size_human(current).str,
		    gq_size_human(capacity).str);
	if (warnings)
		gq_text_add(&text, "  %zu warning%s (w)", warnings, warnings == 1 ? "" : "s");
	gq_text_add(&text, "  by %s%s", sort_orders[top->sort].name,
		    top->reverse ? ", reversed" : "");
	if (*top->user)
		gq_text_add(&text, "  only %s", top->user);
	if (top->gpu >= 0)
		gq_text_add(&text, "  only GPU %d", top->gpu);
	if (*top->filter)
		gq_text_add(&text, "  only '%s'", top->filter);
	field_for_each(gpu, top->status, "gpus")
		if (field_text(gpu, "closed"))
			gq_text_add(&text, "  GPU %d closed: %s", (int)field_number(gpu, "index"),
				    field_text(gpu, "closed"));
	if (*top->outage)
		line_put(0, A_REVERSE | A_BOLD | colour_attribute(COLOR_RED), top->outage);
	else
		line_put(0, A_BOLD, text.buf);
}

static void foot_draw(const struct top *top)
{
	static const char keys[] =
		"q quit  h help  e explain  k kill  s sort  / filter  u mine  g GPU  Tab list";
	short colour = top->mode == MODE_CONFIRM ? COLOR_RED : COLOR_CYAN;
	char buf[640];

	/* "[y/N]" comes first, because a narrow terminal cuts off the end of the question. */
	if (top->mode == MODE_CONFIRM)
		gq_format(buf, sizeof(buf), "[y/N] End %s, holding %s?", top->target->name,
			  gq_size_human(top->target->current).str);
	else if (top->mode == MODE_FILTER)
		gq_format(buf, sizeof(buf), "filter: %s_", top->filter);
	else if (top->mode == MODE_PAGE)
		gq_format(buf, sizeof(buf), "%s",
			  top->why.pid ? "asking..." :
					 "Up and Down scroll; any other key goes back");
	else
		gq_format(buf, sizeof(buf), "%s", *top->note ? top->note : keys);
	line_put(LINES - 1, A_REVERSE | colour_attribute(colour), buf);
}

void draw_screen(struct top *top)
{
	erase();
	head_draw(top);
	if (top->mode == MODE_PAGE)
		page_draw(top);
	else
		panes_draw(top);
	foot_draw(top);
	refresh();
}
