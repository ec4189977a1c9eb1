# SPDX-License-Identifier: MIT
"""The notify program, its examples, and what is done about untracked processes."""

import ast
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import time

import pytest
from histories import log
from lab import ALICE, ALL_GPUS, BOB, CAROL, ONE_GIB, TIMEOUT, USER, G, M, eventually, wait_gone
from paths import ROOT
from runs import hold, queue, refusal

pytestmark = pytest.mark.sanitized
EXAMPLES = ROOT / "etc/notify"
UNSHIMMED = {"LD_PRELOAD": None}


def program(lab, script, name="hook"):
    path = lab.dir / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def listen(lab, more="", script=None):
    """Writes a policy whose program keeps the events. `more` goes on in [global]."""
    notifier = program(lab, script or f"cat >>{lab.logs}/events")
    (lab.logs / "events").touch()
    lab.write_policy(f"{ONE_GIB}[global]\nnotify = {notifier}\npoll = 100ms\n{more}")


def events(lab, name):
    lines = (lab.logs / "events").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == name]


def test_a_flood_of_refusals_is_one_event_and_its_text_stays_text(lab):
    listen(lab, "idle_after = 300ms\n")
    actor = lab.actor()
    actor.ok("name", *b'$(x)"\n\x1b\xff')
    actor.alloc(M)
    assert actor("churn", 1, 500, 2 * G) == [0, 500, 0]
    (idle,) = eventually(lambda: events(lab, "idle"))[:1]
    assert (idle["pid"], idle["command"]) == (actor.pid, '$(x)"???')
    (refused,) = events(lab, "refused")
    assert refused.pop("time") and refused.pop("command")
    assert refused.pop("text").startswith("refused 2.0 GiB on GPU 0")
    assert refused == {
        "version": 1, "event": "refused", "user": USER, "uid": os.getuid(), "group": None,
        "pid": actor.pid, "job": None, "gpu": 0, "repeats": 0, "host": os.uname().nodename,
    }  # fmt: skip


@pytest.mark.slow
def test_a_grant_is_announced_once_before_it_ends(lab):
    listen(lab)
    lab.tool("grant", "@0", "user_mem=2G", "--for", "1d")
    lab.tool("grant", USER, "user_mem=3G", "--for", "4s")
    eventually(lambda: events(lab, "grant_expiring"))
    lab.tool("reload")
    eventually(lambda: lab.status()["users"][0]["max"] != 3 * G)
    assert [event["user"] for event in events(lab, "grant_expiring")] == [USER]


@pytest.mark.slow
@pytest.mark.plain
def test_a_program_that_hangs_holds_up_nothing_and_is_ended(lab):
    listen(lab, "idle_after = 100ms\n", script=f"sleep 600 & echo $! >{lab.logs}/pid; wait")
    actor = lab.actor()
    actor.alloc(M)
    pid = int(eventually(lambda: (lab.logs / "pid").exists() and (lab.logs / "pid").read_text()))
    program(lab, "exit 3", "next").replace(lab.dir / "hook")
    assert actor.has_room(G - M)
    wait_gone(pid)
    eventually(lambda: "hook ended with status 3" in lab.warnings())


@pytest.mark.parametrize(("mode", "fault"), [(0o644, "Permission denied"), (0o777, "others can")])
def test_a_program_that_cannot_be_run_is_a_warning(lab, build, mode, fault):
    if build.name == "tsan" and not mode & 0o111:
        pytest.skip("TSan turns vfork() into fork(), which hides why the exec failed")
    listen(lab, "idle_after = 100ms\n")
    (lab.dir / "hook").chmod(mode)
    lab.actor().alloc(M)
    eventually(lambda: fault in lab.warnings())


def test_claims_and_terminations_are_events(server):
    listen(server, "grace = 0s\n[gpu 1]\nowner = alice\nlend = yes\nreclaim = terminate\n")
    server.start_daemon()
    server.tool("unset", "default")
    server.actor(1, uid=BOB, env=ALL_GPUS).alloc(8 * G)
    queue(server, "--mem", "1G", "--on", 1, uid=ALICE).receive()
    for name in ("claimed", "terminating"):
        assert [event["user"] for event in eventually(lambda n=name: events(server, n))] == ["bob"]


def test_an_untracked_process_is_reported_and_then_ended(lab):
    listen(lab, "untracked = warn\ngrace = 500ms\n")
    lab.start_daemon()
    oldest = lab.actor(env=UNSHIMMED)
    oldest.alloc(600 * M)
    time.sleep(0.02)
    newest = lab.actor(env=UNSHIMMED)
    newest.alloc(600 * M)
    # Nobody asks the daemon anything meanwhile.
    eventually(lambda: len(events(lab, "untracked")) == 2)
    assert f"pid {newest.pid} (actor) holds 600 MiB without the shim, which takes" in lab.warnings()
    time.sleep(1)
    assert newest.process.poll() is None

    lab.tool("set", "global", "untracked=terminate")
    assert newest.process.wait(TIMEOUT) == -signal.SIGTERM
    time.sleep(1)
    assert oldest.process.poll() is None and lab.warnings() == ""
    assert f"sent SIGTERM and SIGCONT to pid {newest.pid}" in lab.daemon_log()


