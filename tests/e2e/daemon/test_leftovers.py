# SPDX-License-Identifier: MIT
"""Memory that outlives its process, as when a forked child has the driver's files open."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from addresses import addresses
from lab import ALICE, ALL_GPUS, BOB, ONE_GIB, TIMEOUT, G, M, eventually, state_of, wait_gone
from runs import jobs, worker

pytestmark = pytest.mark.sanitized

UNSHIMMED = {"LD_PRELOAD": None}
QUICK = "[global]\npoll = 100ms\n"
# Runs a command under the pid that it is given, in one step, since other tests fork too.
WITH_PID = """
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    pid_t pid = atoi(argv[1]);
    struct clone_args args = { .exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1 };
    long child = syscall(SYS_clone3, &args, sizeof(args));

    if (!child)
        execvp(argv[2], argv + 2);
    printf("%ld\\n", child);
    fflush(stdout);
    wait(NULL);
}
"""
# A worker takes memory, and leaves a child that seems to be its sibling. Prints the worker's pid.
HIDDEN_CHILD = """
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>
int main(void)
{
    void *context, *pointer;

    if (fork()) {
        printf("%d\\n", wait(0));
        fflush(0);
        pause();
    }
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemAlloc_v2(&pointer, 600L << 20);
    return syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) ? 0 : pause();
}
"""
# Leaves two workers, of which the first takes memory and forks. Prints the three pids.
SIBLINGS = """
int main(void)
{
    void *context, *pointer;
    int ready[2], pid;

    pipe(ready);
    if (fork()) {
        read(ready[0], &pid, 1);
        return (pid = fork()) ? !printf("%d\\n", pid) : pause();
    }
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemAlloc_v2(&pointer, 2L << 30);
    if (pid = fork()) {
        dprintf(1, "%d %d\\n", getpid(), pid);
        write(ready[1], "", 1);
    }
    pause();
}
"""


@pytest.fixture(autouse=True)
def _own_stack_address(lab):
    """Beside the sanitizers no address is random, and the tests would see each other's orphans."""
    lab.env["PADDING"] = "x" * 256 * (1 + os.getpid() % 256)


def fork(lab, actor):
    (child,) = actor("fork_idle")
    lab.strays.append(child)
    return child


def leave(lab, size, **options):
    """Kills a process that holds `size` and has forked. Returns its pid and its child's."""
    parent = lab.holder(size, **options)
    eventually(lambda: (lab.row(parent.pid) or {}).get("current") == size)
    child = fork(lab, parent)
    parent.kill()
    return parent.pid, child


def end(pid):
    os.kill(pid, signal.SIGKILL)
    wait_gone(pid)


def charges(lab):
    rows = lab.status()["processes"]
    return sorted(("dead" in row["flags"], row["current"]) for row in rows)


def after_samples(lab, count=3):
    lists = lab.sim.nvml_lists()
    eventually(lambda: lab.status() and lab.sim.nvml_lists() >= lists + 3 * count)


def with_pid(lab, cc, pid, *command):
    """Starts a command that has the given pid, and returns it as an actor."""
    actor = lab.drive(cc("with_pid", WITH_PID), pid, "env", *command)
    if actor.receive() != [pid]:
        pytest.skip("choosing a pid needs root and Linux 5.5")
    actor.pid = pid
    lab.strays.append(pid)
    return actor


@pytest.mark.parametrize("env", [{}, UNSHIMMED], ids=["tracked", "untracked"])
def test_it_is_charged_from_the_death_until_the_last_child_ends(lab, env):
    other, parent = lab.actor(), lab.holder(600 * M, env=env)
    eventually(lambda: lab.status() and lab.current() == 600 * M)
    children = [fork(lab, parent), fork(lab, parent)]
    parent.kill()
    assert other.has_room(424 * M)
    assert f"pid {parent.pid} (actor, dead) 600 MiB" in other.stderr
    after_samples(lab)
    row = lab.row(parent.pid)
    assert (row["current"], row["flags"], row["command"]) == (600 * M, ["dead"], "actor")
    assert {survivor["pid"] for survivor in row["survivors"]} == set(children)
    assert "container" not in lab.warnings()

    end(children[0])
    assert other.has_room(424 * M)
    end(children[1])
    assert other.has_room(G)


