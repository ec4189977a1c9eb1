# SPDX-License-Identifier: MIT
"""idle_kill: who is warned and ended, and above all who is not.

The daemon's clock is put forward, so the rule can be one of hours. To show that something is left
alone, a test lets a *control* beside it be ended, or lets more than a day pass.

Each test waits some seconds for the daemon's looks, so only one for each path through the code also
runs under the sanitizers.
"""

import json
import os
import re
import signal
import sys
import time
from datetime import datetime

import pytest
from clock import Clock, with_events
from lab import ALICE, TIMEOUT, USER, G, M, eventually, state_of, stop
from origins import contained
from runs import display_server, hold, jobs, queue, refusal, submit, with_gpus, worker

HOUR = 3600
BOB, CAROL = 61002, 61003
GLOBAL = "poll = 100ms\n"
RULE = "[default]\nidle_after = 2h\nidle_kill = 8h\n"
NEEDED = RULE + "idle_kill_when = needed\n"
WARNING = "is idle, and will be ended at"
SPIN = "setsid sh -c 'echo $$; while :; do :; done'"
# Like a notebook's kernel, this has a thread that is never quite still. It answers a "cell" in its
# main thread and a "request" in another, and a "download" wakes it 100 times a second.
KERNEL = """
import ctypes, queue, sys, threading, time

def compute(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass

def heartbeat():
    while True:
        time.sleep(0.5)
        compute(0.001)

def serve():
    for line in sys.stdin:
        if "request" in line:
            compute(0.015)
        else:
            tasks.put(line)

cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuMemAlloc_v2(ctypes.byref(pointer), 1 << 20)
tasks = queue.SimpleQueue()
for target in heartbeat, serve:
    threading.Thread(target=target, daemon=True).start()
while "cell" in tasks.get():
    compute(0.005)
while True:
    time.sleep(0.01)
"""
DOWNLOAD = f"{sys.executable} -c 'import time\nwhile True: time.sleep(0.01)'"


class Scene:
    def __init__(self, lab, cc, rule=RULE, gpus=(8 * G, 8 * G)):
        self.lab = with_gpus(lab, *gpus)
        # NVML's clock does not skip, so it must have news for the first sample after each skip.
        lab.sim.set(nvml_work_step=1)
        self.all_events = with_events(lab, GLOBAL + rule)
        self.head = lab.policy.read_text().removesuffix(rule)
        self.clock = Clock(lab, cc)

    def set_rule(self, rule):
        self.lab.set_policy(self.head + rule)

    def events(self, name):
        return [event for event in self.all_events() if event["event"] == name]

    def settle(self):
        """Lets the daemon see that all which is idle has been so for some seconds."""
        for _ in range(3):
            self.clock.skip(4)

    def skip_hours(self, count):
        # A skip during a sample makes NVML seem hung, and hours of that start the clocks anew.
        eventually(lambda: "NVML is not" not in self.lab.warnings())
        self.clock.skip(1)
        self.clock.skip(int(count * HOUR))

    def hours(self, count):
        self.settle()
        self.skip_hours(count)
        self.settle()

    def a_day_passes(self):
        for _ in range(2):
            self.hours(13)


def shown_for(lab, who):
    (user,) = json.loads(lab.tool("show", who, "--json").stdout)["users"]
    return {limit["key"]: limit["value"] for limit in user["limits"]}


def lives(actor):
    return actor.process.poll() is None


def is_ended(actor):
    return actor.process.wait(TIMEOUT) in (-signal.SIGTERM, 128 + signal.SIGTERM)


def warnings(actor):
    """The hours from now to each time that the actor has been told of."""
    times = re.findall(WARNING + r" (\S+ [\d:]+ ?\S+)", actor.stderr)
    return [(datetime.fromisoformat(at).timestamp() - time.time()) / HOUR for at in times]


def about(hours):
    return pytest.approx(hours, abs=0.1)


def works_for(pid, seconds=0.7):
    def ticks():
        with open(f"/proc/{pid}/stat") as stat:
            return sum(map(int, stat.read().split()[13:15]))

    before = ticks()
    eventually(lambda: ticks() - before > 100 * seconds)


