# SPDX-License-Identifier: MIT
"""`gpuquota report`: its periods, its lists and how they add up, and its rows of jobs."""

import calendar
import contextlib
import csv
import json
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import time

import pytest
from histories import DAY, HOUR, add_usage, now_ms, path_of, put_released_files, seed, sql
from lab import ALICE, BOB, CAROL, NAMELESS, ONE_GIB, USER, G, M, eventually
from pytest import approx
from runs import hold
from simulator import Simulator

KEEP_ALL = ONE_GIB + "[global]\nhistory = 36500d\n"
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
KATHMANDU = "<+0545>-5:45"
SANTIAGO = "<-04>4<-03>,M9.1.6/24,M4.1.6/24"  # its clocks change at midnight
SUMMED = ("gib_hours", "booked_gib_hours", "idle_gib_hours", "gpu_hours", "idle_gpu_hours")
COUNTED = ("refusals", "would_refuse", "jobs", "waited_jobs", "wait_seconds")


def utc(text):
    return calendar.timegm(time.strptime(text, "%Y-%m-%d")) * 1000


def text_of(lab, *args, zone="UTC", **options):
    return lab.tool("report", *args, env={"TZ": zone}, **options).stdout


def listed(lab, lists, *args, **options):
    return json.loads(text_of(lab, "--by", lists, "--json", *args, **options))


def whole(lab, *args, **options):
    return listed(lab, "user,gpu,day", *args, **options)


def jobs_of(lab, *args):
    return json.loads(text_of(lab, "--jobs", "--json", *args))["jobs"]


def by(key, rows):
    return {row[key]: row for row in rows}


def insert(lab, table, rows):
    with contextlib.closing(sqlite3.connect(path_of(lab))) as db, db:
        db.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)


def empty(lab):
    """Leaves a history with all tables and no use, and no daemon."""
    seed(lab)
    for table in ("usage", "gpu_usage", "gpu_load", "gpus"):
        sql(lab, f"DELETE FROM {table}")


def add_jobs(lab, *jobs):
    """Each job is its id, uid, start, end and wait. Without a wait, it has no result either."""
    rows = [
        (uid, end, start, id, None, "train", None, G, 1, None, "0,2", 2 * G)
        for id, uid, start, end, _ in jobs
    ]
    insert(lab, "jobs", rows)
    results = [
        (f"{id}@{start}", uid, end, id, wait, "failed", 3, None, None)
        for id, uid, start, end, wait in jobs
        if wait is not None
    ]
    if results:
        insert(lab, "results", results)


def assert_sum(rows, totals, keys):
    for key in keys:
        assert sum(row[key] or 0 for row in rows) == approx(totals[key] or 0, rel=1e-9), key


def assert_it_adds_up(report):
    assert_sum(report["users"], report["totals"], SUMMED + COUNTED)
    assert_sum(report["days"], report["totals"], SUMMED + COUNTED + ("capacity_gib_hours", "hours"))
    assert_sum(report["gpus"], report["totals"], SUMMED + ("capacity_gib_hours",))


