/* SPDX-License-Identifier: MIT */
/* The columns of each pane of top. */
#include <curses.h>
#include <string.h>

#include "core/size.h"
#include "ctl/cli/top.h"

#define NARROW 70

static void show_percent(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_integer(json_object_get(row, key)))
		gq_text_add(cell, "%" JSON_INTEGER_FORMAT "%%", field_number(row, key));
}

/* Of one width, since the graph that it is read from gets the width that is left. */
static void show_graph_peak(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%9s", gq_size_human(field_number(row, key)).str);
}

static void show_against_limit(struct gq_text *cell, const json_t *row, const char *key)
{
	json_t *card = json_pack("{sI sI sI}", key, field_number(row, key), "booked",
				 field_number(row, "booked"), "capacity", field_number(row, "max"));

	if (field_number(row, "max")) {
		show_memory(cell, card, key);
		gq_text_add(cell, " ");
		show_use(cell, row, key);
	}
	json_decref(card);
}

static void show_clock(struct gq_text *cell, const json_t *row, const char *key)
{
	struct gq_date date = date_for_people(field_text(row, key) ?: "");

	/* Without the year. */
	gq_text_add(cell, "%s", strchr(date.text, '-') ? strchr(date.text, '-') + 1 : date.text);
}

/* A whole command line would push the reason for waiting off the screen. */
static void show_short_title(struct gq_text *cell, const json_t *row, const char *key)
{
	char buf[256];
	struct gq_text title = gq_text_on(buf, sizeof(buf));

	show_title(&title, row, key);
	table_text_add(cell, buf, COLS / 4);
}

static void show_cause(struct gq_text *cell, const json_t *row, const char *key)
{
	show_text(cell, row, key);
	if (json_is_true(json_object_get(row, "waived")))
		gq_text_add(cell, " (only watched)");
}

static const struct column tables[PANE_COUNT][COLUMNS_MAX] = {
	/* clang-format off */
	[PANE_GPUS] = {
		{ "GPU", "index", show_number, RIGHT },
		{ "NAME", "name", show_model, SPARE },
		{ "BUSY", "utilization", show_percent, RIGHT },
		{ "CURRENT", "current", show_size, RIGHT },
		{ "BOOKED", "booked", show_any, RIGHT },
		{ "PEAK", "peak", show_graph_peak, RIGHT },
		{ "CAPACITY", "capacity", show_size, RIGHT },
	},
	[PANE_USERS] = {
		{ "USER", "name", show_text, SHRINK },
		{ "CURRENT", "current", show_size, RIGHT },
		{ "BOOKED", "booked", show_any, RIGHT | SPARE },
		{ "LIMIT", "max", show_limit, RIGHT },
		{ "USE", "current", show_against_limit, 0 },
		{ "PEAK", "peak", show_size, RIGHT | SPARE },
		{ "GPUS", "gpus", show_gpus, SPARE },
		{ "REFUSED", "refusals", show_refusals, RIGHT },
		{ "STATE", "flags", show_state, 0 },
	},
	[PANE_PROCESSES] = {
		{ "PID", "pid", show_number, RIGHT },
		{ "USER", "user", show_text, SHRINK },
		{ "GPU", "gpu", show_number, RIGHT },
		{ "JOB", "job", show_job, RIGHT | SPARE },
		{ "CONTAINER", "container", show_container, 0 },
		{ "CURRENT", "current", show_size, RIGHT },
		{ "PEAK", "peak", show_size, RIGHT | SPARE },
		{ "COMMAND", "command", show_text, SHRINK },
		{ "STATE", "flags", show_state, 0 },
	},
	[PANE_QUEUE] = {
		{ "QUEUED", "id", show_job, RIGHT },
		{ "USER", "user", show_text, 0 },
		{ "NAME", "name", show_short_title, 0 },
		{ "MEMORY", "mem_per_gpu", show_wish, RIGHT },
		{ "WAITS FOR", "waiting_for", show_text, 0 },
	},
	[PANE_REFUSALS] = {
		{ "REFUSED AT", "time", show_clock, 0 },
		{ "PID", "pid", show_number, RIGHT },
		{ "USER", "user", show_text, SHRINK },
		{ "GPU", "gpu", show_number, RIGHT },
		{ "ASKED FOR", "requested", show_size, RIGHT },
		{ "CAUSE", "cause", show_cause, 0 },
	},
	/* clang-format on */
};

/* So that even a narrow terminal has graphs. */
const struct column *columns_of(enum pane_id id)
{
	static const struct column narrow[] = {
		{ "GPU", "index", show_number, RIGHT },
		{ "CURRENT", "current", show_size, RIGHT },
		{ "CAPACITY", "capacity", show_size, RIGHT },
		{ 0 },
	};

	return id == PANE_GPUS && COLS < NARROW ? narrow : tables[id];
}