@pytest.mark.sanitized
def test_a_sleeper_is_warned_and_then_ended(lab, cc):
    scene = Scene(lab, cc)
    sleeper = lab.holder(G)
    scene.hours(1.9)
    assert not sleeper.stderr and lab.row(sleeper.pid)["idle_ends"] is None
    scene.hours(0.1)
    assert eventually(lambda: warnings(sleeper)) == [about(6)]
    assert re.search(r"\(idle_kill = 8h, \S+:6\)", sleeper.stderr)
    assert "to keep it, run anything in it" in sleeper.stderr
    (event,) = eventually(lambda: scene.events("warned"))
    assert event["pid"] == sleeper.pid and WARNING in event["text"]
    assert lab.row(sleeper.pid)["idle_ends"]
    assert "your idle work may be ended from" in lab.tool("status").stdout
    scene.hours(5.9)
    assert lives(sleeper)
    scene.hours(0.1)
    assert is_ended(sleeper) and len(warnings(sleeper)) == 1
    assert eventually(lambda: scene.events("idle_ended"))[0]["pid"] == sleeper.pid


def test_by_the_real_clock_a_short_rule_needs_no_idle_after(lab):
    lab.write_policy("[default]\nidle_kill = 3s\n")
    began = time.monotonic()
    sleeper = lab.holder()
    assert is_ended(sleeper) and WARNING in sleeper.stderr
    assert time.monotonic() - began > 3


@pytest.mark.parametrize("work", ["allocation", "kernel"])
def test_work_cancels_the_end_and_a_later_spell_warns_again(lab, cc, work):
    scene = Scene(lab, cc)
    sleeper = lab.holder()
    scene.hours(7)
    eventually(lambda: warnings(sleeper))
    if work == "allocation":
        sleeper.free(sleeper.alloc(M))
    else:
        lab.sim.set(working_pid=sleeper.pid)
    eventually(lambda: "after all: it has worked" in sleeper.stderr and scene.events("spared"))
    lab.sim.set(working_pid=0)
    scene.hours(3)
    eventually(lambda: len(warnings(sleeper)) == 2)
    assert lives(sleeper) and warnings(sleeper)[1] == about(5)


@pytest.mark.sanitized
def test_a_new_rule_gives_an_hours_notice_and_never_takes_it_back(lab, cc):
    scene = Scene(lab, cc, "")
    sleeper = lab.holder()
    scene.a_day_passes()
    assert lives(sleeper) and not sleeper.stderr
    scene.set_rule(RULE)
    assert eventually(lambda: warnings(sleeper)) == [about(1)]
    scene.hours(0.9)
    scene.set_rule("[default]\nidle_kill = never\n")
    eventually(lambda: "the rule for idle work has changed" in sleeper.stderr)
    scene.hours(1)
    scene.set_rule(RULE)
    eventually(lambda: len(warnings(sleeper)) == 2)
    scene.hours(0.9)
    assert lives(sleeper)
    scene.hours(0.1)
    assert is_ended(sleeper)


def test_each_user_has_their_own_rule_and_a_grant_ends_with_notice(server, cc):
    until = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + HOUR))
    others = "[user bob]\nidle_after = 30h\nidle_kill = 40h\n"
    grant = "[grant carol]\nidle_kill = never\nuntil = {}\n"
    scene = Scene(server, cc, RULE + others + grant.format(until))
    alice, bob, carol = (server.holder(uid=uid) for uid in (ALICE, BOB, CAROL))
    scene.a_day_passes()
    assert is_ended(alice) and lives(bob) and lives(carol)
    assert (server.row(bob.pid)["flags"], server.row(carol.pid)["flags"]) == ([], ["idle"])
    soon = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + 2))
    scene.set_rule(RULE + others + grant.format(soon))
    assert eventually(lambda: warnings(carol)) == [about(1)] and lives(carol)


def test_the_most_generous_group_wins_and_a_grant_may_be_stricter(server, cc):
    groups = "[group phd]\nidle_kill = 3h\n[group vision]\nidle_kill = 20h\n"
    grant = "[grant carol]\nidle_kill = 5h\nuntil = 2099-01-01\n"
    scene = Scene(server, cc, RULE + groups + grant)
    holders = [server.holder(uid=uid) for uid in (ALICE, BOB, CAROL)]
    scene.hours(2)
    eventually(lambda: all(map(warnings, holders)))
    assert list(map(warnings, holders)) == [[about(18)], [about(1)], [about(3)]]


