/* SPDX-License-Identifier: MIT */
/*
 * gpuquota top: its options, the terminal and the event loop. Nothing in the loop blocks, because
 * the daemon's replies and the output of background tasks arrive through descriptors that it polls.
 * The columns of its tables are in columns.c.
 */
#include <curses.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/path.h"
#include "core/site/site.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/table.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/top/draw.h"
#include "ctl/cli/top/keys.h"
#include "ctl/cli/top/rows.h"

#define DELAY_MIN_MS 100
#define SILENCE_MS 3000 /* without a reply, before we say that the daemon is not answering */
#define WAKE_MS 250     /* the longest that a signal just before poll() goes unseen */

/* Asks the daemon for its status at regular times. At most one request is open at once. */
struct poller {
	struct gq_site site;
	int64_t delay_ms, asked_at;
	int fd; /* on which the reply will come, or -1 */
};

static volatile sig_atomic_t fatal_signal;

static void signal_note(int sig)
{
	fatal_signal = sig;
}

static json_t *request_build(const struct top *top)
{
	return json_pack("{ss si si}", "verb", "top", "columns", COLS ?: table_screen_size().ws_col,
			 "step", top->step);
}

static void outage_set(struct top *top, const char *cause)
{
	gq_format(top->outage, sizeof(top->outage),
		  "the daemon %s; these figures are old; trying again", cause);
}

/* Takes over @reply, which may be NULL, and shows it if it is a status. */
static void status_update(struct top *top, const struct poller *poller, json_t *reply)
{
	if (!json_object_get(reply, "gpus")) {
		outage_set(top, reply ? "refuses to answer" : "is down");
		json_decref(reply);
		return;
	}
	site_warn_of_mismatch(&poller->site, reply);
	json_decref(top->status);
	top->status = reply;
	*top->outage = '\0';
	rows_update(top);
}

/*
 * Sends the next request if it is time to. Returns whether the screen must be drawn again. A daemon
 * that has gone is not started again, because whoever stopped it may be about to do that.
 */
static bool poller_step(struct top *top, struct poller *poller)
{
	int64_t waited = gq_now_ms() - poller->asked_at;

	if (poller->fd >= 0 && waited >= SILENCE_MS && !*top->outage) {
		outage_set(top, "is not answering");
		return true;
	}
	if (poller->fd >= 0 || (waited < poller->delay_ms && !top->refresh_now))
		return false;
	top->refresh_now = false;
	poller->asked_at = gq_now_ms();
	poller->fd = daemon_send(&poller->site, request_build(top));
	if (poller->fd < 0)
		outage_set(top, "is down");
	return poller->fd < 0;
}

