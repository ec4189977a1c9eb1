# SPDX-License-Identifier: MIT
"""The daemon's SQLite history, and what `gpuquota report` makes of it."""

import contextlib
import csv
import fcntl
import io
import json
import os
import resource
import signal
import sqlite3
import time
from pathlib import Path

import pytest
from histories import DAY, HOUR, add_usage, now_ms, path_of, refusals, refuse, report, seed, sql
from lab import ALICE, BOB, USER, G, M, eventually
from runs import worker

pytestmark = pytest.mark.sanitized


def test_use_outlasts_a_crash(lab):
    maps = Path(f"/proc/{lab.start_daemon().pid}/maps").read_text()
    assert os.environ.get("GQ_SQLITE", "libsqlite3") in maps
    began = time.time()
    actor = lab.actor()
    actor.free(actor.alloc(900 * M))
    actor.alloc(512 * M)
    assert actor.is_refused(G)
    eventually(lambda: report(lab).get(USER, {}).get("gib_hours", 0) * 3600 > 1)
    lab.kill_daemon()
    row = report(lab)[USER]
    assert row["gib_hours"] * 3600 < (time.time() - began + 1) * 0.6
    assert (row["peak"], row["refusals"], row["idle_share"]) == (900 * M, 1, 0)
    assert lab.daemon_pid() is None
    assert "900 MiB" in lab.tool("report").stdout


def test_watching_adds_up_over_restarts(lab):
    lab.write_policy("[default]\nuser_mem = 1G\nmode = watch\n")
    for count in (1, 2):
        lab.start_daemon()
        actor = lab.actor()
        actor.alloc(2 * G)
        actor.finish()
        lab.kill_daemon(signal.SIGTERM)
        assert (report(lab)[USER]["would_refuse"], refusals(lab)) == (count, 0)


def test_idle_share_and_a_recent_peak(lab):
    lab.write_policy("[global]\nidle_after = 1s\n")
    actor = lab.actor()
    actor.free(actor.alloc(4 * G))
    actor.alloc(G)
    eventually(lambda: 0.3 < report(lab).get(USER, {}).get("idle_share", 0) < 1)
    eventually(lambda: report(lab, "--since", "2s").get(USER, {}).get("peak") == G)
    assert report(lab)[USER]["peak"] == 4 * G


def test_an_idle_daemon_makes_no_file(lab):
    lab.start_daemon()
    assert lab.tool("report").stdout == "no use is recorded\n"
    lab.tool("reload")
    lab.kill_daemon(signal.SIGTERM)
    assert not list((lab.dir / "state").rglob("history*"))


def test_jobs_and_changes(lab):
    lab.start_daemon()
    job = worker(lab, "--name", "'); DROP TABLE jobs; --")
    job.alloc(300 * M)
    job.finish()
    lab.tool("run", "-q", "echo", "secret")
    lab.tool("set", "default", "user_mem=2G")
    lab.set_policy("[default]\nuser_mem = 3G\n")
    eventually(lambda: not lab.status()["jobs"])
    lab.kill_daemon(signal.SIGTERM)
    assert set(sql(lab, "SELECT name, peak, program FROM jobs")) == {
        ("'); DROP TABLE jobs; --", 300 * M, "actor"),
        (None, 0, "echo"),
    }
    assert "user_mem" in sql(lab, "SELECT change FROM changes WHERE name = ?", USER)[0][0]
    assert len(sql(lab, "SELECT * FROM changes WHERE uid = -1")) == 2


def test_a_job_keeps_its_start_over_a_restart(lab):
    lab.start_daemon()
    before = now_ms()
    job = worker(lab)
    after = now_ms()
    lab.kill_daemon()
    lab.start_daemon()
    job.finish()
    eventually(lambda: '"id"' in lab.tool("report", "--jobs", "--json").stdout)
    ((started,),) = sql(lab, "SELECT started_ms FROM jobs")
    assert before - 1000 < started < after + 1000


def test_a_case_has_the_time_of_its_record(lab):
    seed(lab)
    ((time_ms, record),) = sql(lab, "SELECT time_ms, record FROM cases")
    assert time_ms == json.loads(record)["time_ms"]


