# SPDX-License-Identifier: MIT
"""Helpers that start jobs through `gpuquota run`, and look them up."""

import json
import os
import pty
import select

from lab import TIMEOUT, eventually
from simulator import Simulator

# This script prints its GPUs, and ends at the end of its input.
HOLD = 'echo "$CUDA_VISIBLE_DEVICES" | tr , " "; exec cat >/dev/null'


class Terminal:
    """Runs a command as the session leader of a new terminal."""

    def __init__(self, lab, *argv):
        self.fd, slave = pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = lab.spawn("setsid", "--ctty", *argv, env={"PS1": "ready>"}, **ends)
        os.close(slave)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def until(self, end):
        text = ""
        while not text.endswith(end):
            assert select.select([self.fd], [], [], TIMEOUT)[0], text
            text += os.read(self.fd, 1).decode()
        return text


def with_gpus(lab, *sizes):
    """Gives the lab GPUs of these sizes, and a policy without limits."""
    lab.sim = Simulator(lab.dir / "gpus", gpus=list(sizes))
    lab.write_policy("")
    return lab


def display_server(lab, size):
    """Starts an Xorg that holds `size` on every GPU."""
    (lab.dir / "Xorg").symlink_to(lab.actor_path)
    xorg = lab.drive(lab.dir / "Xorg", env={"GPUSIM_GRAPHICS": 1})
    count = len(lab.status()["gpus"])
    for gpu in range(count):
        xorg.ok("use", gpu)
        xorg.alloc(size)
    eventually(lambda: lab.current() == count * size)


def jobs(lab, **options):
    return json.loads(lab.tool("jobs", "--json", **options).stdout)["jobs"]


def row_of(lab, run):
    return next((job for job in jobs(lab) if job["pid"] == run.pid), None)


def submit(lab, *options, script=HOLD, **more):
    return lab.drive(lab.gpuquota, "run", "-q", *options, "sh", "-c", script, **more)


def hold(lab, *options, **more):
    """Starts a job that does nothing. Its GPUs are in `gpus`."""
    run = submit(lab, *options, **more)
    run.gpus = run.receive()
    return run


def queue(lab, *options, **more):
    """Submits a job, and returns once it is waiting in the queue."""
    run = submit(lab, "--wait", *options, **more)
    eventually(lambda: " waits for " in run.stderr)
    return run


def worker(lab, *options, **more):
    """Starts a job that is an actor, with a context on its first GPU."""
    actor = lab.drive(lab.gpuquota, "run", "-q", *options, lab.actor_path, **more)
    actor.ok("use", 0)
    return actor


def refusal(lab, *options, **more):
    return lab.tool("run", *options, "true", expect=125, **more).stderr


def detach(lab, *options, script="true", **more):
    """Submits a detached job, and returns its id."""
    done = lab.tool("run", "--detach", *options, "sh", "-c", script, **more)
    assert done.stderr == "" and done.stdout.count("\n") == 1
    return done.stdout.strip()


def results(lab, count):
    """The rows of `report --jobs`, once there are `count` of them."""

    def rows():
        found = json.loads(lab.tool("report", "--jobs", "--json").stdout)["jobs"]
        return len(found) == count and found

    return eventually(rows)
