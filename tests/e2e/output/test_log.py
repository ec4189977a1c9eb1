# SPDX-License-Identifier: MIT
"""`gpuquota log`: which events it lists, floods, --follow, and the history of release 0.1.0."""

import json
import os
import signal
import subprocess
import time

import pytest
from histories import DAY, log, now_ms, path_of, put_released_files, refusals, report, sql
from lab import ALICE, BOB, CAROL, ONE_GIB, TIMEOUT, USER, G, M, eventually
from runs import hold, queue, refusal, worker

pytestmark = pytest.mark.sanitized


def refused_once(lab, **options):
    actor = lab.actor(**options)
    assert actor.is_refused(20 * G)
    actor.finish()
    return actor.pid


def add_events(lab, times):
    for at in times:
        columns = "uid, time_ms, event, user, text, count, echo, sort"
        values = os.getuid(), at, "killed", USER, str(at), 1, 0, 0
        sql(lab, f"INSERT INTO events ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values)


def test_an_empty_log_says_so_and_starts_no_daemon(lab):
    assert lab.tool("log").stdout.startswith("nothing is recorded")
    assert json.loads(lab.tool("log", "--json").stdout)["events"] == []
    assert lab.daemon_pid() is None


def test_a_refusal_is_there_at_once_and_outlasts_the_daemon(lab):
    lab.start_daemon()
    actor = lab.actor()
    actor.ok("name", *b"a\n\x1b[2J\xff")
    assert actor.is_refused(2 * G)
    (event,) = log(lab)
    expected = {"event": "refused", "user": USER, "pid": actor.pid, "job": None, "gpu": 0}
    assert {key: event[key] for key in expected} == expected
    assert event["text"].startswith(f"pid {actor.pid} (a??[2J?): refused 2.0 GiB on GPU 0")
    assert event["text"] in lab.daemon_log()
    lab.kill_daemon()
    assert log(lab) == [event]

    zones = [lab.tool("log", env={"TZ": zone}).stdout for zone in ("UTC0", "AAA-5")]
    assert zones[0].startswith(event["time"].replace("T", " ").rstrip("Z"))
    assert zones[0].endswith(f"  {event['text']}\n") and zones[0] != zones[1]


def test_a_watched_user_is_not_said_to_be_refused(lab):
    lab.write_policy(ONE_GIB + "mode = watch\n")
    actor = lab.actor()
    actor.alloc(2 * G)
    assert log(lab) == []
    assert actor.is_refused(20 * G)
    assert [event["event"] for event in log(lab)] == ["gpu_full"]


def test_the_doctor_leaves_no_event(lab):
    lab.start_daemon()
    lab.spawn(lab.gpuquota, "doctor", stdout=subprocess.DEVNULL).wait(TIMEOUT)
    assert lab.tool("run", "-q", "true") and [event["job"] for event in log(lab)] == ["2"]


def test_users_see_their_own_and_root_sees_all(server):
    server.write_policy(ONE_GIB + "[user alice]\naliases = carol\n")
    server.start_daemon()
    for uid in (ALICE, BOB, CAROL):
        refused_once(server, uid=uid)

    def users(*args, **options):
        return [event["user"] for event in log(server, *args, **options)]

    server.kill_daemon(signal.SIGTERM)
    assert users() == users("--all-users", uid=BOB) == ["alice", "bob", "alice"]
    assert users(uid=ALICE) == users(uid=CAROL) == users("--user", "carol") == ["alice"] * 2
    assert users(uid=BOB) == users("--user", "bob", uid=ALICE) == ["bob"]
    assert "unknown user 'nosuch'" in server.tool("log", "--user", "nosuch", expect=1).stderr


def test_a_period_and_a_number_of_lines(lab):
    lab.start_daemon()
    refused_once(lab)
    lab.kill_daemon(signal.SIGTERM)
    old = [now_ms() - days * DAY for days in (30, 20, 10)]
    add_events(lab, reversed(old))

    def texts(*args):
        return [int(event["text"]) for event in log(lab, *args, name="killed")]

    day = time.strftime("%F", time.localtime(old[1] / 1000))
    assert texts() == old
    assert texts("--since", "25d") == old[1:] and texts("--until", "15d") == old[:2]
    assert texts("--since", day, "--until", day) == [old[1]]
    assert texts("--lines", "2") == old[2:]
    assert "only the last 2 events" in lab.tool("log", "-n", "2").stderr
    assert not lab.tool("log", "-n", "4").stderr
    assert "in that period" in lab.tool("log", "--until", "40d").stdout
    for words in ("--since soon", "--lines x", "--since 1d --until 2d", "--until 1d -f", "7"):
        lab.tool("log", *words.split(), expect=2)


def test_events_expire(lab):
    lab.start_daemon()
    refused_once(lab)
    lab.kill_daemon(signal.SIGTERM)
    add_events(lab, [now_ms() - 500 * DAY])
    assert len(log(lab)) == 2
    lab.start_daemon()
    eventually(lambda: len(log(lab)) == 1)


def test_every_job_that_is_turned_away_is_told(lab):
    lab.write_policy("[global]\ngrace = 0s\n[default]\nuser_mem = 1G\n")
    lab.start_daemon()
    holder = hold(lab, "--mem", "1G")
    refusal(lab, "--name", "huge", "--mem", "2G", "--wait")
    refusal(lab, "--name", "no\x1broom", "--mem", "1G")
    refusal(lab, "--name", "nowhere", "--on", "9")
    lab.tool("run", "--mem", "1G", "--wait=300ms", "/usr/bin/true", "secret", expect=124)
    left = queue(lab, "--name", "left", "--mem", "1G")
    left.process.terminate()
    left.process.wait(TIMEOUT)
    eventually(lambda: len(log(lab)) == 5)
    outgrown = queue(lab, "--name", "outgrown", "--mem", "1G")
    lab.tool("set", "default", "user_mem=500M")
    assert outgrown.process.wait(TIMEOUT) == 125

    events = log(lab, name="not_started")
    assert [event["job"] for event in events] == ["2", "3", None, "4", "5", "6"]
    starts = ["job 2 (huge) was not started: ", "job 3 (no?room) was not started: "]
    starts += ["a job (nowhere) was not started: --on: "]
    starts += ["job 4 (true) was not started: its time ran out while it waited for "]
    starts += ["job 5 (left) was not started: it was cancelled while it waited for "]
    starts += ["job 6 (outgrown) was not started: "]
    assert [event["text"][: len(start)] for event, start in zip(events, starts)] == starts
    assert "user_mem" in events[0]["text"] and "secret" not in json.dumps(events)
    assert [event["event"] for event in log(lab)[-2:]] == ["limit_changed", "not_started"]
    holder.finish()


def test_a_flood_of_one_process_is_counted_while_it_lives(lab):
    actor = lab.actor()
    assert actor("churn", 1, 2000, 2 * G) == [0, 2000, 0]
    eventually(lambda: sum(event["count"] for event in log(lab)) == 2000)
    events = log(lab)
    assert len(events) < 6 and f"the last of {events[-1]['count']} like it" in events[-1]["text"]


@pytest.mark.plain
def test_a_flood_of_processes_hides_no_job(lab):
    lab.start_daemon()
    for _ in range(80):
        refused_once(lab)
    for _ in range(12):
        job = worker(lab)
        assert job.is_refused(2 * G)
        job.finish()
    lab.kill_daemon(signal.SIGTERM)
    events = log(lab, name="refused")
    assert [event["job"] for event in events if event["job"]] == [str(n + 1) for n in range(12)]
    assert sum(event["count"] for event in events) == 92 and len(events) < 60


@pytest.mark.plain
def test_a_flood_of_jobs_names_them(lab):
    lab.start_daemon()
    for _ in range(80):
        refusal(lab, "--mem", "2G")
    eventually(lambda: sum(event["count"] for event in log(lab)) == 80)
    told = set()
    for event in log(lab):
        told.add(int(event["job"]))
        for span in filter(None, event["text"].partition("of jobs ")[2].split(",")):
            ends = [int(end) for end in span.split("-")]
            told.update(range(ends[0], ends[-1] + 1))
    assert told == set(range(1, 81)) and len(log(lab)) < 75


def test_the_file_is_bounded_for_each_user_and_sort(lab):
    lab.start_daemon()
    refusal(lab, "--mem", "2G")
    refused_once(lab)
    lab.kill_daemon(signal.SIGTERM)
    columns = "time_ms, event, user, text, count, echo, sort"
    numbers = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 2500)"
    for uid in (os.getuid(), 7):
        rows = f"SELECT ?, {columns} FROM events, n WHERE pid"
        sql(lab, f"{numbers} INSERT INTO events (uid, {columns}) {rows}", uid)
    lab.start_daemon()
    refused_once(lab)
    lab.kill_daemon(signal.SIGTERM)
    counts = sql(lab, "SELECT uid, event, count(*) FROM events GROUP BY 1, 2")
    own = {(os.getuid(), "not_started", 1), (os.getuid(), "refused", 2000)}
    assert set(counts) == own | {(7, "refused", 2500)}


