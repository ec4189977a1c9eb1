# SPDX-License-Identifier: MIT
"""`--dry-run --since` replays the history, and `report --by group` suggests limits from it.

The GPUs have 16, 8 and 24 GiB. alice and bob are in the group phd, alice and carol in vision.
"""

import contextlib
import json
import os
import random
import shlex
import signal
import sqlite3

import pytest
from histories import DAY, HOUR, add_usage, now_ms, path_of, seed, sql
from lab import ALICE, BOB, CAROL, NAMELESS, USER, G, M, eventually
from paths import ROOT
from runs import hold, worker

WATCH = "[default]\nmode = watch\n"
NAMES = {ALICE: "alice", BOB: "bob", CAROL: "carol"}


def replay(lab, change, since="1h"):
    words = shlex.split(change)
    return json.loads(lab.tool(*words, "--dry-run", "--since", since, "--json").stdout)


def over(lab, change, since="1h"):
    """The rows of "over", as (who, key, gpu, peak, failed runs)."""
    rows = replay(lab, change, since)["over"]
    keys = ("key", "gpu", "current", "failed_runs")
    return [(row["user"] or row["group"], *(row[key] for key in keys)) for row in rows]


def failed(answer):
    return {row["user"]: row["failed_runs"] for row in answer["users"] if row["failed_runs"]}


def use(lab, size, **options):
    """One run that holds `size` for a moment."""
    lab.holder(size, **options).finish()


def groups(lab, *args):
    done = lab.tool("report", "--by", "group", "--json", *args)
    return {row["name"]: row for row in json.loads(done.stdout)["groups"]}


def on(gpus):
    return {"env": {"CUDA_VISIBLE_DEVICES": gpus}}


@pytest.fixture
def watched(server):
    server.write_policy(WATCH)
    server.start_daemon()
    return server


@pytest.mark.sanitized
def test_every_verb_replays_a_use_that_has_just_ended(lab):
    policy = f"[default]\nuser_mem = 1G\nallowed_gpus = 1\nmode = watch\n[user {USER}]\n"
    policy += "user_mem = 2G\nallowed_gpus = all\n"
    lab.write_policy(policy)
    use(lab, 3 * G, **on("0"))
    memory, pin = (USER, "user_mem", None, 3 * G), (USER, "allowed_gpus", 0, 3 * G, 1)

    assert over(lab, f"set {USER} user_mem=3G") == []
    assert over(lab, f"set {USER} user_mem=3071M") == [(*memory, 1)]
    assert over(lab, f"grant {USER} user_mem=3G --for 1h") == []
    (note,) = replay(lab, f"grant {USER} user_mem=3G --for 1h")["notes"]
    assert note.startswith("Grants count as if")
    assert over(lab, f"revoke {USER}") == [(*memory, 1)]
    assert over(lab, f"pin {USER} 1,2") == over(lab, f"unpin {USER}") == [pin, (*memory, 0)]
    assert [row["max"] for row in replay(lab, f"unset {USER} user_mem")["over"]] == [G]
    assert lab.policy.read_text() == policy

    done = lab.tool("set", USER, "user_mem=1G", "--dry-run", "--since", "1h")
    assert "recorded" not in done.stderr
    lines = done.stdout.splitlines()
    assert lines[0].split() == ["WHO", "OVER", "LIMIT", "PEAK", "FOR", "FAILED", "RUNS"]
    assert lines[1].split()[:6] == [USER, "user_mem", "1.0", "GiB", "3.0", "GiB"]
    assert lines[2].startswith("1 of 1 run since the history began on ")
    assert lines[2].endswith(" would have failed, had the limits been enforced")


def test_since_needs_a_dry_run_and_a_time_that_has_passed(lab):
    def error(*options):
        return lab.tool("set", "default", "user_mem=2G", *options, expect=2).stderr

    assert "--since goes with --dry-run" in error("--since", "7d")
    assert "--since: " in error("--dry-run", "--since", "soon")
    assert "is still to come" in error("--dry-run", "--since", "2999-01-01")
    done = lab.tool("set", "default", "user_mem=2G", "--dry-run", "--since", "1w")
    assert done.stdout.startswith("no run is recorded since ")
    assert "user_mem = 1G" in lab.policy.read_text()


