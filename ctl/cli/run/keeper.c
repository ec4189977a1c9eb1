/* SPDX-License-Identifier: MIT */
/*
 * On the channel, "gpuquota run" first sends a struct start, which starts the command, and with it
 * the log if it is detached. Then it sends a struct relay for each signal to pass on. The keeper
 * sends one struct outcome when the command ends.
 */
#include "ctl/cli/run/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/socket.h"
#include "core/site/site.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/container/sudo.h"
#include "ctl/cli/detach/process.h"
#include "ctl/cli/run/exit_report.h"

/* How long a service manager may take from signalling "run" to signalling the rest of its unit. */
#define UNIT_SIGNAL_MS 250

struct start {
	uint64_t cap;
	struct gq_job_name name;
	char gpus[GQ_MASK_TEXT_SIZE];
};

struct relay {
	int signal;
	int from_manager; /* systemd has sent it, and may be sending it to the whole unit */
};

struct outcome {
	int status; /* as a shell would give it */
	int signal;
	int work_continues;
	int keeper_stays; /* for that work, or until a daemon has taken its report */
};

/* The signal settings that we were started with. The command gets them back. */
static sigset_t inherited_mask;
static struct sigaction inherited_sigchld;

/* The pid of systemd if "gpuquota run" is the main process of a service, or else -1. */
static pid_t manager;

static struct exit_report report = { .fd = -1 };

/* How the keeper can reach its user once "gpuquota run" has ended. */
static enum {
	TELL_NOBODY,
	TELL_FILE,     /* stderr is a file, which we keep open */
	TELL_TERMINAL, /* stderr is a terminal or a pipe, which we must close */
} telling;

static _Noreturn void command_exec(char **argv)
{
	sigaction(SIGCHLD, &inherited_sigchld, NULL);
	sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
	execvp(argv[0], argv);
	_exit(command_fail(argv[0], errno));
}

/*
 * Closes all descriptors except two, and stderr if that is a file. Whoever reads the command's
 * output, or waits for a lock that the command held, must not have to wait for the keeper as well.
 */
static void descriptors_close(int keep, int keep_too)
{
	struct stat info = { 0 };

	fstat(STDERR_FILENO, &info);
	if (S_ISREG(info.st_mode))
		telling = TELL_FILE;
	else if (S_ISFIFO(info.st_mode) || isatty(STDERR_FILENO))
		telling = TELL_TERMINAL;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fd != keep && fd != keep_too && (fd != STDERR_FILENO || telling != TELL_FILE))
			close(fd);
	descriptors_close_from(STDERR_FILENO + 1, keep, keep_too);
}

/* The file may have been written anew since, and the terminal may be stopped or gone. */
static void given_back_tell(const struct gq_job_name *name)
{
	AUTO_CLOSE int terminal = -1;

	if (telling == TELL_FILE)
		lseek(STDERR_FILENO, 0, SEEK_END);
	else if (telling == TELL_TERMINAL)
		terminal = open("/dev/tty", O_WRONLY | O_NONBLOCK | O_CLOEXEC);
	if (telling == TELL_FILE || terminal >= 0)
		dprintf(terminal < 0 ? STDERR_FILENO : terminal,
			"gpuquota: job %s has given back its booking: what it left running is idle\n",
			name->str);
}

static struct outcome outcome_of(int status)
{
	int sig = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

	return (struct outcome){ sig ? 128 + sig : WEXITSTATUS(status), sig, false, false };
}

/* The daemon is told first, so that "gpuquota why" can follow "gpuquota run" at once. */
static void outcome_send(int channel, struct outcome outcome, bool final)
{
	if (final)
		exit_report_send(&report, outcome.status, outcome.signal);
	outcome.keeper_stays = outcome.work_continues || report.pending;
	gq_socket_send(channel, &outcome, sizeof(outcome), -1);
}

/*
 * Reaps the engine's command, reports its end, and then waits for as long as the container goes on.
 * Returns whether the command is still running.
 */
static bool engine_reap(int channel, pid_t *command, struct keeper_container *container)
{
	struct outcome outcome;
	int status;

	if (!*command || waitpid(*command, &status, WNOHANG) <= 0)
		return *command;
	*command = 0;
	outcome = outcome_of(status);
	outcome.work_continues = watcher_container_continues(&container->watcher, outcome.signal);
	outcome_send(channel, outcome, !outcome.work_continues);
	status = outcome.work_continues ? watcher_wait(&container->watcher) : -1;
	if (status >= 0)
		exit_report_send(&report, status, 0);
	return false;
}

/* Reaps what has died, and reports the command's end. Returns whether any descendant is left. */
static bool descendants_reap(int channel, pid_t *command)
{
	struct outcome outcome = { .status = -1 };
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
		if (pid != *command)
			continue;
		outcome = outcome_of(status);
		*command = 0;
		prctl(PR_SET_NAME, GQ_KEEPER_AFTER_COMMAND);
	}
	outcome.work_continues = pid >= 0;
	if (outcome.status >= 0)
		outcome_send(channel, outcome, true);
	return outcome.work_continues;
}