@pytest.mark.parametrize(
    "settings", [{"nvml": "absent"}, {"nvml": "no_figure"}, {"nvml_hides_dead": True}], ids=str
)
def test_it_is_charged_where_nvml_has_no_figure_for_it(lab, settings):
    lab.sim.set(**settings)
    other = lab.actor()
    _, child = leave(lab, 600 * M)
    for _ in range(3):
        assert charges(lab)[-1] == (True, 600 * M)
    assert other.has_room(424 * M)
    end(child)
    assert other.has_room(G)


def test_status_why_and_kill_name_the_owner_and_the_survivors(server):
    server.start_daemon()
    pid, child = leave(server, 600 * M, uid=ALICE)
    text = server.tool("status", uid=BOB).stdout
    assert f"{pid} (actor) of alice has ended, but its forked child {child} keeps 600 MiB" in text
    assert "untracked" not in text

    assert server.actor(uid=ALICE).is_refused(G)
    why = " ".join(server.tool("why", uid=ALICE).stdout.split())
    assert f"pid {pid} (actor, survived by {child}) held 600 MiB" in why
    assert f"gpuquota kill {child}" in why
    assert f"gpuquota kill {child}" in server.tool("why", pid, uid=ALICE).stdout

    assert "is not bob's" in server.tool("kill", child, "--yes", uid=BOB, expect=1).stderr
    report = server.tool("kill", pid, "--yes", uid=ALICE).stdout
    assert f"ended survivor {child} of pid {pid} (actor) of alice\nfreed 600 MiB" in report
    assert server.sim.held() == 0
    assert "gpuquota kill" not in server.tool("why", uid=ALICE).stdout


def test_only_children_that_were_forked_with_the_driver_open_are_survivors(lab):
    parent = lab.actor(None)
    early = fork(lab, parent)
    time.sleep(0.02)  # start times have two decimals
    parent.ok("use", 0)
    parent.alloc(600 * M)
    late = fork(lab, parent)
    parent.kill()
    lab.tool("kill", late, "--yes")
    assert (lab.sim.held(), state_of(early)) == (0, "S")


def test_a_later_sibling_is_no_survivor(lab):
    pool = lab.actor(None)
    (pid,) = pool("fork")
    pool.ok("use", 0)
    pool.alloc(600 * M)
    child = fork(lab, pool)
    pool("exit")
    sibling = fork(lab, pool)
    lab.kill_daemon()
    assert [survivor["pid"] for survivor in lab.row(pid)["survivors"]] == [child]
    lab.tool("kill", pid, "--yes")
    assert state_of(sibling) == "S"


def test_it_stays_in_its_job_and_run_says_that_the_job_goes_on(lab):
    run = lab.drive(lab.gpuquota, "run", "--mem", "800M", lab.actor_path)
    run.ok("use", 0)
    run.alloc(600 * M)
    fork(lab, run)
    assert run.finish() == 0
    assert "800 MiB stays booked; it is given back once" in run.stderr
    after_samples(lab)
    assert [(job["current"], job["booked"]) for job in jobs(lab)] == [(600 * M, 200 * M)]
    assert "freed 600 MiB" in lab.tool("kill", "--job", "1", "--yes").stdout


@pytest.mark.parametrize("dies", ["before", "meanwhile"])
def test_it_outlives_the_daemon(lab, dies):
    run = worker(lab, "--mem", "800M")
    run.alloc(600 * M)
    child = fork(lab, run)
    if dies == "before":
        run.finish()
        assert charges(lab) == [(True, 600 * M)]
    lab.kill_daemon()
    run.finish()
    (row,) = lab.status()["processes"]
    assert (row["current"], row["job"], row["command"]) == (600 * M, "1", "actor")
    assert [survivor["pid"] for survivor in row["survivors"]] == [child]