@pytest.mark.no_limits
def test_a_report_has_a_run_that_has_just_ended(lab):
    for gib in range(1, 5):
        use(lab, gib * G)
        row, *_ = groups(lab).values()
        assert (row["runs"], row["peak"]) == (gib, gib * G)


@pytest.mark.no_limits
def test_runs_add_up_only_while_they_overlap(lab):
    use(lab, 3 * G)
    first = lab.holder(3 * G)
    first.free(first.pointer)
    second = lab.holder(3 * G)
    answer = replay(lab, "set default user_mem=4G")
    assert (answer["runs"], answer["over"]) == (3, [])

    use(lab, 2 * G, device=1)
    assert over(lab, "set default user_mem=4G") == [(USER, "user_mem", None, 5 * G, 1)]
    assert over(lab, "set default process_mem=3G user_mem_per_gpu=3G") == []
    assert second.finish() == 0


@pytest.mark.no_limits
def test_the_ranks_of_a_launch_and_the_processes_of_a_job_are_one_run(lab):
    lab.write_policy(WATCH + "user_mem = 1G\n")
    launch = {"MASTER_PORT": 29500, "WORLD_SIZE": 3}
    for _ in range(2):
        ranks = [lab.holder(G, device=rank, env=launch) for rank in range(3)]
        for rank in ranks:
            rank.alloc(M)
        for rank in ranks:
            rank.finish()
    step = f"{lab.actor_path} 'use 0' 'cuMemAlloc_v2 & {2 * G}'"
    lab.tool("run", "sh", "-c", f"{step}; {step}")

    answer = replay(lab, "set default mode=enforce")
    assert (answer["runs"], answer["failed_runs"]) == (3, 3)

    def counts():
        report = json.loads(lab.tool("report", "--json").stdout)
        return [(row["would_refuse"], row["would_refuse_runs"]) for row in report["users"]]

    eventually(lambda: counts() == [(12, 3)])


@pytest.mark.no_limits
def test_a_program_that_named_no_gpu_would_have_gone_elsewhere(lab):
    holders = [lab.holder(7 * G), lab.holder(7 * G)]
    for holder in holders:
        holder.finish()

    assert replay(lab, "pin default 2")["failed_runs"] == 0
    (user,) = replay(lab, "pin default 1")["users"]
    assert (user["failed_runs"], user["crowded_runs"]) == (1, 1)
    assert over(lab, "set default user_mem_per_gpu=50%") == [
        (USER, "user_mem_per_gpu", 0, 14 * G, 1)
    ]
    assert over(lab, "set default user_mem_per_gpu=50% user_gpu_count=2") == []

    # The truth, under that last policy.
    lab.tool("set", "default", "user_mem_per_gpu=50%", "user_gpu_count=2")
    holders = [lab.holder(7 * G), lab.holder(7 * G)]
    assert replay(lab, "set default weight=100")["failed_runs"] == 0


@pytest.mark.no_limits
def test_a_program_that_asks_for_a_hidden_device_would_have_failed(lab):
    use(lab, G, device=2)
    done = lab.tool("set", "default", "user_gpu_count=2", "--dry-run", "--since", "1h")
    assert f"1 run of {USER} would have failed, by asking for a cuda:N" in done.stdout
    lab.tool("set", "default", "user_gpu_count=2")
    assert lab.actor(None)("use", 2)[0] != 0