@pytest.mark.sanitized
def test_each_card_has_its_use_peak_and_utilization(server):
    server.write_policy("[global]\nidle_after = 1h\n")
    server.sim.set(utilization=40)
    server.start_daemon()
    alice, bob = server.actor(uid=ALICE), server.actor(uid=BOB)
    alice.alloc(3 * G)
    bob.alloc(G)
    other = server.actor(1, uid=ALICE)
    other.free(other.alloc(5 * G))
    other.alloc(2 * G)
    hold(server, "--gpus", "1", "--mem", "20G", uid=CAROL)
    steady = time.strftime("%FT%TZ", time.gmtime(time.time() + 3))
    eventually(lambda: whole(server, "--since", steady)["totals"]["gpu_hours"] > 1 / 3600)
    server.kill_daemon(signal.SIGTERM)

    report = whole(server)
    assert_it_adds_up(report)
    assert [(gpu["gpu"], gpu["uuid"], gpu["capacity"], gpu["peak"]) for gpu in report["gpus"]] == [
        (0, server.sim.uuid(0), 16 * G, 4 * G),
        (1, server.sim.uuid(1), 8 * G, 5 * G),
        (2, server.sim.uuid(2), 24 * G, 0),
    ]
    assert (report["totals"]["peak"], report["totals"]["capacity"]) == (9 * G, 48 * G)
    assert "which card" not in str(report["notes"]) and not report["totals"]["partial"]
    assert 0 < report["gpus"][0]["utilization"] < 0.5 and report["gpus"][2]["utilization"] == 0
    mine = whole(server, "--user", "bob")
    assert [gpu["peak"] for gpu in mine["gpus"]] == [G, 0, 0] and mine["totals"]["peak"] == G

    # Two users who share a card share its hours, and a booking alone makes none.
    report = whole(server, "--since", steady)
    users, gpus = by("name", report["users"]), report["gpus"]
    hours = gpus[1]["gpu_hours"]
    assert [gpu["gpu_hours"] / hours for gpu in gpus] == approx([1, 1, 0])
    assert [gpu["gib_hours"] / hours for gpu in gpus] == approx([4, 2, 0])
    assert [gpu["booked_gib_hours"] / hours for gpu in gpus] == approx([0, 0, 20])
    assert [users[name]["gpu_hours"] / hours for name in ("alice", "bob", "carol")] == approx(
        [1.75, 0.25, 0]
    )
    ((busy,),) = sql(server, "SELECT max(busy_seconds / measured_seconds) FROM gpu_load")
    assert busy == approx(0.4)


def test_a_card_keeps_its_use_when_the_numbers_move(lab):
    def boot_and_use(cards, device, size):
        lab.sim = Simulator(lab.sim.path, [8 * G] * len(cards), cards)
        lab.start_daemon()
        actor = lab.actor(device)
        actor.alloc(size)
        eventually(lambda: size in [gpu["peak"] for gpu in whole(lab)["gpus"]])
        actor.finish()
        eventually(lab.books_are_empty)
        lab.kill_daemon(signal.SIGTERM)
        return [lab.sim.uuid(index) for index in range(len(cards))]

    _, gone, moved = boot_and_use((0, 1, 2), 1, 100 * M)
    boot_and_use((0, 2), 1, 200 * M)
    gpus = by("uuid", whole(lab)["gpus"])
    assert [(gpus[uuid]["gpu"], gpus[uuid]["peak"]) for uuid in (gone, moved)] == [
        (1, 100 * M),
        (1, 200 * M),
    ]
    assert gpus[gone]["capacity_gpu_hours"] < gpus[moved]["capacity_gpu_hours"]


@pytest.mark.sanitized
def test_the_released_history_says_what_it_lacks_and_goes_on(server):
    server.write_policy(KEEP_ALL)
    seed(server)
    put_released_files(server)
    add_usage(server, ALICE, utc("2020-01-15"), DAY, 2)
    old = listed(server, "user,gpu")
    alice, (unknown,) = by("name", old["users"])["alice"], old["gpus"]
    assert alice["gib_hours"] >= 48 and (alice["refusals"], alice["jobs"]) == (3, 1)
    assert alice["gpu_hours"] is alice["wait_seconds"] is None
    assert unknown["gpu"] is unknown["peak"] is unknown["gpu_hours"] is None
    assert old["totals"]["capacity"] is old["totals"]["utilization"] is None
    assert "which card" in old["notes"][0] and "1 of 1" in old["notes"][1]
    table = text_of(server)
    assert table.splitlines()[3].split()[-1] == "-" and "which card" in table

    server.start_daemon()
    server.actor(1, uid=ALICE).alloc(512 * M)
    eventually(lambda: listed(server, "user,gpu")["totals"]["gpu_hours"])
    server.kill_daemon(signal.SIGTERM)
    new = listed(server, "user,gpu")
    assert_sum(new["gpus"], new["totals"], SUMMED)
    assert [gpu["peak"] for gpu in new["gpus"]] == [0, 512 * M, 0, None]
    assert new["gpus"][3]["gib_hours"] == approx(unknown["gib_hours"])
    assert text_of(server).splitlines()[3].split()[-1].startswith(">0.0")
    assert sql(server, "PRAGMA user_version") == [(1,)]


