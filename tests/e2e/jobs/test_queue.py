# SPDX-License-Identifier: MIT
"""The queue of `run --wait`: when jobs start and in what order, and what `jobs` shows of them."""

import os
import signal

import pytest
from lab import ALICE, BOB, CAROL, TIMEOUT, USER, G, eventually, state_of, stop
from runs import hold, jobs, queue, refusal, row_of, submit, with_gpus, worker

pytestmark = pytest.mark.sanitized


def running(lab):
    return [job["name"] for job in jobs(lab) if job["state"] == "running"]


def test_a_job_starts_when_memory_is_freed(lab):
    with_gpus(lab, 16 * G)
    holder = lab.actor()
    pointer = holder.alloc(10 * G)
    run = queue(lab, "--mem", "8G", "--name", "\x1b[2Jmine")
    assert run.stderr == "gpuquota: job 1 waits for room for 8.0 GiB on 1 GPU\n"
    row = row_of(lab, run)
    assert row["command"].startswith("sh -c echo ")
    assert {key: row[key] for key in ("id", "name", "user", "state", "gpus", "mem_per_gpu")} == {
        "id": "1", "name": "?[2Jmine", "user": USER, "state": "waiting", "gpus": [],
        "mem_per_gpu": 8 * G,
    }  # fmt: skip
    assert f"job 1 of {USER}: waiting for {row['waiting_for']}\n" in lab.tool("jobs").stdout
    assert "waiting jobs: 1;" in lab.tool().stdout

    holder.free(pointer)
    assert run.receive() == [0]
    assert run.stderr.endswith("job 1 starts\n") and row_of(lab, run)["waiting_for"] is None
    assert holder.has_room(8 * G)


def test_it_waits_for_its_own_quota_and_follows_the_policy(lab):
    hold(lab, "--mem", "600M")
    first, second = queue(lab, "--mem", "600M"), queue(lab, "--mem", "1G")
    assert "waits for room in your quota of 1.0 GiB (user_mem, policy.ini:2)" in first.stderr
    assert "waits for your earlier jobs" in second.stderr
    lab.tool("set", "default", "user_mem=1200M")
    assert first.receive()
    lab.tool("set", "global", "grace=1s")
    lab.tool("set", "default", "user_mem=900M")
    assert second.process.wait(TIMEOUT) == 125 and "can never fit" in second.stderr


def test_the_ways_to_leave_the_queue_and_to_stay(lab):
    with_gpus(lab, 16 * G)
    holder = hold(lab, "--mem", "16G")
    timed = lab.tool("run", "--mem", "1G", "--wait=300ms", "true", expect=124)
    assert "gives up waiting for room for 1.0 GiB" in timed.stderr

    def with_signal(number, handler):
        return {"preexec_fn": lambda: signal.signal(number, handler), "start_new_session": True}

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        run = queue(lab, "--mem", "1G", **with_signal(signal.SIGINT, signal.SIG_DFL))
        os.kill(run.pid, number) if number != signal.SIGINT else os.killpg(run.pid, number)
        assert run.process.wait(TIMEOUT) == -number
        eventually(lambda: len(jobs(lab)) == 1)

    nohup = queue(lab, "--mem", "1G", **with_signal(signal.SIGHUP, signal.SIG_IGN))
    os.killpg(nohup.pid, signal.SIGHUP)
    holder.finish()
    assert nohup.receive() == [0] and nohup.finish() == 0


def test_users_take_turns_and_keep_their_places_over_a_restart(server):
    with_gpus(server, 16 * G).start_daemon()
    runs = {"": hold(server, "--mem", "16G")}
    for name in ("a1", "a2", "a3", "b1", "b2"):
        uid = ALICE if name < "b" else BOB
        runs[name] = queue(server, "--mem", "9G", "--name", name, uid=uid)
    assert jobs(server, uid=BOB)[1]["command"] == "sh"
    server.kill_daemon()
    server.start_daemon()
    assert [job["id"] for job in jobs(server)] == list("123456")

    last = ""
    for name in ("a1", "b1", "a2", "b2", "a3"):
        runs[last].finish()
        assert runs[name].receive() == [0]
        assert running(server) == [name]
        last = name


def test_small_jobs_cannot_starve_a_large_one(server):
    with_gpus(server, 16 * G).start_daemon()
    small = [hold(server, "--mem", "4G", uid=ALICE) for _ in range(3)]
    large = queue(server, "--mem", "14G", uid=BOB)
    late = queue(server, "--mem", "4G", uid=CAROL)
    assert (
        "what is free is kept for job 4 of bob, which is ahead and wants 14.0 GiB on 1 GPU"
        in late.stderr
    )
    assert "wants 14.0 GiB on 1 GPU; --wait queues it" in refusal(server, "--mem", "1G", uid=ALICE)
    for run in small:
        run.finish()
    assert large.receive() == [0]
    large.finish()
    assert late.receive() == [0]