def test_old_use_is_merged_and_then_dropped(lab):
    seed(lab)
    start = now_ms() // DAY * DAY - 20 * DAY
    for i in range(5):
        add_usage(lab, 7, start + i * HOUR, 1000, 3600)
    add_usage(lab, 8, start - 20 * DAY, DAY, 1)
    before = report(lab)["7"]
    lab.write_policy("[default]\nuser_mem = 1G\n[global]\nhistory = 30d\n")
    lab.start_daemon()
    eventually(lambda: "8" not in report(lab))
    assert report(lab)["7"] == before
    assert (before["gib_hours"], before["refusals"]) == (5, 5)
    assert sql(lab, "SELECT span_ms FROM usage WHERE uid = 7") == [(DAY,)]


def test_since(lab):
    seed(lab)
    add_usage(lab, 7, 1579046400_000, DAY, 2)  # 2020-01-15
    for since, hours in (("2020-01-15", 48), ("2020-01-15 18:00", 12), ("2020-01-16", None)):
        rows = report(lab, "--since", since, env={"TZ": "UTC"})
        assert rows.get("7", {}).get("gib_hours") == hours
    assert "7" not in report(lab, "--since", "1d")
    for wrong in (["--since", "soon"], ["--since", "2020-13-01"], ["--csv", "--json"], ["x"]):
        lab.tool("report", *wrong, expect=2)


def test_names_stay_text(lab):
    seed(lab)
    sql(lab, "UPDATE users SET name = CAST(? AS TEXT)", b'=cmd("a,b")\n\x1b[2J\xff')
    (row,) = csv.DictReader(io.StringIO(lab.tool("report", "--csv").stdout))
    assert (row["name"], row["refusals"]) == ('\'=cmd("a,b")??[2J?', "1")
    assert list(report(lab)) == ['=cmd("a,b")??[2J?']
    assert "\x1b" not in lab.tool("report").stdout


def test_a_flood_pushes_out_only_its_like(lab):
    seed(lab)
    flood = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 6000) "
    flood += "INSERT INTO jobs (uid, time_ms) SELECT ?, ? FROM n"
    sql(lab, "INSERT INTO jobs (uid, time_ms) VALUES (7, ?)", now_ms())
    sql(lab, flood, os.getuid(), now_ms())
    lab.tool("run", "-q", "true")
    eventually(lambda: sql(lab, "SELECT * FROM jobs WHERE program = 'true'"))
    counts = dict(sql(lab, "SELECT uid, count(*) FROM jobs GROUP BY uid"))
    assert counts == {7: 1, os.getuid(): 5000}


@pytest.mark.parametrize("offset", [0, 8192])
def test_a_damaged_file_is_set_aside(lab, offset):
    seed(lab)
    with path_of(lab).open("r+b") as file:
        file.seek(offset)
        file.write(b"junk" * 1024)
    damaged = path_of(lab).read_bytes()
    assert "cannot read the history" in lab.tool("report", expect=1).stderr
    lab.start_daemon()
    eventually(lambda: "damaged" in lab.warnings())
    refuse(lab, 1)
    assert [file.read_bytes() for file in lab.dir.rglob("*.damaged-*[0-9]")] == [damaged]


def test_a_later_version_is_left_alone(lab):
    seed(lab)
    sql(lab, "PRAGMA user_version = 2")
    before = path_of(lab).read_bytes()
    lab.start_daemon()
    assert lab.actor().is_refused(2 * G)
    eventually(lambda: "later gpuquota" in lab.warnings())
    assert "later gpuquota" in lab.tool("report", expect=1).stderr
    lab.kill_daemon(signal.SIGTERM)
    assert path_of(lab).read_bytes() == before


def test_a_history_that_is_removed_with_its_count_begins_anew(lab):
    lab.start_daemon()
    refuse(lab, 1)
    eventually(lambda: not report(lab, "--since", "2s"))
    path = path_of(lab)
    Path(f"{path}.count").unlink()
    path.unlink()
    refuse(lab, 1)
    assert not lab.warnings()