def test_a_daemon_that_was_not_running_does_not_know_whose_it_is(lab):
    parent = lab.holder(6 * G, env=UNSHIMMED)
    fork(lab, parent)
    parent.kill()
    eventually(lambda: f"such as {parent.pid}" in lab.warnings())
    assert "6.0 GiB" in lab.tool("status").stdout


def test_the_row_of_a_card_shows_what_nvml_shows_but_for_the_drivers_own(lab):
    lab.sim.set(nvml="foreign_pids", nvml_reserved=500 * M)
    lab.holder(6 * G, env=UNSHIMMED)
    gpus = lab.status()["gpus"]
    assert [(gpu["current"], gpu["taken"]) for gpu in gpus] == [(0, 6 * G), (0, 0), (0, 0)]


@pytest.mark.plain
@pytest.mark.parametrize("listed", [True, False])
def test_memory_that_stays_with_no_survivor_in_sight(lab, cc, listed):
    """A descriptor that was passed on, or a driver that is stuck, has this effect."""
    lab.sim.set(nvml_hides_dead=not listed)
    other = lab.actor()
    program = cc("hidden", HIDDEN_CHILD, "-std=gnu89", "-w", lab.build / "sim/libcuda.so.1")
    top = lab.drive(program, env={"LD_PRELOAD": lab.shim})
    (pid,) = top.receive()
    lab.strays += map(int, Path(f"/proc/{top.pid}/task/{top.pid}/children").read_text().split())

    eventually(lambda: f"pid {pid} (hidden) of " in lab.warnings())
    assert "fuser -v /dev/nvidia" in lab.warnings()
    assert lab.status()["gpus"][0]["taken"] == 600 * M
    assert other.has_room(424 * M if listed else G)
    if listed:
        assert "fuser" in lab.tool("kill", pid, "--yes", expect=1).stderr
    end(lab.strays[-1])
    eventually(lambda: not lab.warnings())


@pytest.mark.plain
def test_reclaim_ends_the_survivors(server):
    rules = "[global]\ngrace = 0s\n[gpu 1]\nowner = bob\nlend = yes\nreclaim = terminate\n"
    server.write_policy(rules)
    server.start_daemon()
    parent = server.holder(6 * G, 1, uid=ALICE, env=ALL_GPUS, **addresses(random=True))
    child = fork(server, parent)
    parent.kill()
    server.tool("run", "--on", "1", "--mem", "6G", "--wait=20s", "true", uid=BOB)
    wait_gone(child)


@pytest.mark.plain
def test_ending_an_untracked_process_ends_its_survivors(lab):
    lab.write_policy(f"{QUICK}untracked = terminate\ngrace = 0s\n{ONE_GIB}")
    lab.start_daemon()
    parent = lab.actor(env=UNSHIMMED, **addresses(random=True))
    child = fork(lab, parent)
    parent.send("cuMemAlloc_v2", "&", 2 * G)
    wait_gone(child)
    assert lab.sim.held() == 0


def end_by_policy(lab, actor, pid):
    """Has the daemon end the untracked `pid`, and gives it time to signal any survivors."""
    lab.write_policy(f"{QUICK}untracked = terminate\ngrace = 0s\n{ONE_GIB}")
    lab.start_daemon()
    actor.send("cuMemAlloc_v2", "&", 2 * G)
    wait_gone(pid)
    after_samples(lab, 8)


@pytest.mark.plain
def test_a_child_that_keeps_nothing_is_not_ended_with_its_parent(lab):
    parent = lab.actor(None, env=UNSHIMMED, **addresses(random=True))
    early = fork(lab, parent)
    parent.ok("use", 0)
    end_by_policy(lab, parent, parent.pid)
    assert state_of(early) == "S"


@pytest.mark.parametrize("group", [{}, {"start_new_session": True}], ids=["together", "apart"])
def test_the_orphan_of_another_run_with_the_same_addresses_is_not_ended(lab, group):
    options = {"env": UNSHIMMED, **addresses(random=False)}
    parent, other = lab.actor(**options), lab.actor(None, **options, **group)
    child, innocent = fork(lab, parent), fork(lab, other)
    other.kill()
    end_by_policy(lab, parent, parent.pid)
    assert state_of(innocent) == "S"
    if group:
        assert [survivor["pid"] for survivor in lab.row(parent.pid)["survivors"]] == [child]


