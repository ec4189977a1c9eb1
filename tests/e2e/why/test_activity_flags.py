# SPDX-License-Identifier: MIT
"""When a process gets the flags idle, orphan, stopped and stray_context, and when it does not."""

import os
import signal
import time

import pytest
from addresses import addresses
from lab import ALICE, G, M, eventually, stop, wait_gone
from runs import worker

pytestmark = pytest.mark.sanitized

POLICY = "[global]\nidle_after = 2s\npoll = 100ms\n"
# A shell gives a command in the background no stdin unless it is told to.
LAUNCHER = 'exec 3<&0; LD_PRELOAD="$0" "$@" <&3 & echo $!; wait'
SUBREAPER = """
#include <sys/prctl.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (!fork()) {
        setsid();
        execvp(argv[1], argv + 1);
    }
    pause();
}
"""
# This program holds memory, and then computes without making any further call.
SPINNER = """
int main(void)
{
    void *context, *pointer;

    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemAlloc_v2(&pointer, 1L << 20);
    for (;;) {}
}
"""


@pytest.fixture(autouse=True)
def _quickly_idle(lab):
    lab.write_policy(POLICY)


def flags(lab, pid, gpu=0):
    return set(lab.row(pid, gpu)["flags"])


def launch(lab, program, *before):
    """Starts `program` under a shell. `process` is the shell, and `pid` is the program's."""
    child = lab.drive(*before, "sh", "-c", LAUNCHER, lab.shim, program)
    (child.pid,) = child.receive()
    lab.strays.append(child.pid)
    return child


def sleeper(lab, device=0):
    actor = lab.actor(device)
    actor.alloc(M)
    return actor


@pytest.fixture
def spinner(lab, cc):
    return cc("spinner", SPINNER, "-std=gnu89", lab.build / "sim/libcuda.so.1")


def test_idle_ends_with_an_allocation(lab):
    actor = sleeper(lab)
    eventually(lambda: flags(lab, actor.pid) == {"idle"})
    lab.set_policy(POLICY.replace("2s", "1h"))
    assert not flags(lab, actor.pid)
    lab.set_policy(POLICY)
    eventually(lambda: flags(lab, actor.pid) == {"idle"})
    actor.free(actor.alloc(M))
    eventually(lambda: not flags(lab, actor.pid))


@pytest.mark.plain
def test_a_busy_nohup_job_is_no_orphan(lab, spinner):
    # Linux shares the processors out by session, so other tests cannot starve the job.
    job = launch(lab, spinner, "setsid")
    eventually(lambda: lab.row(job.pid))
    job.kill()
    sleeping = sleeper(lab, 2)

    def has_had_time_to_become_idle():
        long_enough = "idle" in flags(lab, sleeping.pid, 2)
        assert not flags(lab, job.pid)
        return long_enough

    eventually(has_had_time_to_become_idle)
    stop(job.pid)
    eventually(lambda: flags(lab, job.pid) == {"stopped", "idle", "orphan"})


def stays_active_beside(lab, pid):
    """Whether `pid` has no flag for as long as two new processes take to become idle in turn."""
    for _ in range(2):
        clock = sleeper(lab, 2)
        eventually(lambda clock=clock: flags(lab, pid) or flags(lab, clock.pid, 2))
    return not flags(lab, pid)


def waiter_and_worker(lab, worker_is):
    """Starts a process that holds memory and waits, and its busy relative. Returns their pids."""
    spin = "setsid sh -c 'echo $$; while :; do :; done'"
    if worker_is == "in its job":
        script = f'({spin} &); exec "$0"'
        argv = [lab.gpuquota, "run", "-q", "--on", "0", "sh", "-c", script, lab.actor_path]
    else:
        argv = ["sh", "-c", f'({spin}; :) & LD_PRELOAD="$1" exec "$0"', lab.actor_path, lab.shim]
    waiter = lab.drive(*argv)
    (busy,) = waiter.receive()
    lab.strays.append(busy)
    waiter.ok("use", 0)
    waiter.alloc(M)
    (row,) = lab.status()["processes"]
    lab.strays.append(row["pid"])
    return row["pid"], busy


@pytest.mark.plain
@pytest.mark.parametrize("worker_is", ["a grandchild", "in its job"])
def test_the_work_of_a_relative_is_work(lab, worker_is):
    lab.write_policy(POLICY.replace("2s", "1s"))
    waiter, busy = waiter_and_worker(lab, worker_is)
    assert stays_active_beside(lab, waiter)
    os.kill(busy, signal.SIGKILL)
    eventually(lambda: flags(lab, waiter) == {"idle"})


@pytest.mark.plain
def test_a_relative_that_has_only_begun_to_work_is_at_work_when_first_seen(lab):
    lab.write_policy(POLICY.replace("2s", "1h"))
    waiter, busy = waiter_and_worker(lab, "in its job")
    stop(busy)
    # A status would have the daemon look at the relatives, so time must pass without one.
    time.sleep(2.5)
    os.kill(busy, signal.SIGCONT)
    lab.set_policy(POLICY.replace("2s", "1s"))
    assert not flags(lab, waiter)


@pytest.mark.plain
def test_work_in_another_step_of_a_slurm_job_is_work(server, slurm):
    server.set_policy(POLICY.replace("2s", "1s"))
    slurm.prolog(7, ALICE)
    busy = server.spawn(*slurm.inside(7, ALICE, 1), "setsid", "sh", "-c", "while :; do :; done")
    waiter = slurm.actor(7, ALICE)
    waiter.alloc(M)
    assert stays_active_beside(server, waiter.pid)
    busy.kill()
    eventually(lambda: "idle" in flags(server, waiter.pid))


