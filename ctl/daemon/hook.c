/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/hook.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/list.h"
#include "ctl/daemon/child.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/work.h"

#define WAITING_MAX 256
#define LIMIT_MS 10000
#define LOOK_MS 10

struct run {
	struct list node;
	struct work work;
	char *input;
	struct gq_error fault; /* the thread's */
	char program[];
};

static struct list runs = LIST_INIT(runs); /* the first is under way */
static struct gq_error last_fault;

/* It runs with the daemon's rights, so nobody with fewer may be able to change it. */
static int program_check(const char *program, struct gq_error *fault)
{
	struct stat st;

	if (stat(program, &st))
		return gq_fail_errno(fault, "notify: %s", program);
	if ((st.st_uid && st.st_uid != geteuid()) || st.st_mode & S_IWOTH ||
	    (st.st_mode & S_IWGRP && gpuquotad.serves_all))
		return gq_fail(fault, -EPERM, "notify: %s is not run, since others can change it",
			       program);
	return 0;
}

/* Its input is a file, so a program that does not read holds up nothing. */
static int program_start(struct run *run, pid_t *pid)
{
	char *argv[] = { run->program, NULL };
	int fd = memfd_create("gpuquota-event", MFD_CLOEXEC), ret;

	if (fd < 0 || dprintf(fd, "%s\n", run->input) < 0 || lseek(fd, 0, SEEK_SET))
		ret = -errno;
	else
		ret = child_spawn(pid, run->program, argv, fd);
	if (fd >= 0)
		close(fd);
	return ret ? gq_fail(&run->fault, ret, "notify: %s: %s", run->program, strerror(-ret)) : 0;
}

static void run_run(struct work *work)
{
	struct run *run = container_of(work, struct run, work);
	int64_t deadline = gq_now_ms() + LIMIT_MS;
	int status = 0;
	pid_t pid = 0;

	if (program_check(run->program, &run->fault) || program_start(run, &pid))
		return;
	while (!waitpid(pid, &status, WNOHANG)) {
		if (gq_now_ms() >= deadline) {
			/* It is not reaped, so the group is still its own. */
			kill(-pid, SIGKILL);
			waitpid(pid, NULL, 0);
			gq_fail(&run->fault, 0, "notify: %s took over %d s, and was ended",
				run->program, LIMIT_MS / 1000);
			return;
		}
		poll(NULL, 0, LOOK_MS);
	}
	if (status)
		gq_fail(&run->fault, 0, "notify: %s ended with %s %d", run->program,
			WIFEXITED(status) ? "status" : "signal",
			WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

static void run_drop(struct run *run)
{
	list_del(&run->node);
	free(run->input);
	free(run);
}

static void runs_start(void)
{
	struct run *run, *next;

	list_for_each_safe(run, next, &runs, node) {
		if (!work_start(&run->work))
			return;
		run_drop(run);
	}
}

static void run_done(struct work *work)
{
	struct run *run = container_of(work, struct run, work);

	if (*run->fault.text && strcmp(run->fault.text, last_fault.text) != 0)
		log_line("%s", run->fault.text);
	last_fault = run->fault;
	run_drop(run);
	runs_start();
}

void hook_queue(const char *program, char *input)
{
	size_t size = strlen(program) + 1, waiting = list_length(&runs);
	struct run *run = input && waiting < WAITING_MAX ? calloc(1, sizeof(*run) + size) : NULL;

	if (!run) {
		free(input);
		return;
	}
	run->work = (struct work){ run_run, run_done };
	run->input = input;
	memcpy(run->program, program, size);
	list_add(&runs, &run->node);
	if (!waiting)
		runs_start();
}

const char *hook_fault(void)
{
	return *last_fault.text ? last_fault.text : NULL;
}