def test_never_needed_and_the_longest_time_are_the_most_generous(server):
    strict = "idle_after = 1h\nidle_kill = 300d\nidle_kill_when = always\n"
    generous = "idle_after = 3h\nidle_kill = Never\nidle_kill_when = needed\n"
    for phd, vision in (strict, generous), (generous, strict):
        server.write_policy(f"[group phd]\n{phd}[group vision]\n{vision}")
        assert list(shown_for(server, "alice").values()) == ["3h", "never", "needed"]


@pytest.mark.parametrize("lenient", ["mode = watch", "mode = off", "[global]\nenforce = no"])
def test_only_an_enforced_user_loses_work(lab, cc, lenient):
    scene = Scene(lab, cc, f"{RULE}{lenient}\n")
    sleeper, booking = lab.holder(), hold(lab, "--mem", "1G")
    scene.a_day_passes()
    assert lives(sleeper) and lives(booking) and not scene.events("warned")
    flags = [] if "off" in lenient else ["idle"]
    assert (lab.row(sleeper.pid)["flags"], jobs(lab)[0]["flags"]) == (flags, flags)


@pytest.mark.sanitized
def test_a_long_kernel_works_and_its_neighbour_does_not(lab, cc):
    scene = Scene(lab, cc)
    busy, sleeper = lab.holder(), lab.holder()
    lab.sim.set(working_pid=busy.pid)
    scene.clock.skip_until(lambda: lab.row(sleeper.pid)["idle_ms"] > 60000)
    assert lab.row(busy.pid)["idle_ms"] < 60000


def test_a_sleeper_beside_a_long_kernel_is_ended(lab):
    lab.write_policy("[default]\nidle_kill = 4s\n")
    busy = lab.holder()
    lab.sim.set(working_pid=busy.pid)
    assert is_ended(lab.holder())
    assert lives(busy) and not busy.stderr


@pytest.mark.parametrize(
    "blindness",
    [{"nvml_by_process": False}, {"nvml": "mps"}, {"nvml": "foreign_pids"}, {"nvml": "absent"},
     {"nvml": "hang"}, {"mig_gpus": 1}, {"working_pid": 0, "utilization": 90}],
    ids=str,
)  # fmt: skip
def test_nothing_is_ended_where_nvml_cannot_tell_who_works(lab, cc, blindness):
    scene = Scene(lab, cc)
    kernel, neighbour = lab.holder(), lab.holder()
    lab.sim.set(**{"working_pid": kernel.pid, **blindness})
    for _ in range(3):
        scene.settle()
        neighbour.free(neighbour.alloc(M))
        scene.clock.skip(9 * HOUR)
    assert lives(kernel) and not scene.events("warned")
    lab.sim.set(working_pid=0, utilization=0, nvml="ok", mig_gpus=0)
    eventually(lambda: scene.hours(9) or not lives(kernel), 60)


def test_a_moment_of_work_in_nobodys_name_puts_an_end_off_and_no_more(lab, cc):
    scene = Scene(lab, cc, NEEDED, [8 * G])
    sleeper, neighbour = lab.holder(5 * G), lab.holder()
    lab.sim.set(working_pid=neighbour.pid)
    scene.a_day_passes()
    # The neighbour copies a model to the GPU, which NVML puts down to no process.
    lab.sim.set(working_pid=0, utilization=30)
    began = time.monotonic()
    while time.monotonic() - began < 8:
        neighbour.free(neighbour.alloc(M))
        if time.monotonic() - began > 5:
            assert neighbour.is_refused(4 * G)
        time.sleep(0.1)
    assert lives(sleeper)
    lab.sim.set(working_pid=neighbour.pid)
    assert is_ended(sleeper) and "after all" not in sleeper.stderr


def test_a_desktop_and_an_untracked_process_are_left(lab, cc):
    scene = Scene(lab, cc)
    display_server(lab, G)
    (desktop,) = lab.status("--gpu", "0")["processes"]
    control, untracked = lab.holder(), lab.drive(lab.actor_path)
    untracked.ok("use", 0)
    untracked.alloc(G)
    scene.a_day_passes()
    assert is_ended(control) and lives(untracked)
    scene.set_rule(RULE + "[global]\nuntracked = terminate\n")
    scene.a_day_passes()
    assert is_ended(untracked) and state_of(desktop["pid"]) in "RS"


