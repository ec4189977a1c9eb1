# SPDX-License-Identifier: MIT
"""Room that is kept or booked, and not used: it lapses, is given back, or is called idle.

The daemon's clock is put forward, so that no test waits for a minute.
"""

import json
import os
import select
import signal
import time

import pytest
from clock import Clock, with_events
from lab import TIMEOUT, USER, G, eventually, state_of, stop
from runs import Terminal, hold, jobs, queue, refusal, row_of, submit, with_gpus

pytestmark = pytest.mark.sanitized

GIVEN_BACK = "job 1 has given back its booking"


def leftover(lab, command):
    """A job of 6 GiB whose command has ended, and has left `command` with its input and output."""
    run = submit(lab, "--mem", "6G", script=f"exec 3<&0; {command} <&3 & echo $!")
    lab.strays += run.receive()
    assert run.process.wait(TIMEOUT) == 0
    return run


def flags(lab):
    return jobs(lab)[0]["flags"]


def booked(lab):
    return sum(gpu["booked"] for gpu in lab.status()["gpus"])


def test_room_that_is_kept_in_vain_lapses(server, cc):
    with_gpus(server, 8 * G, 8 * G)
    clock = Clock(server, cc)
    notebook = server.holder(2 * G, uid=61003)
    wide = queue(server, "--gpus", "2", "--mem-per-gpu", "7G", uid=61001)
    small = queue(server, "--mem", "2G", uid=61002)
    assert "kept for job 1 of alice, which is ahead and wants 7.0 GiB on each of 2" in small.stderr
    clock.skip(30)
    assert row_of(server, small)["state"] == "waiting"
    clock.skip(31)
    assert small.receive() == [1]
    server.tool("run", "--mem", "5G", "true", uid=61002)

    # Only a job that has overtaken it is in its way now, so it keeps room again.
    notebook.finish()
    eventually(lambda: not server.current())
    assert "kept for job 1 of alice" in refusal(server, "--mem", "2G", uid=61003)
    small.finish()
    assert wide.receive() == [0, 1]


@pytest.mark.parametrize("overtaker", ["notebook", "booking"])
def test_no_room_is_kept_behind_an_overtaker_that_is_idle(lab, cc, overtaker):
    with_gpus(lab, 8 * G, 8 * G).write_policy("[global]\nidle_after = 1min\n")
    clock = Clock(lab, cc)
    first = hold(lab, "--mem", "2G")
    queue(lab, "--gpus", "2")
    for _ in range(2):
        clock.skip(3600)
    if overtaker == "notebook":
        lab.holder(2 * G)
    else:
        hold(lab, "--mem", "2G")
    first.finish()

    def status_of_run():
        return lab.spawn(lab.gpuquota, "run", "-q", "--mem", "1G", "true").wait(TIMEOUT)

    eventually(lambda: status_of_run() == 125)
    clock.skip_until(lambda: status_of_run() == 0)
    assert clock.seconds < 3 * 3600


def test_a_stopped_run_is_passed_over_and_keeps_its_place(lab):
    with_gpus(lab, 8 * G)
    holder = hold(lab, "--mem", "6G")
    stopped, second, third = (queue(lab, "--mem", "6G") for _ in range(3))
    assert "your earlier jobs; job 3 is just ahead" in third.stderr
    stop(stopped.pid)
    holder.finish()
    assert second.receive() == [0]
    assert "its run, which is stopped" in row_of(lab, stopped)["waiting_for"]
    os.kill(stopped.pid, signal.SIGCONT)
    eventually(lambda: "room for" in row_of(lab, stopped)["waiting_for"])
    second.finish()
    assert stopped.receive() == [0] and row_of(lab, third)["state"] == "waiting"


def test_a_booking_is_given_back_and_its_user_is_told(lab, cc):
    events = with_events(with_gpus(lab, 8 * G))
    clock = Clock(lab, cc)
    run = leftover(lab, "cat")
    assert "6.0 GiB stays booked; it is given back once" in run.stderr
    other = queue(lab, "--mem", "8G")
    clock.skip(20)
    clock.skip(20)
    assert flags(lab) == []
    clock.skip_until(lambda: flags(lab))
    assert other.receive() == [0]
    assert (flags(lab), jobs(lab)[0]["booked"], jobs(lab)[0]["max"]) == (["given_back"], 0, 6 * G)
    (event,) = eventually(events)
    assert (event["event"], event["job"], event["user"]) == ("given_back", "1", USER)
    assert "given_back" in lab.tool("jobs").stdout
    eventually(lambda: GIVEN_BACK in run.stderr)


def test_the_terminal_is_told_that_a_booking_is_given_back(lab, cc):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    script = f"{lab.gpuquota} run --mem 6G sh -c 'sleep 1000 >&- 2>&- & echo $!'; exec cat"
    terminal = Terminal(lab, "sh", "-c", script)
    lab.strays.append(int(terminal.until("\n")))
    terminal.until("ends them")
    clock.skip_until(lambda: flags(lab))
    terminal.until(GIVEN_BACK)


