/* SPDX-License-Identifier: MIT */
/*
 * To add a column to "gpuquota top", add a line to tables[] below: its title, the key of its field
 * in the daemon's reply, a function from common/cells.h or from this file that shows the field, and
 * flags from common/table.h. A new field is added to the reply in ctl/daemon/api/status.c.
 */
#include "ctl/cli/top/columns.h"

#include <curses.h>
#include <string.h>

#include "core/util/units.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"

#define NARROW_SCREEN 76

/*
 * This cell has a fixed width. The graph gets the width that the table leaves, and the peak is read
 * from the graph, so a varying width would make each depend on the other.
 */
static void cell_graph_peak(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%9s", gq_size_human(field_number(row, key)).str);
}

/* Shows used and booked memory against the limit, as a bar and a percentage. */
static void cell_use_bar(struct gq_text *cell, const json_t *row, const char *key)
{
	if (!field_number(row, "max"))
		return;
	cell_add_bar(cell, field_number(row, key), field_number(row, "booked"),
		     field_number(row, "max"));
	gq_text_add(cell, " ");
	cell_use_percent(cell, row, key);
}

static void cell_time_with_seconds(struct gq_text *cell, const json_t *row, const char *key)
{
	struct gq_date date = date_for_people(field_text(row, key) ?: "");

	/* The year is left out. */
	gq_text_add(cell, "%s", strchr(date.text, '-') ? strchr(date.text, '-') + 1 : date.text);
}

/* Cuts a job's name or command, which could push its reason for waiting off the screen. */
static void cell_short_name(struct gq_text *cell, const json_t *row, const char *key)
{
	struct gq_text title = GQ_TEXT(256);

	cell_name_or_title(&title, row, key);
	table_text_add(cell, title.buf, COLS / 4);
}

/* Shows in a word why new work avoids a GPU, or nothing if the GPU is fine. */
static void cell_health(struct gq_text *cell, const json_t *row, const char *key)
{
	if (!field_is(row, key, "fine"))
		cell_text(cell, row, key);
}

static void cell_cause(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_text(cell, row, key);
	if (json_is_true(json_object_get(row, "waived")))
		gq_text_add(cell, " (only watched)");
}

static const struct column tables[PANE_COUNT][COLUMNS_MAX] = {
	/* clang-format off */
	[PANE_GPUS] = {
		{ "GPU", "index", cell_number, RIGHT },
		{ "NAME", "name", cell_model, DROPPABLE },
		{ "BUSY", "utilization", cell_percent, RIGHT },
		{ "CURRENT", "taken", cell_size, RIGHT },
		{ "BOOKED", "booked", cell_size_or_blank, RIGHT | DROP_LAST },
		{ "PEAK", "peak", cell_graph_peak, RIGHT },
		{ "CAPACITY", "capacity", cell_size, RIGHT },
		{ "FREE", "free", cell_size, RIGHT },
		{ "FOR YOU", "free_for_you", cell_size, RIGHT },
		{ "STATE", "health", cell_health, 0 },
	},
	[PANE_USERS] = {
		{ "USER", "name", cell_text, SHRINK },
		{ "CURRENT", "current", cell_size, RIGHT },
		{ "BOOKED", "booked", cell_size_or_blank, RIGHT | DROPPABLE },
		{ "LIMIT", "max", cell_limit, RIGHT },
		{ "USE", "current", cell_use_bar, 0 },
		{ "PEAK", "peak", cell_size, RIGHT | DROPPABLE },
		{ "GPUS", "gpus", cell_gpus, DROPPABLE },
		{ "REFUSED", "refusals", cell_refusals, RIGHT },
		{ "STATE", "flags", cell_state, 0 },
	},
	[PANE_PROCESSES] = {
		{ "PID", "pid", cell_number, RIGHT },
		{ "USER", "user", cell_text, SHRINK },
		{ "RUNS AS", "login", cell_login, SHRINK | DROP_LAST },
		{ "GPU", "gpu", cell_number, RIGHT },
		{ "JOB", "job", cell_job, RIGHT | DROPPABLE },
		{ "CONTAINER", "container", cell_container, 0 },
		{ "CURRENT", "current", cell_size, RIGHT },
		{ "PEAK", "peak", cell_size, RIGHT | DROPPABLE },
		{ "TIME", "run_ms", cell_elapsed, RIGHT | DROP_LAST },
		{ "IDLE", "idle_ms", cell_idle, RIGHT | DROP_LAST },
		{ "COMMAND", "command", cell_title, SHRINK | TITLE },
		{ "STATE", "flags", cell_state, 0 },
	},
	[PANE_QUEUE] = {
		{ "QUEUED", "id", cell_job, RIGHT },
		{ "USER", "user", cell_text, 0 },
		{ "NAME", "name", cell_short_name, 0 },
		{ "MEMORY", "mem_per_gpu", cell_requested_memory, RIGHT },
		{ "WAITED", "wait_ms", cell_duration, RIGHT },
		{ "WAITS FOR", "waiting_for", cell_text, 0 },
	},
	[PANE_REFUSALS] = {
		{ "REFUSED AT", "time", cell_time_with_seconds, 0 },
		{ "PID", "pid", cell_number, RIGHT },
		{ "USER", "user", cell_text, SHRINK },
		{ "GPU", "gpu", cell_number, RIGHT },
		{ "ASKED FOR", "requested", cell_size, RIGHT },
		{ "CAUSE", "cause", cell_cause, 0 },
	},
	/* clang-format on */
};

const struct column *columns_of(enum pane_id id)
{
	static const struct column narrow[] = {
		{ "GPU", "index", cell_number, RIGHT },
		{ "CURRENT", "taken", cell_size, RIGHT },
		{ "FOR YOU", "free_for_you", cell_size, RIGHT },
		{ "CAPACITY", "capacity", cell_size, RIGHT | DROPPABLE },
		{ "STATE", "health", cell_health, 0 },
		{ 0 },
	};

	return id == PANE_GPUS && COLS < NARROW_SCREEN ? narrow : tables[id];
}
