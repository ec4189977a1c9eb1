# SPDX-License-Identifier: MIT
"""The history keeps its rows through wrong clocks and reboots, and says when it has lost some."""

import json
import shutil
import signal
import struct
from pathlib import Path

import pytest
from histories import DAY, add_usage, now_ms, path_of, refusals, refuse, report, seed, sql
from lab import USER, G, M, eventually
from paths import ROOT
from runs import jobs, worker

pytestmark = pytest.mark.sanitized

TABLES = ("cases", "jobs", "changes")


def listing(lab, *args):
    return json.loads(lab.tool(*args, "--json").stdout)


def ended_jobs(lab):
    return listing(lab, "report", "--jobs")["jobs"]


def losses(lab, *args):
    return listing(lab, "report", *args)["warnings"]


def counts(lab):
    return [sql(lab, f"SELECT count(*) FROM {table}")[0][0] for table in TABLES]


def fail_in_a_job(lab):
    job = worker(lab)
    assert job.is_refused(2 * G)
    job.finish()


def fill(lab):
    """Leaves a history with a refusal, a case, a job and changes, and no daemon."""
    lab.start_daemon()
    fail_in_a_job(lab)
    lab.tool("set", "default", "process_mem=1G")
    eventually(lambda: not jobs(lab))
    lab.kill_daemon(signal.SIGTERM)


def make_old(lab):
    """Takes away what release 0.1.0 did not write."""
    for table in ("running", "losses", "progress"):
        sql(lab, f"DROP TABLE {table}")
    Path(f"{path_of(lab)}.count").unlink()


def set_aside(lab, stamp):
    """Does what release 0.1.0 did under SQLite 3.46, and returns the new name."""
    path = path_of(lab)
    make_old(lab)
    aside = path.rename(f"{path}.damaged-{stamp}")
    path.touch()
    return aside


def aside_files(lab):
    return list(lab.dir.rglob("*.damaged-*"))


def test_sound_files_are_merged_back_and_empty_ones_removed(lab):
    fill(lab)
    first = counts(lab)
    older = set_aside(lab, 100)
    hidden = older.rename(lab.dir / "hidden")
    lab.write_policy("[default]\nuser_mem = 1G\n")
    fill(lab)
    both = [a + b for a, b in zip(first, counts(lab))]
    ids = sql(lab, "SELECT id FROM jobs")
    set_aside(lab, 200)
    hidden.rename(older)
    for stamp in range(201, 500):
        Path(f"{path_of(lab)}.damaged-{stamp}").touch()
    (lab.dir / "socket.roster").unlink()

    lab.start_daemon()
    eventually(lambda: not aside_files(lab))
    assert (counts(lab), refusals(lab)) == (both, 2)
    assert sql(lab, "SELECT id FROM jobs ORDER BY rowid") == [("1",), *ids]
    assert not lab.warnings() and not losses(lab)
    assert listing(lab, "why")["job"] == "2"
    refuse(lab, 3)
    worker(lab)
    assert [job["id"] for job in jobs(lab)] == ["3"]


def test_a_file_that_was_copied_back_does_not_count_twice(lab):
    fill(lab)
    add_usage(lab, 7, now_ms() - 20 * DAY, 1000, 3600)
    before = counts(lab), report(lab)
    shutil.copy(set_aside(lab, 100), path_of(lab))
    lab.start_daemon()
    eventually(lambda: not aside_files(lab))
    assert (counts(lab), report(lab)) == before


def test_damage_is_mentioned_until_the_file_is_repaired(lab):
    seed(lab)
    path = path_of(lab)
    sound = path.read_bytes()
    path.write_bytes(b"junk" * 8 + sound[32:])
    for _ in range(2):
        lab.start_daemon()
        eventually(lambda: "damaged" in lab.warnings())
        lab.kill_daemon(signal.SIGTERM)
    (aside,) = lab.dir.rglob("*.damaged-*[0-9]")
    assert str(aside) in lab.tool("report").stderr and len(losses(lab)) == 1

    aside.write_bytes(sound)
    lab.start_daemon()
    eventually(lambda: refusals(lab) == 1 and not aside_files(lab))
    assert not lab.warnings() and not losses(lab)


def test_a_statement_that_fails_sets_nothing_aside(lab):
    seed(lab)
    sql(lab, "ALTER TABLE usage RENAME COLUMN peak TO other")
    lab.start_daemon()
    eventually(lambda: "no such column" in lab.warnings())
    assert lab.actor().is_refused(2 * G)
    sql(lab, "ALTER TABLE usage RENAME COLUMN other TO peak")
    eventually(lambda: refusals(lab) == 2 and not lab.warnings())
    assert not aside_files(lab)


