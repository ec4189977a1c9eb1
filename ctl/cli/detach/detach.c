/* SPDX-License-Identifier: MIT */
#include "ctl/cli/detach/detach.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/socket.h"
#include "core/protocol/messages.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/detach/logout.h"
#include "ctl/cli/detach/process.h"

/* The child's socket to the foreground, until the job's id has been sent. */
static int foreground = -1;

static struct log_request log_request;

/* The last line of the log, if a signal takes the job out of the queue. */
static char cancelled_line[96];

static void wait_cancelled(int sig)
{
	if (write(STDERR_FILENO, cancelled_line, strlen(cancelled_line)) < 0)
		errno = 0;
	raise(sig);
}

/* Once the command runs, signals are blocked and passed on, so the handler is not called. */
static void cancellation_watch(const char *id)
{
	struct sigaction action = { .sa_handler = wait_cancelled, .sa_flags = SA_RESETHAND };

	gq_format(cancelled_line, sizeof(cancelled_line),
		  GQ_MESSAGE_PREFIX "job %s was cancelled before it started\n", id);
	sigaction(SIGTERM, &action, NULL);
}

int detach_finish(const struct gq_site *site, const char *id, const char *command,
		  struct gq_error *error)
{
	AUTO_CLOSE int log = -1;

	if (foreground < 0)
		return 0;
	log = log_file_create(&log_request, site, id, command, error);
	if (log < 0)
		return log;
	dup2(log, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
	cancellation_watch(id);
	prctl(PR_SET_PDEATHSIG, 0);
	gq_socket_send(foreground, id, strlen(id), -1);
	close(foreground);
	foreground = -1;
	return 0;
}

/* Leaves the terminal, the login, and every descriptor but stderr and @channel. */
static void child_prepare(int channel, pid_t parent)
{
	int null;

	/* Until the job is queued, Ctrl-C in the foreground withdraws it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_RUN_FAILED);
	setsid();
	foreground = channel;
	descriptors_close_from(STDERR_FILENO + 1, channel, channel);
	null = open("/dev/null", O_RDWR);
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	close(null);
	/* Python fills a buffer before it writes to a file, and loses that buffer to SIGTERM. */
	setenv(ENV_UNBUFFERED, "1", false);
	logout_survive();
}

/* Prints the id that @child sends. If it sends none, it has said why, and its status is ours. */
static int child_wait(pid_t child, int channel)
{
	struct gq_job_name id = { 0 };
	int status = 0;

	if (read(channel, id.str, sizeof(id.str) - 1) > 0)
		return puts(id.str) < 0;
	if (waitpid(child, &status, 0) == child && WIFEXITED(status))
		return WEXITSTATUS(status);
	return print_error(EXIT_RUN_FAILED, "run was ended before the job was queued");
}

/* If the caller has closed a standard stream, a descriptor of ours must not take its number. */
static void streams_fill(void)
{
	int fd;

	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		continue;
	if (fd >= 0)
		close(fd);
}

bool detach_start(const struct log_request *request, int *status)
{
	pid_t parent = getpid(), child;
	struct gq_error error;
	int ends[2];

	*status = command_check(request->program);
	if (!*status && log_file_check(request, &error))
		*status = print_error(EXIT_RUN_FAILED, "%s", error.text);
	if (*status)
		return false;
	log_request = *request;
	streams_fill();
	signal(SIGCHLD, SIG_DFL);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) || (child = fork()) < 0) {
		*status = print_error(EXIT_RUN_FAILED, "cannot detach: %s", strerror(errno));
		return false;
	}
	if (!child) {
		child_prepare(ends[1], parent);
		return true;
	}
	close(ends[1]);
	*status = child_wait(child, ends[0]);
	close(ends[0]);
	return false;
}
