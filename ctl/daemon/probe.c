/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "ctl/daemon/daemon.h"
#include "ctl/daemon/gpu.h"
#include "ctl/daemon/peer.h"
#include "ctl/daemon/process.h"
#include "ctl/daemon/sample.h"

/* Nobody waits for longer. But without persistence mode, waking eight GPUs honestly takes more. */
#define SLOW_MS 2000
#define HUNG_MS 60000

static struct {
	sd_event_source *source; /* on the child's stdout, for as long as the child lives */
	pid_t child;
	int64_t begun_at;
	size_t received;
	struct sample incoming, last;
	struct gq_error warning;
} probe;

static void probe_failed(const char *cause)
{
	bool news = !*probe.warning.text;

	probe.last.pid_count = 0;
	gq_fail(&probe.warning, 0,
		"NVML is not available, so GPUs are listed as programs report them: %s", cause);
	if (news)
		log_line("%s", probe.warning.text);
	peers_wake();
}

static void sample_accept(void)
{
	if (*probe.incoming.error.text) {
		probe_failed(probe.incoming.error.text);
		return;
	}
	probe.last = probe.incoming;
	probe.warning.text[0] = '\0';
	gpus_update(probe.last.gpus, probe.last.gpu_count);
	/* A percentage may now be of another size. */
	processes_apply_policy(NULL);
	peers_wake();
}

static bool sample_is_whole(void)
{
	return probe.received == sizeof(probe.incoming);
}

static int probe_readable(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	size_t room = sizeof(probe.incoming) - probe.received;
	char extra;
	ssize_t len = room ? read(fd, (char *)&probe.incoming + probe.received, room) :
			     read(fd, &extra, 1);

	if (len <= 0) {
		probe.source = sd_event_source_unref(source);
		if (room)
			probe_failed("it crashed or hung");
	} else if (room) {
		probe.received += len;
		if (sample_is_whole())
			sample_accept();
	}
	return 0;
}

/* SIGCHLD is ignored, so the child needs no reaping. */
static int child_spawn(int out)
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

	ret = posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
	/* A personal daemon's stderr is a pipe, whose end its starter is waiting for. */
	if (!ret && gpuquotad.personal)
		ret = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null",
						       O_WRONLY, 0);
	/* Not our path, where an upgrade may have put a binary with another struct sample. */
	ret = ret ?: posix_spawn(&probe.child, "/proc/self/exe", &actions, &attr, argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attr);
	return -ret;
}

void probe_start(void)
{
	int ends[2], ret;

	if (probe.source)
		return;
	probe.begun_at = gq_now_ms();
	probe.received = 0;
	if (pipe2(ends, O_CLOEXEC)) {
		probe_failed(strerror(errno));
		return;
	}
	ret = source_add(&probe.source, ends[0], probe_readable, NULL) ?: child_spawn(ends[1]);
	close(ends[1]);
	if (ret) {
		probe.source = sd_event_source_unref(probe.source);
		probe_failed(strerror(-ret));
	}
}

static bool probe_is_unanswered(void)
{
	return probe.source && !sample_is_whole();
}

bool probe_is_pending(void)
{
	return probe_is_unanswered() && gq_now_ms() - probe.begun_at < SLOW_MS;
}

enum probe_answer probe_lists(pid_t pid, int64_t since)
{
	if (probe.begun_at < since)
		probe_start();
	if (probe.source && gq_now_ms() - probe.begun_at < SLOW_MS)
		return PROBE_PENDING;

	/* If NVML is slow, its last list is the best that we have. */
	for (unsigned int i = 0; i < probe.last.pid_count; i++)
		if (probe.last.pids[i] == pid)
			return PROBE_LISTED;
	return PROBE_UNLISTED;
}

const char *probe_warning(void)
{
	if (probe_is_unanswered() && !probe_is_pending())
		return "NVML is not answering, so GPUs are listed as last known";
	return *probe.warning.text ? probe.warning.text : NULL;
}

void probe_tick(void)
{
	/* Its end of the pipe is open, so the pid is still the child's. */
	if (probe.source && gq_now_ms() - probe.begun_at >= HUNG_MS)
		kill(probe.child, SIGKILL);
}