def spoil_log(path):
    with open(f"{path}-wal", "r+b") as log:
        log.seek(100)
        log.write(b"xx")


HARMS = {
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
    "log removed": lambda path: Path(f"{path}-wal").unlink(),
    "log damaged": spoil_log,
}


@pytest.mark.parametrize("harm", HARMS)
def test_lost_rows_are_mentioned(lab, harm):
    seed(lab)
    lab.start_daemon()
    refuse(lab, 2)
    lab.kill_daemon()
    assert not losses(lab)
    HARMS[harm](path_of(lab))
    (message,) = losses(lab)
    assert "has lost" in message and (" from " in message) == harm.startswith("log")
    assert message in lab.tool("report", "--csv").stderr

    for _ in range(2):
        lab.start_daemon()
        eventually(lambda: lab.warnings() == message)
        lab.kill_daemon(signal.SIGTERM)
    assert losses(lab, "--jobs") == [message]
    assert not losses(lab, "--since", "2999-01-01")


@pytest.mark.parametrize("harm", ["emptied", "removed"])
def test_a_loss_under_a_running_daemon_is_mentioned(lab, harm):
    lab.start_daemon()
    refuse(lab, 1)
    HARMS[harm](path_of(lab))
    lab.holder()
    eventually(lambda: "has lost" in lab.warnings())


def test_a_log_that_is_removed_under_a_running_daemon_loses_nothing(lab):
    lab.start_daemon()
    refuse(lab, 1)
    HARMS["log removed"](path_of(lab))
    refuse(lab, 2)
    lab.kill_daemon()
    assert refusals(lab) == 2 and not losses(lab)


@pytest.mark.plain
@pytest.mark.parametrize("old", [False, True])
def test_a_clock_that_is_far_ahead_deletes_nothing(lab, cc, old):
    fill(lab)
    if old:
        make_old(lab)
    offset = lab.dir / "offset"
    offset.write_bytes(struct.pack("q", 730 * 86400))
    clock = cc("clock.so", (ROOT / "tests/soak/clock.c").read_text())
    for total in (2, 3):
        lab.start_daemon(env={"LD_PRELOAD": clock, "SOAK_CLOCK": offset})
        fail_in_a_job(lab)
        eventually(lambda total=total: len(ended_jobs(lab)) == refusals(lab) == total)
        lab.kill_daemon()

    # The rows that the wrong clock has dated do not pass for the latest.
    assert report(lab, "--since", "1h")[USER]["refusals"] == 1
    assert [job["id"] for job in listing(lab, "report", "--jobs", "--since", "1h")["jobs"]] == ["1"]
    assert listing(lab, "why")["job"] == "1"


@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_ends_with_the_machine_gets_its_row(lab, sig):
    lab.start_daemon()
    job = worker(lab, "--mem", "512M", "--name", "long")
    job.alloc(300 * M)
    if sig == signal.SIGKILL:
        eventually(lambda: report(lab) and sql(lab, "SELECT peak FROM running") == [(300 * M,)])
    assert not ended_jobs(lab)
    lab.kill_daemon(sig)
    stopped = now_ms()
    job.finish()
    (lab.dir / "socket.roster").unlink()

    lab.start_daemon()
    (row,) = eventually(lambda: ended_jobs(lab))
    assert (row["name"], row["user"]) == ("long", USER)
    assert (row["peak"], row["booked"]) == (300 * M, 512 * M)
    assert sql(lab, "SELECT time_ms <= ? FROM jobs", stopped) == [(1,)]


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_job_that_outlives_a_daemon_gets_one_row(lab, ends_meanwhile):
    lab.start_daemon()
    job = worker(lab)
    lab.kill_daemon(signal.SIGTERM)
    if ends_meanwhile:
        job.finish()
    lab.start_daemon()
    refuse(lab, 1)
    eventually(lambda: len(ended_jobs(lab)) == ends_meanwhile)
    job.finish()
    eventually(lambda: ended_jobs(lab))
    assert len(ended_jobs(lab)) == 1 and not sql(lab, "SELECT * FROM running")


@pytest.mark.parametrize("old", [False, True])
def test_job_ids_go_on_after_a_reboot(lab, old):
    fill(lab)
    if old:
        make_old(lab)
    (lab.dir / "socket.roster").unlink()
    lab.start_daemon()
    refuse(lab, 2)
    worker(lab).alloc(M)
    assert [job["id"] for job in jobs(lab)] == ["2"]
    assert listing(lab, "why", "--job", "2")["cause"] is None
