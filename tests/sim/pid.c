/* SPDX-License-Identifier: MIT */
#include "pid.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEXT_SIZE 4096

static char *proc_read(const char *process, const char *name, char text[TEXT_SIZE])
{
	ssize_t len;
	int fd;

	snprintf(text, TEXT_SIZE, "/proc/%s/%s", process, name);
	fd = open(text, O_RDONLY | O_CLOEXEC);
	len = fd < 0 ? 0 : read(fd, text, TEXT_SIZE - 1);
	if (fd >= 0)
		close(fd);
	text[len > 0 ? len : 0] = '\0';
	return text;
}

static uint64_t start_of(const char *process)
{
	char text[TEXT_SIZE], *at = strrchr(proc_read(process, "stat", text), ')');

	for (int field = 2; at && field < 22; field++)
		at = strchr(at + 1, ' ');
	return at ? strtoull(at, NULL, 10) : 0;
}

/* The last of its pids, if it has more than one. */
static uint64_t inner_pid_of(const char *process)
{
	char text[TEXT_SIZE], *line = strstr(proc_read(process, "status", text), "NSpid:\t");

	if (!line)
		return 0;
	line += strlen("NSpid:\t");
	line = strrchr(strsep(&line, "\n"), '\t');
	return line ? strtoull(line, NULL, 10) : 0;
}

struct sim_pid pid_own(void)
{
	struct stat space;

	return (struct sim_pid){ getpid(), stat("/proc/self/ns/pid", &space) ? 0 : space.st_ino,
				 start_of("self") };
}

unsigned int pid_seen_by(const struct sim_pid *process, const struct sim_pid *viewer)
{
	DIR *proc = process->space == viewer->space ? NULL : opendir("/proc");
	const struct dirent *entry;
	unsigned int pid = 0;

	while (proc && !pid && (entry = readdir(proc)))
		if (start_of(entry->d_name) == process->start &&
		    inner_pid_of(entry->d_name) == process->pid)
			pid = strtoul(entry->d_name, NULL, 10);
	if (proc)
		closedir(proc);
	return pid ?: process->pid;
}