@pytest.mark.no_limits
def test_a_booking_counts_and_a_job_that_may_wait_does_not_fail(lab):
    first = hold(lab, "--mem", "6G", "--on", 0)
    second = hold(lab, "--mem", "6G", "--wait")
    first.finish()
    second.finish()
    whole = worker(lab, "--gpus", 1)
    whole.alloc(G)
    whole.finish()

    def fates(change):
        answer = replay(lab, change)
        return answer["runs"], answer["failed_runs"], answer["waiting_runs"]

    assert fates("set default user_mem=12G process_mem=1G") == (3, 0, 0)
    assert fates("set default user_mem=8G") == (3, 0, 1)
    assert fates("set default user_mem=5G") == (3, 2, 0)
    assert fates("pin default 1") == (3, 1, 0)


def test_a_run_is_one_run_across_a_restart_and_no_daemon_is_needed(system):
    system.write_policy(WATCH)
    system.start_daemon()
    holder = system.holder(8 * G, uid=ALICE)
    system.kill_daemon(signal.SIGTERM)
    system.start_daemon()
    holder.alloc(2 * G)
    holder.finish()
    system.kill_daemon(signal.SIGTERM)

    assert over(system, "set @phd user_mem_per_gpu=50%") == [
        ("alice", "user_mem_per_gpu", 0, 10 * G, 1)
    ]
    assert over(system, "set @phd user_mem=20%") == [("alice", "user_mem", None, 10 * G, 1)]
    assert replay(system, "set @phd user_mem=10G")["runs"] == 1
    assert not system.daemon_pid()


def scene_of(seed):
    """Steps as (run, what, value), in which up to four runs of three users live at once."""
    rng = random.Random(seed)
    steps, living = [], []
    for run in range(12):
        how = rng.choice(["plain", "plain", "named", "named", "job"])
        steps.append((run, "start", (rng.choice(list(NAMES)), how, rng.randrange(3))))
        living.append(run)
        for _ in range(3):
            steps.append((rng.choice(living), "hold", rng.randrange(1, 9) * 128 * M))
        while living and (len(living) == 4 or rng.random() < 0.3):
            steps.append((living.pop(rng.randrange(len(living))), "end", None))
    return steps + [(run, "end", None) for run in living]


def start(lab, uid, how, gpu):
    """Returns the actor, which has not started CUDA, or None for a job that is turned away."""
    if how != "job":
        return lab.actor(None, uid=uid, **(on(gpu) if how == "named" else {}))
    script = f"echo 0; exec {lab.actor_path}"
    run = (lab.gpuquota, "run", "-q", "--mem", "1026M", "--on", gpu, "sh", "-c", script)
    actor = lab.drive(*run, uid=uid)
    return actor if actor.process.stdout.readline() else None


def play(lab, steps, recorded=False):
    """Plays a scene, in which a run ends when it is refused. Returns each user's failed runs."""
    actors, uids, pointers, failures = {}, {}, {}, {}
    for run, what, value in steps:
        if what == "start":
            uids[run], actors[run] = value[0], start(lab, *value)
            fails = not actors[run] or actors[run]("use", 0)[0]
            # A real context takes memory, and a simulated one does not.
            fails = fails or actors[run].is_refused(2 * M)
        elif run not in actors:
            continue
        elif what == "hold":
            if run in pointers:
                actors[run].free(pointers[run])
            fails, pointers[run] = actors[run]("cuMemAlloc_v2", "&", value)
        if what == "end" or fails:
            actor = actors.pop(run)
            if actor:
                actor.finish()
            eventually(lambda: len(lab.quick_status()["processes"]) <= len(actors))
        if what != "end" and fails:
            failures[NAMES[uids[run]]] = failures.get(NAMES[uids[run]], 0) + 1
        # The history orders all changes that have a tick of the daemon or a sync between them.
        if recorded and what == "hold":
            lab.ask(verb="sync")
    return failures


