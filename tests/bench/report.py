# SPDX-License-Identifier: MIT
"""How long `gpuquota report` takes for 100 users who have all held memory for a year on end."""

import contextlib
import signal
import sqlite3
import statistics
import time

from lab import G, Lab

RUNS = 11
USERS = 100
MINUTE, HOUR, DAY = 60_000, 3600_000, 86400_000
# Spans, and up to what age the daemon keeps them.
TIERS = [(1000, 6 * MINUTE), (MINUTE, 6 * HOUR), (HOUR, 14 * DAY), (DAY, 365 * DAY)]


def rows():
    now, age = int(time.time() * 1000), 0
    for span, oldest in TIERS:
        for end in range((now - age) // span * span, now - oldest, -span):
            for uid in range(1000, 1000 + USERS):
                yield span, end - span, uid, end - span, end, G * span / 1000, 0, G, 1, 0
        age = oldest


def fill(lab):
    lab.actor().alloc(G)
    lab.kill_daemon(signal.SIGTERM)
    (path,) = (lab.dir / "state/gpuquota").glob("history*.db")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        count = db.executemany(f"INSERT INTO usage VALUES ({','.join('?' * 10)})", rows()).rowcount
    return f"{count} rows, {path.stat().st_size / 2**20:.0f} MiB"


def duration_ms(lab):
    began = time.monotonic()
    lab.tool("report")
    return 1000 * (time.monotonic() - began)


def main(build, driver):
    lab = Lab(build)
    try:
        print(f"A report on a year of {USERS} users ({fill(lab)}; {RUNS} runs):")
        times = [duration_ms(lab) for _ in range(RUNS)]
        print(f"  median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")
    finally:
        lab.close()