/*
 * Whether the keeper has got @sig too, or gets it in a moment. Then so has the command, as under
 * KillMode=control-group, and a second SIGTERM could interrupt it while it saves its work.
 * @received has the signals that the keeper has read and not yet asked about.
 */
static bool unit_got_signal(sigset_t *received, int sig)
{
	struct timespec patience = { .tv_nsec = UNIT_SIGNAL_MS * 1000000L };
	sigset_t one;

	if (sigismember(received, sig))
		return !sigdelset(received, sig);
	sigemptyset(&one);
	sigaddset(&one, sig);
	return sigtimedwait(&one, NULL, &patience) == sig;
}

/*
 * Runs until the job's work has ended and the channel is closed. Signals for the command go through
 * the keeper, because only its parent can send them safely: until the command is reaped, its pid
 * cannot be reused.
 */
static _Noreturn void keeper_serve(int channel, int signals, pid_t command,
				   const struct gq_job_name *name,
				   struct keeper_container *container)
{
	struct pollfd watched[] = { { channel, POLLIN, 0 }, { signals, POLLIN, 0 } };
	sigset_t received;

	sigemptyset(&received);
	while ((container ? engine_reap(channel, &command, container) :
			    descendants_reap(channel, &command)) ||
	       watched[0].fd >= 0 || report.pending) {
		struct signalfd_siginfo info;
		struct relay relay;

		poll(watched, ARRAY_SIZE(watched), report.pending ? EXIT_REPORT_RETRY_MS : -1);
		exit_report_step(&report);
		while (read(signals, &info, sizeof(info)) > 0) {
			report.hurried |= info.ssi_signo == SIGTERM;
			if ((pid_t)info.ssi_pid == manager)
				sigaddset(&received, (int)info.ssi_signo);
			if ((int)info.ssi_signo == GQ_KEEPER_GIVEN_BACK && !command)
				given_back_tell(name);
		}
		if (!watched[0].revents)
			continue;
		if (read(channel, &relay, sizeof(relay)) != sizeof(relay))
			watched[0].fd = -1;
		else if (command &&
			 !(relay.from_manager && unit_got_signal(&received, relay.signal)))
			kill(command, relay.signal);
	}
	_exit(EXIT_SUCCESS);
}

/* The cap of a job that asks for a percentage is known only once the job has its GPUs. */
static int cap_export(uint64_t cap)
{
	if (cap >= gq_job_cap())
		return 0;
	return setenv(GQ_ENV_JOB_MEM, gq_size_exact((struct gq_size){ .bytes = cap }).str, true);
}

/*
 * A GPU may have been lost or have come back while @job waited, and CUDA's numbers have then moved.
 * Returns what the daemon says now, which visible_set() also goes by; or NULL.
 */
static const struct caller_gpus *gpus_ask_again(const struct job *job)
{
	static struct caller_gpus now;
	struct gq_error error;

	return job->options->wait_ms < 0 || visible_ask_daemon(&job->site, &now, &error) ? NULL :
											   &now;
}

/* Waits for the order to start. Returns false if "gpuquota run" has given the job up. */
static bool start_receive(int channel, bool detached, struct start *start)
{
	int log = -1;

	/* Whoever reads the caller's stderr must not have to wait for the job. */
	if (detached)
		dup2(STDOUT_FILENO, STDERR_FILENO);
	while (poll(&(struct pollfd){ channel, POLLIN, 0 }, 1, -1) < 0 && errno == EINTR)
		continue;
	if (gq_socket_receive(channel, start, sizeof(*start), &log) != sizeof(*start))
		return false;
	if (log >= 0) {
		dup2(log, STDOUT_FILENO);
		dup2(log, STDERR_FILENO);
		close(log);
	}
	return true;
}

static _Noreturn void keeper_main(int channel, int signals, const struct job *job,
				  struct keeper_container *container)
{
	char **argv = job->options->argv;
	const struct caller_gpus *now;
	struct start start;
	pid_t command = -1;

	if (!start_receive(channel, job->options->detach, &start))
		_exit(EXIT_SUCCESS);
	now = *start.gpus ? gpus_ask_again(job) : NULL;
	if (!cap_export(start.cap) && (!*start.gpus || !visible_set(start.gpus)) &&
	    !prctl(PR_SET_CHILD_SUBREAPER, !container))
		command = fork();
	if (command < 0)
		_exit(print_error(EXIT_FAILURE, "cannot start '%s': %s", argv[0], strerror(errno)));
	if (!command && container) {
		sudo_start_relay();
		argv = container->build_command(container, start.gpus, now);
	}
	if (!command)
		command_exec(argv);

	prctl(PR_SET_NAME, GQ_KEEPER_NAME);
	descriptors_close(channel, signals);
	if (container)
		watcher_start(&container->watcher);
	report.site = &job->site;
	report.job = start.name;
	keeper_serve(channel, signals, command, &start.name, container);
}

