# SPDX-License-Identifier: MIT
"""`gpuquota jobs`: its times and logs, --user, and the results that --all adds."""

import json
import os
import sqlite3
import time

import pytest
from lab import ALICE, BOB, USER, G, eventually
from runs import detach, hold, jobs, queue, with_gpus

pytestmark = pytest.mark.sanitized


def all_jobs(lab, *args, **options):
    return json.loads(lab.tool("jobs", "--all", "--json", *args, **options).stdout)["jobs"]


def test_one_table_tells_what_became_of_twelve_runs(lab):
    with_gpus(lab, 8 * G)
    too_much = f'{lab.actor_path} "use 0" "cuMemAlloc_v2 & {6 * G}"; exit 1'
    scripts = [*["true"] * 6, "exit 3", too_much, "kill -USR1 $$", *["exec sleep 600"] * 3]
    for n, script in enumerate(scripts, 1):
        detach(lab, "--mem", "5G", "--name", f"lr{n}", script=script)
    eventually(lambda: [job["state"] for job in jobs(lab)] == ["running", "waiting", "waiting"])
    lab.tool("kill", "-y", "--job", 12)
    eventually(lambda: len(jobs(lab)) == 2)

    rows = all_jobs(lab)
    assert [row["id"] for row in rows] == [str(n) for n in range(1, 13)]
    assert [row["state"] for row in rows] == [*["ended"] * 9, "running", "waiting", "ended"]
    results = [(row["result"], row["exit_code"]) for row in rows if row["state"] == "ended"]
    assert results[:9] == [*[("ok", 0)] * 6, ("failed", 3), ("out_of_memory", 1), ("signal", 138)]
    assert results[9] == ("killed", None)
    assert [row["run_ms"] is None for row in rows] == [*[False] * 10, True, True]
    assert all(row["wait_ms"] >= 0 for row in rows)
    assert [row["log"] for row in rows] == [f"{lab.dir}/lr{n}-{n}.log" for n in range(1, 13)]

    table = lab.tool("jobs", "--all").stdout.split("\n\n")[0].splitlines()
    assert {"STATE", "WAITED", "RAN"} < set(table[0].split())
    states = [*["ok"] * 6, "failed (3)", "out of memory", "", "running", "waiting", "killed"]
    assert len(table) == 13
    for n, (line, state) in enumerate(zip(table[1:], states), 1):
        assert f" {state}" in line and line.split()[-2:] == [f"lr{n}", f"lr{n}-{n}.log"]
    lab.tool("kill", "-y", "--name", "lr*")


def test_a_sweep_without_names_is_told_apart_by_its_commands(lab):
    for status in (0, 3):
        detach(lab, script=f"exit {status}")
    detach(lab, "--name", "lr", script="exit 4")
    eventually(lambda: [row["state"] for row in all_jobs(lab)] == ["ended"] * 3)
    assert [row["command"] for row in all_jobs(lab)] == ["sh -c exit 0", "sh -c exit 3", None]
    lines = lab.tool("jobs", "--all").stdout.splitlines()
    assert " ok " in lines[1] and " sh -c exit 0 " in lines[1]
    assert " failed (3) " in lines[2] and " sh -c exit 3 " in lines[2]
    assert " lr " in lines[3]


def test_each_answer_leads_to_the_next(lab):
    detach(lab)
    eventually(lambda: not jobs(lab))
    assert "'gpuquota jobs --all'" in lab.tool("jobs").stderr
    assert "'gpuquota jobs --all'" in lab.tool("kill", "-y", "--job", 1, expect=1).stderr
    assert "why" not in lab.tool("jobs", "--all").stdout
    with_room = hold(lab, "--mem", "1G")
    detach(lab, "--mem", "1G", "--wait=1s")
    eventually(lambda: len(jobs(lab)) == 1)
    text = lab.tool("jobs", "--all").stdout
    assert " never started " in text and "'gpuquota why --job 3'" in text
    with_room.finish()


