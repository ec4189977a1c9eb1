/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/sudo.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/command.h"
#include "core/site/site.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/container/engine.h"

/* The home folder of the adopted user, or "" if there is no such user. */
static char home[PATH_MAX];

int sudo_adopt_user(struct gq_error *error)
{
	const char *id = gq_getenv("SUDO_UID") ?: gq_getenv("PKEXEC_UID");
	const char *name = gq_getenv("DOAS_USER");
	const struct passwd *user = NULL;
	unsigned long uid;
	char *end;

	/* A personal daemon serves only the user who has started it, who is root here. */
	if (getuid() || geteuid() || (!id && !name) || !gq_system_is_installed())
		return 0;
	/* A stand-in's container belongs with the script's job, which root has booked. */
	if (is_listed(program_invocation_short_name, ENGINE_PROGRAMS))
		return 0;
	uid = strtoul(id ?: "", &end, 10);
	if (!id)
		user = getpwnam(name);
	else if (!*end && uid < (uid_t)-1)
		user = getpwuid((uid_t)uid);
	if (!user)
		return gq_fail(
			error, -ENOENT,
			"the job would be that of the user %.64s, who has become root, but there is no such account; for a job of root's, unset SUDO_UID, PKEXEC_UID and DOAS_USER",
			id ?: name);
	if (!user->pw_uid)
		return 0;
	gq_format(home, sizeof(home), "%s", *user->pw_dir ? user->pw_dir : "/");
	uid = user->pw_uid;
	if (setresgid(user->pw_gid, -1, -1) || initgroups(strdupa(user->pw_name), getgid()) ||
	    setresuid((uid_t)uid, -1, -1))
		return gq_fail_errno(error, "cannot act for the user %lu", uid);
	return 0;
}

int sudo_leave_root(struct gq_error *error)
{
	int death_signal = 0;

	if (!*home)
		return 0;
	/* The kernel forgets this setting when the effective uid changes. */
	prctl(PR_GET_PDEATHSIG, &death_signal);
	if (setgid(getgid()) || setuid(getuid()) || setenv("HOME", home, true))
		return gq_fail_errno(error, "cannot become the user %u", getuid());
	prctl(PR_SET_PDEATHSIG, death_signal);
	return 0;
}

static _Noreturn void relay_exit(int status)
{
	sigset_t one;

	if (WIFSIGNALED(status)) {
		prctl(PR_SET_DUMPABLE, false);
		signal(WTERMSIG(status), SIG_DFL);
		sigemptyset(&one);
		sigaddset(&one, WTERMSIG(status));
		raise(WTERMSIG(status));
		sigprocmask(SIG_UNBLOCK, &one, NULL);
	}
	_exit(WEXITSTATUS(status));
}

/* The terminal and root reach the engine by themselves, and it must not get a signal twice. */
static _Noreturn void relay_main(pid_t engine)
{
	siginfo_t info;
	sigset_t all;
	int status;

	sigfillset(&all);
	while (waitpid(engine, &status, WNOHANG) != engine)
		if (sigwaitinfo(&all, &info) > 0 && info.si_code <= SI_USER && info.si_uid)
			kill(engine, info.si_signo);
	relay_exit(status);
}

void sudo_start_relay(void)
{
	pid_t relay = getpid(), engine;

	if (!*home)
		return;
	engine = fork();
	if (engine > 0)
		relay_main(engine);
	if (engine < 0 || gq_take_effective_ids())
		_exit(print_error(EXIT_RUN_FAILED, "cannot start the engine: %s", strerror(errno)));
	/* This is how SIGKILL is passed on. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != relay)
		_exit(EXIT_RUN_FAILED);
}