@pytest.mark.parametrize(
    ("zone", "first", "hours"),
    [
        (BERLIN, "2020-03-28", [24, 23, 24, 24, 24]),
        (BERLIN, "2020-10-24", [24, 25, 24]),
        (KATHMANDU, "2020-02-28", [24, 24, 24]),
        (SANTIAGO, "2020-09-05", [24, 23, 24]),
        (SANTIAGO, "2020-04-03", [24, 25, 24]),
    ],
)
def test_local_days_stay_exact_when_rows_grow_old(lab, zone, first, hours):
    """The first day has 1 GiB for a quarter of an hour at a time, the next 2 GiB, and so on."""
    empty(lab)
    date = ["date", "-d", first, "+%s000"]
    at, rows = int(subprocess.check_output(date, env={"TZ": zone})), []
    for gib, length in enumerate(hours, 1):
        for _ in range(4 * length):
            # As the daemon's do, a row begins with the second that ends in its span.
            rows += [
                (60_000, at, 7, at - 700, at + HOUR // 4 - 700, gib * G * 900, 0, gib * G, 1, 0)
            ]
            at += HOUR // 4
    insert(lab, "usage", rows)
    lab.write_policy(KEEP_ALL)
    lab.start_daemon(env={"TZ": zone})
    eventually(lambda: sql(lab, "SELECT DISTINCT span_ms FROM usage") == [(DAY,)])
    assert len(sql(lab, "SELECT * FROM usage")) <= 2 * len(hours) + 1

    report = whole(lab, "--until", "2020-12-31", zone=zone)
    days = report["days"][: len(hours)]
    assert days[0]["day"] == first and [day["hours"] for day in days] == hours
    assert [(day["gib_hours"], day["peak"], day["refusals"]) for day in days] == [
        (gib * length, gib * G, 4 * length) for gib, length in enumerate(hours, 1)
    ]
    month = whole(lab, "--month", first[:7], zone=zone)
    assert month["days"] == [day for day in report["days"] if day["day"].startswith(first[:7])]
    assert "estimates" not in str(month["notes"])
    assert "estimates" in str(whole(lab, "--month", first[:7], zone="<+11>-11")["notes"])


def fill_at_random(lab, chance):
    """Rows of every span round the end of March 2020, of which the oldest lack their GPU."""
    usage, booked, parts, jobs = [], [], [], []
    at = utc("2020-03-20")
    while at < utc("2020-04-10"):
        span = chance.choice([1000, 60_000, HOUR, HOUR, DAY])
        at += span - at % span
        for uid in chance.sample([ALICE, BOB, CAROL], 2):
            first, last = sorted(at + chance.randrange(span + 1) for _ in range(2))
            key, gpus = (span, at, uid), chance.sample([11, 12, 13], 2)
            figures = [[chance.random() * span * G for _ in range(5)] for _ in gpus]
            held, idle, unused, *_ = map(sum, zip(*figures))
            usage += [(*key, first, last, held, idle, G, chance.randrange(9), chance.randrange(9))]
            booked += [(*key, first, last, unused, 0, 0, 0, 0)]
            if at > utc("2020-03-25"):
                parts += [(*key, gpu, first, last, *some, G) for gpu, some in zip(gpus, figures)]
            jobs += [(str(len(jobs) + 1), uid, first, last, chance.randrange(5000))]
        at += span
    cards = [(11 + n, f"GPU-{n}", n, "A", 8 * G, utc("2020-03-25") + n * DAY, at) for n in range(3)]
    for table, rows in {
        "usage": usage,
        "booked": booked,
        "gpu_usage": parts,
        "gpus": cards,
    }.items():
        insert(lab, table, rows)
    add_jobs(lab, *jobs)


@pytest.mark.parametrize("zone", ["UTC", BERLIN, KATHMANDU, SANTIAGO])
def test_every_way_of_cutting_a_period_adds_up(lab, zone):
    def ask(*args):
        report = whole(lab, *args, zone=zone)
        assert_it_adds_up(report)
        return report["totals"]

    empty(lab)
    chance = random.Random(zone)
    fill_at_random(lab, chance)
    spring = ("--since", "2020-03-01", "--until", "2020-04-30")
    totals, cuts = ask(*spring), [[("--month", "2020-03"), ("--month", "Apr 2020")]]
    assert totals["refusals"] == sql(lab, "SELECT sum(refusals) FROM usage")[0][0]
    assert totals["gib_hours"] == approx(
        sql(lab, "SELECT sum(byte_seconds) FROM usage")[0][0] / G / 3600
    )
    assert totals["jobs"] == len(jobs_of(lab))
    for _ in range(3):
        moment = (
            f"2020-03-{chance.randrange(21, 29)} {chance.randrange(24)}:{chance.randrange(10, 60)}"
        )
        cuts += [[("--until", moment), ("--since", moment, *spring[2:])]]
    cuts += [[("--user", str(uid), *spring) for uid in (ALICE, BOB, CAROL)]]
    for pieces in cuts:
        assert_sum([ask(*piece) for piece in pieces], totals, SUMMED + COUNTED)


def test_capacity_and_utilization_go_by_the_time_that_a_card_was_there(lab):
    empty(lab)
    day = utc("2020-01-15")
    insert(
        lab,
        "gpus",
        [
            (1, "GPU-a", 0, "A", 8 * G, day, day + DAY),
            (2, "GPU-b", 1, "B", 8 * G, day, day + DAY // 2),
        ],
    )
    add_usage(lab, 7, day, DAY, 4)
    insert(
        lab, "gpu_usage", [(DAY, day, 7, 1, day, day + DAY, 4 * G * 86400, 0, 0, 86400, 0, 4 * G)]
    )
    # NVML gave a figure for a quarter of the day, and for the second card it gave none.
    insert(
        lab,
        "gpu_load",
        [
            (DAY, day, 1, day, day + DAY, 86400, 21600, 10800, 4 * G),
            (DAY, day, 2, day, day + HOUR, 3600, 0, 0, G),
        ],
    )
    report = whole(lab, "--month", "2020-01")
    figures = ("capacity", "capacity_gpu_hours", "memory_share", "utilization")
    first, second, *_ = ([row[key] for key in figures] for row in report["days"])
    assert first == approx([12 * G, 36, 1 / 3, 3 / 17]) and second == [8 * G, 24, 0, 0]
    assert [gpu["utilization"] for gpu in whole(lab, "--until", "2020-01-15")["gpus"]] == [
        0.5,
        None,
    ]
    assert len(report["days"]) == 17
    assert report["notes"][0] == "The history begins on 2020-01-15 at 00:00."


def test_tables_have_a_heading_and_a_total_and_csv_has_neither(lab):
    empty(lab)
    add_usage(lab, 7, utc("2020-01-31"), DAY, 2)
    add_usage(lab, 8, utc("2020-01-30"), DAY, 1)
    add_usage(lab, 8, utc("2020-02-01"), DAY, 1)
    add_jobs(lab, ("1", 7, utc("2020-01-31"), utc("2020-01-31") + HOUR, 71.5 * HOUR))
    lines = text_of(lab, "--month", "2020-01").splitlines()
    assert lines[0] == f"GPU use on {socket.gethostname()}, January 2020"
    assert lines[2:10] == [
        "USER   GIB-HOURS     PEAK  IDLE  REFUSALS  WOULD REFUSE  GPU-HOURS",
        "7          48.00  2.0 GiB    0%         1             0          -",
        "8          24.00  1.0 GiB    0%         1             0          -",
        "total      72.00        -    0%         2             0          -",
        "",
        "USER   IDLE GIB-H  IDLE GPU-H  BOOKED UNUSED  JOBS  WAITED   WAITS  LONGEST",
        "7            0.00           -           0.00     1       1  71.5 h   71.5 h",
        "total        0.00           -           0.00     1       1  71.5 h   71.5 h",
    ]
    assert max(map(len, text_of(lab, "--by", "user,group,gpu,day").splitlines())) <= 80
    assert text_of(lab, "--user", USER).startswith(f"no use is recorded for {USER} on")
    before = " ".join(text_of(lab, "--month", "2019-12").split())
    assert before.endswith("December 2019 The history begins on 2020-01-30 at 00:00.")
    assert text_of(lab, "--jobs", "--since", "1d").startswith("no job is recorded")

    report = listed(lab, "user,group,gpu,day", "--month", "2020-01")
    for word in ("user", "group", "gpu", "day"):
        head, *rows = csv.reader(
            text_of(lab, "--month", "2020-01", "--by", word, "--csv").splitlines()
        )
        assert len(rows) == len(report[f"{word}s"]) and {len(row) for row in rows} == {len(head)}
        assert sum(float(row[head.index("gib_hours")]) for row in rows) == 72
        assert {row[head.index("gpu_hours")] for row in rows} == {""}
    assert text_of(lab, "--csv").startswith("name,gib_hours,peak,idle_share,refusals,would_refuse,")


def test_every_list_shows_its_idle_and_booked_hours(lab):
    empty(lab)
    day = utc("2020-01-15")
    insert(lab, "gpus", [(1, "GPU-a", 0, "A", 8 * G, day, day + DAY)])
    key, times, held = (DAY, day, 7), (day, day + DAY), G * 86400
    insert(lab, "usage", [(*key, *times, 4 * held, held, 4 * G, 0, 0)])
    insert(lab, "booked", [(*key, *times, 2 * held, 0, 0, 0, 0)])
    insert(lab, "gpu_usage", [(*key, 1, *times, 4 * held, held, 2 * held, 86400, 21600, 4 * G)])
    for word in ("user", "group", "gpu", "day"):
        tables = text_of(lab, "--month", "2020-01", "--by", word).split("\n\n")
        titles, row, total = tables[2].splitlines()
        assert "IDLE GIB-H  IDLE GPU-H  BOOKED UNUSED" in titles and total.startswith("total")
        assert "24.00 6.00 48.00" in " ".join(row.split())


def test_the_last_month_ends_where_this_one_begins(lab):
    def months():
        now = time.gmtime()
        names = [calendar.month_abbr[(now[1] + ahead - 1) % 12 + 1] for ahead in (0, 1)]
        reports = [whole(lab, "--month", month) for month in ("last", "this", *names)]
        return now[:2] == time.gmtime()[:2] and (now, *reports)

    now, last, this, by_name, next_name = eventually(months)
    assert by_name["since"] == this["since"] and next_name["until"] <= this["since"]
    assert this["period"].endswith(" so far") and last["period"][-4:].isdigit()
    assert last["until"] == this["since"] == time.strftime("%Y-%m-01T00:00:00Z", now)
    assert last["month"] == "{}-{:02}".format(
        *((now[0], now[1] - 1) if now[1] > 1 else (now[0] - 1, 12))
    )


@pytest.mark.sanitized
def test_groups_are_those_of_people_and_those_in_the_policy(server):
    with (server.etc / "group").open("a") as file:
        file.write("ml:x:63001:alice,bob\nta:x:63002:alice\ndock:x:900:alice,carol\n")
    empty(server)
    for uid, gib in ((ALICE, 1), (BOB, 2), (CAROL, 4), (NAMELESS, 8)):
        add_usage(server, uid, utc("2020-01-15"), HOUR, gib)
    report = listed(server, "group")
    groups = by("name", report["groups"])
    assert (groups["ml"]["gib_hours"], groups["ml"]["peak"], groups["ta"]["gib_hours"]) == (
        3,
        2 * G,
        1,
    )
    assert not {"dock", "alice"} & set(groups) and NAMELESS in groups[None]["uids"]
    assert report["totals"]["gib_hours"] == 15 and "several groups" in str(report["notes"])
    server.write_policy(KEEP_ALL + "[group dock]\nuser_mem = 1G\n")
    server.start_daemon()
    assert (
        eventually(lambda: by("name", listed(server, "group")["groups"]).get("dock"))["gib_hours"]
        == 5
    )


def test_a_user_whose_account_has_gone_is_found_by_name(lab):
    empty(lab)
    add_usage(lab, 61777, utc("2020-01-15"), HOUR, 1)
    insert(lab, "users", [(61777, "graduated")])
    assert [user["uid"] for user in listed(lab, "user", "--user", "graduated")["users"]] == [61777]
    assert not listed(lab, "user", "--user", USER)["users"]
    assert "unknown user 'nobdy'" in lab.tool("report", "--user", "nobdy", expect=1).stderr


def test_bad_options_name_their_cause(lab):
    for args, cause in {
        "--month 2020-13": "is not a month",
        "--month 2020-01-15": "is not a month",
        "--month 20-01": "is not a month",
        "--month last --since 7d": "not both",
        "--since 1d --until 2d": "must be later",
        "--until soon": "--until: 'soon'",
        "--by card": "'card' is not user, group, gpu or day",
        "--by gpu,": "'' is not user",
        "--by gpu --jobs": "not both",
        "--by gpu,day --csv": "one table",
        "--html --json": "only one of",
        "--html --jobs": "takes no --jobs",
    }.items():
        assert cause in lab.tool("report", *args.split(), expect=2).stderr, args
    assert "3m means 3min; for months write 90d" in lab.tool("report", "--since", "3m").stderr
    assert not lab.tool("report", "--since", "30m").stderr


@pytest.mark.sanitized
def test_rows_that_make_no_sense_do_no_harm(lab):
    seed(lab)
    huge, endless = 2**63 - 1, float("inf")
    rows = [
        (DAY, n, 7, *times, endless, -1, huge, huge, -5)
        for n, times in enumerate([(-huge, huge), (huge, -huge), (None, None), (0, 1)])
    ]
    insert(lab, "usage", rows)
    insert(lab, "gpus", [(5, b"\x1b\xff", huge, None, huge, -huge, huge)])
    add_jobs(lab, ("x", 7, huge, -huge, huge), ("slurm-1", -1, -huge, huge - 1, -1))
    assert "7" in by("name", listed(lab, "user,gpu")["users"])
    assert whole(lab, "--until", "1970-01-05")["days"] and whole(lab, "--since", "2d")["days"]
    assert jobs_of(lab) and "\x1b" not in text_of(lab, "--by", "gpu") + text_of(lab, "--jobs")


@pytest.mark.sanitized
def test_a_file_that_is_merged_back_brings_its_cards_once(lab):
    def gpus():
        return [
            (gpu["uuid"], gpu["peak"], approx(gpu["gib_hours"]))
            for gpu in listed(lab, "gpu")["gpus"]
        ]

    lab.start_daemon()
    actor = lab.actor(1)
    actor.alloc(512 * M)
    eventually(lambda: listed(lab, "gpu")["totals"]["gpu_hours"])
    actor.finish()
    eventually(lab.books_are_empty)
    lab.kill_daemon(signal.SIGTERM)
    # The daemon will merge these rows into a day that it cuts at local midnight.
    back = now_ms() - (now_ms() // DAY - 30) * DAY - 23 * HOUR
    moves = ", ".join(f"{at} = {at} - ?1" for at in ("start_ms", "first_ms", "last_ms"))
    for table in ("usage", "gpu_usage", "gpu_load"):
        sql(lab, f"UPDATE {table} SET {moves}", back // 1000 * 1000)
    path, before = path_of(lab), gpus()
    copy = shutil.copy(path, lab.dir / "copy")
    for lost in (False, True, False):
        if lost:
            for table in ("usage", "gpu_usage", "gpu_load", "gpus"):
                sql(lab, f"DELETE FROM {table}")
        shutil.copy(copy, f"{path}.damaged-100")
        lab.start_daemon(env={"TZ": KATHMANDU})
        eventually(lambda: not list(lab.dir.rglob("*.damaged-*")))
        lab.kill_daemon(signal.SIGTERM)
        assert gpus() == before


@pytest.mark.sanitized
def test_jobs_go_by_their_ends_and_agree_in_all_forms(lab):
    empty(lab)
    day = utc("2020-01-31")
    # The stretches of the Slurm job are more than are read at once.
    stretches = [("slurm-9", 8, day + n * 300_000, day + n * 300_000 + 5, None) for n in range(600)]
    own = [(str(n), 7, day - n * 1000, day + n * 300_000, 1500) for n in range(1, 400)]
    add_jobs(lab, *stretches, *own, ("1", 7, 0, day + 5000, 0))
    sql(lab, "UPDATE jobs SET name = ? WHERE id = '2'", '=a"b\\ é\x1b,' + "long" * 20)

    jobs = jobs_of(lab)
    assert [job["id"] for job in jobs] == [*map(str, range(399, 0, -1)), "slurm-9", "1"]
    assert [jobs[-2][key] for key in ("start", "end", "refusals", "gpus", "wait_seconds")] == [
        "2020-01-31T00:00:00Z", "2020-02-02T01:55:00Z", 600, [0, 2], None,
    ]  # fmt: skip
    assert jobs[397]["name"].startswith('=a"b\\ é?,long') and jobs[-1]["start"] == jobs[-1]["end"]
    january, february = jobs_of(lab, "--month", "2020-01"), jobs_of(lab, "--month", "2020-02")
    assert (len(january), len(february)) == (288, 113) and february[-1] == jobs[-2]
    assert jobs_of(lab, "--user", "8") == [jobs[-2]] and not jobs_of(lab, "--month", "2020-03")
    totals = whole(lab, "--month", "2020-02")["totals"]
    assert (totals["jobs"], totals["wait_seconds"]) == (113, 112)

    for row, job in zip(
        csv.DictReader(text_of(lab, "--jobs", "--csv").splitlines()), jobs, strict=True
    ):
        job |= {"gpus": "0 2", "name": job["name"].replace("=", "'=")}
        assert row == {key: "" if job[key] is None else str(job[key]) for key in row}
    heading, _, titles, *lines = text_of(lab, "--jobs", zone=KATHMANDU).splitlines()
    assert heading.startswith("Jobs on ") and max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines] == [job["id"] for job in jobs]
    assert lines[-1][titles.index("END") :].startswith("01-31 05:45  failed (3)")


def test_jobs_are_streamed_and_a_stalled_reader_locks_nothing(lab):
    empty(lab)
    day, count = utc("2020-01-01"), 60_000
    add_jobs(lab, *((str(n), 7, day + n, day + 2 * n, 0) for n in range(1, count + 1)))
    assert "more jobs than the history keeps" in str(listed(lab, "user")["notes"])
    lab.write_policy(KEEP_ALL)
    lab.start_daemon()
    for form, lines in (([], 3), (["--csv"], 1)):
        tool = lab.spawn(lab.gpuquota, "report", "--jobs", *form, stdout=subprocess.PIPE)
        assert tool.stdout.readline()
        with open(f"/proc/{tool.pid}/status") as status:
            (peak,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        assert peak < 30 * 1024
        sql(lab, "INSERT OR REPLACE INTO users VALUES (8, ?)", str(form))
        eventually(lambda: sql(lab, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0)
        assert 1 + len(tool.stdout.readlines()) == lines + count and tool.wait() == 0


def test_jobs_in_no_order_come_by_their_starts_across_windows(lab):
    """The tool reads 50,000 rows at a time, and the Slurm job's lie on both sides of that."""
    empty(lab)
    day, count = utc("2020-01-01"), 50_010
    jobs = [(str(n), 7, day + 2 * n, day + DAY, None) for n in range(1, count + 1)]
    jobs += [("slurm-9", 7, day + 2 * 49_995 + 1 + n, day + DAY + n, None) for n in range(30)]
    random.Random(1).shuffle(jobs)
    add_jobs(lab, *jobs)
    rows = list(csv.reader(text_of(lab, "--jobs", "--csv").splitlines()))[1:]
    slurm = rows.pop(49_995)
    assert (slurm[0], slurm[9]) == ("slurm-9", "30")
    assert [int(row[0]) for row in rows] == list(range(1, count + 1))