def test_whom_terminate_leaves_alone(server):
    listen(server, "untracked = terminate\ngrace = 0s\n[user bob]\nmode = watch\n")
    server.start_daemon()
    (server.dir / "Xorg").symlink_to(server.actor_path)
    display = server.drive(server.dir / "Xorg", uid=ALICE)
    display.ok("use", 0)
    watched = server.actor(uid=BOB, env=UNSHIMMED)
    for actor in (display, watched):
        actor.alloc(2 * G)
    # It is a lowered limit that has Carol over, and not this process.
    server.actor(uid=CAROL).alloc(G)
    server.tool("set", "carol", "user_mem=500M")
    small = server.actor(uid=CAROL, env=UNSHIMMED)
    small.alloc(M)

    offender = server.actor(env=UNSHIMMED)
    offender.alloc(2 * G)
    assert offender.process.wait(TIMEOUT) == -signal.SIGTERM
    time.sleep(1)
    assert [actor.process.poll() for actor in (display, watched, small)] == [None] * 3


def untracked(lab, size, **options):
    actor = lab.actor(env=UNSHIMMED, **options)
    actor.alloc(size)
    time.sleep(0.02)  # start times have two decimals
    return actor


def lives_on(*actors):
    time.sleep(1.5)
    return all(actor.process.poll() is None for actor in actors)


@pytest.mark.parametrize("mode", ["enforce", "watch"])
def test_nobody_is_ended_for_what_another_member_holds(server, mode):
    group = f"[group phd]\ngroup_mem = 500M\n[user bob]\nmode = {mode}\n"
    listen(server, "untracked = terminate\ngrace = 300ms\n" + group)
    server.start_daemon()
    small = untracked(server, M, uid=ALICE)
    large = untracked(server, 600 * M, uid=BOB)
    if mode == "enforce":
        assert large.process.wait(TIMEOUT) == -signal.SIGTERM
    assert lives_on(small)


@pytest.mark.slow
def test_small_newcomers_neither_go_nor_shield_a_large_process(lab):
    listen(lab, "untracked = terminate\ngrace = 1s\n")
    lab.start_daemon()
    large = untracked(lab, M)
    small = [untracked(lab, M)]
    large.alloc(2 * G)
    while large.process.poll() is None and len(small) < 20:
        time.sleep(0.7)
        small.append(untracked(lab, M))
    assert large.process.poll() == -signal.SIGTERM and lives_on(*small)


def test_an_unused_booking_makes_no_offender(lab):
    listen(lab, "untracked = terminate\ngrace = 0s\n")
    hold(lab, "--mem", "1G")
    assert lives_on(untracked(lab, M))


@pytest.mark.slow
def test_grace_starts_only_with_the_event(lab):
    listen(lab, "untracked = terminate\ngrace = 0s\n")
    lab.start_daemon()
    for _ in range(8):
        assert untracked(lab, 2 * G).process.wait(TIMEOUT) == -signal.SIGTERM
    assert lives_on(untracked(lab, 2 * G)) and "without the shim" in lab.warnings()


@pytest.mark.plain
def test_nobody_is_ended_while_the_directory_fails(server, cc):
    source = "int getpwuid_r(int u, void *p, char *b, size_t n, void **r) { *r = 0; return 5; }"
    listen(server, "untracked = terminate\ngrace = 0s\n[user bob]\nmode = watch\n")
    server.start_daemon(env={"LD_PRELOAD": cc("nss.so", source)})
    assert lives_on(untracked(server, 2 * G, uid=BOB))


def test_a_program_in_a_folder_of_others_is_not_run(server):
    (server.dir / "theirs").mkdir()
    os.chown(server.dir / "theirs", BOB, -1)
    notifier = program(server, "true", "theirs/hook")
    server.write_policy(f"[global]\nnotify = {notifier}\nidle_after = 100ms\n")
    server.start_daemon()
    server.actor().alloc(M)
    eventually(lambda: f"others can change {notifier.parent}" in server.warnings())


