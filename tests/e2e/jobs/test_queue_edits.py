# SPDX-License-Identifier: MIT
"""What an edit of the policy does to the jobs that wait, and who is told."""

import json
import os
import signal

import pytest
from histories import log
from lab import ALICE, BOB, TIMEOUT, USER, G, eventually, stop
from runs import hold, jobs, queue, refusal, with_gpus

pytestmark = pytest.mark.sanitized

STAYS = "a change of your limits"


def dry_run(lab, *words):
    return json.loads(lab.tool(*words, "--dry-run", "--json").stdout)["turned_away"]


def test_an_edit_that_is_undone_costs_nothing(lab):
    holder = hold(lab, "--mem", "600M")
    first, second = (queue(lab, "--mem", "800M", "--name", name) for name in ("a", "b"))
    small = queue(lab, "--mem", "50M")
    said = lab.tool("set", "default", "user_mem=700M").stderr
    for job in ("job 2 (a)", "job 3 (b)"):
        assert f"{job} of {USER} no longer fits, and will be turned away" in said
    assert "job 4" not in said

    # The two hold nobody up, and a new job of their size is refused at once.
    assert small.receive()
    eventually(lambda: STAYS in first.stderr and "quota of 700 MiB" in first.stderr)
    assert "while the job was waiting" not in refusal(lab, "--wait", "--mem", "800M")
    assert lab.tool("set", "default", "user_mem=1G").stderr == ""
    holder.finish()
    assert first.receive()
    first.finish()
    assert second.receive()


def test_the_job_and_log_and_why_tell_of_the_edit(lab):
    lab.write_policy("[global]\ngrace = 1s\n[default]\nuser_mem = 1G\n")
    hold(lab, "--mem", "600M")
    run = queue(lab, "--mem", "800M")
    lab.write_policy("[global]\ngrace = 1s\n[default]\nuser_mem = 700M\n")
    assert run.process.wait(TIMEOUT) == 125
    eventually(lambda: "not_started" in [event["event"] for event in log(lab)])
    events = [event for event in log(lab) if event["event"] in ("limit_changed", "not_started")]
    assert [event["event"] for event in events] == ["limit_changed", "not_started"]
    why = " ".join(lab.tool("why").stdout.split())
    for text in (run.stderr.splitlines()[-1], events[1]["text"], why):
        assert "the limits were changed at " in text
        assert ", while the job was waiting; now 800 MiB on 1 GPU can never fit" in text


@pytest.mark.slow
def test_under_the_default_grace_the_job_is_turned_away_too(lab):
    hold(lab, "--mem", "600M")
    run = queue(lab, "--mem", "800M")
    assert "undo the change within " in lab.tool("set", "default", "user_mem=700M").stderr
    assert run.process.wait(TIMEOUT) == 125


def test_the_job_stays_over_a_restart(lab):
    lab.start_daemon()
    holder = hold(lab, "--mem", "600M")
    run = queue(lab, "--mem", "800M")
    stop(run.pid)  # or else it would start a daemon of its own
    lab.kill_daemon()
    lab.write_policy("[default]\nuser_mem = 700M\n")
    lab.start_daemon()
    os.kill(run.pid, signal.SIGCONT)
    eventually(lambda: STAYS in run.stderr or run.process.poll())
    assert STAYS in run.stderr
    lab.tool("set", "default", "user_mem=1G")
    holder.finish()
    assert run.receive()


@pytest.mark.parametrize(
    "words, expected",
    [
        (["set", "default", "user_mem=12G"], ["large"]),
        (["set", "default", "user_mem=11G"], ["half", "large"]),
        (["set", USER, "user_mem_per_gpu=25%"], ["half", "large"]),
        (["set", "@root", "group_mem=12G"], ["large"]),
        (["set", "default", "user_gpu_count=1"], ["two"]),
        (["set", "default", "user_mem=1G", "mode=watch"], []),
        (["set", "default", "user_mem=20G"], []),
        (["set", "gpu:1", "closed=fan"], []),
        (["set", "gpu:1", "owner=nobody"], ["half", "large", "two"]),
        (["set", "gpu:1", "owner=nobody", "lend=yes"], ["two"]),
        (["pin", USER, "0"], ["half", "large", "two"]),
        (["pin", USER, "1"], ["two"]),
        (["grant", USER, "user_mem=12G", "--for", "1h"], ["large"]),
    ],
)
def test_the_dry_run_names_the_jobs_that_the_edit_then_does(lab, words, expected):
    if "@root" in words and USER != "root":
        pytest.skip("needs root")
    with_gpus(lab, 16 * G, 24 * G)
    for gpu in (0, 1):
        hold(lab, "--on", gpu, "--mem", "100%")
    queue(lab, "--name", "half", "--on", "1", "--mem", "50%")
    queue(lab, "--name", "large", "--mem", "20G", "--borrow")
    queue(lab, "--name", "two", "--gpus", "2", "--mem-per-gpu", "1G")

    rows = dry_run(lab, *words)
    assert [row["name"] for row in rows] == expected and {row["user"] for row in rows} <= {USER}
    text = lab.tool(*words, "--dry-run").stdout
    said = lab.tool(*words).stderr
    assert text.count("turned away") == said.count("turned away") == len(expected)
    for row in rows:
        assert f"job {row['job']} ({row['name']}) of {USER} would no longer fit" in text
        assert f"job {row['job']} ({row['name']}) of {USER} no longer fits" in said


def test_revoke_and_unset_name_the_jobs_of_a_user_who_holds_nothing(system):
    system.write_policy("[default]\nuser_mem = 1G\n[user alice]\nuser_mem = max\n")
    system.start_daemon()
    system.tool("grant", "bob", "user_mem=8G", "--for", "1h")
    hold(system, "--on", "0", "--mem", "100%", uid=ALICE)
    queue(system, "--on", "0", "--mem", "2G", uid=BOB)
    queue(system, "--on", "0", "--mem", "2G", uid=ALICE)
    assert dry_run(system, "revoke", "bob") == [{"job": "2", "name": "sh", "user": "bob"}]
    assert "nobody" not in system.tool("revoke", "bob", "--dry-run").stdout
    assert "job 2 (sh) of bob no longer fits" in system.tool("revoke", "bob").stderr
    eventually(lambda: "a change of bob's limits" in jobs(system)[1]["waiting_for"])
    said = system.tool("unset", "alice").stderr
    assert "job 3 (sh) of alice no longer fits" in said and "bob" not in said
    assert "job 1 (sh) of alice will fail" in said


def test_a_long_sweep_is_summed_up(lab):
    hold(lab, "--mem", "600M")
    for _ in range(12):
        queue(lab, "--mem", "800M")
    said = lab.tool("set", "default", "user_mem=700M").stderr
    assert said.count("no longer fits") == 10 and "12 waiting jobs in all" in said
