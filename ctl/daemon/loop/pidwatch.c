/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/loop/pidwatch.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "core/os/syscall.h"
#include "ctl/daemon/loop/pollset.h"

static struct list polled_watches = LIST_INIT(polled_watches);

static bool process_is_dead(const struct pidwatch *watch)
{
	struct gq_task stat;

	/* A failed read proves nothing: /proc can hide a process, and we can lack descriptors. */
	if (gq_task_stat(watch->pid, &stat))
		return kill(watch->pid, 0) && errno == ESRCH;
	return stat.state == 'Z' || stat.state == 'X' ||
	       (watch->start && stat.start != watch->start);
}

static void pidfd_ready(void *member, uint32_t events)
{
	struct pidwatch *watch = member;

	watch->ended(watch);
}

static struct pollset pidfds = { .ready = pidfd_ready, .burst = 64 };

/* Deaths come before requests, so that a request finds a dead process's memory released. */
int pidwatch_init(void)
{
	return pollset_init(&pidfds, SD_EVENT_PRIORITY_IMPORTANT);
}

static void pidfd_release(struct pidwatch *watch)
{
	if (watch->throttle && watch->pidfd >= 0) {
		pollset_remove(&pidfds, watch->pidfd);
		close(watch->pidfd);
	}
	throttle_put(watch->throttle);
	watch->throttle = NULL;
}

int pidwatch_start(struct pidwatch *watch, pid_t pid, uint64_t start, uid_t uid,
		   void (*ended)(struct pidwatch *watch))
{
	*watch = (struct pidwatch){ .pid = pid, .start = start, .ended = ended };
	list_init(&watch->polled);
	watch->throttle = throttle_get(uid);
	watch->pidfd = watch->throttle ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
	if (watch->pidfd < 0 || pollset_add(&pidfds, watch->pidfd, watch)) {
		pidfd_release(watch);
		list_add(&polled_watches, &watch->polled);
	}

	/* We check after the open, because only then is the pidfd sure to be this process's. */
	if (pid > 0 && !process_is_dead(watch))
		return 0;
	pidwatch_stop(watch);
	return -ESRCH;
}

void pidwatch_stop(struct pidwatch *watch)
{
	pidfd_release(watch);
	list_del(&watch->polled);
}

void pidwatch_tick(void)
{
	struct pidwatch *watch, *next;

	list_for_each_safe(watch, next, &polled_watches, polled)
		if (process_is_dead(watch))
			watch->ended(watch);
}
