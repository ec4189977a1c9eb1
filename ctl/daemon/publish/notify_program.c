/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/notify_program.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/util/list.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/notify_check.h"

#define WAITING_MAX 1024
#define TIMEOUT_MS 10000

/* The pause before a persistent run is tried again. It doubles with each try. */
#define PAUSE_MS INT64_C(60000)
#define TRIES_MAX 8

/* Most runs are over in this time. */
#define BRIEF_MS 2000

struct run {
	struct list node;
	enum notify_run kind;
	int64_t uid;
	uint64_t round; /* by which @runs is sorted; a user has one run in each */
	unsigned int tries;
	int64_t retry_at;
	char *input;
};

static struct list runs = LIST_INIT(runs);
static struct list paused = LIST_INIT(paused); /* persistent runs, oldest first */
static struct notify_test test;

/* This belongs to the thread while that runs. */
static struct {
	struct run *run; /* the first of @runs */
	struct notify_check check;
	struct gq_error error, output;
} current;

/* How the last run went, and with which version of the program. */
static struct {
	struct gq_error error;
	uint64_t version;
	int64_t at;
} last;

static const char *program(void)
{
	return gq_policy_path(policy_current(), GQ_KEY_NOTIFY);
}

/* The event is in a file, so a program that does not read its input holds up nothing. */
static pid_t program_start(struct gq_command *command)
{
	int fd = memfd_create("gpuquota-event", MFD_CLOEXEC), ret;

	command->streams[STDIN_FILENO] = fd;
	if (fd < 0 || dprintf(fd, "%s\n", current.run->input) < 0 || lseek(fd, 0, SEEK_SET))
		ret = -errno;
	else
		ret = gq_command_start(command);
	if (fd >= 0)
		close(fd);
	if (ret < 0)
		gq_error_set(&current.error, "%s: %s", current.check.program, strerror(-ret));
	return ret;
}