def test_a_limit_on_file_size_does_not_end_the_daemon(lab):
    daemon = lab.start_daemon()
    actor = lab.actor()
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (16384, unlimited))
    assert actor.is_refused(2 * G)
    eventually(lambda: "cannot keep the history" in lab.warnings())
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: not lab.warnings() and refusals(lab) == 1)


def test_a_full_disk_loses_nothing(server):
    disk = server.dir / "disk"
    disk.mkdir()
    server.run("mount", "-t", "tmpfs", "-o", "size=1m,mode=755", "none", disk)
    server.start_daemon("--state-dir", disk)
    refuse(server, 1)
    server.run("sh", "-c", f"cat /dev/zero >{disk}/filler", expect=1)
    actor = server.actor()
    assert actor.is_refused(2 * G)
    eventually(lambda: "disk is full" in server.warnings())
    assert actor.is_refused(2 * G)
    server.run("rm", disk / "filler")
    eventually(lambda: refusals(server) == 3 and not server.warnings())


def test_a_reader_does_not_hold_up_the_writer(lab):
    lab.start_daemon()
    refuse(lab, 1)
    with contextlib.closing(sqlite3.connect(f"file:{path_of(lab)}?mode=ro", uri=True)) as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM usage").fetchall()
        refuse(lab, 2)
    with open(f"{path_of(lab)}-shm", "rb") as index:
        fcntl.lockf(index, fcntl.LOCK_SH, 8, 120)  # all of the log's locks
        refuse(lab, 3)


def test_everyone_reads_the_systems_file(system):
    def seen():
        return refusals(system, "alice", uid=BOB)

    for count, sig in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
        system.start_daemon(umask=0o077)
        actor = system.actor(uid=ALICE)
        assert actor.is_refused(2 * G)
        actor.finish()
        eventually(lambda count=count: seen() == count)
        system.kill_daemon(sig)
        assert seen() == count
    # As after a reboot, and after the sqlite3 shell.
    system.run("sh", "-c", "rm /run/gpuquota/socket.history /var/lib/gpuquota/history.db-*")
    assert seen() == 2


def test_a_moved_folder_is_found(lab):
    moved = lab.dir / "odd ?#% name"
    lab.start_daemon("--state-dir", moved)
    refuse(lab, 1)
    lab.kill_daemon(signal.SIGTERM)
    assert refusals(lab) == 1
    (lab.dir / "socket.history").unlink()
    assert not report(lab)
    assert report(lab, "--state-dir", moved)[USER]["refusals"] == 1


def test_daemons_that_share_a_folder_keep_apart(lab):
    seed(lab)
    lab.socket = lab.env["GPUQUOTA_SOCKET"] = lab.dir / "other"
    assert not report(lab)
    refuse(lab, 1)


def test_machines_that_share_a_folder_keep_apart(server):
    refuse(server, 1)
    script = f"hostname elsewhere && exec {server.gpuquota} report"
    assert server.run("unshare", "--uts", "sh", "-c", script).stdout == "no use is recorded\n"


@pytest.mark.slow
def test_a_lock_taken_while_the_daemon_is_down(lab):
    seed(lab)
    with open(f"{path_of(lab)}-shm", "rb") as index:
        fcntl.lockf(index, fcntl.LOCK_SH, 8, 120)
        lab.start_daemon()
        assert lab.actor().is_refused(2 * G)
        eventually(lambda: not os.fstat(index.fileno()).st_nlink)
        eventually(lambda: refusals(lab) == 2)


@pytest.mark.slow
def test_a_copy_that_is_moved_into_place_stays_whole(lab):
    lab.start_daemon()
    lab.actor().alloc(M)
    eventually(lambda: report(lab))
    path, now = path_of(lab), int(time.time() * 1000)
    sql(lab, "VACUUM INTO ?", str(lab.dir / "copy"))
    with contextlib.closing(sqlite3.connect(lab.dir / "copy")) as db, db:
        db.execute(
            "INSERT INTO usage VALUES (?, ?2, 777, ?2, ?2 + 1, 1e15, 0, 1, 0, 0)", (DAY, now)
        )
    time.sleep(1.5)
    (lab.dir / "copy").rename(path)
    time.sleep(2.5)
    assert "777" in report(lab) and lab.warnings().startswith("the history has lost")
