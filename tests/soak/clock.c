/* SPDX-License-Identifier: MIT */
/* A preload that moves one program's wall clock by the seconds in the file SOAK_CLOCK. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static typeof(clock_gettime) *real_gettime;
static const _Atomic int64_t *offset;

static __attribute__((constructor)) void clock_start(void)
{
	int fd = open(getenv("SOAK_CLOCK") ?: "", O_RDONLY | O_CLOEXEC);

	real_gettime = dlsym(RTLD_NEXT, "clock_gettime");
	offset = mmap(NULL, sizeof(*offset), PROT_READ, MAP_SHARED, fd, 0);
	if (offset == MAP_FAILED)
		abort();
	close(fd);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
	int ret;

	if (!offset)
		clock_start();
	ret = real_gettime(clock, now);
	if (!ret && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
		now->tv_sec += *offset;
	return ret;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone)
{
	struct timespec exact;

	clock_gettime(CLOCK_REALTIME, &exact);
	*now = (struct timeval){ exact.tv_sec, exact.tv_nsec / 1000 };
	return 0;
}

time_t time(time_t *copy)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	if (copy)
		*copy = now.tv_sec;
	return now.tv_sec;
}
