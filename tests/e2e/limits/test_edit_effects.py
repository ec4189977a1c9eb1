# SPDX-License-Identifier: MIT
"""What `set` and its kin say: what has changed, and which rules defeat the change.

The group phd has alice and bob, and vision alice and carol. The GPUs have 16, 8 and 24 GiB.
"""

import json
import re
import shlex

import pytest
from lab import ALICE, ONE_GIB, G


def say(lab, command):
    return lab.tool(*shlex.split(command)).stdout.splitlines()


def stamps(lab):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in lab.dir.rglob("*.ini")}


@pytest.mark.sanitized
def test_each_verb_prints_old_and_new_and_then_unchanged(server):
    server.write_policy(ONE_GIB + "[group phd]\nuser_mem = 24G\n")
    server.start_daemon()
    grant = "grant bob user_mem=44G --until 2199-01-15"
    for command, lines in {
        "set @phd user_mem=40G mode=enforce": [
            "@phd: user_mem 24G -> 40G",
            "@phd: mode (not set) -> enforce",
        ],
        "unset @phd mode": ["@phd: mode enforce -> (not set)"],
        "pin default '2, 0-'": ["default: allowed_gpus (not set) -> 0-"],
        "unpin default": ["default: allowed_gpus 0- -> (not set)"],
        "set gpu:all fair_share=yes": ["gpu:all: fair_share (not set) -> yes"],
        "unset gpu:all": ["gpu:all: fair_share yes -> (not set)"],
        grant: [
            "grant for bob: user_mem (not set) -> 44G",
            "grant for bob: until (not set) -> 2199-01-15",
        ],
        "revoke 61002": [
            "grant for bob: user_mem 44G -> (not set)",
            "grant for bob: until 2199-01-15 -> (not set)",
        ],
    }.items():
        # A grant goes on to list all the limits.
        end = len(lines) if command == grant else None
        assert say(server, command)[:end] == lines
        before = {path: stamp for path, stamp in stamps(server).items() if "policy" in str(path)}
        assert say(server, command)[: end and 1] == ["unchanged"]
        assert before.items() <= stamps(server).items()


@pytest.mark.sanitized
def test_json_says_whether_anything_has_changed(lab):
    def answer(*words):
        return json.loads(lab.tool(*words, "--json").stdout)

    change = {"section": "[default]", "who": "default", "key": "user_mem", "old": "1G", "new": "2G"}
    for options in (["--dry-run"], []):
        assert lab.policy.read_text() == ONE_GIB
        first = answer("set", "default", "user_mem=2048M", *options)
        assert (first["changed"], first["changes"], first["warnings"]) == (True, [change], [])
    again = answer("set", "default", "user_mem=2G")
    assert (again["changed"], again["changes"]) == (False, [])
    assert set(again) == {"version", "host", "changed", "changes", "warnings"}

    lab.tool("pin", "default", "1")
    granted = answer("grant", "61999", "user_mem=9G", "--for", "1h", "--reason", 'a "b"')
    assert granted["changes"][-1]["new"] == 'a "b"' and granted["changes"][-1]["old"] is None
    assert "gives only 8.0 GiB" in granted["warnings"][0]


def test_odd_files_get_a_true_answer(lab):
    lab.write_policy("[default]\nuser_mem = 12\n[user 61999]\n[grant 0]\nuntil = 2020-01-01\n")
    assert say(lab, "set default user_mem=1G") == ["default: user_mem ? -> 1G"]
    assert say(lab, "unset 61999") == ["changed the file, but no value"]
    assert say(lab, "revoke root") == ["grant for 0: until 2020-01-01 -> (not set)"]


