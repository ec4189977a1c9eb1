# SPDX-License-Identifier: MIT
"""The upgrade from the package of release 0.1.0, on a machine that is at work."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest
import tree
from lab import G, M, eventually
from machine import ACTOR, POLICY, PRELOAD, telling_pid
from paths import ROOT

pytestmark = pytest.mark.hosts

RELEASE = "2b60ac2"
RUN = ("gpuquota", "run", "--quiet")


@pytest.fixture(scope="session")
def released_package():
    """Is built from git's history, once for all runs."""
    export = ["git", "-C", ROOT, "archive", RELEASE]
    if not shutil.which("git") or subprocess.run(export, capture_output=True).returncode:
        pytest.skip(f"release 0.1.0 is built from commit {RELEASE}, which this tree lacks")
    folder = tree.CACHE / f"release-{RELEASE}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("build/*.deb")):
            subprocess.run(
                ["tar", "-xC", folder], input=subprocess.check_output(export), check=True
            )
            subprocess.run(
                ["make", "-C", folder, "deb"], env={"PATH": os.environ["PATH"]}, check=True
            )
    return next(folder.glob("build/*.deb"))


def answer(machine, *args, **options):
    return json.loads(machine.tool(*args, "--json", **options).stdout)


def jobs(machine):
    keys = ("id", "name", "user", "state", "current", "booked")
    return sorted(tuple(job[key] for key in keys) for job in answer(machine, "jobs")["jobs"])


def ended_jobs(machine):
    keys = ("id", "name", "user", "peak", "refusals")
    rows = answer(machine, "report", "--jobs")["jobs"]
    return sorted(tuple(job[key] for key in keys) for job in rows)


# Release 0.1.0 keeps no history under the SQLite of Debian 13.
@pytest.mark.debian(12)
def test_jobs_the_policy_and_the_history_go_on(bare, released_package, package):
    machine = bare
    machine.install(released_package)
    assert machine.output("gpuquota", "--version") == "gpuquota 0.1.0"
    machine.tool("preload", "on")
    machine.tool("set", "default", "user_mem=1G")
    machine.tool("pin", "bob", "1")
    machine.tool("grant", "bob", "user_mem=2G", "--for=1d", "--reason=a deadline")

    failed = machine.actor("alice", *RUN, "--mem=256M", "--name=failed")
    failed.alloc(200 * M)
    assert failed.is_refused(100 * M)
    failed.finish()
    history = eventually(lambda: ended_jobs(machine))
    failure = answer(machine, "why", user="alice")

    booker = machine.actor("alice", *RUN, "--mem=600M", "--on=0", "--name=booked")
    booker.alloc(200 * M)
    plain = machine.actor("alice")
    plain.alloc(100 * M)
    granted = machine.actor("bob")
    granted.alloc(1500 * M)
    wait = (*RUN, "--mem=512M", "--wait", "--name=queued", *telling_pid(ACTOR))
    queued = machine.drive("sh", "-c", 'echo 0; exec "$@"', "sh", *wait, user="alice")
    eventually(lambda: " waits for " in queued.stderr)
    before = jobs(machine)
    assert [job[1:] for job in before] == [
        ("booked", "alice", "running", 200 * M, 400 * M),
        ("queued", "alice", "waiting", 0, 0),
    ]
    files = machine.read(POLICY), machine.read(PRELOAD)
    daemon = machine.daemon_pid()

    with machine.starting_programs():
        machine.install(package)
    version = machine.output("dpkg-query", "-Wf", "${Version}", "gpuquota")
    assert machine.output("gpuquota", "--version") == f"gpuquota {version}" != "gpuquota 0.1.0"
    assert machine.daemon_pid() not in (None, daemon)
    assert (machine.read(POLICY), machine.read(PRELOAD)) == files
    eventually(lambda: jobs(machine) == before)

    # The programs of 0.1.0 keep their cap, booking, quota and grant, and new ones share the quota.
    assert plain.has_room(324 * M) and machine.actor("alice").has_room(324 * M)
    assert booker.has_room(400 * M)
    assert granted.has_room(2 * G - 1500 * M)
    assert machine.shell("echo $CUDA_VISIBLE_DEVICES", user="bob") == "1"
    assert ended_jobs(machine) == history
    assert machine.status()["warnings"] == []

    assert booker.finish() == 0
    (queued.pid,) = queued.receive()
    queued.ok("use", 0)
    assert queued.has_room(512 * M)
    assert queued.finish() == plain.finish() == granted.finish() == 0
    eventually(lambda: [job[1] for job in ended_jobs(machine)] == ["failed", "booked", "queued"])
    eventually(lambda: machine.current() == 0)

    remembered = answer(machine, "why", "--job", history[0][0], user="alice")
    for key in ("cause", "time", "pid"):
        assert remembered[key] == failure[key]
    log = machine.tool("log", "--all-users").stdout
    assert "a deadline" in log and "(failed)" in log
    assert not machine.shell("find /var/lib/gpuquota -name '*damaged*'")
    machine.tool("doctor")