@pytest.mark.sanitized
def test_a_stopped_process_is_ended(lab, cc):
    scene = Scene(lab, cc)
    stopped = lab.holder()
    stop(stopped.pid)
    scene.hours(13)
    eventually(lambda: scene.events("warned"))
    # It must wake to take the SIGTERM. A further skip could bring the SIGKILL before it has.
    scene.skip_hours(13)
    assert is_ended(stopped)


def test_a_slurm_job_is_left_to_slurm(server, slurm):
    server.set_policy("[default]\nidle_kill = 3s\n")
    slurm.prolog(7, ALICE)
    step = slurm.actor(7, ALICE)
    step.alloc(M)
    for _ in range(2):
        assert is_ended(server.holder(device=2))
    assert lives(step) and not step.stderr


@pytest.mark.parametrize("worker_is", ["its child", "in its job", "another rank"])
def test_whoever_waits_for_a_busy_worker_is_left(lab, worker_is):
    lab.write_policy("[default]\nidle_kill = 3s\n")
    start = f'LD_PRELOAD={lab.shim} exec "$0"'
    argv = {
        "its child": ["sh", "-c", f"({SPIN}; :) & {start}"],
        "in its job": [lab.gpuquota, "run", "-q", "--mem", "1G", "--on", "0", "sh", "-c",
                       f'({SPIN} &); exec "$0"'],
        "another rank": ["sh", "-c", f"{SPIN} & (MASTER_PORT=1 WORLD_SIZE=2 {start}); :"],
    }[worker_is]  # fmt: skip
    waiter = lab.drive(*argv, lab.actor_path)
    lab.strays += waiter.receive()
    waiter.ok("use", 0)
    waiter.alloc(M)
    (row,) = lab.status()["processes"]
    lab.strays.append(row["pid"])
    for _ in range(2):
        assert is_ended(lab.holder(device=1))
    assert state_of(row["pid"]) in "RS"
    os.kill(lab.strays[0], signal.SIGKILL)
    eventually(lambda: not lab.row(row["pid"]))


def test_a_worker_that_is_starved_of_the_processor_still_works(lab):
    lab.write_policy("[default]\nidle_kill = 3s\n")
    cpu = min(os.sched_getaffinity(0))
    spin = f"taskset -c {cpu} sh -c 'echo $$; while :; do :; done'"
    script = f'({spin} &); chrt --idle 0 {spin} & LD_PRELOAD={lab.shim} exec "$0"'
    waiter = lab.drive("sh", "-c", script, lab.actor_path)
    lab.strays += waiter.receive() + waiter.receive()
    waiter.ok("use", 0)
    waiter.alloc(M)
    for _ in range(2):
        assert is_ended(lab.holder(device=1))
    assert lives(waiter)


@pytest.mark.sanitized
def test_an_unused_booking_and_an_idle_job_are_ended_whole(lab, cc):
    scene = Scene(lab, cc)
    unused, idle = hold(lab, "--mem", "6G"), worker(lab, "--mem", "6G")
    idle.alloc(G)
    scene.hours(3)
    eventually(
        lambda: f"job 1 (sh) {WARNING}" in unused.stderr
        and f"job 2 (actor) {WARNING}" in idle.stderr
    )
    assert all(job["idle_ends"] for job in jobs(lab)) and "use the GPU in it" in unused.stderr
    scene.hours(5)
    assert is_ended(unused) and is_ended(idle)
    eventually(lambda: [event["job"] for event in scene.events("idle_ended")] == ["1", "2"])


def test_a_booking_that_works_on_the_processor_is_left(lab):
    with_gpus(lab, 8 * G).write_policy("[default]\nidle_kill = 3s\n")
    busy = submit(lab, "--mem", "1G", script=SPIN)
    lab.strays += busy.receive()
    for _ in range(2):
        assert is_ended(hold(lab, "--mem", "1G"))
    assert lives(busy) and WARNING not in busy.stderr


def test_a_booking_that_waits_for_a_download_is_left(lab):
    with_gpus(lab, 8 * G).write_policy("[default]\nidle_kill = 5s\n")
    fetching = submit(lab, "--mem", "1G", script=f"echo 0; {DOWNLOAD}; :")
    fetching.receive()
    for _ in range(2):
        assert is_ended(hold(lab, "--mem", "1G"))
    assert lives(fetching)
    lab.tool("kill", "--job", "1", "--yes")


