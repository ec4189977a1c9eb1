/* SPDX-License-Identifier: MIT */
#include "core/os/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/file.h"
#include "core/util/units.h"

#define OUTPUT_MAX (64 * GQ_MIB)
#define WAIT_STEP_MS 5

static int stream_connect(int fd, int stream)
{
	if (fd == GQ_STREAM_NULL)
		fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (fd != stream)
		return dup2(fd, stream);
	/* A stream that we lack ourselves stays closed. */
	fcntl(fd, F_SETFD, 0);
	return 0;
}

/* After vfork(), libc's own functions would try to change the ids of the parent's threads too. */
int gq_take_effective_ids(void)
{
	if (getuid() == geteuid())
		return 0;
	if (syscall(SYS_setresgid, getegid(), getegid(), getegid()))
		return -1;
	return (int)syscall(SYS_setresuid, geteuid(), geteuid(), geteuid());
}

/* Runs in the child, which still shares our memory. It returns only if it has failed. */
static void command_exec(const struct gq_command *command)
{
	char *const *argv = (char *const *)command->argv;
	char *const *envp = (char *const *)command->envp ?: environ;
	struct sigaction action;
	sigset_t none;

	for (int sig = 1; sig < NSIG; sig++)
		if (!sigaction(sig, NULL, &action) &&
		    (command->detached || action.sa_handler != SIG_IGN))
			signal(sig, SIG_DFL);
	if (gq_take_effective_ids())
		return;
	prctl(PR_SET_PDEATHSIG, command->death_signal);
	if (command->no_terminal)
		setsid();
	else if (command->detached)
		setpgid(0, 0);

	/* Stdin comes last, since an output may be descriptor 0 if we were started without one. */
	if (stream_connect(command->streams[STDOUT_FILENO], STDOUT_FILENO) < 0 ||
	    stream_connect(command->streams[STDERR_FILENO], STDERR_FILENO) < 0 ||
	    stream_connect(command->streams[STDIN_FILENO], STDIN_FILENO) < 0)
		return;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (command->path)
		execve(command->path, argv, envp);
	else
		execvpe(argv[0], argv, envp);
}

/*
 * posix_spawn() cannot set a death signal, and fork() would hold up the daemon's loop while it
 * copied a mapping for each process. So this does what posix_spawn() does inside: it blocks all
 * signals, so that none of our handlers runs in the child, and calls vfork(). The child leaves the
 * cause of a failure in our memory. Where a sanitizer or an emulator turns vfork() into fork(), the
 * failure shows only as the status 127.
 */
pid_t gq_command_start(const struct gq_command *command)
{
	volatile int failure = 0;
	sigset_t all, old;
	pid_t pid;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork) */
	pid = vfork();
	if (!pid) {
		command_exec(command);
		failure = errno;
		_exit(127);
	}
	/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork) */
	if (pid < 0)
		failure = errno;
	else if (failure)
		waitpid(pid, NULL, 0);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return failure ? -failure : pid;
}

int gq_command_wait(const struct gq_command *command, pid_t pid)
{
	int64_t deadline = gq_now_ms() + command->timeout_ms;
	int options = command->timeout_ms ? WNOHANG : 0, status;
	pid_t ended;

	while (!(ended = TEMP_FAILURE_RETRY(waitpid(pid, &status, options)))) {
		if (gq_now_ms() >= deadline) {
			kill(-pid, SIGKILL);
			return -ETIMEDOUT;
		}
		poll(NULL, 0, WAIT_STEP_MS);
	}
	return ended < 0 ? -errno : status;
}

/*
 * The output goes to a file in memory. A pipe could fill up, or be held open by a process that the
 * command leaves behind.
 */
int gq_command_run(const struct gq_command *command, struct gq_file *output, struct gq_error *error)
{
	struct sigaction normal = { .sa_handler = SIG_DFL }, inherited;
	AUTO_CLOSE int fd = memfd_create("gpuquota-output", MFD_CLOEXEC);
	struct gq_command capturing = *command;
	const char *name = command->argv[0];
	int status, ret;
	pid_t pid;

	if (fd < 0)
		return gq_fail_errno(error, "%s", name);
	for (size_t i = 0; i < ARRAY_SIZE(capturing.streams); i++)
		if (capturing.streams[i] == GQ_STREAM_CAPTURE)
			capturing.streams[i] = fd;

	/* If whoever started us ignores SIGCHLD, the kernel would throw the status away. */
	sigaction(SIGCHLD, &normal, &inherited);
	pid = gq_command_start(&capturing);
	status = pid < 0 ? pid : gq_command_wait(command, pid);
	sigaction(SIGCHLD, &inherited, NULL);

	if (status < 0)
		return gq_fail(error, status, "cannot run %s: %s", name, strerror(-status));
	lseek(fd, 0, SEEK_SET);
	ret = output ? gq_file_read_fd(fd, name, OUTPUT_MAX, output, error) : 0;
	return ret < 0 ? ret : status;
}
