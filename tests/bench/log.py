# SPDX-License-Identifier: MIT
"""How long `gpuquota log` takes on a year of 100 users, as events and as release 0.1.0 kept it."""

import contextlib
import json
import signal
import sqlite3
import statistics
import time

from lab import G, Lab

RUNS = 11
USERS = 100
EVENTS, JOBS, CASES = 5000, 5000, 200  # of each user; there are so many cases of each severity
YEAR = 365 * 86400_000
QUERIES = ["--user 1050", "--user 1050 --since 30d", "--user 1050 --json"]
QUERIES += ["--all-users", "--all-users --since 300d", "--all-users --until 300d --json"]


def moments(count):
    """The time and the uid of `count` rows for each user, the oldest first."""
    began = int(time.time() * 1000) - YEAR
    return ((began + n * YEAR // (count * USERS), 1000 + n % USERS) for n in range(count * USERS))


def fill_events(db):
    columns = "event, user, pid, gpu, text, cause, count, echo, sort"
    row = db.execute(f"SELECT {columns} FROM events").fetchone()
    insert = f"INSERT INTO events (time_ms, uid, {columns}) VALUES ({','.join('?' * 11)})"
    db.executemany(insert, (moment + row for moment in moments(EVENTS)))


def fill_released(db):
    db.executescript("DROP TABLE events; DROP TABLE events_began")
    record = json.dumps(json.loads(db.execute("SELECT record FROM cases").fetchone()[0]))
    cases = ((*moment, n // USERS % 3, record) for n, moment in enumerate(moments(3 * CASES)))
    db.executemany("INSERT INTO cases (time_ms, uid, severity, record) VALUES (?, ?, ?, ?)", cases)
    insert = "INSERT INTO jobs (time_ms, uid, id, name) VALUES (?, ?, '7', 'train')"
    db.executemany(insert, moments(JOBS))


def duration_ms(lab, query):
    began = time.monotonic()
    lab.tool("log", *query.split())
    return 1000 * (time.monotonic() - began)


def main(build, driver):
    lab = Lab(build)
    try:
        lab.actor().is_refused(2 * G)
        lab.kill_daemon(signal.SIGTERM)
        (path,) = (lab.dir / "state/gpuquota").glob("history*.db")
        for title, fill in (("events", fill_events), ("0.1.0's rows", fill_released)):
            with contextlib.closing(sqlite3.connect(path)) as db, db:
                fill(db)
            size = path.stat().st_size / 2**20
            print(f"The log of a year of {USERS} users, as {title} ({size:.0f} MiB; {RUNS} runs):")
            for query in QUERIES:
                times = [duration_ms(lab, query) for _ in range(RUNS)]
                print(
                    f"  {query}: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms"
                )
    finally:
        lab.close()
