/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/watcher.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/socket.h"
#include "core/os/task.h"
#include "core/os/task_origin.h"

#define ID_SIZE 80
#define STOP_TRIES 10

/* An engine's daemon may be down for this long while its containers go on running. */
#define OUTAGE_S 60

/* A container that is about to restart may be missing from "ps" for this long. */
#define RESTART_S 2

enum presence {
	ABSENT,
	PRESENT,
	NO_ANSWER
};

/*
 * Whether the container @id has the job's token mount. The label is not enough, since an image that
 * was committed from the job's container hands it on to others.
 */
static enum presence container_check(const struct container_watcher *watcher, const char *id)
{
	const char *args[] = { "container", "inspect", id, NULL };
	struct gq_file output;
	char mount[64];
	bool has_mount;

	if (!engine_call(watcher->engine, args, &output, false))
		return NO_ANSWER;
	gq_format(mount, sizeof(mount), GQ_TOKEN_MOUNT "%s", watcher->token);
	has_mount = strstr(output.data, mount);
	free(output.data);
	return has_mount ? PRESENT : ABSENT;
}

static enum presence container_find(const struct container_watcher *watcher, char id[ID_SIZE])
{
	char filter[64], *rest, *line;
	const char *args[] = { "ps", "--quiet", filter, NULL };
	enum presence presence = ABSENT;
	struct gq_file output;

	gq_format(filter, sizeof(filter), "--filter=label=" WATCHER_LABEL "%s", watcher->token);
	if (!engine_call(watcher->engine, args, &output, false))
		return NO_ANSWER;
	rest = output.data;
	while (presence != PRESENT && (line = strsep(&rest, "\n"))) {
		/* Old releases of podman-docker print a notice among the ids. */
		if (!*line || strchr(line, ' '))
			continue;
		gq_format(id, ID_SIZE, "%s", line);
		presence = container_check(watcher, id) ?: presence;
	}
	free(output.data);
	return presence;
}

/* Has the engine wait for the container @id. Returns false if it fails, and else sets @code. */
static bool exit_await(const struct container_watcher *watcher, const char *id, int *code)
{
	const char *args[] = { "wait", id, NULL };
	struct gq_file output;
	char *end;
	long number;

	if (!engine_call(watcher->engine, args, &output, false))
		return false;
	number = strtol(output.data, &end, 10);
	*code = end > output.data && number >= 0 && number <= 255 ? (int)number : -1;
	free(output.data);
	return true;
}

/*
 * Returns once the container has ended for good, or the engine has been silent for too long. The
 * result is the container's exit code, or -1.
 */
static int container_wait(const struct container_watcher *watcher, char id[ID_SIZE])
{
	int absence_s = watcher->engine->restarts ? RESTART_S : 0, misses = 0, code = -1;
	enum presence presence = PRESENT;

	do {
		if (presence != PRESENT || !exit_await(watcher, id, &code))
			sleep(1);
		presence = container_find(watcher, id);
		misses = presence == PRESENT ? 0 : misses + 1;
	} while (misses <= (presence == NO_ANSWER ? OUTAGE_S : absence_s));
	return presence == ABSENT ? code : -1;
}

/*
 * The keeper sends a byte when the engine's "run" has returned. If the container is still running,
 * the watcher answers with a byte, waits for the container, and sends its exit code. Otherwise
 * it exits.
 */
static _Noreturn void watcher_main(const struct container_watcher *watcher, int channel)
{
	char id[ID_SIZE], byte;
	sigset_t term;

	setsid();
	prctl(PR_SET_NAME, "gpuquota-watch");
	signal(SIGTERM, SIG_DFL);
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	sigprocmask(SIG_UNBLOCK, &term, NULL);
	if (read(channel, &byte, 1) == 1 && container_find(watcher, id) == PRESENT) {
		int code;

		gq_socket_send(channel, &byte, 1, -1);
		code = container_wait(watcher, id);
		gq_socket_send(channel, &code, sizeof(code), -1);
	}
	_exit(EXIT_SUCCESS);
}

void watcher_start(struct container_watcher *watcher)
{
	int ends[2], fd;

	/* The keeper has closed descriptors 0 to 2, and the channel must not become one. */
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		continue;
	if (fd >= 0)
		close(fd);
	watcher->pid = watcher->channel = -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return;
	watcher->pid = fork();
	if (!watcher->pid) {
		close(ends[0]);
		watcher_main(watcher, ends[1]);
	}
	close(ends[1]);
	watcher->channel = ends[0];
}

/* Has the engine stop the container, at once after SIGKILL, and then writes a byte to @done. */
static _Noreturn void stopper_main(const struct container_watcher *watcher, int sig, int done)
{
	char id[ID_SIZE], seconds[16];
	const char *args[] = { "stop", "-t", seconds, id, NULL };

	setsid();
	gq_format(seconds, sizeof(seconds), "%d", sig == SIGKILL ? 0 : GQ_KILL_AFTER_MS / 1000);
	if (container_find(watcher, id) == PRESENT)
		engine_call(watcher->engine, args, NULL, false);
	_exit(write(done, "", 1) != 1);
}

/*
 * Stops the container, and returns whether the attempt ran to its end.
 *
 * Whoever is ending the job keeps sending SIGKILL to the keeper's descendants, so we fork until the
 * stopper is an orphan and out of their reach. Our own child stays meanwhile, to show them that the
 * job is not over.
 */
static bool container_stop(const struct container_watcher *watcher, int sig)
{
	int done[2];
	pid_t child;
	char byte;
	bool finished;

	if (pipe2(done, O_CLOEXEC))
		return false;
	child = fork();
	if (!child) {
		if (!fork()) {
			if (!fork())
				stopper_main(watcher, sig, done[1]);
			_exit(EXIT_SUCCESS);
		}
		close(done[1]);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (;;)
			pause();
	}
	close(done[1]);
	finished = read(done[0], &byte, 1) == 1;
	close(done[0]);
	if (child > 0 && !kill(child, SIGKILL))
		waitpid(child, NULL, 0);
	return finished;
}

/*
 * Waits for the watcher to exit. Stops the container if a signal killed the watcher, or if @sig,
 * the signal that killed the engine's command, is not 0.
 */
static void watcher_reap(struct container_watcher *watcher, int sig)
{
	int status = 0;

	close(watcher->channel);
	if (watcher->pid > 0)
		waitpid(watcher->pid, &status, 0);
	if (!sig && WIFSIGNALED(status))
		sig = WTERMSIG(status);
	for (int i = 0; sig && i < STOP_TRIES && !container_stop(watcher, sig); i++)
		continue;
}

bool watcher_container_continues(struct container_watcher *watcher, int sig)
{
	bool job_killed = sig == SIGTERM || sig == SIGKILL;
	char byte = 0;

	if (!job_killed && !gq_socket_send(watcher->channel, &byte, 1, -1) &&
	    read(watcher->channel, &byte, 1) == 1)
		return true;
	watcher_reap(watcher, job_killed ? sig : 0);
	return false;
}

int watcher_wait(struct container_watcher *watcher)
{
	int code;

	setsid();
	if (read(watcher->channel, &code, sizeof(code)) != sizeof(code))
		code = -1;
	watcher_reap(watcher, 0);
	return code;
}
