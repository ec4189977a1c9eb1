/* SPDX-License-Identifier: MIT */
#include "ctl/cli/hosts/ssh.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "core/os/clock.h"
#include "core/os/command.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"

#define READ_SIZE (64 * GQ_KIB)
#define HOST_LENGTH_MAX 255
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+:@"

/* A ProxyCommand puts the user and the host into a shell's command line, without quotes. */
bool ssh_host_is_valid(const char *name)
{
	name = text_after(name, "ssh://") ?: name;
	return *name && *name != '-' && !strstr(name, "@-") && !name[strspn(name, PLAIN "%")] &&
	       strlen(name) <= HOST_LENGTH_MAX;
}

/* Between single quotes, fish still acts on a backslash and csh on '!', so those go outside. */
void ssh_word_add(struct gq_text *command, const char *word)
{
	const char *quote = *word && !word[strspn(word, PLAIN "=,/")] ? "" : "'";

	gq_text_add(command, " %s", quote);
	for (; *word; word++)
		gq_text_add(command, strchr("'\\!", *word) ? "'\\%c'" : "%c", *word);
	gq_text_add(command, "%s", quote);
}

/* Opens the pipe of @stream. Returns the end to write to, or -1 with errno set. */
static int stream_open(struct ssh_stream *stream)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	fcntl(ends[0], F_SETFL, O_NONBLOCK);
	stream->fd = ends[0];
	return ends[1];
}

static void stream_close(struct ssh_stream *stream)
{
	auto_close(&stream->fd);
	stream->fd = -1;
}

/* Makes room for one more read. Returns whether there is room. */
static bool stream_grow(struct ssh_stream *stream)
{
	size_t size = 2 * (stream->len + READ_SIZE);
	char *data;

	if (stream->len + READ_SIZE < stream->size)
		return true;
	data = realloc(stream->data, size);
	if (!data)
		return false;
	stream->data = data;
	stream->size = size;
	return true;
}

/* Reads once, and closes @stream at its end. Returns whether anything came. */
static bool stream_read(struct ssh_stream *stream)
{
	ssize_t got = 0;

	if (stream->fd >= 0 && stream_grow(stream))
		got = read(stream->fd, stream->data + stream->len, READ_SIZE);
	if (got > 0) {
		stream->len += got;
		stream->data[stream->len] = '\0';
	} else if (!got || errno != EAGAIN) {
		stream_close(stream);
	}
	return got > 0;
}

/*
 * The options undo what a configuration for logins may have: a terminal, a command, and forwarded
 * ports that an open login already holds. A shared connection is used if there is one, but this ssh
 * never becomes its master, since that would outlive the tool or take other logins down with it.
 */
static int call_start(struct ssh_call *call, const char *remote_command)
{
	/* clang-format off */
	const char *const argv[] = {
		"ssh", "-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none",
		"-o", "ClearAllForwardings=yes", "-o", "ControlMaster=no",
		"--", call->host, remote_command, NULL,
	};
	/* clang-format on */
	AUTO_CLOSE int out = stream_open(&call->out);
	AUTO_CLOSE int err = stream_open(&call->err);
	const struct gq_command command = {
		.argv = argv,
		.streams = { GQ_STREAM_NULL, out, err },
		.detached = true,
		.no_terminal = true,
		.death_signal = SIGKILL,
	};
	pid_t pid = out < 0 || err < 0 ? -errno : gq_command_start(&command);

	if (pid < 0)
		return pid;
	call->pid = pid;
	return 0;
}

/* Ends @call, with all that its ssh has started, such as the ssh to a jump host. */
static void call_finish(struct ssh_call *call, enum ssh_end end)
{
	if (call->end != SSH_RUNNING)
		return;
	if (call->pid) {
		kill(-call->pid, SIGKILL);
		kill(call->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(call->pid, &call->status, 0));
	}
	stream_close(&call->out);
	stream_close(&call->err);
	call->end = end;
}

/* The process is not reaped, so that the id of its group cannot yet be given to another. */
static bool has_exited(pid_t pid)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

/*
 * Reads some of what has come, and finishes @call if it is over. That goes by the exit of ssh and
 * not by the end of the pipes, which a child of it may hold open.
 */
static void call_advance(struct ssh_call *call)
{
	bool exited = has_exited(call->pid), more;

	do {
		more = stream_read(&call->out);
	} while (exited && more && call->out.len <= call->out_max);
	if (call->err.len > READ_SIZE) {
		memmove(call->err.data, call->err.data + call->err.len - READ_SIZE, READ_SIZE + 1);
		call->err.len = READ_SIZE;
	}
	stream_read(&call->err);

	if (call->out.len > call->out_max)
		call_finish(call, SSH_FLOODED);
	else if (exited)
		call_finish(call, SSH_EXITED);
}

/* Waits until all @calls are over or it is @deadline. Returns 0, or a signal that ends the tool. */
static int calls_wait(struct ssh_call *calls, size_t count, int signals, int64_t deadline)
{
	struct pollfd fds[1 + 2 * SSH_CALLS_MAX] = { { signals, POLLIN, 0 } };
	struct signalfd_siginfo info;

	for (;;) {
		int64_t left = deadline - gq_now_ms();
		size_t watched = 1;

		for (struct ssh_call *call = calls; call < calls + count; call++) {
			if (call->end == SSH_RUNNING)
				call_advance(call);
			if (call->end != SSH_RUNNING)
				continue;
			fds[watched++] = (struct pollfd){ call->out.fd, POLLIN, 0 };
			fds[watched++] = (struct pollfd){ call->err.fd, POLLIN, 0 };
		}
		if (watched == 1 || left <= 0)
			return 0;
		poll(fds, watched, (int)min_u64(left, INT_MAX));
		if (read(signals, &info, sizeof(info)) > 0 && info.ssi_signo != SIGCHLD)
			return (int)info.ssi_signo;
	}
}

/* Returns SIGCHLD, and the signals by which a user or a terminal can end the tool. */
static sigset_t signals_to_watch(void)
{
	static const int ending[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
	struct sigaction action;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(ending); i++)
		if (!sigaction(ending[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&set, ending[i]);
	return set;
}

int ssh_run(struct ssh_call *calls, size_t count, const char *command, int64_t timeout_ms,
	    struct gq_error *error)
{
	sigset_t watched = signals_to_watch(), before;
	AUTO_CLOSE int signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
	int ret = signals < 0 ? -errno : 0, ending = 0;

	/*
	 * BatchMode does not reach the ssh to a jump host. That one cannot ask either, since it has
	 * no terminal and this variable forbids a window.
	 */
	setenv("SSH_ASKPASS_REQUIRE", "never", 1);
	/* If whoever started us ignores SIGCHLD, the kernel would throw the statuses away. */
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &watched, &before);

	for (size_t i = 0; i < count; i++) {
		calls[i].out.fd = calls[i].err.fd = -1;
		if (!ret)
			ret = call_start(&calls[i], command);
	}
	if (!ret)
		ending = calls_wait(calls, count, signals, gq_now_ms() + timeout_ms);
	for (size_t i = 0; i < count; i++)
		call_finish(&calls[i], SSH_TIMED_OUT);

	if (ending)
		raise(ending);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return ret ? gq_fail(error, ret, "cannot run ssh: %s", strerror(-ret)) : 0;
}

void ssh_call_free(struct ssh_call *call)
{
	free(call->out.data);
	free(call->err.data);
}
