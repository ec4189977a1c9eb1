/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/life.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ctl/daemon/daemon.h"

static struct list polled_lives = LIST_INIT(polled_lives);

static bool life_is_over(const struct life *life)
{
	struct gq_task stat;

	/* /proc can hide a live process, and we can be out of descriptors. */
	if (gq_task_stat(life->pid, &stat))
		return kill(life->pid, 0) && errno == ESRCH;
	return stat.state == 'Z' || stat.state == 'X' || (life->start && stat.start != life->start);
}

static int life_pidfd_ready(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	struct life *life = arg;

	life->ended(life);
	return 0;
}

int life_watch(struct life *life, pid_t pid, uint64_t start, uid_t uid,
	       void (*ended)(struct life *life))
{
	struct allowance *allowance = allowance_get(uid);
	int pidfd = allowance ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;

	*life = (struct life){ .pid = pid, .start = start, .ended = ended, .allowance = allowance };
	list_init(&life->polled);
	if (pidfd < 0 || source_add(&life->source, pidfd, life_pidfd_ready, life))
		list_add(&polled_lives, &life->polled);
	else /* A request that follows a death must find the memory released. */
		sd_event_source_set_priority(life->source, SD_EVENT_PRIORITY_IMPORTANT);

	/* Checked after the open, so that the pidfd is known to be of this process. */
	if (pid > 0 && !life_is_over(life))
		return 0;
	life_unwatch(life);
	return -ESRCH;
}

void life_unwatch(struct life *life)
{
	life->source = sd_event_source_unref(life->source);
	allowance_put(life->allowance);
	life->allowance = NULL;
	list_del(&life->polled);
}

void lives_tick(void)
{
	struct life *life, *next;

	list_for_each_safe(life, next, &polled_lives, polled)
		if (life_is_over(life))
			life->ended(life);
}
