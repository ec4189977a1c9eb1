# SPDX-License-Identifier: MIT
"""Starting jobs through `gpuquota run`, and asking after them."""

import json

from lab import eventually

# Tells its GPUs, and ends at the end of its input.
HOLD = 'echo "$CUDA_VISIBLE_DEVICES" | tr , " "; exec cat >/dev/null'


def jobs(lab, **options):
    return json.loads(lab.tool("jobs", "--json", **options).stdout)["jobs"]


def row_of(lab, run):
    return next((job for job in jobs(lab) if job["pid"] == run.pid), None)


def submit(lab, *options, script=HOLD, **more):
    return lab.drive(lab.gpuquota, "run", "-q", *options, "sh", "-c", script, **more)


def hold(lab, *options, **more):
    """A job that has started and does nothing. Its GPUs are in `gpus`."""
    run = submit(lab, *options, **more)
    run.gpus = run.receive()
    return run


def queue(lab, *options, **more):
    """A job that waits."""
    run = submit(lab, "--wait", *options, **more)
    eventually(lambda: " waits for " in run.stderr)
    return run


def worker(lab, *options, **more):
    """A job that is an actor, with a context on its first GPU."""
    actor = lab.drive(lab.gpuquota, "run", "-q", *options, lab.actor_path, **more)
    actor.ok("use", 0)
    return actor


def refusal(lab, *options, **more):
    return lab.tool("run", *options, "true", expect=125, **more).stderr