def test_times_of_a_job_that_runs_and_of_one_that_waits(lab):
    with_gpus(lab, 8 * G)
    first, second = hold(lab, "--mem", "5G"), queue(lab, "--mem", "5G")
    time.sleep(2)
    title, *lines = lab.tool("jobs").stdout.splitlines()[:3]
    end = title.index("TIME") + len("TIME")
    assert all(int(line[:end].removesuffix(" s").split()[-1]) >= 2 for line in lines)
    first.finish()
    second.finish()
    eventually(lambda: not jobs(lab))
    ran, waited = all_jobs(lab)
    assert ran["run_ms"] >= 2000 and waited["wait_ms"] >= 2000


@pytest.mark.plain
def test_a_job_is_listed_from_the_moment_that_it_ends(lab):
    for count in range(1, 101):
        lab.tool("run", "true")
        assert len(all_jobs(lab)) == count


@pytest.mark.plain
def test_users(server):
    server.start_daemon()
    for uid in (ALICE, *[BOB] * 22):
        server.tool("run", "true", uid=uid)
    for uid in (ALICE, BOB):
        hold(server, uid=uid)
    eventually(lambda: len(jobs(server)) == 2)
    assert [row["id"] for row in all_jobs(server, "--user", "alice")] == ["1", "24"]
    assert len(all_jobs(server, uid=ALICE)) == 25
    lines = server.tool("jobs", "--all", uid=ALICE).stdout.splitlines()
    assert [int(line.split()[0]) for line in lines[1:-1]] == [1, *range(4, 26)]
    assert lines[-1].startswith("and 2 more of other users")
    assert len(server.tool("jobs", "-a", "-u", "bob", uid=ALICE).stdout.splitlines()) == 1 + 23
    assert server.tool("jobs", "--user", BOB).stdout.splitlines()[1].split()[:2] == ["25", "bob"]
    assert server.tool("jobs", "--user", "carol").stdout == "no jobs\n"
    assert "unknown user" in server.tool("jobs", "--user", "nobody here", expect=1).stderr


@pytest.mark.plain
def test_results_and_logs_without_the_daemon_and_for_the_owner_alone(system):
    system.start_daemon()
    home = system.dir / "alice"
    (home / "secret\x1b").mkdir(parents=True)
    home.chmod(0o755)
    for folder in (home, home / "secret\x1b"):
        os.chown(folder, ALICE, ALICE)
    alice = {"uid": ALICE, "env": {"HOME": home, "XDG_STATE_HOME": None}}
    detach(system, "--log", home / "secret\x1b/out", script="exit 3", **alice)
    eventually(lambda: not jobs(system))
    (row,) = all_jobs(system, uid=BOB, env=alice["env"])
    assert row["log"] is row["command"] is None
    system.run("grep", "-rs", "secret", "/var/lib/gpuquota", "/run/gpuquota", expect=1)

    system.kill_daemon(15)
    system.tool("jobs", expect=1)
    done = system.run("env", "--chdir=/", system.gpuquota, "jobs", "--all", **alice)
    assert "failed (3)" in done.stdout and "~/secret?/out" in done.stdout
    assert "only the jobs that have ended" in done.stderr
    assert all_jobs(system, **alice)[0]["log"] == f"{home}/secret\x1b/out"


def test_old_jobs_and_old_links_are_left_out(lab):
    for _ in range(2):
        detach(lab)
    eventually(lambda: [row["state"] for row in all_jobs(lab)] == ["ended"] * 2)
    lab.kill_daemon(15)
    state = lab.dir / "state/gpuquota"
    with sqlite3.connect(next(state.glob("history*.db"))) as db:
        db.execute("UPDATE jobs SET time_ms = time_ms - 8 * 86400000 WHERE id = '1'")
    db.close()
    link = next(state.glob("logs-*/2"))
    os.utime(link, (0, 0), follow_symlinks=False)
    assert [(row["id"], row["user"], row["log"]) for row in all_jobs(lab)] == [("2", USER, None)]
    while detach(lab, "--log", "/dev/null") != "32":
        pass
    assert not link.is_symlink() and link.with_name("1").is_symlink()
    eventually(lambda: not jobs(lab))