@pytest.mark.parametrize("rootless", [None, ALICE])
def test_a_process_in_a_container_is_ended(server, rootless):
    server.write_policy("[default]\nidle_kill = 3s\n")
    server.start_daemon()
    sleeper = contained(server, rootless=rootless)
    sleeper.alloc(G)
    assert is_ended(sleeper) and WARNING in sleeper.stderr


def test_a_kernel_under_a_busy_parent_is_ended(lab):
    lab.write_policy("[default]\nidle_kill = 3s\n")
    script = f'exec 3<&0; LD_PRELOAD={lab.shim} "$0" <&3 & while :; do :; done'
    kernel = lab.drive("sh", "-c", script, lab.actor_path)
    kernel.ok("use", 0)
    kernel.alloc(M)
    lab.strays += [row["pid"] for row in lab.status()["processes"]]
    eventually(lambda: not lab.status()["processes"])
    assert lives(kernel) and WARNING in kernel.stderr


def test_a_job_without_a_size_is_ended(lab, cc):
    scene = Scene(lab, cc)
    job = worker(lab)
    job.alloc(G)
    scene.a_day_passes()
    assert is_ended(job)


def test_a_waiting_job_and_whoever_waits_for_it_are_left(lab, cc):
    scene = Scene(lab, cc)
    lab.sim.set(working_pid=lab.holder(7 * G, device=1).pid)
    run = f"{lab.gpuquota} run --wait --on 1 --mem 6G true"
    parent = lab.drive("sh", "-c", f'{run} & LD_PRELOAD={lab.shim} exec "$0"', lab.actor_path)
    parent.ok("use", 0)
    parent.alloc(M)
    control = lab.holder()
    lab.strays.append(eventually(lambda: jobs(lab))[0]["pid"])
    scene.a_day_passes()
    assert is_ended(control) and lives(parent) and jobs(lab)[0]["state"] == "waiting"


@pytest.mark.sanitized
def test_the_clock_outlives_a_restart_and_the_warning_comes_again(lab, cc):
    scene = Scene(lab, cc)
    sleeper, booking = lab.holder(), hold(lab, "--mem", "1G")
    lab.sim.set(working_pid=lab.holder().pid)
    scene.hours(7.5)
    eventually(lambda: warnings(sleeper) and warnings(booking))
    lab.kill_daemon()
    scene.clock.seconds += 3 * HOUR
    scene.clock.start()
    eventually(lambda: len(warnings(sleeper)) == len(warnings(booking)) == 2)
    assert warnings(sleeper)[1] == about(1) and lab.row(sleeper.pid)["idle_ms"] > 10e3 * HOUR
    scene.hours(1)
    assert is_ended(sleeper) and is_ended(booking)


def test_a_restart_beside_a_busy_neighbour_keeps_the_clock_however_rarely_nvml_is_asked(lab, cc):
    scene = Scene(lab, cc)
    sleeper = lab.holder()
    lab.sim.set(working_pid=lab.holder().pid)
    scene.hours(3)
    eventually(lambda: warnings(sleeper))
    lab.kill_daemon()
    lab.write_policy(scene.head.replace(GLOBAL, "poll = 5s\n") + RULE)
    lab.sim.set(nvml_delay_ms=1200)
    scene.clock.start()
    time.sleep(4)
    assert lab.row(sleeper.pid)["idle_ms"] > 3e3 * HOUR and "after all" not in sleeper.stderr
    lab.sim.set(nvml_delay_ms=0)


def test_frequent_restarts_neither_put_the_end_off_nor_repeat_the_warning(lab, cc):
    scene = Scene(lab, cc)
    idlers = lab.holder(), hold(lab, "--mem", "1G"), worker(lab, "--mem", "1G")
    idlers[2].alloc(M)
    scene.hours(7)
    eventually(lambda: all(map(warnings, idlers)))
    for _ in range(2):
        assert all(map(lives, idlers))
        scene.clock.restart()
        scene.hours(0.55)
    assert all(map(is_ended, idlers))
    assert [idler.stderr.count(WARNING) for idler in idlers] == [1, 1, 1]


