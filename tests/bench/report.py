# SPDX-License-Identifier: MIT
"""What `gpuquota report` costs on a year of 100 users: their use without a pause, or their jobs."""

import contextlib
import os
import random
import signal
import sqlite3
import statistics
import subprocess
import time

from lab import G, Lab

RUNS = 11
USERS = 100
JOBS = 500_000
MINUTE, HOUR, DAY = 60_000, 3600_000, 86400_000
# Spans, and up to what age the daemon keeps them.
TIERS = [(1000, 6 * MINUTE), (MINUTE, 6 * HOUR), (HOUR, 14 * DAY), (DAY, 365 * DAY)]

# Each user is on one of the GPUs, and all of those are in use throughout.
GPU_ROWS = """
INSERT OR IGNORE INTO gpu_usage SELECT span_ms, start_ms, uid, gpu, usage.first_ms, usage.last_ms,
  byte_seconds, 0, 0, span_ms / 33000.0, 0, peak FROM usage JOIN gpus ON number = uid % 3;
INSERT OR IGNORE INTO gpu_load SELECT span_ms, start_ms, gpu, min(first_ms), max(last_ms),
  span_ms / 1000.0, span_ms / 1000.0, span_ms / 2000.0, sum(peak) FROM gpu_usage GROUP BY 1, 2, 3;
"""
RESULTS = """
INSERT INTO results SELECT id || '@' || started_ms, uid, time_ms, id, started_ms % 999983,
  iif(refusals, 'failed', 'ok'), refusals, NULL, NULL FROM jobs
"""


def usage_rows():
    now, age = int(time.time() * 1000), 0
    for span, oldest in TIERS:
        for end in range((now - age) // span * span, now - oldest, -span):
            for uid in range(1000, 1000 + USERS):
                yield span, end - span, uid, end - span, end, G * span / 1000, 0, G, 1, 0
        age = oldest


def fill_usage(db):
    count = db.executemany(
        f"INSERT INTO usage VALUES ({','.join('?' * 10)})", usage_rows()
    ).rowcount
    db.executescript(GPU_ROWS)
    return count


def job_rows(in_order):
    began, chance = int(time.time() * 1000) - 365 * DAY, random.Random(1)
    for n in range(JOBS):
        end = began + (n if in_order else chance.randrange(JOBS)) * 365 * DAY // JOBS
        start, name = end - chance.randrange(3 * HOUR), f"sweep-learning-rate-{n}"
        yield 1000 + n % USERS, end, start, str(n + 1), name, chance.randrange(8 * G), n % 3, n % 8


def fill_jobs(db, in_order=True):
    insert = "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, 'python3', NULL, ?, ?, NULL, ?, 1 << 33)"
    db.executemany(insert, job_rows(in_order))
    names = ((uid, f"student{uid}") for uid in range(1000, 1000 + USERS))
    db.executemany("INSERT OR REPLACE INTO users VALUES (?, ?)", names)
    return db.execute(RESULTS).rowcount


def holding_rows():
    """2000 runs of each user. A quarter have two ranks, and each rank has up to 24 steps."""
    now, chance = int(time.time() * 1000), random.Random(1)
    for run in range(1, 2000 * USERS + 1):
        uid, start = 1000 + run % USERS, now - 365 * DAY + run * 364 * DAY // (2000 * USERS)
        length, peak = chance.randrange(1000, 20 * MINUTE), chance.randrange(G, (2 + uid % 7) * G)
        for rank in range(chance.choice([1, 1, 1, 2])):
            times = [0, *sorted(chance.sample(range(1, length), chance.randrange(24)))]
            steps = " ".join(f"{at}:{chance.randrange(peak // 2, peak)}" for at in times)
            gpu, choices = (run + rank) % 3, -(run % 2)
            yield uid, start, 2 * run + rank, gpu, start + length, run, rank, choices, peak, steps


def fill_holdings(db):
    """The users are in no group, so one line is searched for among all their runs."""
    insert = "INSERT INTO holdings VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?)"
    count = db.executemany(insert, holding_rows()).rowcount
    db.execute(
        f"INSERT INTO usage SELECT {DAY}, first_ms / {DAY} * {DAY}, uid, min(first_ms),"
        " max(last_ms), 1e12, 0, max(peak), 0, 0 FROM holdings WHERE uid >= 1000 GROUP BY 2, 3"
    )
    return count


def cost(lab, query):
    """The processor time of one report, in ms, and its peak of memory, in MiB."""
    command = [] if query.startswith("set ") else ["report"]
    tool = lab.spawn(lab.gpuquota, *command, *query.split(), stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(tool.pid, 0)
    assert status == 0, query
    return 1000 * (used.ru_utime + used.ru_stime), used.ru_maxrss / 1024


def measure(build, what, fill, queries):
    lab = Lab(build)
    try:
        lab.actor().alloc(G)
        lab.kill_daemon(signal.SIGTERM)
        (path,) = (lab.dir / "state/gpuquota").glob("history*.db")
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            count = fill(db)
        size = path.stat().st_size / 2**20
        print(f"A report on a year of {USERS} users ({count} {what}, {size:.0f} MiB; {RUNS} runs):")
        for query in queries:
            times, peaks = zip(*(cost(lab, query) for _ in range(RUNS)))
            print(
                f"  {query}: median {statistics.median(times):.0f} ms of processor time,"
                f" most {max(times):.0f} ms; at most {max(peaks):.0f} MiB"
            )
    finally:
        lab.close()


def main(build, driver):
    measure(build, "rows of use", fill_usage, ["--by user", "--html", "--month last --html"])


def jobs(build, driver):
    queries = ["--jobs", "--jobs --csv", "--jobs --json"]
    measure(build, "jobs", fill_jobs, [*queries, "--by user"])
    measure(build, "jobs in no order", lambda db: fill_jobs(db, in_order=False), queries)


def replay(build, driver):
    change = "set default user_mem=6G --dry-run --since "
    queries = [change + "7d", change + "365d", "--by group --since 30d", "--by group"]
    measure(build, "holdings", fill_holdings, queries)