def test_a_pipe_ends_with_run_although_a_leftover_keeps_the_booking(lab):
    result = lab.tool("run", "--mem", "512M", "sh", "-c", "sleep 1000 >&- 2>&- & echo $!")
    lab.strays.append(int(result.stdout))
    assert "stays booked" in result.stderr


@pytest.mark.parametrize("restart", [False, True])
def test_a_leftover_that_turns_to_the_gpu_waits_for_its_booking(lab, cc, restart):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    late = leftover(lab, lab.actor_path)
    clock.skip_until(lambda: flags(lab))
    other = hold(lab, "--mem", "8G")
    if restart:
        clock.restart()
        assert (flags(lab), booked(lab)) == (["given_back"], 8 * G)
    late.send("use", 0)
    eventually(lambda: "had given back its booking, and now waits for room" in late.stderr)
    assert not select.select([late.process.stdout], [], [], 0)[0]
    other.finish()
    assert late.receive()[0] == 0
    assert (flags(lab), booked(lab)) == ([], 6 * G) and late.has_room(6 * G)


def test_a_job_does_not_wait_for_what_it_has_taken_without_asking(lab, cc):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    late = leftover(lab, f"env -u LD_PRELOAD {lab.actor_path}")
    clock.skip_until(lambda: flags(lab))
    late.ok("use", 0)
    late.alloc(5 * G)
    eventually(lambda: (flags(lab), booked(lab)) == ([], G), 10)


def test_a_booking_that_can_never_be_had_again_holds_nobody_up(lab, cc):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    late = leftover(lab, lab.actor_path)
    clock.skip_until(lambda: flags(lab))
    lab.set_policy("[default]\nuser_mem = 2G\n")
    late.ok("use", 0)
    assert late.has_room(2 * G)


@pytest.mark.parametrize("case", ["holds a context", "run was killed"])
def test_a_booking_stays_while_its_job_may_need_it(lab, cc, case):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    if case == "holds a context":
        leftover(lab, lab.actor_path).ok("use", 0)
    else:
        hold(lab, "--mem", "6G").kill()
    for _ in range(6):
        clock.skip(20)
    assert (flags(lab), booked(lab)) == ([], 6 * G)


def cpu_ticks(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:15]))


def works_for(pid, seconds):
    """Work is 2% of the processor, over the time that passes and the `seconds` that are skipped."""
    ticks, began = cpu_ticks(pid), time.monotonic()
    eventually(lambda: cpu_ticks(pid) - ticks > 2.5 * (seconds + time.monotonic() - began))


def works_for_minutes(clock, pid):
    for _ in range(5):
        works_for(pid, 20)
        clock.skip(20)


def test_a_job_without_a_size_holds_up_a_whole_job_only_while_it_works(lab, cc):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    lab.strays += submit(lab, "--gpus", "1", script="echo $$; while :; do :; done").receive()
    whole = queue(lab, "--gpus", "1")
    works_for_minutes(clock, *lab.strays)
    assert row_of(lab, whole)["state"] == "waiting"
    stop(*lab.strays)
    clock.skip_until(lambda: row_of(lab, whole)["state"] == "running")


def test_a_booking_stays_while_a_leftover_works(lab, cc):
    with_gpus(lab, 8 * G)
    clock = Clock(lab, cc)
    leftover(lab, "sh -c 'while :; do :; done'")
    (pid,) = lab.strays
    works_for_minutes(clock, pid)
    assert flags(lab) == []
    stop(pid)
    clock.skip_until(lambda: flags(lab))


def test_an_unused_booking_is_idle_and_counts_in_the_report(lab):
    events = with_events(with_gpus(lab, 8 * G, 8 * G), "idle_after = 3s\n")
    began = time.monotonic()
    asleep = hold(lab, "--mem", "6G")
    busy = submit(lab, "--mem", "6G", script="echo $$; while :; do :; done")
    lab.strays += busy.receive()
    eventually(lambda: [job["flags"] for job in jobs(lab)] == [["idle"], ["idle"]])
    eventually(lambda: "has booked 6.0 GiB of GPU memory, and has used none" in asleep.stderr)
    assert (eventually(events)[0]["event"], events()[0]["job"]) == ("idle", "1")

    eventually(lambda: [job["works"] for job in jobs(lab)] == [False, True])
    killed = lab.tool("kill", "--idle", "--yes")
    assert "ended job 1" in killed.stdout and "leaving job 2" in killed.stderr
    assert asleep.process.wait(TIMEOUT) and state_of(busy.pid) in "RS"

    def hours():
        rows = json.loads(lab.tool("report", "--json").stdout)["users"]
        return rows and rows[0]["booked_gib_hours"] * 3600 > 6 and rows[0]

    row = eventually(hours)
    assert row["gib_hours"] == 0
    assert row["booked_gib_hours"] * 3600 < 12 * (time.monotonic() - began)