@pytest.mark.parametrize("unseen", [None, "allocation", "child"])
def test_work_while_no_daemon_ran_counts(lab, cc, unseen):
    scene = Scene(lab, cc, RULE + "[global]\non_daemon_down = local\n")
    script = f'({SPIN}; :) & LD_PRELOAD={lab.shim} exec "$0"'
    sleeper = lab.drive("sh", "-c", script, lab.actor_path)
    lab.strays += sleeper.receive()
    works_for(*lab.strays)
    stop(*lab.strays)
    sleeper.ok("use", 0)
    sleeper.alloc(M)
    scene.hours(1)
    scene.hours(1)
    lab.kill_daemon()
    if unseen == "allocation":
        sleeper.free(sleeper.alloc(M))
    elif unseen == "child":
        os.kill(*lab.strays, signal.SIGCONT)
        works_for(*lab.strays)
        stop(*lab.strays)
    scene.clock.start()
    eventually(lambda: lab.row(sleeper.pid)["current"] == M)
    sleeper.info()
    scene.settle()
    assert (lab.row(sleeper.pid)["idle_ms"] > 0.9e3 * HOUR) == (unseen is None)


def idle_in_turn(scene, *sizes, **options):
    """Holders that are all past their time, of which the first has been idle longest."""
    holders = []
    for size in sizes:
        holders.append(scene.lab.holder(size, **options))
        scene.clock.skip(60)
    scene.a_day_passes()
    assert all(lives(holder) for holder in holders)
    return holders


@pytest.mark.parametrize("need", ["a waiting job", "a refused job", "a full card"])
@pytest.mark.sanitized
def test_needed_ends_no_more_than_is_needed_and_the_longest_idle_first(lab, cc, need):
    scene = Scene(lab, cc, NEEDED, [8 * G, 4 * G])
    (elsewhere,) = idle_in_turn(scene, G, device=1)
    small, older, newer = idle_in_turn(scene, 200 * M, 3 * G, 3 * G)
    assert "or later, if somebody needs its memory" in older.stderr
    if need == "a waiting job":
        assert queue(lab, "--on", "0", "--mem", "4G").receive() == [0]
    elif need == "a refused job":
        refusal(lab, "--on", "0", "--mem", "4G")
    else:
        asker = lab.holder(2 * G - 300 * M)
        assert asker.is_refused(2 * G + 300 * M) and "to make room" in asker.stderr
        asker.finish()
    assert is_ended(older)
    scene.settle()
    assert lives(elsewhere) and lives(small) and lives(newer)
    assert "needs its memory" in eventually(lambda: scene.events("idle_ended"))[0]["text"]


def test_needed_ends_nothing_for_what_would_still_not_fit(lab, cc):
    scene = Scene(lab, cc, NEEDED + "process_mem = 7G\n", [8 * G])
    busy = lab.holder(3 * G)
    lab.sim.set(working_pid=busy.pid)
    (sleeper,) = idle_in_turn(scene, 3 * G)
    for size in 6 * G, 7 * G + 1, 100 * G:
        asker = lab.actor()
        assert asker.is_refused(size) and "make room" not in asker.stderr
        asker.finish()
        scene.settle()
    refusal(lab, "--mem", "9G")
    waiter = queue(lab, "--gpus", "1")
    scene.settle()
    assert lives(sleeper)
    busy.finish()
    assert is_ended(sleeper) and waiter.receive() == [0]


def test_a_refusal_counts_for_a_minute(lab, cc):
    scene = Scene(lab, cc, NEEDED, [8 * G])
    sleeper = lab.holder(6 * G)
    scene.hours(7)
    assert lab.actor().is_refused(4 * G)
    scene.hours(2)
    assert lives(sleeper)


def test_needed_frees_a_quota_only_from_those_who_share_it(server, cc):
    scene = Scene(server, cc, NEEDED + "user_mem = 3G\n")
    (bobs,) = idle_in_turn(scene, 2 * G, uid=BOB)
    (own,) = idle_in_turn(scene, 2 * G, uid=ALICE, device=1)
    asker = server.actor(uid=ALICE)
    assert asker.is_refused(2 * G)
    assert is_ended(own)
    eventually(lambda: not asker.is_refused(2 * G))
    scene.settle()
    assert lives(bobs)


@pytest.mark.sanitized
def test_needed_frees_a_pool_only_from_the_members_of_its_group(server, cc):
    scene = Scene(server, cc, NEEDED + "[group phd]\ngroup_mem = 3G\n")
    (carols,) = idle_in_turn(scene, 2 * G, uid=CAROL)
    (bobs,) = idle_in_turn(scene, 2 * G, uid=BOB, device=1)
    asker = server.actor(uid=ALICE)
    assert asker.is_refused(2 * G) and "being ended to make room" in asker.stderr
    assert is_ended(bobs)
    assert lives(carols)