def test_a_job_that_ends_with_the_machine_is_told(lab):
    lab.start_daemon()
    job = hold(lab, "--name", "night")
    eventually(lambda: sql(lab, "SELECT name FROM sqlite_master WHERE name = 'running'"))
    eventually(lambda: sql(lab, "SELECT 1 FROM running"))
    lab.kill_daemon()
    (lab.dir / "socket.roster").unlink()
    job.kill()
    lab.start_daemon()
    (event,) = eventually(lambda: log(lab))
    assert (event["event"], event["job"], event["user"]) == ("job_ended", "1", USER)
    assert "(night)" in event["text"] and "with the machine" in event["text"]


def test_follow_outlasts_daemons_and_files(lab):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    follower = lab.spawn(lab.gpuquota, "log", "--follow", "--json", **pipes)

    def next_pids():
        return [event["pid"] for event in json.loads(follower.stdout.readline())["events"]]

    assert next_pids() == []
    for damage in (None, "restart", "remove"):
        if damage:
            lab.kill_daemon(signal.SIGTERM)
        if damage == "remove":
            for file in path_of(lab).parent.glob("history*"):
                file.unlink()
        lab.start_daemon()
        assert [refused_once(lab)] == next_pids()
    follower.stdout.close()
    assert follower.wait(TIMEOUT) == 0


