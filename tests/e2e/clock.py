# SPDX-License-Identifier: MIT
"""A daemon whose clock can be put forward, and the events that it sends."""

import json
import struct
import subprocess
import time

from lab import eventually

# Timers are set by the kernel's clock, so the skipped time is taken off them again.
CLOCK = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static long skipped(void)
{
    static int fd;
    long seconds = 0;

    fd = fd ?: open(getenv("SKIPPED"), O_RDONLY | O_CLOEXEC);
    return pread(fd, &seconds, sizeof(seconds), 0) > 0 ? seconds : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int ret = syscall(SYS_clock_gettime, clock, now);

    if (clock == CLOCK_MONOTONIC)
        now->tv_sec += skipped();
    return ret;
}

int timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
    struct itimerspec real = *when;
    long seconds = skipped();

    if (real.it_value.tv_sec > seconds)
        real.it_value.tv_sec -= seconds;
    else if (real.it_value.tv_sec)
        real.it_value.tv_sec = 1;
    return syscall(SYS_timerfd_settime, fd, flags, &real, old);
}
"""


class Clock:
    def __init__(self, lab, cc):
        self.lab, self.seconds, self.file = lab, 0, lab.dir / "skipped"
        self.file.write_bytes(bytes(8))
        self.env = {"LD_PRELOAD": cc("clock.so", CLOCK), "SKIPPED": self.file}
        self.env["ASAN_OPTIONS"] = lab.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
        self.start()

    def start(self):
        self._write()
        self.lab.start_daemon(env=self.env)

    def restart(self):
        self.lab.kill_daemon()
        self.start()

    def _write(self):
        with self.file.open("r+b") as file:
            file.write(struct.pack("q", self.seconds))

    def skip(self, seconds):
        """Returns after a tick of the daemon has seen the new time."""
        self.seconds += seconds
        self._write()
        # All the daemon's timers are due at once, which on a loaded machine can outlast the tool.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        eventually(lambda: not self.lab.spawn(self.lab.gpuquota, "status", **quiet).wait(), 90)
        time.sleep(0.3)

    def skip_until(self, condition):
        eventually(lambda: self.skip(20) or condition())


def with_events(lab, more=""):
    """Returns a function that gives the events that the notify program has had."""
    hook, log = lab.dir / "hook", lab.logs / "events"
    hook.write_text(f"#!/bin/sh\ncat >>{log}\n")
    hook.chmod(0o755)
    log.touch()
    lab.write_policy(f"[global]\nnotify = {hook}\n{more}")
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]
