# SPDX-License-Identifier: MIT
"""What `why`, `log` and `report --jobs` say of work that a rule or a person has ended."""

import json
import re
import signal
import time
from datetime import datetime
from pathlib import Path

import pytest
from histories import log
from lab import ALICE, BOB, CAROL, ONE_GIB, TIMEOUT, USER, G, M, eventually, stop
from runs import Terminal, hold, jobs, queue, results, submit, with_gpus, worker
from whys import fail, prose, why

pytestmark = pytest.mark.sanitized

LENT = "[global]\ngrace = 100ms\n[gpu 0]\nowner = alice\nlend = yes\nreclaim = terminate\n"


def listed(lab, **options):
    return why(lab, "--list", **options)["failures"]


def summary(answer, *keys):
    return tuple(answer[key] for key in keys)


def test_a_reclaimed_job_is_explained_in_every_way_and_with_no_daemon(server):
    with_gpus(server, 16 * G).write_policy(LENT)
    server.start_daemon()
    job = worker(server, "--on", "0", "--mem", "12G", "--name", "thesis", uid=BOB)
    job.alloc(G)
    pid = server.status()["processes"][0]["pid"]
    server.tool("run", "--mem", "10G", "--wait", "true", uid=ALICE)
    assert job.process.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert "is being ended: it borrows GPU 0" in job.stderr

    expected = ("reclaimed", "alice", "reclaim = terminate, policy.ini:6", "1", pid)
    for daemon in ("up", "down", "new"):
        answers = [why(server, *args, uid=BOB) for args in ((), (pid,), ("--job", "1"))]
        for answer in (*answers, *listed(server, uid=BOB)):
            assert summary(answer, "cause", "by", "rule", "job", "pid") == expected
        text = prose(server, "--job", "1", uid=BOB)
        assert "job 1 (thesis) of bob" in text and "job 2 of alice" in text
        assert "policy.ini:6" in text and "looks wrong" not in text
        if daemon == "up":
            assert summary(results(server, 2)[0], "result", "by") == ("reclaimed", "alice")
            server.kill_daemon()
        elif daemon == "down":
            server.start_daemon()

    (warned,), (ended,) = (log(server, uid=BOB, name=name) for name in ("warned", "reclaimed"))
    assert warned["job"] == ended["job"] == "1" and "reclaim = terminate" in ended["text"]
    deadline = re.search(r"may be ended in 100ms, at (.*): save", job.stderr)[1]
    assert deadline in warned["text"]
    assert datetime.fromisoformat(deadline.replace(" +", "+")).timestamp() <= time.time()
    assert why(server, uid=ALICE)["cause"] is None


def test_an_untracked_process_is_warned_and_explained(lab):
    lab.write_policy(f"[global]\npoll = 100ms\ngrace = 0s\nuntracked = terminate\n{ONE_GIB}")
    lab.start_daemon()
    offender = lab.actor(env={"LD_PRELOAD": None})
    offender.send("cuMemAlloc_v2", "&", 2 * G)
    assert offender.process.wait(TIMEOUT) == -signal.SIGTERM
    for answer in (why(lab), why(lab, offender.pid)):
        assert summary(answer, "cause", "pid", "rule", "outcome") == (
            "untracked", offender.pid, "untracked = terminate, policy.ini:4", "exited")  # fmt: skip
    assert "2.0 GiB without the shim" in prose(lab)
    events = [event["event"] for event in log(lab) if event["pid"] == offender.pid]
    assert events == ["untracked", "warned", "terminating", "untracked_ended"]


def test_a_job_that_saves_and_exits_with_0_has_still_been_ended(lab):
    script = "trap 'exit 0' TERM; echo 0; sleep 600 & wait"
    job = hold(lab, "--mem", "1G", script=script)
    lab.tool("kill", "-y", "--job", "1")
    assert job.process.wait(TIMEOUT) == 0
    assert f"job 1 is being ended by {USER}" in job.stderr
    assert summary(why(lab), "cause", "job", "pid") == ("killed", "1", None)
    assert summary(results(lab, 1)[0], "result", "exit_code") == ("killed", 0)


