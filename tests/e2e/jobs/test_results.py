# SPDX-License-Identifier: MIT
"""Each job's wait, result and exit code, in `report --jobs`, `why` and `log`."""

import contextlib
import csv
import json
import os
import signal
import sqlite3
import time

import pytest
from histories import log, path_of, seed, sql
from lab import ALICE, TIMEOUT, G, M, eventually, state_of, wait_gone
from paths import ROOT
from runs import hold, jobs, queue, refusal, results, submit, worker
from whys import fail, prose, why

pytestmark = pytest.mark.sanitized

EXIT_3 = "echo 0; read line; exit 3"


def ends(lab, count):
    return [(row["result"], row["exit_code"]) for row in results(lab, count)]


def failing(lab, code):
    """Starts a job of 500 MiB that is an actor, and then exits with `code`."""
    job = submit(lab, "--mem", "500M", script=f"{lab.actor_path}; exit {code}")
    job.ok("use", 0)
    return job


def test_each_way_to_end(lab):
    lab.tool("run", "true")
    lab.tool("run", "sh", "-c", "exit 3", expect=3)
    lab.tool("run", "sh", "-c", "kill -ALRM $$", expect=142)
    lab.tool("run", "no-such-program", expect=127)
    refusal(lab, "--mem", "2G")
    for recovers in (False, True):
        job = worker(lab, "--mem", "500M") if recovers else failing(lab, 1)
        assert job.is_refused(600 * M)
        if recovers:
            job.alloc(M)
        job.finish()
    blocker = hold(lab, "--mem", "1G")
    lab.tool("run", "--mem", "1G", "--wait=100ms", "true", expect=124)
    queue(lab, "--mem", "1G").kill()
    blocker.finish()

    rows = sorted(results(lab, 10), key=lambda row: int(row["id"]))
    assert [(row["result"], row["exit_code"]) for row in rows] == [
        ("ok", 0), ("failed", 3), ("signal", 142), ("failed", 127), ("not_started", None),
        ("out_of_memory", 1), ("ok", 0), ("ok", 0), ("not_started", None), ("cancelled", None),
    ]  # fmt: skip
    # Release 0.1.0 had a date as the start of every job.
    assert all(row["start"] == row["end"] for row in rows if row["exit_code"] is None)
    for row in rows:
        assert why(lab, "--job", row["id"])["result"] == row["result"]
        assert (row["result"] == "ok") >= ("looks wrong" in prose(lab, "--job", row["id"]))
    told = {event["job"]: event["text"] for event in log(lab, name="job_ended")}
    assert sorted(told) == list("1234678")
    assert told["2"] == "job 2 (sh) failed with exit code 3"
    assert "ran out of GPU memory" in told["6"]

    table = lab.tool("report", "--jobs").stdout
    assert max(map(len, table.splitlines())) <= 80
    for cell in ("WAITED", "failed (3)", "signal 14", "out of memory", "never started"):
        assert cell in table
    head, *lines = csv.reader(lab.tool("report", "--jobs", "--csv").stdout.splitlines())
    assert head[9:] == ["refusals", "wait_seconds", "result", "exit_code"]
    assert lines[1][-2:] == ["failed", "3"] and all(line[4] for line in lines)


def test_the_wait_is_recorded_over_a_restart(lab):
    lab.start_daemon()
    blocker, began = hold(lab, "--mem", "1G"), time.monotonic()
    waiting = queue(lab, "--mem", "1G")
    time.sleep(1.1)
    lab.kill_daemon()  # the job that waits starts another
    eventually(lab.daemon_pid)
    blocker.finish()
    assert waiting.finish() == 0
    assert 1 <= results(lab, 2)[1]["wait_seconds"] <= time.monotonic() - began


def test_a_job_that_failed_by_itself_is_the_latest_news_and_not_about_memory(lab):
    fail(lab.actor(), 2 * G)
    job = failing(lab, 3)
    job.alloc(M)
    pid = lab.status()["processes"][0]["pid"]
    assert job.finish() == 3
    for args in ((), (pid,), ("--job", "1")):
        answer, text = why(lab, *args), prose(lab, *args)
        assert (answer["cause"], answer["result"], answer["exit_code"]) == (None, "failed", 3)
        assert "failed with exit code 3" in text and "not a lack of GPU memory" in text
        assert "looks wrong" not in text
    assert "Before that, pid " in prose(lab)
    assert "failed (3)" in prose(lab, "--list").partition("user_mem")[0]

    lab.tool("run", "true")
    assert why(lab)["job"] == "1"
    fail(lab.actor(), 2 * G)
    assert why(lab)["cause"] == "user_mem"


def test_a_job_that_was_turned_away_is_explained(lab):
    said = refusal(lab, "--mem", "2G")
    answer = why(lab)
    assert answer["result"] == "not_started" and answer["message"] in said
    assert "was not started" in prose(lab)
    assert "never started" in prose(lab, "--list") and "exited" not in prose(lab, "--list")
    assert "did you mean --job 1?" in lab.tool("why", "1", expect=1).stderr


def test_the_status_is_known_if_run_is_killed(lab):
    job = hold(lab, "--mem", "1G", script=EXIT_3)
    job.kill()
    job.process.stdin.close()
    assert ends(lab, 1) == [("failed", 3)]


def test_the_status_is_unknown_if_the_keeper_is_killed(lab):
    job = hold(lab, "--mem", "1G", script=EXIT_3)
    os.kill(jobs(lab)[0]["keeper"], signal.SIGKILL)
    job.finish()
    assert ends(lab, 1) == [("unknown", None)]
    assert "its exit code is not known" in prose(lab)