/* Shows what the background kill has printed, joined into one line. */
static void kill_report(struct top *top)
{
	struct gq_text note = gq_text_on(top->note, sizeof(top->note));
	char *rest = NULL;

	for (char *line = strtok_r(top->kill.text, "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest))
		gq_text_add(&note, "%s%s", note.len ? "; " : "", line);
	top->refresh_now = true;
}

/* Waits briefly for keys, replies and background tasks. Returns whether anything has happened. */
static bool events_handle(struct top *top, struct poller *poller)
{
	struct pollfd watched[] = { { STDIN_FILENO, POLLIN, 0 },
				    { poller->fd, POLLIN, 0 },
				    { top->why.pid ? top->why.fd : -1, POLLIN, 0 },
				    { top->kill.pid ? top->kill.fd : -1, POLLIN, 0 } };
	uint64_t wait_ms = poller->fd < 0 ?
				   sub_floor(poller->asked_at + poller->delay_ms, gq_now_ms()) :
				   WAKE_MS;
	bool any = poll(watched, ARRAY_SIZE(watched), (int)min_u64(wait_ms, WAKE_MS));

	/* The terminal can hang up without our getting a signal. */
	if (watched[0].revents & (POLLHUP | POLLERR | POLLNVAL))
		fatal_signal = SIGHUP;
	if (watched[2].revents)
		background_read(&top->why);
	if (watched[3].revents && background_read(&top->kill))
		kill_report(top);
	/* Keys are handled before a new status, because they refer to the rows on the screen. */
	for (int key; !top->quit && (key = getch()) != ERR; any = true)
		keys_handle(top, key);
	if (watched[1].revents) {
		status_update(top, poller, daemon_receive(poller->fd));
		poller->fd = -1;
	}
	return any;
}

/*
 * The tarball's curses was built for another prefix, so it must be told where machines describe
 * their terminals. A few descriptions come with it, for a machine that has none.
 */
static void terminal_folders_add(void)
{
	const char *own = gq_getenv("TERMINFO_DIRS");
	char bundled[PATH_MAX], list[2 * PATH_MAX];

	if (!gq_sibling_find("/proc/self/exe", "bundled/terminfo", bundled, NULL) &&
	    gq_format(list, sizeof(list), "%s%s/etc/terminfo:/lib/terminfo:/usr/share/terminfo:%s",
		      own ?: "", own ? ":" : "", bundled))
		setenv("TERMINFO_DIRS", list, true);
}

/* We install our signal handlers before curses starts, so that it leaves those signals alone. */
static SCREEN *terminal_open(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
	SCREEN *screen;

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &(struct sigaction){ .sa_handler = signal_note }, NULL);
	terminal_folders_add();
	screen = newterm(NULL, stdout, stdin);
	if (!screen)
		return NULL;
	/* A terminal that cannot move its cursor is of no use. */
	if (!tigetstr("cup")) {
		endwin();
		delscreen(screen);
		return NULL;
	}
	cbreak();
	noecho();
	nodelay(stdscr, true);
	keypad(stdscr, true);
	set_escdelay(50);
	curs_set(0);
	draw_init_colours();
	return screen;
}

static int top_run(struct top *top, struct poller *poller)
{
	SCREEN *screen = terminal_open();

	if (!screen)
		return print_error(
			EXIT_FAILURE,
			"top cannot draw on a terminal of type '%s'; try 'TERM=xterm-256color gpuquota top', or use 'gpuquota status'",
			gq_getenv("TERM") ?: "");
	for (bool changed = true; !top->quit && !fatal_signal; changed = events_handle(top, poller))
		if (poller_step(top, poller) || changed)
			draw_screen(top);
	endwin();
	delscreen(screen);
	background_cancel(&top->why);
	if (fatal_signal) {
		signal(fatal_signal, SIG_DFL);
		raise(fatal_signal);
	}
	return EXIT_SUCCESS;
}

static int sort_parse(struct top *top, const char *word)
{
	for (top->sort = 0; top->sort < SORT_ORDERS; top->sort++)
		if (!strcasecmp(sort_orders[top->sort].name, word))
			return 0;
	return print_usage_error(
		&verb_top, "cannot sort by '%s'; give memory, peak, pid, user, gpu or command",
		word);
}

static int delay_parse(struct poller *poller, const char *word)
{
	struct gq_error error;

	if (gq_time_parse(word, &poller->delay_ms, &error))
		return print_usage_error(&verb_top, "--delay: %s", error.text);
	if (poller->delay_ms < DELAY_MIN_MS)
		return print_usage_error(&verb_top, "--delay must be 100ms or more");
	return 0;
}

static int options_parse(struct top *top, struct poller *poller, int argc, char **argv)
{
	static const struct option known[] = {
		{ "delay", required_argument, NULL, 'd' },
		{ "sort", required_argument, NULL, 's' },
		{ "user", required_argument, NULL, 'u' },
		OPTIONS_END,
	};
	int option, status = 0;
	uint32_t uid;

	while (!status && (option = option_next(&verb_top, argc, argv, ":hd:s:u:", known)) > 0) {
		if (option == 'd')
			status = delay_parse(poller, optarg);
		else if (option == 's')
			status = sort_parse(top, optarg);
		else
			status = args_parse_user(optarg, &uid, top->user);
	}
	if (!status && optind < argc)
		return print_usage_error(&verb_top, "unexpected argument '%s'", argv[optind]);
	return status;
}

static int top_main(int argc, char **argv)
{
	/* The state is static, so that what it still holds at exit does not count as a leak. */
	static struct top top = { .focus = PANE_PROCESSES, .step = 1, .gpu = -1 };
	static struct poller poller = { .delay_ms = 1000, .fd = -1 };
	int status = options_parse(&top, &poller, argc, argv);
	struct gq_error error;
	json_t *reply;

	if (status)
		return status;
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return print_error(EXIT_FAILURE,
				   "top needs a terminal; use 'gpuquota status', or ssh -t");
	if (site_find(&poller.site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	reply = daemon_ask(&poller.site, request_build(&top), true, &error);
	if (!reply)
		return print_error(EXIT_FAILURE, "%s", error.text);
	poller.asked_at = gq_now_ms();
	status_update(&top, &poller, reply);
	return top_run(&top, &poller);
}

const struct verb verb_top = {
	.name = "top",
	.summary = "watch GPUs, users, processes and the queue, live",
	.help = "Usage: gpuquota top [OPTION...]\n"
		"\n"
		"Shows the GPUs with graphs that keep even the briefest peak, users against their\n"
		"limits, processes, the queue and recent refusals.\n"
		"\n"
		"  -d, --delay TIME  between refreshes; 1s unless given\n"
		"  -s, --sort KEY    memory (the default), peak, pid, user, gpu or command\n"
		"  -u, --user USER   only this user, by name or uid\n"
		"\n"
		"Keys: e explains, k kills, s sorts, / filters, h lists them all, q quits.\n"
		"\n"
		"Example:\n"
		"  gpuquota top --user \"$USER\" --sort peak\n",
	.main = top_main,
};
