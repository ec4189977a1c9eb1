# SPDX-License-Identifier: MIT
"""The events limit_changed and grant_ended: who gets them, and what they say."""

import json
import signal
import time

import pytest
from histories import log, sql
from lab import ALICE, BOB, CAROL, ONE_GIB, USER, eventually

pytestmark = pytest.mark.sanitized


def told(lab, uid=None, name="limit_changed"):
    return [event["text"] for event in log(lab, "--user", uid or USER, name=name)]


def test_set_says_who_and_from_what(lab):
    lab.tool("set", USER, "user_mem=2G", "allowed_gpus=0")
    lab.tool("set", "default", "user_mem=3G")
    lab.tool("set", "global", "contact=me")
    lab.tool("reload")
    (event,) = log(lab)
    assert (event["event"], event["user"], event["by"]) == ("limit_changed", USER, USER)
    changes = "user_mem from 1G to 2G, allowed_gpus from all to 0"
    assert event["text"] == f"the limits of {USER} were changed by {USER}: {changes}"


def test_an_edit_by_hand_has_no_author_even_while_the_daemon_is_down(lab):
    lab.start_daemon()
    lab.tool("reload")
    lab.write_policy("[default]\nuser_mem = 2G\n")
    assert len(told(lab)) == 1
    lab.tool("reload")
    lab.kill_daemon(signal.SIGTERM)
    lab.write_policy("[default]\nuser_mem = 2G\nuser_gpu_count = 1\n")
    lab.start_daemon()
    start = f"the limits of {USER} were changed in the policy: "
    assert told(lab) == [start + "user_mem from 1G to 2G", start + "user_gpu_count from max to 1"]


@pytest.mark.parametrize("seen", [False, True])
def test_only_those_whose_limits_differ_are_told(server, seen):
    server.write_policy(ONE_GIB + "[group phd]\nuser_mem = 4G\n[user bob]\nuser_mem = 8G\n")
    server.start_daemon()
    for uid in (ALICE, BOB, CAROL) if seen else ():
        server.status(uid=uid)
    server.tool("set", "@phd", "user_mem=5G")
    server.tool("set", "default", "user_mem=2G")
    server.kill_daemon(signal.SIGTERM)
    (alice,), (carol,) = log(server, uid=ALICE), log(server, uid=CAROL)
    assert alice["user"] == "alice" and alice["text"].endswith("root: user_mem from 4G to 5G")
    assert carol["user"] == "carol" and carol["text"].endswith("root: user_mem from 1G to 2G")
    assert log(server, uid=BOB) == []


def test_a_user_who_was_never_seen_falls_back_to_their_group(server):
    phd = ONE_GIB + "[group phd]\nuser_mem = 4G\n"
    server.write_policy(phd + "[user bob]\nuser_mem = 8G\n")
    server.start_daemon()
    server.tool("reload")
    server.write_policy(phd + "[user alice]\nuser_mem = 6G\n")
    eventually(lambda: len(log(server)) == 2)
    assert told(server, ALICE)[0].endswith("user_mem from 4G to 6G")
    assert told(server, BOB)[0].endswith("user_mem from 8G to 4G")


def test_a_group_takes_one_row_and_one_notification(server):
    hook = server.dir / "hook"
    hook.write_text(f"#!/bin/sh\ncat >>{server.logs}/events\n")
    hook.chmod(0o755)
    server.write_policy(f"{ONE_GIB}[global]\nnotify = {hook}\n")
    server.start_daemon()
    server.tool("set", "@phd", "group_mem=5G")
    assert told(server, BOB)[0].endswith("group_mem of @phd from max to 5G")
    assert sql(server, "SELECT count(*) FROM events") == [(1,)] and not told(server, CAROL)
    file = server.logs / "events"
    event = json.loads(eventually(lambda: file.exists() and file.read_text()))
    assert (event["event"], event["user"], event["group"]) == ("limit_changed", None, "phd")


def test_a_key_that_was_not_set_had_its_default(lab):
    lab.start_daemon()
    lab.tool("set", USER, "weight=100", "idle_kill=never", "unified_memory=charge")
    lab.tool("set", "global", "idle_after=1h")
    lab.tool("set", USER, "idle_kill=8h", "idle_kill_when=needed")
    assert [text.partition(": ")[2] for text in told(lab)] == [
        "idle_after from 2h to 1h",
        "idle_kill from never to 8h, idle_kill_when from always to needed",
    ]


def test_everybody_is_told_of_the_rules_of_a_gpu(server):
    server.start_daemon()
    server.tool("set", "gpu:0", "closed=new fan")
    server.tool("set", "gpu:1-2", "owner=bob", "lend=yes")
    owned = "".join(f"[gpu {index}]\nowner = bob\nlend = yes\n" for index in (1, 2))
    server.set_policy(f"{ONE_GIB}[gpu 0]\nclosed = new fan\n{owned}")
    server.kill_daemon(signal.SIGTERM)
    server.write_policy(ONE_GIB + owned)
    server.start_daemon()
    assert told(server, BOB) == [
        "the rules of GPU 0 were changed by root: it is closed (new fan)",
        "the rules of GPU 1,2 were changed by root: owner from nobody to bob, lend from no to yes",
        "the rules of GPU 0 were changed in the policy: it is open again",
    ]


def test_a_personal_daemon_tells_of_a_gpu_too(lab):
    lab.start_daemon()
    lab.tool("set", "gpu:0", "closed=new fan")
    (event,) = log(lab)
    assert event["gpu"] == 0 and "closed (new fan)" in event["text"]


def test_a_time_has_its_zone_only_for_a_reader_in_another(lab):
    lab.start_daemon(env={"TZ": "AAA-2"})
    lab.tool("grant", USER, "user_mem=3G", "--until", "2099-01-02 03:04 +02:00")
    assert "until 2099-01-02 03:04\n" in lab.tool("log", env={"TZ": "AAA-2"}).stdout
    assert "until 2099-01-02 03:04 +02:00\n" in lab.tool("log", env={"TZ": "UTC"}).stdout


def test_a_grant_begins_and_is_revoked(lab):
    lab.tool("grant", USER, "user_mem=3G", "--for", "1d")
    lab.tool("revoke", USER)
    assert "user_mem from 1G to 3G; a grant applies until " in told(lab)[0]
    ending = f"the grant to {USER} was revoked by {USER}, which changes user_mem from 3G to 1G"
    assert told(lab, name="grant_ended") == [ending] and len(told(lab)) == 2
    assert lab.tool("log").stdout.count("from 3G to 1G") == 1


@pytest.mark.parametrize("down", [False, True])
def test_a_grant_runs_out_once(server, down):
    server.start_daemon()
    server.tool("grant", "carol", "user_mem=2G", "--for", "3s")
    server.tool("grant", "@phd", "user_mem=3G", "--for", "3s")
    if down:
        server.kill_daemon(signal.SIGTERM)
        time.sleep(4)
        server.start_daemon()
    eventually(lambda: told(server, BOB, "grant_ended") and told(server, CAROL, "grant_ended"))
    server.kill_daemon(signal.SIGTERM)
    server.start_daemon()
    for uid, name, size in ((ALICE, "@phd", 3), (BOB, "@phd", 3), (CAROL, "carol", 2)):
        ending = f"the grant to {name} ran out, which changes user_mem from {size}G to 1G"
        assert told(server, uid, "grant_ended") == [ending]