static void program_run(int stderr_fd)
{
	const char *name = current.check.program;
	struct gq_command command = {
		.path = current.check.path,
		.argv = (const char *[]){ name, NULL },
		.streams = { GQ_STREAM_NULL, STDOUT_FILENO, stderr_fd },
		.detached = true,
		.timeout_ms = TIMEOUT_MS,
	};
	pid_t pid = program_start(&command);
	int status = pid < 0 ? 0 : gq_command_wait(&command, pid);

	if (status == -ETIMEDOUT) {
		waitpid(pid, NULL, 0);
		gq_error_set(&current.error, "%s took over %d s, and was ended", name,
			     TIMEOUT_MS / 1000);
	} else if (status > 0) {
		gq_error_set(&current.error, "%s ended with %s %d", name,
			     WIFEXITED(status) ? "status" : "signal",
			     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	}
}

/* Keeps the last line of the file @fd, which is where most programs say what has failed. */
static void output_take(int fd)
{
	char tail[sizeof(current.output.text)] = "";
	off_t from = (off_t)sub_floor(lseek(fd, 0, SEEK_END), sizeof(tail) - 1);
	ssize_t len = pread(fd, tail, sizeof(tail) - 1, from);
	const char *line_break;

	while (len > 0 && tail[len - 1] == '\n')
		tail[--len] = '\0';
	line_break = strrchr(tail, '\n');
	gq_error_set(&current.output, "%s", line_break ? line_break + 1 : tail);
}

static void run_execute(struct worker *worker)
{
	AUTO_CLOSE int output = current.run->kind == NOTIFY_TEST ?
					memfd_create("gpuquota-output", MFD_CLOEXEC) :
					-1;

	notify_check_run(&current.check);
	current.error = current.check.fault;
	if (*current.error.text)
		return;
	program_run(output < 0 ? settings_child_stderr() : output);
	if (output >= 0)
		output_take(output);
}

static void run_free(struct run *run)
{
	if (run->kind == NOTIFY_TEST)
		test.pending = false;
	list_del(&run->node);
	free(run->input);
	free(run);
}

static bool run_prepare(struct worker *worker)
{
	while (!program() && !list_empty(&runs))
		run_free(container_of(runs.next, struct run, node));
	current.run = list_entry(current.run, &runs, runs.next, node);
	current.output.text[0] = '\0';
	gq_format(current.check.program, sizeof(current.check.program), "%s", program() ?: "");
	return current.run;
}

/* Pauses @failed and the persistent runs behind it, so that no end precedes its beginning. */
static void runs_pause(struct run *failed)
{
	struct run *run, *next;

	failed->retry_at = gq_now_ms() + (PAUSE_MS << (failed->tries - 1));
	list_for_each_safe(run, next, &runs, node) {
		if (run->kind != NOTIFY_PERSISTENT)
			continue;
		list_del(&run->node);
		list_add(&paused, &run->node);
	}
}

static void run_done(struct worker *worker, bool ran)
{
	struct run *run = current.run;

	if (!ran)
		gq_error_set(&current.error, "%s: out of memory or threads", current.check.program);
	if (*current.error.text && strcmp(current.error.text, last.error.text) != 0)
		log_line("notify: %s", current.error.text);
	last.error = current.error;
	last.version = current.check.version;
	last.at = gq_now_ms();
	if (run->kind == NOTIFY_TEST)
		test = (struct notify_test){ false, current.error, current.output };
	/* notify_check.c has its own warning for a program that cannot be started. */
	if (ran && *current.check.fault.text)
		last.version = 0;

	if (run->kind == NOTIFY_PERSISTENT && *current.error.text && ++run->tries < TRIES_MAX)
		runs_pause(run);
	else
		run_free(run);
	worker_request(worker);
}

static struct worker runner = { .prepare = run_prepare, .run = run_execute, .done = run_done };

static void run_enqueue(struct run *run)
{
	struct run *other;

	run->round = list_empty(&runs) ? 0 : container_of(runs.next, struct run, node)->round;
	list_for_each(other, &runs, node)
		if (other->uid == run->uid && run->kind != NOTIFY_TEST)
			run->round = other->round + 1;
	list_for_each(other, &runs, node)
		if (other->round > run->round)
			break;
	list_add(other ? &other->node : &runs, &run->node);
}

static void paused_resume(void)
{
	struct run *run, *next;

	list_for_each_safe(run, next, &paused, node) {
		list_del(&run->node);
		run_enqueue(run);
	}
}

void notify_program_queue(enum notify_run kind, int64_t uid, char *input)
{
	struct run *run = input ? calloc(1, sizeof(*run)) : NULL;
	bool full = kind == NOTIFY_ONCE && list_length(&runs) >= WAITING_MAX;

	if (kind == NOTIFY_TEST)
		test = (struct notify_test){ run, .error = { "the event could not be sent" } };
	if (!run || full) {
		gq_error_set(&last.error, "%s cannot keep up, and events are lost", program());
		last.at = INT64_MAX;
	}
	if (!run) {
		free(input);
		return;
	}
	*run = (struct run){ .kind = kind, .uid = uid, .input = input };
	if (kind == NOTIFY_PERSISTENT)
		paused_resume();
	run_enqueue(run);
	if (full)
		run_free(container_of(runs.prev, struct run, node));
	worker_request(&runner);
}

const struct notify_test *notify_program_test(void)
{
	return &test;
}

bool notify_program_is_sending(void)
{
	return runner.running && current.run->kind == NOTIFY_PERSISTENT &&
	       gq_now_ms() - runner.started_at < BRIEF_MS;
}

json_t *notify_program_unsent(size_t most)
{
	/* The persistent runs are all paused, or else none is. */
	const struct list *waiting = list_empty(&paused) ? &runs : &paused;
	const struct run *sending = notify_program_is_sending() ? current.run : NULL, *run;
	json_t *inputs = json_array();

	list_for_each(run, waiting, node)
		if (run->kind == NOTIFY_PERSISTENT && (run != sending || run->tries))
			json_array_append_new(inputs, json_string(run->input));
	while (json_array_size(inputs) > most)
		json_array_remove(inputs, 0);
	return inputs;
}

const char *notify_program_error(void)
{
	const struct notify_check *check = notify_check_in_force();

	if (!*last.error.text || !check || (check->at >= last.at && check->version != last.version))
		return NULL;
	return last.error.text;
}

void notify_program_tick(void)
{
	if (list_empty(&paused) ||
	    gq_now_ms() < container_of(paused.next, struct run, node)->retry_at)
		return;
	paused_resume();
	worker_request(&runner);
}
