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

#include "core/site/site.h"
#include "core/types/visible.h"
#include "shim/apptainer/restart.h"
#include "shim/container.h"
#include "shim/environment.h"
#include "shim/framework/launch.h"
#include "shim/util/libc.h"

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

/* Reads the user's GPUs into @list, and returns whether the user is pinned. */
static bool pin_read(char list[GQ_VISIBLE_TEXT_SIZE])
{
	int fd = pin_open(GQ_PIN, sizeof(GQ_PIN) - 1);
	ssize_t len;

	if (fd < 0 && errno == ENOTDIR && (fd = pin_open(GQ_PINS, sizeof(GQ_PINS) - 1)) < 0)
		fd = open(GQ_PINS "/default", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	len = read(fd, list, GQ_VISIBLE_TEXT_SIZE - 1);
	close(fd);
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
	bool pinned = ours && pin_read(list);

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
