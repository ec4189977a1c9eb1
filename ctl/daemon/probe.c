/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ctl/daemon/daemon.h"

/* One that is stuck in the driver survives SIGKILL. With this many, another would do no better. */
#define CHILDREN_MAX 4
#define FAREWELL_MS 1000

struct child {
	sd_event_source *source; /* on its socket, for as long as it lives */
	pid_t pid;
	int64_t kill_at; /* once it is sent away */
};

static struct {
	struct child children[CHILDREN_MAX], *current;
	void (*done)(const struct sample *sample); /* while an answer is owed */
	size_t received;
	struct sample sample;
} probe;

static void answer_deliver(void)
{
	void (*done)(const struct sample *sample) = probe.done;

	probe.done = NULL;
	if (done)
		done(&probe.sample);
}

static void child_ended(struct child *child)
{
	child->source = sd_event_source_unref(child->source);
	if (child != probe.current)
		return;
	probe.current = NULL;
	gq_fail(&probe.sample.error, 0, "it crashed");
	answer_deliver();
}

static int child_readable(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	char unwanted[4096];
	bool wanted = arg == probe.current && probe.done;
	ssize_t len = wanted ? read(fd, (char *)&probe.sample + probe.received,
				    sizeof(probe.sample) - probe.received) :
			       read(fd, unwanted, sizeof(unwanted));

	if (len <= 0) {
		child_ended(arg);
	} else if (wanted) {
		/* Until the new count has come the old one stands, and no size is that small. */
		probe.received += len;
		if (probe.received >= sample_size(&probe.sample))
			answer_deliver();
	}
	return 0;
}

/* SIGCHLD is ignored, so the child needs no reaping. */
static int child_spawn(pid_t *pid, int socket)
{
	char *argv[] = { program_invocation_name, (char *)SAMPLE_OPTION, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attr;
	sigset_t none;
	int ret;

	sigemptyset(&none);
	posix_spawnattr_init(&attr);
	posix_spawnattr_setsigmask(&attr, &none);
	posix_spawnattr_setflags(&attr, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);

	ret = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
	/* A personal daemon's stderr is a pipe, whose end its starter is waiting for. */
	if (!ret && gpuquotad.personal)
		ret = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null",
						       O_WRONLY, 0);
	/* Not our path, where an upgrade may have put a binary with another struct sample. */
	ret = ret ?: posix_spawn(pid, "/proc/self/exe", &actions, &attr, argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attr);
	return -ret;
}

static int child_start(void)
{
	struct child *child = probe.children;
	int ends[2], ret;

	while (child->source)
		if (++child == probe.children + CHILDREN_MAX)
			return -EBUSY;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	ret = source_add(&child->source, ends[0], child_readable, child);
	ret = ret ?: child_spawn(&child->pid, ends[1]);
	close(ends[1]);
	if (ret)
		child->source = sd_event_source_unref(child->source);
	else
		probe.current = child;
	return ret;
}

int probe_ask(void (*done)(const struct sample *sample))
{
	int ret = probe.current ? 0 : child_start();

	if (probe.current)
		ret = gq_send(sd_event_source_get_io_fd(probe.current->source), "?", 1, -1);
	if (ret)
		return ret;
	probe.received = 0;
	probe.done = done;
	return 0;
}

void probe_release(void)
{
	if (!probe.current)
		return;
	shutdown(sd_event_source_get_io_fd(probe.current->source), SHUT_WR);
	probe.current->kill_at = gq_now_ms() + FAREWELL_MS;
	probe.current = NULL;
	probe.done = NULL;
}

void probe_tick(void)
{
	/* Its end of the socket is open, so the pid is still the child's. */
	for (struct child *child = probe.children; child < probe.children + CHILDREN_MAX; child++)
		if (child->source && child != probe.current && gq_now_ms() >= child->kill_at)
			kill(child->pid, SIGKILL);
}