def released_put(server, suffix=""):
    """Puts a history that commit 2b60ac2 has written in the place of the server's."""
    server.write_policy(ONE_GIB + "[global]\nhistory = 36500d\n")
    server.start_daemon()
    refused_once(server, uid=CAROL)
    server.kill_daemon(signal.SIGTERM)
    put_released_files(server, suffix)


def test_the_released_history_is_read_and_migrated(server):
    released_put(server)
    tables = "SELECT name FROM sqlite_master WHERE name = 'events'"
    old, usage = log(server), report(server)
    job, change, *refused = sorted(old, key=lambda event: (event["event"], event["user"]))
    assert (job["event"], job["user"], job["job"]) == ("job_ended", "alice", "1")
    assert (change["event"], change["by"]) == ("limit_changed", "root")
    assert "set alice user_mem=2G" in change["text"] and "(thesis)" in job["text"]
    assert [event["user"] for event in refused] == ["alice", "alice", "bob"]
    assert all("(actor): refused 3.0 GiB on GPU 0" in event["text"] for event in refused)
    assert (len(log(server, uid=ALICE)), len(log(server, uid=BOB))) == (4, 1)
    assert not sql(server, tables)

    server.start_daemon()
    pid = refused_once(server, uid=CAROL)
    eventually(lambda: refusals(server, "carol") == 1)
    *kept, new = log(server)
    assert kept == old and new["pid"] == pid and sql(server, tables)
    assert {name: report(server)[name] for name in usage} == usage
    assert "history" not in server.warnings()


def test_a_released_file_that_was_set_aside_is_merged(server):
    released_put(server, ".damaged-5")
    server.start_daemon()
    eventually(lambda: len(log(server)) > 1)
    assert sorted(event["user"] for event in log(server, name="refused")) == [
        "alice", "alice", "bob", "carol",
    ]  # fmt: skip


def test_events_of_a_file_that_was_set_aside_are_merged_once(lab):
    lab.start_daemon()
    pids = [refused_once(lab)]
    lab.kill_daemon(signal.SIGTERM)
    path = path_of(lab)
    for stamp in (5, 6):
        sql(lab, "VACUUM INTO ?", f"{path}.damaged-{stamp}")
    sql(lab, "DELETE FROM events")
    lab.start_daemon()
    pids.append(refused_once(lab))
    eventually(lambda: not list(path.parent.glob("*.damaged-*")))
    assert [event["pid"] for event in log(lab)] == pids


def test_another_state_folder(lab):
    lab.start_daemon("--state-dir", lab.dir / "other")
    lab.holder(M).is_refused(G)
    lab.kill_daemon(signal.SIGTERM)
    (lab.dir / "socket.history").unlink()
    assert (len(log(lab)), len(log(lab, "--state-dir", lab.dir / "other"))) == (0, 1)


def test_each_job_has_one_end_whenever_the_daemon_restarts(lab):
    lab.start_daemon()
    early, late = worker(lab), worker(lab)
    lab.kill_daemon(signal.SIGTERM)
    early.finish()
    lab.start_daemon()
    eventually(lambda: log(lab))
    assert [event["job"] for event in log(lab)] == ["1"]
    late.finish()
    eventually(lab.books_are_empty)
    assert [event["job"] for event in log(lab)] == ["1", "2"]