@pytest.mark.plain
def test_a_dead_process_whose_survivor_works_is_not_idle(lab, cc):
    lab.write_policy(POLICY.replace("2s", "1s"))
    daemonises = 'if (fork()) return 0; setsid(); printf("%d\\n", getpid()); fflush(0); for (;;)'
    source = SPINNER.replace("for (;;)", daemonises).replace("1L", "100L")
    program = cc("daemonises", source, "-std=gnu89", "-w", lab.build / "sim/libcuda.so.1")
    parent = lab.drive(program, env={"LD_PRELOAD": lab.shim}, **addresses(random=True))
    lab.strays += parent.receive()
    parent.finish()
    for _ in range(2):
        clock = sleeper(lab, 2)
        eventually(lambda clock=clock: flags(lab, clock.pid, 2))
        assert flags(lab, parent.pid) == {"dead"}
    stop(lab.strays[0])
    eventually(lambda: flags(lab, parent.pid) == {"dead", "idle", "orphan"})


@pytest.mark.slow
@pytest.mark.plain
def test_by_default_an_orphan_is_flagged_after_a_minute_unless_it_was_detached(lab):
    lab.write_policy("")
    starts = [[], ["env", "--ignore-signal=HUP"]]
    children = [launch(lab, lab.actor_path, *before) for before in starts]
    leader = lab.drive("sh", "-c", LAUNCHER, lab.shim, "setsid", lab.actor_path)
    (leader.pid,) = leader.receive()
    lab.strays.append(leader.pid)
    orphan, *detached = *children, leader
    attended = sleeper(lab)
    for child in (*detached, orphan):
        child.ok("use", 0)
        child.alloc(M)
        child.kill()
    began = time.monotonic()
    eventually(lambda: flags(lab, orphan.pid) == {"idle", "orphan"}, 90)
    assert time.monotonic() - began > 59
    assert not any(flags(lab, other.pid) for other in (*detached, attended))


def test_a_long_kernel_is_work(lab):
    lab.sim.set(utilization=100)
    actor, stopped = sleeper(lab), sleeper(lab, 2)
    stop(stopped.pid)
    eventually(lambda: "idle" in flags(lab, stopped.pid, 2))
    lab.set_policy(POLICY.replace("2s", "100ms"))
    eventually(lambda: not flags(lab, actor.pid))
    assert not any(flags(lab, actor.pid) for _ in range(30))
    lab.sim.set(utilization=0)
    eventually(lambda: flags(lab, actor.pid) == {"idle"})


def test_a_neighbours_work_is_not_its_own(lab):
    lab.sim.set(utilization=100)
    actor, neighbour = sleeper(lab), sleeper(lab)

    def is_idle_beside_work():
        neighbour.free(neighbour.alloc(M))
        return flags(lab, actor.pid) == {"idle"}

    eventually(is_idle_beside_work)


def test_an_orphan_has_lost_its_launcher(lab):
    child = launch(lab, lab.actor_path)
    child.ok("use", 0)
    child.alloc(M)
    eventually(lambda: flags(lab, child.pid) == {"idle"})
    child.kill()
    eventually(lambda: flags(lab, child.pid) == {"idle", "orphan"})


@pytest.mark.plain
def test_adopted_before_its_first_call(lab, cc):
    child = launch(lab, lab.actor_path, cc("manager", SUBREAPER))
    with open(f"/proc/{child.pid}/stat") as stat:
        launcher = int(stat.read().rpartition(")")[2].split()[1])
    os.kill(launcher, signal.SIGKILL)
    wait_gone(launcher)
    child.ok("use", 0)
    child.alloc(M)
    eventually(lambda: flags(lab, child.pid) == {"idle", "orphan"})


def test_a_service_is_no_orphan(lab):
    service = lab.actor(start_new_session=True)
    service.alloc(M)
    eventually(lambda: flags(lab, service.pid) == {"idle"})


def test_a_job_whose_run_was_killed(lab):
    run = worker(lab)
    run.alloc(M)
    pid = lab.status()["processes"][0]["pid"]
    lab.strays.append(pid)
    eventually(lambda: flags(lab, pid) == {"idle"})
    run.kill()
    eventually(lambda: flags(lab, pid) == {"idle", "orphan"})


def test_stopped(lab):
    actor = sleeper(lab)
    stop(actor.pid)
    assert "stopped" in flags(lab, actor.pid)
    os.kill(actor.pid, signal.SIGCONT)
    eventually(lambda: "stopped" not in flags(lab, actor.pid))


@pytest.mark.parametrize(
    ("here", "there", "stray"),
    [(0, 2 * G, True), (100 * M, 2 * G, True), (G, 4 * G, False), (100 * M, 300 * M, False),
     (0, M, False)],
)  # fmt: skip
def test_stray_context(lab, here, there, stray):
    lab.sim.set(context_cost=300 * M)
    actor = lab.actor(0)
    if here:
        actor.alloc(here)
    actor.ok("use", 1)
    actor.alloc(there)
    assert ("stray_context" in flags(lab, actor.pid, 0)) == stray
    assert "stray_context" not in flags(lab, actor.pid, 1)


def test_the_time_since_the_last_work_is_given_before_the_flag(lab):
    lab.write_policy("")
    actor = sleeper(lab)
    eventually(lambda: lab.row(actor.pid)["idle_ms"] > 2000)
    assert not flags(lab, actor.pid)
    began = time.monotonic()
    actor.free(actor.alloc(M))
    assert lab.row(actor.pid)["idle_ms"] <= (time.monotonic() - began) * 1000 + 1