int keeper_start(struct keeper *keeper, const struct job *job, struct keeper_container *container,
		 struct gq_error *error)
{
	struct sigaction normal = { .sa_handler = SIG_DFL };
	sigset_t all;
	int ends[2];

	/* With SIGCHLD ignored the kernel would throw the command's status away. */
	sigaction(SIGCHLD, &normal, &inherited_sigchld);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &inherited_mask);

	manager = is_main_process_of_unit() ? getppid() : -1;
	*keeper = (struct keeper){ 0 };
	keeper->signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
	if (keeper->signals < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ||
	    (keeper->pid = fork()) < 0)
		return gq_fail_errno(error, "cannot start '%s'", job->options->argv[0]);
	if (!keeper->pid) {
		close(ends[0]);
		keeper_main(ends[1], keeper->signals, job, container);
	}
	close(ends[1]);
	keeper->channel = ends[0];
	/* If stderr is closed by a logout, SIGPIPE must not cost the job its place in the queue. */
	all = inherited_mask;
	sigaddset(&all, SIGPIPE);
	sigprocmask(SIG_SETMASK, &all, NULL);
	return 0;
}

/*
 * Whether to pass a signal on. The terminal sends its signals to the whole process group, and the
 * command must not get them twice. The exception is a hang-up, whose SIGHUP and SIGCONT go to the
 * session's leader alone.
 */
static bool signal_is_for_command(const struct signalfd_siginfo *info)
{
	if (info->ssi_signo == SIGCHLD || info->ssi_pid == (uint32_t)getpid())
		return false;
	if (info->ssi_code != SI_KERNEL)
		return true;
	if (info->ssi_signo == SIGHUP || info->ssi_signo == SIGCONT)
		return getsid(0) == getpid();
	return info->ssi_signo == SIGALRM;
}

/*
 * Lets @sig act on us. The shell watches us and not the command, so we have to stop or die as the
 * command does.
 */
static void signal_raise(int sig)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, sig);
	raise(sig);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

/*
 * Passes pending signals on. If they are @early, they came before the command existed, so even the
 * terminal's have not reached it.
 */
static void signals_pass_on(struct keeper *keeper, bool early)
{
	struct signalfd_siginfo info;

	while (read(keeper->signals, &info, sizeof(info)) == sizeof(info)) {
		int sig = (int)info.ssi_signo;
		struct relay relay = { sig, !early && (pid_t)info.ssi_pid == manager };

		if (signal_is_for_command(&info) || (early && sig != SIGCHLD && sig != SIGPIPE))
			gq_socket_send(keeper->channel, &relay, sizeof(relay), -1);
		if (sig == SIGTSTP || sig == SIGTTIN || sig == SIGTTOU)
			signal_raise(sig);
		keeper->interrupted |= sig == SIGINT && info.ssi_code == SI_KERNEL;
	}
}

int keeper_run(struct keeper *keeper, const char *gpus, struct job *job)
{
	struct pollfd watched[] = { { keeper->channel, POLLIN, 0 },
				    { keeper->signals, POLLIN, 0 },
				    { -1, POLLIN, 0 } };
	struct start start = { .cap = job->options->ppm ? job_cap(job) : GQ_UNLIMITED };
	struct outcome outcome;
	sigset_t all;
	bool early;

	gq_format(start.name.str, sizeof(start.name.str), "%s", job->id ?: "?");
	gq_format(start.gpus, sizeof(start.gpus), "%s", gpus);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	watched[2].fd = job_listen(job, false);
	early = poll(&watched[1], 1, 0) > 0;
	gq_socket_send(keeper->channel, &start, sizeof(start),
		       job->options->detach ? STDERR_FILENO : -1);
	for (; !watched[0].revents; early = false) {
		signals_pass_on(keeper, early);
		if (!poll(watched, ARRAY_SIZE(watched), watched[2].fd < 0 ? 1000 : -1) ||
		    watched[2].revents)
			watched[2].fd = job_listen(job, watched[2].revents);
	}

	if (read(keeper->channel, &outcome, sizeof(outcome)) != sizeof(outcome))
		return print_error(EXIT_RUN_FAILED, "the job's keeper (pid %d) has died",
				   keeper->pid);
	signals_pass_on(keeper, false);
	keeper->signal = outcome.signal;
	keeper->work_continues = outcome.work_continues;
	keeper->stays = outcome.keeper_stays;
	return outcome.status;
}

void keeper_release(struct keeper *keeper)
{
	/* After Ctrl-C, a shell breaks out of a loop only if its child has died of SIGINT. */
	bool breaks_loop = keeper->interrupted && keeper->signal == SIGINT && getsid(0) != getpid();

	close(keeper->channel);
	if (!keeper->stays)
		waitpid(keeper->pid, NULL, 0);
	if (!keeper->signal || (manager < 0 && !breaks_loop))
		return;
	/* A core dump of ours would be of no use, and could replace the command's. */
	prctl(PR_SET_DUMPABLE, false);
	signal(keeper->signal, SIG_DFL);
	signal_raise(keeper->signal);
}
