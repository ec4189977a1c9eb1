# SPDX-License-Identifier: MIT
"""Helpers that fill a lab's history, and read it through `report` or with SQL."""

import contextlib
import json
import signal
import sqlite3
import tarfile
import time
from pathlib import Path

from lab import USER, G, eventually

HOUR = 3600_000
DAY = 24 * HOUR


def report(lab, *args, **options):
    done = lab.tool("report", "--json", *args, **options)
    return {row["name"]: row for row in json.loads(done.stdout)["users"]}


def refusals(lab, name=USER, **options):
    return report(lab, **options).get(name, {}).get("refusals")


def path_of(lab):
    return eventually(lambda: next((lab.dir / "state/gpuquota").glob("history*.db"), None))


def sql(lab, statement, *values):
    with contextlib.closing(sqlite3.connect(path_of(lab), timeout=30)) as db, db:
        return db.execute(statement, values).fetchall()


def refuse(lab, total, **options):
    """One more refusal, which must bring the record to `total`."""
    actor = lab.actor(**options)
    assert actor.is_refused(2 * G)
    actor.finish()
    eventually(lambda: refusals(lab) == total)


def seed(lab):
    """Leaves a file with one refusal, and no daemon."""
    lab.start_daemon()
    refuse(lab, 1)
    lab.kill_daemon(signal.SIGTERM)


def put_released_files(lab, suffix=""):
    """Puts a history that commit 2b60ac2 has written in the place of the lab's, or beside it."""
    path = path_of(lab)
    for file in [] if suffix else path.parent.glob("history*"):
        file.unlink()
    with tarfile.open(Path(__file__).parent / "output/released/history.tar.xz") as archive:
        for part in archive:
            file = Path(f"{path}{suffix}{part.name.removeprefix('history.db')}")
            file.write_bytes(archive.extractfile(part).read())
            file.chmod(0o644)


def add_usage(lab, uid, start, span, gib):
    row = (span, start - start % span, uid, start, start + span, gib * G * span / 1000, gib * G)
    sql(lab, "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, 0, ?, 1, 0)", *row)


def now_ms():
    return int(time.time() * 1000)


def log(lab, *args, name=None, **options):
    """The events that `gpuquota log` gives, or those of them that have this `name`."""
    events = json.loads(lab.tool("log", "--json", *args, **options).stdout)["events"]
    return [event for event in events if name in (None, event["event"])]
