/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/notify_program.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/util/list.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/privilege.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"

#define WAITING_MAX 1024
#define TIMEOUT_MS 10000

struct run {
	struct list node;
	int64_t uid;
	uint64_t round; /* by which @runs is sorted; a user has one run in each */
	char *input;
	struct gq_error error; /* set by the thread */
	char program[];
};

static struct list runs = LIST_INIT(runs);
static struct run *current; /* the first of @runs, which the thread works on */
static struct gq_error last_error;

/* Fails unless only root and our own user can change @path. */
static int path_check(const char *path, struct run *run)
{
	struct stat st;
	mode_t unsafe_bits = S_IWOTH | (settings.serves_all ? S_IWGRP : 0);

	if (stat(path, &st))
		return gq_fail_errno(&run->error, "notify: %s", path);
	/* In a sticky folder such as /tmp, others cannot replace our files. */
	if (S_ISDIR(st.st_mode) && st.st_mode & S_ISVTX)
		unsafe_bits = 0;
	if ((st.st_uid && st.st_uid != geteuid()) || st.st_mode & unsafe_bits)
		return gq_fail(&run->error, -EPERM,
			       "notify: %s is not run, since others can change %s", run->program,
			       path);
	return 0;
}

/*
 * Resolves the program to @path. It will run as the daemon's user, so no other user may be able to
 * change it. A daemon that serves everybody also checks the folders above it.
 */
static int program_find(struct run *run, char path[PATH_MAX])
{
	char part[PATH_MAX];
	int ret;

	if (!realpath(run->program, path))
		return gq_fail_errno(&run->error, "notify: %s", run->program);
	gq_format(part, sizeof(part), "%s", path);
	do {
		ret = path_check(part, run);
		*strrchr(part, '/') = '\0';
	} while (!ret && *part && settings.serves_all);
	return ret;
}

/* The event is in a file, so a program that does not read its input holds up nothing. */
static pid_t program_start(struct run *run, struct gq_command *command)
{
	int fd = memfd_create("gpuquota-event", MFD_CLOEXEC), ret;

	command->streams[STDIN_FILENO] = fd;
	if (fd < 0 || dprintf(fd, "%s\n", run->input) < 0 || lseek(fd, 0, SEEK_SET))
		ret = -errno;
	else
		ret = privilege_shed(false) ?: gq_command_start(command);
	if (fd >= 0)
		close(fd);
	if (ret < 0)
		gq_error_set(&run->error, "notify: %s: %s", run->program, strerror(-ret));
	return ret;
}

static bool run_prepare(struct worker *worker)
{
	current = list_entry(current, &runs, runs.next, node);
	return current;
}

static void run_execute(struct worker *worker)
{
	struct run *run = current;
	char path[PATH_MAX];
	struct gq_command command = {
		.path = path,
		.argv = (const char *[]){ run->program, NULL },
		.streams = { GQ_STREAM_NULL, STDOUT_FILENO, settings_child_stderr() },
		.detached = true,
		.timeout_ms = TIMEOUT_MS,
	};
	int status;
	pid_t pid;

	if (program_find(run, path))
		return;
	pid = program_start(run, &command);
	if (pid < 0)
		return;
	status = gq_command_wait(&command, pid);
	if (status == -ETIMEDOUT) {
		waitpid(pid, NULL, 0);
		gq_error_set(&run->error, "notify: %s took over %d s, and was ended", run->program,
			     TIMEOUT_MS / 1000);
	} else if (status > 0) {
		gq_error_set(&run->error, "notify: %s ended with %s %d", run->program,
			     WIFEXITED(status) ? "status" : "signal",
			     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	}
}

static void run_free(struct run *run)
{
	list_del(&run->node);
	free(run->input);
	free(run);
}

static void run_done(struct worker *worker, bool ran)
{
	if (*current->error.text && strcmp(current->error.text, last_error.text) != 0)
		log_line("%s", current->error.text);
	if (ran)
		last_error = current->error;
	run_free(current);
	worker_request(worker);
}

static struct worker runner = { .prepare = run_prepare, .run = run_execute, .done = run_done };

static void run_enqueue(struct run *run)
{
	struct run *other;

	if (!list_empty(&runs))
		run->round = container_of(runs.next, struct run, node)->round;
	list_for_each(other, &runs, node)
		if (other->uid == run->uid)
			run->round = other->round + 1;
	list_for_each(other, &runs, node)
		if (other->round > run->round)
			break;
	list_add(other ? &other->node : &runs, &run->node);
}

void notify_program_queue(const char *program, int64_t uid, char *input)
{
	size_t size = strlen(program) + 1;
	struct run *run = input ? calloc(1, sizeof(*run) + size) : NULL;
	bool full = list_length(&runs) >= WAITING_MAX;

	if (!run || full)
		gq_error_set(&last_error, "notify: %s cannot keep up, and events are lost",
			     program);
	if (!run) {
		free(input);
		return;
	}
	run->uid = uid;
	run->input = input;
	memcpy(run->program, program, size);
	run_enqueue(run);
	if (full)
		run_free(container_of(runs.prev, struct run, node));
	worker_request(&runner);
}

const char *notify_program_error(void)
{
	return *last_error.text ? last_error.text : NULL;
}
