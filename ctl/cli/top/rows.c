/* SPDX-License-Identifier: MIT */
#include "ctl/cli/top/rows.h"

#include <string.h>

#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"

const struct sort_order sort_orders[SORT_ORDERS] = {
	{ "memory", "current", true }, { "peak", "peak", true }, { "pid", "pid", false },
	{ "user", "user", false },     { "gpu", "gpu", false },  { "command", "command", false },
};

/* The list in the daemon's reply that fills each pane. */
static const char *const lists[PANE_COUNT] = { "gpus", "users", "processes", "jobs", "failures" };

static bool text_matches(const json_t *row, const char *wanted)
{
	static const char *const keys[] = { "user", "name", "command", "title", "login", "cause" };
	struct gq_text text = GQ_TEXT(1024);

	cell_state(&text, row, "flags");
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		gq_text_add(&text, "\n%s", field_text(row, keys[i]) ?: "");
	if (field_number(row, "pid"))
		gq_text_add(&text, "\n%" JSON_INTEGER_FORMAT, field_number(row, "pid"));
	return strcasestr(text.buf, wanted);
}

/* The text filter does not narrow the GPUs and the users, which are the context for the rest. */
static bool row_is_shown(const struct top *top, enum pane_id id, const json_t *row)
{
	const char *user = field_text(row, id == PANE_USERS ? "name" : "user") ?: "";

	if (id == PANE_GPUS)
		return top->gpu < 0 || field_number(row, "index") == top->gpu;
	if ((*top->user && strcmp(user, top->user) != 0) ||
	    (id == PANE_QUEUE && !field_text(row, "waiting_for")))
		return false;
	if (id == PANE_USERS)
		return top->gpu < 0 || field_mask(row, "gpus") & gq_gpu_bit(top->gpu);
	if (id != PANE_QUEUE && top->gpu >= 0 && field_number(row, "gpu") != top->gpu)
		return false;
	return text_matches(row, top->filter);
}

/* Commands are sorted as they are shown. */
static const char *sort_text(const json_t *row, const char *key)
{
	return (strcmp(key, "command") ? NULL : field_text(row, "title")) ?: field_text(row, key);
}

static int field_compare(const json_t *a, const json_t *b, const char *key)
{
	if (field_text(a, key) && field_text(b, key))
		return strcasecmp(sort_text(a, key), sort_text(b, key));
	return (field_number(a, key) > field_number(b, key)) -
	       (field_number(a, key) < field_number(b, key));
}

/* Ties are always broken the same way, so that rows do not swap places at each refresh. */
static int row_compare(const void *left, const void *right, void *arg)
{
	static const char *const tie_breakers[] = { "pid", "gpu", "uid" };
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
	const struct sort_order *order = arg;
	int result = order->descending ? field_compare(b, a, order->key) :
					 field_compare(a, b, order->key);

	for (size_t i = 0; !result && i < ARRAY_SIZE(tie_breakers); i++)
		result = field_compare(a, b, tie_breakers[i]);
	return result;
}

/* Whether two rows, which may come from different replies, describe the same thing. */
static bool rows_are_same(const json_t *a, const json_t *b)
{
	static const char *const keys[] = { "index", "uid", "pid", "start_ticks",
					    "gpu",   "id",  "time" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (field_compare(a, b, keys[i]))
			return false;
	return true;
}

/* Puts the cursor back on the selected row, or as near to its old place as there are rows. */
static void cursor_place(struct pane *pane)
{
	json_t *row;
	size_t i;

	pane->cursor = min_u64(pane->cursor, sub_floor(json_array_size(pane->rows), 1));
	if (!pane->selected ||
	    rows_are_same(json_array_get(pane->rows, pane->cursor), pane->selected))
		return;
	json_array_foreach(pane->rows, i, row)
		if (rows_are_same(row, pane->selected))
			pane->cursor = i;
}

void rows_move_cursor(struct pane *pane, long by)
{
	size_t last = sub_floor(json_array_size(pane->rows), 1);

	pane->cursor = by < 0 ? sub_floor(pane->cursor, -by) : min_u64(pane->cursor + by, last);
	json_decref(pane->selected);
	pane->selected = json_incref(json_array_get(pane->rows, pane->cursor));
}

void rows_update(struct top *top)
{
	struct sort_order order = sort_orders[top->sort], by_memory = sort_orders[0];

	order.descending ^= top->reverse;
	for (enum pane_id id = 0; id < PANE_COUNT; id++) {
		struct pane *pane = &top->panes[id];

		json_decref(pane->rows);
		pane->rows = json_array();
		/* The rows are copies, because draw.c adds a field to those of the GPUs. */
		field_for_each(row, top->status, lists[id])
			if (row_is_shown(top, id, row))
				json_array_append_new(pane->rows, json_copy(row));
		if (id == PANE_USERS || id == PANE_PROCESSES)
			rows_sort(pane->rows, row_compare, id == PANE_USERS ? &by_memory : &order);
		cursor_place(pane);
	}
	if (!json_array_size(top->panes[top->focus].rows))
		top->focus = PANE_PROCESSES;
}
