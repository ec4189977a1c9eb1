/* SPDX-License-Identifier: MIT */
#include "core/os/program.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel reads this much of a file to find out how to start it. */
#define HEAD_SIZE 256
#define DEFAULT_PATH "/bin:/usr/bin"

/* Returns 0 or -errno. */
static int may_execute(const char *path)
{
	struct stat st;

	if (stat(path, &st))
		return -errno;
	if (!S_ISREG(st.st_mode))
		return S_ISDIR(st.st_mode) ? -EISDIR : -EACCES;
	return access(path, X_OK) ? -errno : 0;
}

int gq_program_find(const char *name, char path[PATH_MAX])
{
	char *rest = strdupa(getenv("PATH") ?: DEFAULT_PATH);
	const char *folder;

	if (strchr(name, '/'))
		return gq_format(path, PATH_MAX, "%s", name) ? may_execute(name) : -ENAMETOOLONG;
	while ((folder = strsep(&rest, ":")))
		if (gq_format(path, PATH_MAX, "%s/%s", folder, name) && !may_execute(path))
			return 0;
	return -ENOENT;
}

/* @line follows the "#!" of the script @path. It is changed. */
static int interpreter_check(const char *path, char *line, struct gq_error *error)
{
	const char *name;
	char found[PATH_MAX], *rest;
	int ret;

	line[strcspn(line, "\n")] = '\0';
	if (*line && line[strlen(line) - 1] == '\r')
		return gq_fail(error, -ENOEXEC, "%s has DOS line ends; dos2unix removes them",
			       path);
	name = strtok_r(line, " \t", &rest);
	if (!name)
		return gq_fail(error, -ENOEXEC, "%s names no interpreter after its '#!'", path);
	ret = may_execute(name);
	if (!ret && !strcmp(basename(name), "env")) {
		name = strtok_r(NULL, " \t", &rest);
		if (name && !strcmp(name, "-S"))
			name = strtok_r(NULL, " \t", &rest);
		/* Other options and variables can change where env looks. */
		if (name && *name != '-' && !strchr(name, '='))
			ret = gq_program_find(name, found);
	}
	return ret ? gq_fail(error, ret, "%s needs the interpreter %s: %s", path, name,
			     strerror(-ret)) :
		     0;
}

int gq_program_check(const char *path, struct gq_error *error)
{
	int ret = may_execute(path);
	AUTO_CLOSE int fd = ret ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char head[HEAD_SIZE + 1] = "";

	if (ret == -EACCES)
		return gq_fail(error, ret, "%s: %s; 'chmod a+rx' it and the folders above it", path,
			       strerror(-ret));
	if (ret)
		return gq_fail(error, ret, "%s: %s", path, strerror(-ret));
	/* A binary runs without being readable, and we cannot tell it from a script. */
	if (fd < 0 || read(fd, head, HEAD_SIZE) < 0)
		return 0;
	if (!memcmp(head, "#!", 2))
		return interpreter_check(path, head + 2, error);
	if (memcmp(head, "\177ELF", 4) != 0)
		return gq_fail(
			error, -ENOEXEC,
			"%s is no program; a script must begin with a line such as '#!/bin/sh'",
			path);
	return 0;
}
