/* SPDX-License-Identifier: MIT */
#include "ctl/cli/top/keys.h"

#include <curses.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/kill/target.h"
#include "ctl/cli/kill/terminate.h"
#include "ctl/cli/top/rows.h"

#define ESCAPE 27
#define DELETE 127
#define FAR_ENOUGH 1000000 /* more rows than any list or page has */

static const char help[] =
	"Keys\n"
	"\n"
	"  Up Down PgUp PgDn Home End   move the cursor\n"
	"  Tab Shift-Tab                go to another list, which then gets more room\n"
	"  e Enter   explain the process or the refusal, as 'gpuquota why PID'\n"
	"  k         end the process or the waiting job, as 'gpuquota kill'; asks first\n"
	"  s r       sort processes by the next column; reverse the order\n"
	"  /         show only rows with some text: a user, command, pid or state\n"
	"  u g       only your own rows; only one GPU, then the next\n"
	"  Esc       drop all filters\n"
	"  t         1 s, 10 s or 1 min in each column of the graphs\n"
	"  w         read the warnings\n"
	"  h ? q     this help; quit\n"
	"\n"
	"A column of a graph is the most that was held in its time, however briefly,\n"
	"out of the card's capacity. A GPU's PEAK is the highest column in view.\n"
	"\n"
	"States\n"
	"\n"
	"  over      above a limit                 borrowed   beyond its user's share\n"
	"  idle      no work for idle_after        orphan     idle, its launcher dead\n"
	"  stopped   as by Ctrl-Z                  untracked  not under the shim\n"
	"  stray_context   holds a little on this GPU, and works on another\n"
	"  dead      has ended, but its forked children keep its memory\n";

static bool is_enter(int key)
{
	return key == '\n' || key == '\r' || key == KEY_ENTER;
}

/* Returns by how many rows @key moves down. That is 0 for a key that does not move. */
static long key_distance(int key, int page)
{
	switch (key) {
	case KEY_UP:
		return -1;
	case KEY_DOWN:
		return 1;
	case KEY_PPAGE:
		return -page;
	case KEY_NPAGE:
	case ' ':
		return page;
	case KEY_HOME:
		return -FAR_ENOUGH;
	case KEY_END:
		return FAR_ENOUGH;
	default:
		return 0;
	}
}

static void page_open(struct top *top, const char *text)
{
	top->mode = MODE_PAGE;
	top->page = text;
	top->page_scroll = 0;
}

static void note_set(struct top *top, const char *text)
{
	gq_format(top->note, sizeof(top->note), "%s", text);
}

static const json_t *selected_row(const struct top *top)
{
	return json_array_get(top->panes[top->focus].rows, top->panes[top->focus].cursor);
}

static int why_exec(void *pid)
{
	execl("/proc/self/exe", "gpuquota", "why", (char *)pid, NULL);
	return print_error(EXIT_FAILURE, "cannot run 'gpuquota why'");
}

static void explain(struct top *top)
{
	const json_t *row = selected_row(top);
	json_int_t number = field_number(row, "pid");
	char pid[24];

	gq_format(pid, sizeof(pid), "%" JSON_INTEGER_FORMAT, number);
	if (!number) {
		note_set(top, "choose a process, a job or a refusal to explain");
	} else if (top->focus == PANE_QUEUE) {
		gq_format(top->why.text, sizeof(top->why.text), "job %s of %s (%s) waits for %s\n",
			  field_text(row, "id"), field_text(row, "user"),
			  field_text(row, "command"), field_text(row, "waiting_for"));
		page_open(top, top->why.text);
	} else if (background_start(&top->why, why_exec, pid)) {
		note_set(top, "cannot start 'gpuquota why'");
	} else {
		page_open(top, top->why.text);
	}
}

static void warnings_show(struct top *top)
{
	struct gq_text text = gq_text_on(top->why.text, sizeof(top->why.text));

	field_for_each(warning, top->status, "warnings")
		gq_text_add(&text, "warning: %s\n", json_string_value(warning) ?: "");
	page_open(top, text.len ? top->why.text : "no warnings\n");
}

/*
 * Asks whether to end the selected row. The target is fixed now, because the rows go on moving
 * while the question is open.
 */
static void confirm_open(struct top *top)
{
	const json_t *row = selected_row(top);

	if (top->kill.pid) {
		note_set(top, "the last one is still being ended");
		return;
	}
	if (row && top->focus == PANE_PROCESSES)
		top->target = target_of_row(top->status, row);
	if (row && top->focus == PANE_QUEUE)
		top->target = target_of_job(top->status, field_text(row, "id") ?: "");
	if (top->target)
		top->mode = MODE_CONFIRM;
	else
		note_set(top, "choose a process or a waiting job to end");
}

