/* SPDX-License-Identifier: MIT */
/*
 * Sets CUDA_VISIBLE_DEVICES so that a program sees only the GPUs that it can use. This is all that
 * the shim does when a process starts, unless that is Apptainer or a container's first program. It
 * cannot wait for cuInit(): Python copies the environment before that, and PyTorch dies if it has
 * counted more GPUs in the copy than CUDA turns out to have. Which GPUs these are can still change;
 * see place.c.
 *
 * This code runs in every program of the machine, so it reads a file and never asks the daemon.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/os/file.h"
#include "core/site/site.h"
#include "core/types/visible.h"
#include "core/util/units.h"
#include "shim/apptainer/restart.h"
#include "shim/container.h"
#include "shim/environment.h"
#include "shim/framework/launch.h"
#include "shim/util/libc.h"

#define GROUP_PINS_SIZE_MAX (4 * GQ_MIB)

static int pin_open(const char *folder, size_t len)
{
	char path[sizeof(GQ_PINS) + 16], *at = path + sizeof(path);
	unsigned long uid = getauxval(AT_UID);

	*--at = '\0';
	do
		*--at = (char)('0' + uid % 10);
	while (uid /= 10);
	*--at = '/';
	while (len)
		*--at = folder[--len];
	return open(at, O_RDONLY | O_CLOEXEC);
}

/* Whether the gids at *@line are all among the @count @gids. Counts them, and moves past them. */
static bool line_matches(char **line, const gid_t *gids, int count, size_t *size)
{
	bool all = true;

	do {
		gid_t gid = strtoul(*line, line, 10);
		int i = 0;

		while (i < count && gids[i] != gid)
			i++;
		all &= i < count;
		++*size;
	} while (**line == ',' && ++*line);
	return **line == ':' && all;
}

/* Reads the pin of the process's groups into @list, and returns its length, or 0 if it has none. */
static ssize_t group_pin_read(char list[GQ_VISIBLE_TEXT_SIZE])
{
	int count = getgroups(0, NULL);
	gid_t *gids = calloc(count + 1, sizeof(*gids));
	struct gq_file table;
	size_t groups = 0;
	ssize_t len = 0;

	if (!gids || gq_file_read(GQ_GROUP_PINS, GROUP_PINS_SIZE_MAX, &table, NULL)) {
		free(gids);
		return 0;
	}
	gids[0] = getauxval(AT_GID);
	count = getgroups(count, gids + 1) + 1;
	for (char *line = table.data, *end; (end = strchr(line, '\n')); line = end + 1) {
		size_t size = 0;

		if (!line_matches(&line, gids, count, &size) || end - line >= GQ_VISIBLE_TEXT_SIZE)
			continue;
		groups += size == 1;
		len = end - line;
		memcpy(list, line + 1, len);
		/* If the table lacks the line for all of them, cuInit() has to decide. */
		if (size != groups)
			*list = '?';
	}
	free(table.data);
	free(gids);
	return len;
}

static ssize_t file_read(int fd, char list[GQ_VISIBLE_TEXT_SIZE])
{
	ssize_t len;

	if (fd < 0)
		return -errno;
	len = read(fd, list, GQ_VISIBLE_TEXT_SIZE - 1);
	close(fd);
	return len < 0 ? 0 : len;
}

/*
 * Reads the user's GPUs into @list, and returns whether the user is pinned. If the process has
 * @inherited a pin, its user most likely has a file, so we begin with that and not with the link.
 */
static bool pin_read(bool inherited, char list[GQ_VISIBLE_TEXT_SIZE])
{
	ssize_t len = inherited ? file_read(pin_open(GQ_PINS, sizeof(GQ_PINS) - 1), list) : -ENOENT;
	ssize_t by_link =
		len == -ENOENT ? file_read(pin_open(GQ_PIN, sizeof(GQ_PIN) - 1), list) : len;

	if (by_link != -ENOTDIR && by_link != -EACCES)
		len = by_link;
	else if (!inherited)
		len = file_read(pin_open(GQ_PINS, sizeof(GQ_PINS) - 1), list);
	if (len == -ENOENT && by_link == -EACCES)
		len = group_pin_read(list) ?: -ENOENT;
	if (len == -ENOENT && by_link != -ENOENT)
		len = file_read(open(GQ_PINS "/default", O_RDONLY | O_CLOEXEC), list);
	if (len <= 0)
		return false;
	list[len - 1] = '\0';
	return !list[strspn(list, "0123456789,+")];
}

/*
 * Keeps a process of a job on the job's GPUs @job, if these are one GPU or the variable is ours.
 * A number that the script has chosen becomes the job's, marked as provisional. That differs from
 * @job, so place.c sees that there was a choice, and tells the user.
 */
static void job_apply(const char *job, const char *visible, bool ours, char **original)
{
	char marked[8];

	if (gq_in_container() || (visible && !strcmp(visible, job)))
		return;
	if (ours) {
		gq_environment_show(job, NULL, original);
	} else if (gq_names_a_gpu(visible) && *visible != 'G' && strlen(job) < 4 &&
		   !strchr(job, ',')) {
		marked[0] = gq_provisional_mark(strtoul(job, NULL, 10));
		stpcpy(marked + 1, job);
		gq_environment_show(marked, NULL, original);
	}
}

static void pin_apply(char **original)
{
	const char *visible = gq_environment_find(GQ_ENV_VISIBLE "="), *job;
	const char *earlier = visible ? gq_environment_find(GQ_ENV_PINNED "=") : NULL;
	/* A list that we did not set ourselves is the user's own choice. */
	bool ours = !visible || (earlier && !strcmp(visible, earlier));
	char list[GQ_VISIBLE_TEXT_SIZE];
	bool pinned = ours && pin_read(visible, list);

	if (!visible && !pinned)
		return;
	gq_started_with_visible = visible;
	job = gq_job_gpus();
	if (job)
		job_apply(job, visible, ours, original);
	if (job || !ours || (pinned && visible && !strcmp(visible, list)))
		return;
	/* Slurm's list stands even if it equals the pin of the login that the job came from. */
	if (gq_environment_find(GQ_ENV_SLURM_JOB "=") || gq_in_container())
		return;
	/*
	 * Without a system daemon, the pin files are leftovers, and a pin in the environment comes
	 * from a personal daemon's tool. Neither is a reason to change the environment.
	 */
	if (gq_system_is_installed())
		gq_environment_show(pinned ? list : NULL, pinned ? list : NULL, original);
}

static __attribute__((constructor)) void pin_at_start(int argc, char **argv)
{
	int saved_errno = errno;

	gq_launch_note_arguments(argc, argv);
	if (!gq_libc_is_too_old() && !getauxval(AT_SECURE)) {
		gq_container_set_variables(argv + argc + 1);
		pin_apply(argv + argc + 1);
		if (argc && gq_is_apptainer(argv[0]))
			gq_apptainer_restart(argv);
	}
	errno = saved_errno;
}