def test_a_sweep_drains_beside_another_users_booking(server):
    server.write_policy("[default]\nuser_mem = 30G\n")
    server.sim.set(context_cost=300 << 20)
    server.start_daemon()
    steady = worker(server, "--mem", "20G", uid=BOB)
    pointer = steady.alloc(2 * G)
    work = f"{server.actor_path} 'use 0' 'churn 2 20 {3 * G}'; sleep 0.1"
    sweep = [submit(server, "--mem", "7G", "--wait", script=work, uid=ALICE) for _ in range(20)]
    for run in sweep:
        assert [run.receive(), run.receive(), run.finish()] == [[0], [40, 0, 0], 0]
        steady.free(steady.alloc(17 * G))
    steady.free(pointer)
    assert [user["refusals"] for user in server.status()["users"]] == [0, 0, 0]
    assert any(" waits for " in run.stderr for run in sweep)


@pytest.mark.slow
@pytest.mark.plain
def test_the_queue_has_a_limit_for_each_user(lab):
    hold(lab, "--mem", "1G")
    script = (
        f"for i in $(seq 1000); do {lab.gpuquota} run -m1G --wait true & done; read end; kill 0"
    )
    shell = lab.drive("sh", "-c", script, start_new_session=True)
    try:
        eventually(lambda: shell.stderr.count(" waits for ") == 1000)
        assert "you have 1000 jobs waiting" in refusal(lab, "--mem", "1G", "--wait")
        assert "and 998 more: waiting for your earlier jobs" in lab.tool("jobs").stdout
    finally:
        shell.finish()


def test_waiting_jobs_outlast_a_restart_without_nvml(lab):
    lab.write_policy("")
    lab.start_daemon()
    first, second = hold(lab, "--mem", "20G"), queue(lab, "--mem", "20G")
    lab.sim.set(nvml="absent")
    lab.kill_daemon()  # the job that waits starts another
    eventually(lambda: "waits for NVML" in second.stderr)
    lab.sim.set(nvml="ok")
    first.finish()
    assert second.receive() == [2]


def test_a_job_whose_start_the_roster_missed_keeps_its_cap(lab):
    """This happens when the disk was full, so that the next daemon finds an old roster."""
    lab.write_policy("[default]\n")
    lab.start_daemon()
    first = hold(lab, "--mem", "20G")
    second = queue(lab, "--mem", "17G", script=f"exec {lab.actor_path}")
    roster = lab.dir / "socket.roster"
    stale = roster.read_bytes()
    first.finish()
    second.ok("use", 0)
    lab.kill_daemon()
    roster.write_bytes(stale)
    lab.start_daemon()
    assert second.has_room(17 * G)


def test_a_refused_job_stays_refused_over_a_restart(lab):
    lab.start_daemon()
    hold(lab, "--mem", "600M")
    run = queue(lab, "--mem", "1G")
    lab.tool("set", "global", "grace=5s")
    lab.tool("set", "default", "user_mem=900M")
    eventually(lambda: "turned away" in run.stderr and state_of(run.pid) == "S")
    stop(run.pid)
    eventually(lambda: len(jobs(lab)) == 1)
    lab.kill_daemon()
    lab.write_policy("[default]\nuser_mem = 1G\n")
    lab.start_daemon()
    assert [job["id"] for job in jobs(lab)] == ["1"]
    os.kill(run.pid, signal.SIGCONT)
    assert run.process.wait(TIMEOUT) == 125 and "can never fit" in run.stderr


@pytest.mark.slow
def test_a_job_that_waits_outlasts_an_absent_daemon_at_submission(system):
    run = submit(system, "--mem", "600M", "--wait")
    timed = system.tool("run", "--wait=1s", "true", expect=124)
    assert "gives up waiting: the daemon at /run/gpuquota/socket is down" in timed.stderr
    assert "is down" in refusal(system)
    system.start_daemon()
    assert run.receive() == [1]
    assert run.stderr.count("run waits: the daemon") == 1 and run.stderr.endswith("job 1 starts\n")


@pytest.mark.slow
def test_a_job_that_waits_outlasts_a_stalled_daemon_at_submission(lab):
    daemon = lab.start_daemon()
    stop(daemon.pid)
    run = submit(lab, "--mem", "600M", "--wait")
    eventually(lambda: "is not answering" in run.stderr)
    os.kill(daemon.pid, signal.SIGCONT)
    assert run.receive() == [1] and len(jobs(lab)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("wait", [["--wait"], []])
def test_a_job_is_booked_though_nvml_is_slow_to_start(lab, wait):
    lab.sim.set(nvml_init_delay_ms=6000)
    chosen = submit(lab, "--mem", "100M", *wait, env={"CUDA_VISIBLE_DEVICES": lab.sim.uuid(1)})
    named = submit(lab, "--mem", "100M", "--on", "0", *wait)
    assert lab.tool("run", "-q", "true").stderr == ""
    assert (chosen.receive(), named.receive()) == ([1], [0])
    assert "is still starting" in chosen.stderr and "no booking" not in chosen.stderr