@pytest.mark.parametrize("choice", ["pid", "--gpu"])
def test_a_kill_tells_the_victim_who_and_why(server, choice):
    server.start_daemon()
    victim = server.holder(uid=ALICE)
    target = ["--all-users", *([victim.pid] if choice == "pid" else ["--gpu", "0"])]
    server.tool("kill", "-y", "--reason", "new\x1b[2J driver", *target, env={"SUDO_USER": "carol"})
    assert victim.process.wait(TIMEOUT) == -signal.SIGTERM

    answer = why(server, uid=ALICE)
    assert summary(answer, "cause", "by", "message") == ("killed", "root", "new?[2J driver")
    if Path("/proc/self/loginuid").read_text() in ("0", "4294967295"):
        assert answer["sudo_user"] == "carol"
    who = f"by root ({answer['sudo_user']})"
    assert f"this process is being ended {who}: new?[2J driver" in victim.stderr
    assert f"was killed {who}" in prose(server, victim.pid, uid=ALICE)
    (event,) = log(server, uid=ALICE, name="killed")
    assert event["pid"] == victim.pid and who in event["text"]


def test_only_root_is_believed_about_sudo(server):
    server.start_daemon()
    victim = server.holder(uid=ALICE)
    server.tool("kill", "-y", victim.pid, uid=ALICE, env={"SUDO_USER": "carol"})
    assert summary(why(server, uid=ALICE), "by", "sudo_user") == ("alice", None)


def test_a_kill_that_does_not_happen_is_not_recorded(server):
    server.start_daemon()
    victim, job = server.holder(uid=ALICE), hold(server, "--mem", "100M", uid=ALICE)
    server.tool("kill", "-y", "--all-users", victim.pid, uid=BOB, expect=1)
    server.tool("kill", "-y", "--job", "1", "--user", "alice", uid=BOB, expect=1)
    server.tool("kill", "--dry-run", "--all-users", victim.pid)
    server.tool("kill", "--all-users", victim.pid, expect=1)

    # The daemon checks for itself, whatever the tool has done.
    start = server.row(victim.pid)["start_ticks"]
    request = {"verb": "kill", "targets": [{"pid": victim.pid, "start_ticks": start}, {"job": "1"}]}
    script = (
        "import socket, sys; link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
        "link.connect(sys.argv[1]); link.send(sys.argv[2].encode()); link.recv(99)"
    )
    send = ("/usr/bin/python3", "-c", script, server.socket, json.dumps(request))
    server.run(*send, uid=CAROL)
    assert listed(server, uid=ALICE) == log(server, uid=ALICE, name="killed") == []
    assert victim.stderr == job.stderr == ""
    server.run(*send, uid=ALICE)
    assert len(listed(server, uid=ALICE)) == 2


def test_a_kill_works_when_it_cannot_be_recorded(lab):
    victim = lab.holder()
    terminal = Terminal(lab, lab.gpuquota, "kill", victim.pid)
    terminal.until("[y/N] ")
    lab.kill_daemon()
    terminal.type("y\n")
    assert "this kill is not recorded" in terminal.until("ended pid")
    assert victim.process.wait(TIMEOUT) == -signal.SIGTERM


def test_a_reason_that_is_too_long_ends_nothing(lab):
    victim = lab.holder()
    done = lab.tool("kill", "-y", "--reason", "x" * 201, victim.pid, expect=2)
    assert "at most 200 bytes" in done.stderr
    victim.alloc(M)


def test_killed_waiting_jobs_are_told_and_recorded(lab):
    hold(lab, "--mem", "1G")
    waiting = [queue(lab, "--mem", "1G") for _ in range(22)]
    lab.tool("kill", "-y", "--waiting", "--reason", "wrong data")
    for number, run in enumerate(waiting, 2):
        assert run.process.wait(TIMEOUT) == -signal.SIGTERM
        assert run.stderr.count(f"job {number} is being ended by {USER}: wrong data") == 1
    rows = results(lab, 22)
    assert {summary(row, "result", "exit_code") for row in rows} == {("killed", None)}
    assert all(row["start"] == row["end"] for row in rows)
    assert f"was killed by {USER}" in prose(lab, "--job", "23")
    assert {event["cause"] for event in log(lab, name="not_started")} == {"killed"}
    assert listed(lab) == []