# A policy, a command, and the warnings that it must bring, which lack their file and line here.
DEFEATS = [
    (
        "[group phd]\ngroup_mem = 20G",
        "grant bob user_mem=40G --for 1h",
        "for bob, user_mem = 40G gives only 20.0 GiB, because of group_mem = 20G in [group phd]",
    ),
    (
        "[group phd]\ngroup_mem = 25%",
        "set bob user_mem=max",
        "for bob, user_mem = max gives only 12.0 GiB, because of group_mem = 25% in [group phd]",
    ),
    ("[group phd]\ngroup_mem = 20G", "grant bob user_mem=20G --for 1h"),
    ("[group phd]\ngroup_mem = 20G", "grant carol user_mem=40G --for 1h"),
    ("[group phd]\ngroup_mem = 100G", "set bob user_mem=200G"),
    (
        "[group vision]\ngroup_mem = 2G",
        "set @phd user_mem=10G",
        "for alice, user_mem = 10G gives only 2.0 GiB, because of group_mem = 2G in [group vision]",
    ),
    (
        "[group phd]\nuser_mem = 10G\n[grant bob]\nuser_mem = 30G\nuntil = 2199-01-01",
        "set @phd group_mem=8G",
        "for members of @phd, user_mem = 10G gives only 8.0 GiB, because of group_mem = 8G in "
        "[group phd]",
        "for bob, user_mem = 30G gives only 8.0 GiB, because of group_mem = 8G in [group phd]",
    ),
    (
        "[default]\nuser_gpu_count = 1\n[gpu 1]\nowner = carol",
        "set bob user_mem=40G",
        "for bob, user_mem = 40G gives only 24.0 GiB, because of user_gpu_count = 1 in [default]",
    ),
    (
        "[default]\nuser_mem_per_gpu = 50%\nuser_gpu_count = 2",
        "grant bob user_mem=40G --for 1h",
        "for bob, user_mem = 40G gives only 20.0 GiB, because of user_mem_per_gpu = 50% in "
        "[default] and user_gpu_count = 2 in [default]",
    ),
    (
        "[default]\nuser_mem = 12G",
        "grant bob user_mem_per_gpu=100% --for 1h",
        "for bob, user_mem_per_gpu = 100% gives only 12.0 GiB on a GPU, because of user_mem = 12G "
        "in [default]",
    ),
    (
        "[default]\nprocess_mem = 4G",
        "grant bob user_mem=20G --for 1h",
        "for bob, user_mem = 20G gives only 4.0 GiB to a process, because of process_mem = 4G in "
        "[default]",
    ),
    ("[default]\nprocess_mem = 4G", "set bob user_mem=20G"),
    ("[default]\nuser_mem_per_gpu = 50%", "grant bob user_mem=20G user_mem_per_gpu=max --for 1h"),
    ("", "set @phd user_mem_per_gpu=100% group_mem=20G"),
    (
        "[group phd]\nuser_mem = 6G",
        "set @vision allowed_gpus=1 user_mem=2G",
        "for alice, user_mem = 6G in [group phd] applies instead",
        "for alice, allowed_gpus = 1 in [group vision] holds although they are also in @phd, which "
        "has no allowed_gpus; allowed_gpus=all for @phd would lift it",
    ),
    (
        "[group vision]\nallowed_gpus = 1",
        "set @phd user_mem=30G",
        "for alice, allowed_gpus = 1 in [group vision] holds although they are also in @phd, which "
        "has no allowed_gpus; allowed_gpus=all for @phd would lift it",
        "for alice, user_mem = 30G gives only 8.0 GiB, because of allowed_gpus = 1 in "
        "[group vision]",
    ),
    (
        "[group vision]\nallowed_gpus = 1",
        "pin @phd 0",
        "for alice, allowed_gpus = 1 in [group vision] also applies",
    ),
    ("[group vision]\nallowed_gpus = 1", "pin @phd all"),
    (
        "[group vision]\nallowed_gpus = 1\n[group phd]\nallowed_gpus = 0",
        "unpin @phd",
        "for alice, allowed_gpus = 1 in [group vision] still applies",
    ),
    (
        "[group phd]\nuser_mem = 25%",
        "grant @vision user_mem=6G --for 1h",
        "for alice, this grant takes away from user_mem = 25% in [group phd]",
    ),
    ("[group phd]\nuser_mem = 25%", "grant @vision user_mem=13G --for 1h"),
    (
        "[gpu 2]\nowner = @vision",
        "pin bob 1-",
        "for bob, GPU 2 cannot be used, because of owner = @vision in [gpu 2]",
    ),
    (
        "[group phd]\nallowed_gpus = 0",
        "set gpu:2 owner=@vision",
        "for alice, GPU 2 cannot be used, because of allowed_gpus = 0 in [group phd]",
    ),
    (
        "[group phd]\nallowed_gpus = 0",
        "set bob user_gpu_count=3",
        "for bob, user_gpu_count = 3 gives only 1, because of allowed_gpus = 0 in [group phd]",
    ),
    (
        "[gpu 1-]\nfair_share = no",
        "set gpu:all fair_share=yes",
        "for GPU 1 and GPU 2, fair_share = no in [gpu 1-] applies instead",
    ),
    ("", "set gpu:3- fair_share=yes", "'3-' has no GPU here, where the last one is 2"),
    (
        "[default]\nmode = watch",
        "set @phd user_mem=1G",
        "only watched for now: mode = watch in [default]",
    ),
    ("[user alice]\nmode = watch", "set @phd user_mem=1G"),
    (
        "[user alice]\nmode = off",
        "set @phd user_mem=1G",
        "for alice, no limit is enforced, because of mode = off in [user alice]",
    ),
    ("[default]\nmode = watch", "set @phd user_mem=1G mode=enforce"),
    (
        "[global]\nenforce = no",
        "set bob mode=enforce",
        "for bob, no limit is enforced, because of enforce = no in [global]",
    ),
]


@pytest.mark.sanitized
def test_each_rule_that_defeats_an_edit_is_named(server):
    server.write_policy("")
    server.start_daemon()
    for policy, command, *expected in DEFEATS:
        server.set_policy(policy + "\n")
        warnings = json.loads(server.tool(*shlex.split(command), "-n", "--json").stdout)["warnings"]
        assert [re.sub(r" \(policy.ini:\d+\)", "", text) for text in warnings] == expected, command


def test_the_warning_names_the_line_and_its_advice_works(server):
    server.write_policy("[group phd]\nuser_mem = 20G\n")
    server.start_daemon()
    warning = server.tool("pin", "@vision", "1").stderr
    assert "warning: for alice, allowed_gpus = 1 in [group vision] (policy.ini:5) holds" in warning
    assert server.tool("set", "@phd", "allowed_gpus=all").stderr == ""
    assert server.actor(2, uid=ALICE).has_room(20 * G)


def test_a_watched_limit_gets_one_calm_line_and_none_in_a_replay(server):
    server.write_policy("[default]\nmode = watch\n")
    server.start_daemon()
    words = "set", "@phd", "user_mem=1G"
    assert "watch" not in server.tool(*words, "--dry-run", "--since", "7d").stderr
    assert server.tool(*words).stderr == (
        "gpuquota: note: only watched for now: mode = watch in [default] (policy.ini:2)\n"
    )