static int kill_run(void *arg)
{
	struct list targets = LIST_INIT(targets);
	struct target *target = arg;
	struct gq_error error;
	struct gq_site site;
	int status;

	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	list_add(&targets, &target->node);
	status = terminate_targets(&site, &targets, NULL);
	targets_report(&targets);
	list_del(&target->node);
	return status;
}

static bool has_left_queue(const struct top *top)
{
	struct target *now = target_of_job(top->status, top->target->job);
	bool left = top->target->waiting && !(now && now->waiting);

	target_free(now);
	return left;
}

static void confirm_key(struct top *top, int key)
{
	if (key != 'y' && key != 'Y')
		note_set(top, "nothing was ended");
	else if (has_left_queue(top))
		note_set(top, "nothing was ended: the job is no longer waiting");
	else if (background_start(&top->kill, kill_run, top->target))
		note_set(top, "nothing was ended: cannot start a process");
	else
		gq_format(top->note, sizeof(top->note), "ending %s...", top->target->name);
	target_free(top->target);
	top->target = NULL;
	top->mode = MODE_PANES;
}

static void filter_key(struct top *top, int key)
{
	size_t len = strlen(top->filter);

	if (key == KEY_BACKSPACE || key == DELETE || key == '\b') {
		/* Remove all the bytes of the last UTF-8 character. */
		while (len && (top->filter[--len] & 0xc0) == 0x80)
			continue;
	} else if (key >= ' ' && key <= UCHAR_MAX && len < sizeof(top->filter) - 1) {
		top->filter[len++] = (char)key;
	}
	top->filter[key == ESCAPE ? 0 : len] = '\0';
	if (key == ESCAPE || is_enter(key))
		top->mode = MODE_PANES;
}

static void page_key(struct top *top, int key)
{
	long by = key_distance(key, LINES - 2);

	top->page_scroll = by < 0 ? sub_floor(top->page_scroll, -by) : top->page_scroll + by;
	if (by)
		return;
	background_cancel(&top->why);
	top->mode = MODE_PANES;
}

/* Moves the focus on by @by panes, and again until it is on a pane that has rows. */
static void focus_move(struct top *top, unsigned int by)
{
	for (int tries = 0; tries < PANE_COUNT; tries++) {
		top->focus = (top->focus + by) % PANE_COUNT;
		if (json_array_size(top->panes[top->focus].rows))
			return;
	}
}

/* Returns the GPU to show next. After the last GPU comes -1, which shows all. */
static int gpu_next(const struct top *top)
{
	field_for_each(gpu, top->status, "gpus")
		if (field_number(gpu, "index") > top->gpu)
			return (int)field_number(gpu, "index");
	return -1;
}

static int step_next(int step)
{
	if (step == 1)
		return 10;
	return step == 10 ? 60 : 1;
}

static void view_key(struct top *top, int key)
{
	switch (key) {
	case 's':
		top->sort = (top->sort + 1) % SORT_ORDERS;
		top->reverse = false;
		break;
	case 'r':
		top->reverse = !top->reverse;
		break;
	case 'u':
		gq_text_copy(top->user, *top->user ? "" : daemon_caller_name(top->status),
			     sizeof(top->user));
		break;
	case 'g':
		top->gpu = gpu_next(top);
		break;
	case 't':
		top->step = step_next(top->step);
		top->refresh_now = true;
		break;
	case ESCAPE:
		*top->filter = *top->user = '\0';
		top->gpu = -1;
		break;
	default:
		break;
	}
}

static void panes_key(struct top *top, int key)
{
	struct pane *pane = &top->panes[top->focus];
	long by = key_distance(key, pane->height > 2 ? pane->height - 1 : 1);

	if (by)
		rows_move_cursor(pane, by);
	else if (key == '\t' || key == KEY_BTAB)
		focus_move(top, key == '\t' ? 1 : PANE_COUNT - 1);
	else if (key == 'e' || is_enter(key))
		explain(top);
	else if (key == 'k')
		confirm_open(top);
	else if (key == '/')
		top->mode = MODE_FILTER;
	else if (key == 'w')
		warnings_show(top);
	else if (key == 'h' || key == '?' || key == KEY_F(1))
		page_open(top, help);
	else if (key == 'q')
		top->quit = true;
	else
		view_key(top, key);
}

void keys_handle(struct top *top, int key)
{
	static void (*const handlers[])(struct top * top, int key) = {
		[MODE_PANES] = panes_key,
		[MODE_FILTER] = filter_key,
		[MODE_CONFIRM] = confirm_key,
		[MODE_PAGE] = page_key,
	};

	if (key == KEY_RESIZE || key == ('L' & 0x1f)) {
		clearok(curscr, true);
		top->refresh_now = true;
		return;
	}
	*top->note = '\0';
	handlers[top->mode](top, key);
	rows_update(top);
}