def test_a_waiting_job_is_bad_news_if_somebody_else_kills_it(server):
    server.start_daemon()
    hold(server, "--mem", "1G", uid=ALICE)
    queue(server, "--mem", "1G", uid=ALICE)
    server.tool("kill", "-y", "--all-users", "--waiting")
    text = prose(server, uid=ALICE)
    assert "while it waited in the queue" in text and "exited" not in text


def test_a_job_whose_run_is_gone_is_told_through_its_processes(lab):
    job = worker(lab, "--mem", "1G")
    job.alloc(M)
    job.kill()
    eventually(lambda: len(jobs(lab)) == 1)
    lab.tool("kill", "-y", "--job", "1")
    assert "job 1 is being ended by" in job.stderr
    assert summary(results(lab, 1)[0], "result", "exit_code") == ("killed", 143)


def test_killing_the_process_of_a_job_is_the_jobs_result(lab):
    job = worker(lab, "--mem", "1G")
    job.alloc(M)
    pid = lab.status()["processes"][0]["pid"]
    stop(pid)
    lab.tool("kill", "-y", pid)
    assert summary(results(lab, 1)[0], "result", "by") == ("killed", USER)
    assert summary(why(lab, "--job", "1"), "cause", "pid", "result") == ("killed", pid, "killed")


def test_the_cause_outlives_a_restart_before_the_job_is_over(lab):
    lab.start_daemon()
    job = submit(lab, "--mem", "1G", script="echo 0; read line; exit 9")
    job.receive()
    lab.ask(verb="kill", targets=[{"job": "1"}])
    lab.kill_daemon()
    lab.start_daemon()
    assert job.finish() == 9
    assert summary(results(lab, 1)[0], "result", "by", "exit_code") == ("killed", USER, 9)


def test_the_latest_of_refusals_and_ends_is_explained(lab):
    fail(lab.actor(), 2 * G)
    victim = lab.holder()
    lab.tool("kill", "-y", victim.pid)
    assert summary(why(lab), "cause", "pid") == ("killed", victim.pid)

    # Even a refusal that the program got over is later news than the kill.
    survivor = lab.actor()
    assert survivor.is_refused(2 * G)
    survivor.alloc(M)
    survivor.finish()
    assert summary(why(lab), "cause", "outcome") == ("user_mem", "recovered")
    assert [row["cause"] for row in listed(lab)] == ["user_mem", "killed", "user_mem"]


def test_a_process_that_was_refused_and_then_killed(lab):
    victim = lab.holder()
    assert victim.is_refused(2 * G)
    lab.tool("kill", "-y", victim.pid)
    assert why(lab)["cause"] == why(lab, victim.pid)["cause"] == "killed"
    assert [row["cause"] for row in listed(lab)] == ["killed", "user_mem"]


@pytest.mark.parametrize("in_job", [False, True])
def test_work_with_no_run_to_speak_for_it_prints_its_end_before_the_signal(server, in_job):
    with_gpus(server, 16 * G).write_policy(LENT)
    server.start_daemon()
    victim = worker(server, "--on", "0", uid=BOB) if in_job else server.actor(uid=BOB)
    victim.alloc(12 * G)
    if in_job:
        victim.kill()
    server.tool("run", "--mem", "10G", "--wait", "true", uid=ALICE)
    assert "is being ended: it borrows GPU 0" in victim.stderr
    assert "Cause: it borrows GPU 0" in " ".join(prose(server, uid=BOB).split())


def test_a_kill_of_ones_own_points_to_the_failure_before_it(lab):
    def kill_one():
        lab.tool("kill", "-y", lab.holder().pid)
        assert why(lab)["cause"] == "killed"
        return " ".join(prose(lab).split())

    assert "Before that" not in kill_one()
    lab.tool("run", "false", expect=1)
    kill_one()
    assert "Before that, job 1 went wrong at " in kill_one()
    failed = lab.actor()
    fail(failed, 2 * G)
    assert f"Before that, pid {failed.pid} went wrong" in kill_one()


def test_a_request_to_kill_has_only_so_many_targets(lab):
    hold(lab, "--mem", "1G")
    assert "error" in lab.ask(verb="kill", targets=[{"job": "1"}] * 21)
    assert log(lab, name="killed") == []