@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGTERM])
def test_the_status_waits_for_the_next_daemon_but_run_does_not(lab, sig):
    lab.start_daemon()
    job = hold(lab, "--mem", "1G", script=EXIT_3)
    keeper = jobs(lab)[0]["keeper"]
    lab.strays.append(keeper)
    lab.kill_daemon(sig)
    assert job.finish() == 3
    ended = time.time()
    time.sleep(2)
    assert state_of(keeper) not in (None, "Z")
    lab.start_daemon()
    assert ends(lab, 1) == [("failed", 3)]
    assert results(lab, 1)[0]["end"] <= time.strftime("%FT%TZ", time.gmtime(ended + 1))
    assert log(lab, name="job_ended")[0]["time"] <= time.strftime("%FT%TZ", time.gmtime(ended + 1))
    wait_gone(keeper)


def test_the_keeper_leaves_once_no_daemon_could_know_its_job(lab):
    lab.start_daemon()
    job = hold(lab, "--mem", "1G")
    keeper = jobs(lab)[0]["keeper"]
    lab.kill_daemon()
    job.finish()
    (lab.dir / "socket.roster").unlink()
    wait_gone(keeper)


def test_a_keeper_that_waits_for_a_daemon_holds_up_no_shutdown(lab):
    lab.start_daemon()
    job = hold(lab, "--mem", "1G")
    keeper = jobs(lab)[0]["keeper"]
    lab.strays.append(keeper)
    lab.kill_daemon()
    job.finish()
    os.kill(keeper, signal.SIGTERM)
    wait_gone(keeper)


def test_results_grow_old_even_without_their_job(lab):
    lab.start_daemon()
    lab.tool("run", "true")
    results(lab, 1)
    lab.kill_daemon(signal.SIGTERM)
    # Release 0.1.0 leaves such a row, if a job that a later daemon has seen ends under it.
    sql(lab, "INSERT INTO results (key, uid, time_ms, id) VALUES ('9@1', 0, 1000, '9')")
    lab.start_daemon()
    eventually(lambda: sql(lab, "SELECT id FROM results") == [("1",)])


def test_the_end_of_a_slurm_job_is_not_guessed(server, slurm):
    for _ in range(2):
        slurm.prolog(123, ALICE, shards=2, gpus=(0, 1))
        actor = slurm.actor(123, ALICE)
        actor.alloc(M)
        actor.finish()
        slurm.epilog(123)
        eventually(lambda: not server.status()["jobs"])
    assert ends(server, 1) == [("unknown", None)]
    assert log(server, name="job_ended") == []
    assert "is not known" not in prose(server, "--job", "slurm-123")


def test_a_status_and_a_refusal_outlive_a_restart(lab):
    lab.start_daemon()
    refused = failing(lab, 1)
    assert refused.is_refused(600 * M)
    script = "exec 3<&0; echo 0; cat <&3 >/dev/null & exit 4"
    left = hold(lab, "--mem", "500M", script=script)
    assert left.process.wait(TIMEOUT) == 4
    lab.kill_daemon()
    lab.start_daemon()
    refused.finish()
    left.finish()
    assert ends(lab, 2) == [("out_of_memory", 1), ("failed", 4)]


def test_only_the_keeper_can_report_a_status(lab):
    job = hold(lab, "--mem", "1G")
    assert "error" in lab.ask(verb="job_exit", id="1", exit_code=7, signal=0, ago_ms=0)
    job.finish()
    assert ends(lab, 1) == [("ok", 0)]


def test_a_released_history_has_nulls_before_and_after_a_daemon_opens_it(lab):
    lab.write_policy("[global]\nhistory = 36500d\n[default]\nuser_mem = 1G\n")
    seed(lab)
    path = path_of(lab)
    for file in path.parent.glob("history*"):
        file.unlink()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript((ROOT / "tests/compat/v1/history.sql").read_text())
        db.execute("PRAGMA user_version = 1")

    (old,) = json.loads(lab.tool("report", "--jobs", "--json").stdout)["jobs"]
    assert (old["name"], old["peak"]) == ("done", 100 * M)
    assert [old[key] for key in ("wait_seconds", "result", "exit_code")] == [None] * 3
    assert why(lab, "--job", "2")["cause"] == "job"
    lab.tool("run", "false", expect=1)
    eventually(lambda: ("failed", 1) in ends(lab, 2))
    assert {**results(lab, 2)[0], "user": old["user"]} == old


def test_a_job_that_ends_with_the_machine_has_an_unknown_result(lab):
    lab.start_daemon()
    job = worker(lab, "--mem", "500M")
    assert job.is_refused(600 * M)
    lab.kill_daemon(signal.SIGTERM)
    (lab.dir / "socket.roster").unlink()
    job.finish()
    lab.start_daemon()
    assert ends(lab, 1) == [("unknown", None)]
    assert (why(lab)["job"], why(lab)["result"]) == ("1", "unknown")


def test_why_tells_of_a_healthy_job_that_ended_with_the_machine(lab):
    lab.start_daemon()
    job = worker(lab, "--mem", "500M", "--name", 'lr"3')
    job.alloc(M)
    lab.kill_daemon(signal.SIGTERM)
    (lab.dir / "socket.roster").unlink()
    job.finish()
    lab.start_daemon()
    assert ends(lab, 1) == [("unknown", None)]
    for text in prose(lab), prose(lab, "--job", "1"):
        assert 'job 1 (lr"3)' in text and "with the machine" in text and "looks wrong" not in text