def test_needed_ends_nothing_more_when_a_new_process_takes_the_room(lab, cc):
    scene = Scene(lab, cc, NEEDED, [8 * G])
    older, newer = idle_in_turn(scene, 3 * G, 3 * G)
    first, second = lab.holder(), lab.holder()
    assert first.is_refused(3 * G)
    assert is_ended(older)
    eventually(lambda: lab.current() < 4 * G)
    second.alloc(3 * G)
    scene.settle()
    assert lives(newer)


@pytest.mark.sanitized
def test_needed_takes_an_unused_booking_for_a_whole_job(lab, cc):
    scene = Scene(lab, cc, NEEDED, [8 * G])
    booking = hold(lab, "--mem", "1G")
    scene.a_day_passes()
    assert lives(booking)
    assert queue(lab, "--gpus", "1").receive() == [0] and is_ended(booking)


@pytest.mark.parametrize("work", ["cell", "request"])
def test_light_work_is_work_and_a_heartbeat_is_not(lab, work):
    lab.write_policy("[default]\nidle_after = 3s\nidle_kill = 1h\n")
    kernel = lab.drive(sys.executable, "-c", KERNEL, env={"LD_PRELOAD": lab.shim})
    eventually(lambda: WARNING in kernel.stderr)
    eventually(lambda: lab.row(kernel.pid)["idle_ms"] > 9000)
    kernel.send(work)
    eventually(lambda: "after all: it has worked" in kernel.stderr)
    kernel.process.kill()


def test_a_slow_download_is_work(lab):
    lab.write_policy("[default]\nidle_kill = 4s\n")
    kernel = lab.drive(sys.executable, "-c", KERNEL, env={"LD_PRELOAD": lab.shim})
    kernel.send("download")
    eventually(lambda: lab.row(kernel.pid))
    for _ in range(3):
        assert is_ended(lab.holder(device=1))
    assert lives(kernel)
    kernel.process.kill()


@pytest.mark.sanitized
def test_a_dry_run_names_the_work_that_would_be_warned(lab, cc):
    scene = Scene(lab, cc, "")
    sleeper, _ = lab.holder(), hold(lab, "--mem", "1G")
    scene.hours(3)
    lab.holder()
    lines = lab.tool("set", "default", "idle_kill=8h", "--dry-run").stdout.splitlines()
    said = f"of {USER} has been idle for 3 h, and would be ended after a warning"
    assert lines[:-1] == [f"pid {sleeper.pid} {said}", f"job 1 {said}"]
    rows = json.loads(lab.tool("set", "default", "idle_kill=8h", "--dry-run", "--json").stdout)
    assert [(row["pid"], row["job"]) for row in rows["idle"]] == [(sleeper.pid, None), (None, "1")]
    assert not sleeper.stderr


def test_root_is_told_that_kill_leaves_the_idle_work_of_others(server):
    server.write_policy("[default]\nidle_after = 100ms\n")
    server.start_daemon()
    sleeper = server.holder(uid=ALICE)
    eventually(lambda: server.row(sleeper.pid)["flags"] == ["idle"])
    assert "--all-users" in server.tool("kill", "--idle", "--dry-run").stderr
    assert not server.tool("kill", "--idle", "--dry-run", uid=BOB).stderr


@pytest.mark.sanitized
def test_the_keys_are_set_shown_and_checked(server):
    server.write_policy("[global]\nidle_after = 1h\n")
    server.tool("set", "default", "idle_kill=8h", "idle_kill_when=needed")
    server.tool("set", "alice", "idle_kill=never", "idle_after=90min")
    assert list(shown_for(server, "alice").values()) == ["90min", "never", "needed"]
    assert shown_for(server, "bob") == {
        "idle_after": "1h",
        "idle_kill": "8h",
        "idle_kill_when": "needed",
    }
    assert "idle_kill = never\n" in server.tool("check").stdout
    for bad in "0", "0s", "8", "no", "off", "-1h":
        result = server.tool("set", "default", f"idle_kill={bad}", expect=1)
        assert "'never' turns it off" in result.stderr
