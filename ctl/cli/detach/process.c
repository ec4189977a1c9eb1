/* SPDX-License-Identifier: MIT */
#include "ctl/cli/detach/process.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/syscall.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/verb.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

int command_fail(const char *program, int cause)
{
	return print_error(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN,
			   "cannot run '%s': %s", program, strerror(cause));
}

/* Returns the errno with which execve() would refuse @path at first sight, or 0. */
static int file_check(const char *path)
{
	struct stat info;

	if (stat(path, &info) || access(path, X_OK))
		return errno;
	return S_ISREG(info.st_mode) ? 0 : EACCES;
}

/* As file_check(), for the search in PATH. An empty entry is the current folder. */
static int search_check(const char *program)
{
	const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
	int cause = ENOENT;

	do {
		int len = (int)strcspn(folders, ":"), ret;
		char path[PATH_MAX];

		gq_format(path, sizeof(path), "%.*s%s%s", len, folders, len ? "/" : "", program);
		ret = file_check(path);
		if (!ret || ret == EACCES)
			cause = ret;
		folders += len;
	} while (cause && *folders++);
	return cause;
}

int command_check(const char *program)
{
	int cause = !*program || strchr(program, '/') ? file_check(program) : search_check(program);

	return cause ? command_fail(program, cause) : 0;
}

void descriptors_close_from(int first, int keep, int keep_too)
{
	long limit = sysconf(_SC_OPEN_MAX);
	int fd = first;

	for (; fd <= keep || fd <= keep_too; fd++)
		if (fd != keep && fd != keep_too)
			close(fd);
	if (syscall(SYS_close_range, fd, ~0U, 0))
		for (; fd < limit && fd < 65536; fd++)
			close(fd);
}

/*
 * Every descendant of a service inherits the variables. Before systemd 248 there is only the
 * second, and the main process is known by leading its session.
 */
bool is_main_process_of_unit(void)
{
	const char *pid = getenv("SYSTEMD_EXEC_PID");

	if (pid)
		return args_parse_pid(pid) == getpid();
	return getenv("INVOCATION_ID") && getsid(0) == getpid();
}