@pytest.mark.plain
def test_the_orphaned_sibling_of_a_forked_worker_is_not_ended(lab, cc):
    program = cc("siblings", SIBLINGS, "-std=gnu89", "-w", lab.build / "sim/libcuda.so.1")
    pool = lab.drive(program, **addresses(random=True))
    pid, child, sibling = pids = [*pool.receive(), *pool.receive()]
    lab.strays += pids
    end_by_policy(lab, pool, pid)
    assert state_of(sibling) == "S"
    assert f"{child}" in lab.warnings()


@pytest.mark.parametrize("known", [True, False], ids=["owner known", "owner unknown"])
def test_a_process_that_gets_the_pid_is_neither_charged_nor_signalled(lab, cc, known):
    lab.write_policy(f"{QUICK}untracked = terminate\ngrace = 0s\nidle_after = 1s\n")
    if known:
        lab.start_daemon()
        pid, child = leave(lab, 2 * G)
    else:
        parent = lab.holder(2 * G, env=UNSHIMMED)
        pid, child = parent.pid, fork(lab, parent)
        parent.kill()
    after_samples(lab)
    innocent = with_pid(lab, cc, pid, lab.actor_path)
    lab.set_policy(lab.policy.read_text() + ONE_GIB)
    after_samples(lab, 5)
    assert charges(lab) == [(True, 2 * G)] * known
    if known:
        eventually(lambda: "freed" in lab.tool("kill", "--orphans", "--yes").stdout)
        wait_gone(child)
    innocent.ok("use", 0)


@pytest.mark.parametrize("shimmed", [True, False])
def test_a_gpu_program_that_gets_the_pid_pays_for_its_own_memory_alone(lab, cc, shimmed):
    lab.write_policy(QUICK)
    lab.start_daemon()
    pid, child = leave(lab, 2 * G)
    after_samples(lab)
    second = with_pid(lab, cc, pid, *[f"LD_PRELOAD={lab.shim}"] * shimmed, lab.actor_path)
    second.ok("use", 0)
    second.alloc(300 * M)
    after_samples(lab)
    assert charges(lab) == [(False, 300 * M), (True, 2 * G)]

    (target,) = json.loads(lab.tool("kill", child, "--yes", "--json").stdout)["targets"]
    assert (target["current"], target["survivors"]) == (2 * G, [child])
    after_samples(lab)
    assert charges(lab) == [(False, 300 * M)]
    second.alloc(M)


def test_a_process_that_got_the_pid_before_the_daemon_looked_is_left_alone(lab, cc):
    lab.write_policy(f"{QUICK}untracked = terminate\ngrace = 0s\n{ONE_GIB}")
    parent = lab.holder(2 * G, env=UNSHIMMED)
    fork(lab, parent)
    parent.kill()
    innocent = with_pid(lab, cc, parent.pid, "cat")
    assert innocent(0) == [0]
    lab.start_daemon()
    eventually(lambda: f"such as {parent.pid}" in lab.warnings())
    after_samples(lab, 5)
    assert (charges(lab), state_of(parent.pid)) == ([], "S")


def test_it_shields_no_untracked_process(lab):
    lab.write_policy(f"{QUICK}untracked = terminate\ngrace = 0s\n")
    lab.start_daemon()
    leave(lab, 2 * G)
    lab.set_policy(lab.policy.read_text() + ONE_GIB)
    offender = lab.actor(env=UNSHIMMED)
    offender.send("cuMemAlloc_v2", "&", 8 * G)
    assert offender.process.wait(TIMEOUT) == -signal.SIGTERM


def test_kill_does_not_claim_to_have_freed_what_a_child_keeps(lab):
    parent = lab.holder(600 * M)
    child = fork(lab, parent)
    report = lab.tool("kill", parent.pid, "--yes")
    assert "freed 0 B" in report.stdout
    assert f"keeps 600 MiB; 'gpuquota kill {child}' frees it" in report.stderr