CHANGES = [
    "set default user_mem=1280M",
    "set default user_mem_per_gpu=1100M process_mem=896M",
    "set default process_mem_per_gpu=5%",
    "set @phd group_mem=2G group_mem_per_gpu=1536M",
    "pin @phd 1,2",
    "set default user_gpu_count=1 placement=off",
    "set gpu:0 owner=carol",
]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_replay_says_which_runs_fail_when_they_are_run_again_under_enforce(watched, seed):
    steps = scene_of(seed)
    assert play(watched, steps, recorded=True) == {}
    predicted = {change: replay(watched, change) for change in CHANGES[seed % 2 :: 2]}
    assert any(answer["failed_runs"] for answer in predicted.values())
    for change in predicted:
        watched.set_policy("")
        watched.tool(*change.split())
        assert failed(predicted[change]) == play(watched, steps), change


def add_run(lab, uid, first_ms, last_ms, steps):
    run = first_ms + uid
    row = (uid, first_ms, run, 0, last_ms, run, 0, 0, 1, 0, steps)
    sql(lab, "INSERT INTO holdings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)


@pytest.mark.sanitized
def test_the_time_over_is_that_within_the_period_and_bad_rows_do_no_harm(lab):
    seed(lab)
    began = now_ms() - 30 * HOUR
    add_run(lab, NAMELESS, began, began + 20 * HOUR, f"0:{G} {HOUR}:{5 * G} {16 * HOUR}:{G}")
    for offset, steps in enumerate(["", "x", "0:", "9:1 3:2 3:1", "-1:-1", None]):
        add_run(lab, NAMELESS, began - HOUR + offset, began - HOUR + 99, steps)

    def hours(since):
        (row,) = replay(lab, "set default user_mem=4G", since)["over"]
        assert (row["user"], row["failed_runs"]) == (str(NAMELESS), 1)
        return round(row["seconds"] / 3600, 1)

    assert (hours("2d"), hours("20h")) == (15, 6)
    assert over(lab, "set default user_mem=4G", "13h") == []


def of_nameless(lab, since):
    """The peak, the hours over 4 GiB, the failed runs and all runs of a user with estimates."""
    answer = replay(lab, "set default user_mem=4G", since)
    assert answer["estimated"] and "only the peaks" in answer["notes"][-1]
    (row,) = answer["over"]
    runs = next(user["runs"] for user in answer["users"] if user["uid"] == NAMELESS)
    return row["current"], row["seconds"] / 3600, row["failed_runs"], runs


def test_a_flood_of_runs_displaces_only_that_users_oldest_which_are_then_estimated(lab):
    seed(lab)
    now = now_ms()
    numbers = "WITH n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 20100)"
    rows = "SELECT ?1, ?2 + i, i, 0, ?2 + i + 1, i, 0, 0, 1, 1, '0:1' FROM n"
    for uid in (os.getuid(), NAMELESS):
        sql(lab, f"{numbers} INSERT INTO holdings {rows}", uid, now - HOUR)
    # A notebook is open throughout, and must not pass for a record of all that time.
    add_run(lab, NAMELESS, now - 9 * HOUR, now + HOUR, f"0:{G}")
    add_run(lab, NAMELESS, now - 5 * HOUR, now - 4 * HOUR, f"0:{6 * G}")
    add_usage(lab, NAMELESS, now - 5 * HOUR, HOUR, 7)
    lab.start_daemon()
    counts = "SELECT uid, count(*), min(run) FROM holdings GROUP BY uid"
    expected = {(NAMELESS, 20001, 101), (os.getuid(), 20100, 1)}
    eventually(lambda: set(sql(lab, counts)) == expected)
    assert of_nameless(lab, "1d") == (7 * G, 1, 1, 20002)


def test_use_that_a_released_daemon_recorded_between_two_newer_ones_is_replayed(lab):
    seed(lab)
    day = (now_ms() // HOUR - 24) * HOUR
    for hour in (0, 9):
        add_run(lab, NAMELESS, day + hour * HOUR, day + (hour + 1) * HOUR, f"0:{3 * G}")
    for hour, gib in [(0, 3), (2, 9), (3, 9), (5, 1), (9, 3)]:
        add_usage(lab, NAMELESS, day + hour * HOUR, HOUR, gib)
    job = (NAMELESS, day + 6 * HOUR - 1, day + 5 * HOUR, G)
    sql(lab, "INSERT INTO jobs VALUES (?, ?, ?, '7', 'a', 'b', NULL, ?, 0, NULL, '1', 0)", *job)

    assert of_nameless(lab, "2d") == (9 * G, 2, 1, 4)
    rows = over(lab, "set default user_mem=max user_mem_per_gpu=512M", "2d")
    assert (str(NAMELESS), "user_mem_per_gpu", 1, G, 1) in rows


def test_released_use_that_never_pauses_has_a_run_for_each_fall(lab):
    seed(lab)
    day = (now_ms() // HOUR - 24) * HOUR
    for hour, gib in enumerate([1, 9, 9, 1, 1, 5, 7, 2, 6]):
        add_usage(lab, NAMELESS, day + hour * HOUR, HOUR, gib)
    assert of_nameless(lab, "2d") == (9 * G, 5, 3, 3)

    # Each of these days has a peak of 8 GiB, and half as much on average.
    for days in range(20, 30):
        add_usage(lab, NAMELESS, (day // DAY - days) * DAY, DAY, 8)
    sql(lab, "UPDATE usage SET byte_seconds = byte_seconds / 2 WHERE span_ms = ?", DAY)
    assert of_nameless(lab, "40d")[2:] == (12, 12)


def test_a_steady_holding_is_not_written_again_each_second(lab):
    holder = lab.holder(100 * M)
    eventually(lambda: sql(lab, "SELECT 1 FROM holdings WHERE peak = ?", 100 * M))
    sql(lab, "CREATE TABLE rewrites (peak)")
    trigger = "AFTER UPDATE ON holdings BEGIN INSERT INTO rewrites VALUES (new.peak); END"
    sql(lab, f"CREATE TRIGGER counts {trigger}")
    ((before,),) = sql(lab, "SELECT writes FROM progress")
    eventually(lambda: sql(lab, "SELECT writes FROM progress")[0][0] >= before + 3)
    assert len(sql(lab, "SELECT * FROM rewrites")) <= 1

    holder.alloc(100 * M)
    eventually(lambda: (200 * M,) in sql(lab, "SELECT peak FROM rewrites"))


@pytest.mark.sanitized
def test_a_released_history_gives_what_it_can_and_says_so(lab):
    seed(lab)
    path = path_of(lab)
    for file in path.parent.glob("history*"):
        file.unlink()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript((ROOT / "tests/compat/v1/history.sql").read_text())
        db.execute("PRAGMA user_version = 1")
    lab.write_policy("[global]\nhistory = 36500d\n[default]\nuser_mem = 1G\n")
    day = (now_ms() // HOUR - 24) * HOUR
    for hour, gib in [(0, 1), (1, 9), (2, 9), (5, 7), (8, 2)]:
        add_usage(lab, NAMELESS, day + hour * HOUR, HOUR, gib)

    assert of_nameless(lab, "2020-01-01") == (9 * G, 3, 2, 3)
    use(lab, G)
    assert of_nameless(lab, "2020-01-01") == (9 * G, 3, 2, 3)
    done = lab.tool("set", "default", "user_mem=9G", "--dry-run", "--since", "2020-01-01")
    assert done.stdout.startswith("nobody is known to have been over a limit\n")
    assert "only the peaks" in done.stderr
    assert groups(lab)[None]["suggestion"] == "gpuquota set default user_mem=9G"


def test_the_line_for_a_group_is_the_lowest_that_fits_95_percent(watched):
    for gib in [1] * 10 + [2] * 7 + [12]:
        use(watched, gib * G, uid=BOB)
    first = watched.holder(3 * G, uid=ALICE)
    use(watched, 3 * G, uid=ALICE)
    first.finish()

    found = groups(watched)
    assert set(found) == {"phd", "vision"}
    keys = ("runs", "typical", "p95", "peak", "fitted_runs", "suggestion")
    line = "gpuquota set @phd user_mem=6G"
    assert [found["phd"][key] for key in keys] == [20, G, 6 * G, 12 * G, 19, line]
    text = watched.tool("report", "--by", "group").stdout
    assert "TYPICAL" in text and text.splitlines()[-1].startswith("gpuquota set @")
    assert replay(watched, "set @phd user_mem=6G")["failed_runs"] == 1
    assert replay(watched, "set @phd user_mem=5G")["failed_runs"] == 2
    pooled = watched.tool("set", "@phd", "group_mem=8G", "--dry-run", "--since", "1h").stdout
    assert pooled.endswith("had the limits been enforced\n")

    # A limit that stands in the way is raised too, unless it is a member's own.
    watched.tool("set", "default", "process_mem=2G")
    assert groups(watched)["phd"]["suggestion"] == line + " process_mem=3G"
    watched.tool("set", "alice", "process_mem=2G")
    row = groups(watched)["phd"]
    assert row["fitted_runs"] == 18
    text = " ".join(watched.tool("report", "--by", "group").stdout.split())
    assert "for phd, 2 of 20 runs would still have failed, mostly by process_mem." in text
    assert replay(watched, row["suggestion"].removeprefix("gpuquota "))["failed_runs"] == 2


def add_runs(lab, uid, sizes):
    """Runs that follow each other, with the row of usage that puts their user in a report."""
    began = (now_ms() // HOUR - 24) * HOUR
    for at, gib in enumerate(sizes):
        add_run(lab, uid, began + at * 60_000, began + at * 60_000 + 999, f"0:{gib * G}")
    add_usage(lab, uid, began, HOUR, max(sizes))


def test_the_line_with_few_runs_and_with_members_who_have_other_limits(server):
    server.write_policy(WATCH)
    server.start_daemon("--state-dir", server.dir / "state/gpuquota")
    use(server, G, uid=CAROL)
    eventually(lambda: groups(server))

    def line(**runs):
        sql(server, "DELETE FROM holdings")
        sql(server, "DELETE FROM usage")
        for name, sizes in runs.items():
            add_runs(server, {"alice": ALICE, "bob": BOB}[name], sizes)
        return groups(server)["phd"]["suggestion"].removeprefix("gpuquota set @phd user_mem=")

    assert line(bob=[3]) == "3G"
    assert line(bob=[2] * 18 + [9]) == "9G"
    assert line(bob=[2] * 19 + [9]) == "2G"

    # A grant will end, whichever way it goes, and a member's own section will not.
    for size in ("1G", "20G"):
        server.tool("grant", "alice", f"user_mem={size}", "--for", "1d")
        assert line(bob=[2] * 19 + [9], alice=[2] * 20) == "2G"
        assert line(bob=[2] * 20, alice=[7] * 20) == "7G"
    server.tool("set", "alice", "user_mem=8G")
    assert line(bob=[2] * 20, alice=[7] * 20) == "2G"
    assert line(alice=[7] * 20) == "7G"
    server.tool("pin", "bob", "1")
    assert line(bob=[3]) == "3G"
    assert [groups(server)["phd"][key] for key in ("fitted_runs", "failed_by")] == [
        0,
        "allowed_gpus",
    ]


@pytest.mark.parametrize("name", ["domain users", "it's$(true)", "a]b;c"])
def test_the_line_can_be_pasted_whatever_the_group_is_called(server, name):
    with (server.etc / "group").open("a") as file:
        file.write(f"{name}:x:61200:carol\n")
    server.write_policy(WATCH)
    server.start_daemon()
    use(server, 5 * G, uid=CAROL)

    lines = server.tool("report", "--by", "group").stdout.splitlines()
    (line,) = (line for line in lines if line.startswith("gpuquota set") and "vision" not in line)
    server.run("sh", "-c", line, env={"PATH": f"{server.build}:{server.env['PATH']}"})
    assert server.tool("show", "carol").stdout.splitlines()[1].split()[:2] == ["user_mem", "5G"]