def mail_sent(lab, event):
    """What the example says to a mail server of the test's own, in lower case."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        script = (EXAMPLES / "mail").read_text()
        assert '("localhost", 25)' in script
        script = script.replace('("localhost", 25)', repr(listener.getsockname()))
        sender = lab.spawn("python3", "-c", script, stdin=subprocess.PIPE, text=True)
        with sender.stdin:
            sender.stdin.write(event)
        said, in_data = "", False
        with listener.accept()[0] as link, link.makefile(newline="") as lines:
            link.sendall(b"220 ready\r\n")
            for line in map(str.lower, lines):
                said += line
                in_data = line == "data\r\n" or (in_data and line != ".\r\n")
                if line == "data\r\n" or not in_data:
                    code = 354 if in_data else 221 if line == "quit\r\n" else 250
                    link.sendall(b"%d ok\r\n" % code)
    assert sender.wait(TIMEOUT) == 0
    return said


@pytest.mark.plain
def test_the_examples(server):
    event = json.dumps({"event": "idle", "user": "alice", "text": "pid 7 is idle"})
    path = {"PATH": "/usr/bin:/bin"}
    mail = mail_sent(server, event)
    assert "rcpt to:<alice@" in mail and "\r\npid 7 is idle\r\n" in mail

    grant = json.dumps({"event": "grant_expiring", "user": None, "group": "phd", "text": "soon"})
    assert re.findall(r"rcpt to:<(\w+)@", mail_sent(server, grant)) == ["alice", "bob"]

    lost = {"event": "trouble", "cause": "gpu", "host": "gpu1", "user": None, "text": "lost"}
    mail = mail_sent(server, json.dumps(lost))
    assert re.findall(r"rcpt to:<(\w+)@", mail) == ["root"]
    assert "subject: gpuquota on gpu1: trouble (gpu)" in mail

    # Only terminals of a user who exists in this test alone are written to.
    ours, theirs = os.openpty()
    os.fchown(theirs, ALICE, -1)
    os.fchmod(theirs, 0o620)
    server.run(EXAMPLES / "terminal", stdin=event, env=path)
    assert b"gpuquota: pid 7 is idle" in os.read(ours, 99)
    os.close(ours)
    os.close(theirs)


@pytest.mark.plain
@pytest.mark.parametrize(
    ("more", "is_told"),
    [
        ({"event": "killed", "by": "root"}, True),
        ({"event": "killed", "by": "alice"}, False),
        ({"event": "terminating", "echo": True}, False),
        ({"event": "job_ended", "result": "ok"}, False),
    ],
)
def test_the_examples_tell_only_news(more, is_told):
    for name in ("mail", "terminal"):
        is_news = runpy.run_path(str(EXAMPLES / name))["is_news"]
        assert is_news({"user": "alice", **more}) == is_told


@pytest.mark.plain
@pytest.mark.parametrize("name", ["mail", "terminal", "webhook"])
def test_the_examples_suit_the_python_3_6_of_rocky_8(name):
    """It has no "from __future__ import annotations", and cannot evaluate list[str]."""
    nodes = list(ast.walk(ast.parse((EXAMPLES / name).read_text(), feature_version=(3, 6))))
    assert "__future__" not in [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    hints = [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
    assert not [hint for hint in hints if isinstance(hint, (ast.Subscript, ast.BinOp))]


def test_the_program_and_the_daemons_log_get_what_the_history_gets(lab):
    listen(lab)
    lab.start_daemon()
    lab.tool("set", USER, "user_mem=2G")
    refusal(lab, "--mem", "3G")
    for name in ("limit_changed", "not_started"):
        (kept,), (sent,) = log(lab, name=name), eventually(lambda n=name: events(lab, n))
        assert all(kept[key] == sent[key] for key in ("time", "user", "pid", "job", "gpu", "text"))
        assert f"{USER}: {kept['text']}\n" in lab.daemon_log()


@pytest.mark.slow
@pytest.mark.plain
def test_the_tail_of_a_flood_is_sent_when_its_minute_is_over(lab):
    listen(lab)
    assert lab.actor()("churn", 1, 500, 2 * G) == [0, 500, 0]
    eventually(lambda: len(events(lab, "refused")) == 2, 90)
    assert [event["repeats"] for event in events(lab, "refused")] == [0, 498]


def test_only_a_job_that_ends_well_is_kept_from_the_program(lab):
    listen(lab)
    lab.start_daemon()
    lab.tool("status")
    lab.tool("set", "default", "user_mem=2G")
    lab.tool("run", "true")
    lab.tool("run", "false", expect=1)
    assert [event["job"] for event in eventually(lambda: events(lab, "job_ended"))] == ["2"]
    sent = [event["text"] for event in events(lab, "limit_changed")]
    assert sent[0].startswith(f"the limits of {USER} ") and len(sent) == 1 + (os.getuid() == 0)


def test_users_take_turns_at_a_slow_program(server):
    gate = server.dir / "gate"
    listen(server, script=f"until [ -e {gate} ]; do sleep 0.05; done; cat >>{server.logs}/events")
    server.start_daemon()
    for name, uid in ("a1", ALICE), ("a2", ALICE), ("a3", ALICE), ("a4", ALICE), ("b1", BOB):
        refusal(server, "--mem", "3G", "--name", name, uid=uid)
    assert len(log(server, name="not_started")) == 5
    gate.touch()
    eventually(lambda: len(events(server, "not_started")) == 5)
    order = [re.search(r"\((..)\)", event["text"])[1] for event in events(server, "not_started")]
    assert order.index("b1") < order.index("a3")
    assert [name for name in order if name != "b1"] == ["a1", "a2", "a3", "a4"]
