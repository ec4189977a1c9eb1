# SPDX-License-Identifier: MIT
"""`set`, `unset`, `grant` and `show`: their effect on the file and on jobs, and bad input."""

import json
import os
import random
import resource
import stat
import subprocess
import time

import pytest
from lab import ALICE, BOB, CAROL, ONE_GIB, USER, G, M, eventually
from paths import ROOT

EXAMPLE = ROOT / "etc/policy.ini"


@pytest.mark.sanitized
def test_a_change_holds_for_running_jobs_when_it_returns(lab):
    actor = lab.actor()
    actor.free(actor.alloc(G))
    for size in (300, 2000, 0):
        warning = lab.tool("set", USER, f"user_mem={size}M").stderr
        assert warning == "" if size == 2000 else "will fail if it needs its peak" in warning
        assert actor.has_room(size * M)
    assert "comes from [default] (policy.ini:2)" in lab.tool("unset", USER, "USER_MEM").stderr
    assert actor.has_room(G)
    assert lab.policy.read_text() == ONE_GIB
    lab.tool("unset", "default")
    assert actor.info()[1] == 16 * G

    log = (lab.dir / "state/gpuquota/changes.log").read_text().splitlines()
    assert len(log) == 5
    assert log[0].endswith(
        f"{USER} (uid {os.getuid()}) changed the policy: set {USER} user_mem=300M"
    )


def test_the_example_limits_nobody_and_survives_edits(lab):
    text = EXAMPLE.read_text()
    lab.write_policy(text)
    assert lab.tool("show", "61999").stdout == "61999: no limits\n"
    for who in ("default", "61999", "@61999"):
        lab.tool("set", who, "user_mem=1G", "mode=watch")
        lab.tool("unset", who, "user_mem", "mode")
    assert lab.policy.read_text() == text

    # Every line that is turned off is a good one.
    lines = [
        line[1:] if line[1:2].strip() and line[0] == ";" else line for line in text.split("\n")
    ]
    lab.write_policy("\n".join(lines))
    errors = lab.tool("check", expect=1).stderr.splitlines()
    errors = [line for line in errors if "notify/mail: No such file" not in line]
    assert errors and all(": unknown " in line and "key" not in line for line in errors)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["set", "default", "user_mm=1G"], 1, "did you mean 'user_mem'?"),
        (["set", "default", "mode=off", "user_mem=12"], 1, "'12' has no unit"),
        (["set", "default", "user_mem=1,5G"], 1, "has a comma"),
        (["set", "default", "user_mem=1G", "user_mem=2G"], 1, "given twice"),
        (["set", "default", "user_mem", "=", "1G"], 2, "is not KEY=VALUE"),
        (["set", "user_mem=1G", "mode=off"], 2, "say first whom"),
        (["set", "default"], 2, "Usage: gpuquota set WHO"),
        (["set", "global", "contact=a\n[user root]\nmode=off"], 1, "has a line break"),
        (["set", "global", "contact=" + "x" * 9000], 1, "longer than 8 KiB"),
        (["set", "root]\n[user 1", "mode=off"], 1, "cannot be the name"),
        (["set", "no-one", "mode=off"], 1, "unknown user 'no-one'"),
        (["set", "@no-one", "mode=off"], 1, "unknown group 'no-one'"),
        (["set", "root", "aliases=no-one"], 1, "unknown user 'no-one'"),
        (["set", "root", "group_mem=1G"], 1, "only in [group]"),
        (["unset", "no-one"], 1, "unknown user 'no-one'"),
        (["unset", "default", "user_mem=1G"], 1, "unknown key"),
        (["pin", "root", "1-3"], 1, "unknown GPU 3 (the last one is 2)"),
        (["pin", "global", "1"], 1, "cannot stand in [global]"),
        (["grant", "root", "user_mem=2G"], 2, "either --for TIME or --until DATE"),
        (["grant", "root", "user_mem=2G", "--for", "2"], 2, "'2' is not a time"),
        (["grant", "root", "user_mem=2G", "--until", "2020-01-01"], 1, "has passed"),
        (["grant", "default", "user_mem=2G", "--for", "1h"], 2, "for a user or a @group"),
        (["show", "no-one"], 1, "unknown user 'no-one'"),
    ],
    ids=lambda value: " ".join(value)[:30] if isinstance(value, list) else "",
)
def test_bad_input_names_its_cause_and_changes_nothing(lab, words, status, message):
    result = lab.tool(*words, expect=status)
    assert message in result.stderr
    assert (result.stdout, lab.policy.read_text()) == ("", ONE_GIB)


def test_a_broken_file_can_be_mended_and_a_departed_user_is_in_nobodys_way(lab):
    lab.write_policy("[default]\nuser_mem = 12\n[user no-one]\nmode = off\n")
    assert "policy.ini:2: user_mem: '12'" in lab.tool("set", "0", "mode=off", expect=1).stderr
    lab.tool("set", "default", "user_mem=1G")
    lab.tool("unset", "no-one")
    assert lab.policy.read_text() == ONE_GIB


def test_a_name_and_its_id_are_one_section(lab):
    lab.write_policy("[user 0]\nuser_mem = 1G\n")
    lab.tool("set", "root", "user_mem=2G")
    assert lab.policy.read_text() == "[user 0]\nuser_mem = 2G\n"


def test_a_removal_covers_both_the_name_and_the_id(lab):
    lab.write_policy("[grant root]\nuntil = 2020-01-01\n[grant 0]\nuntil = 2099-01-01\n")
    lab.tool("revoke", "root")
    assert lab.policy.read_text() == ""


def test_an_edit_waits_for_a_save_that_is_under_way(lab):
    actor = lab.actor()
    with lab.policy.open("w") as writer:
        writer.write("[global]\n")
        writer.flush()
        editor = lab.spawn(lab.gpuquota, "set", "61999", "mode=off")
        time.sleep(0.5)
        assert actor.has_room(G)
        writer.write(ONE_GIB)
    assert editor.wait() == 0
    assert lab.policy.read_text() == f"[global]\n{ONE_GIB}\n[user 61999]\nmode = off\n"


def test_a_first_set_makes_the_file_but_does_not_replace_a_lost_one(lab):
    lab.policy.unlink()
    lab.tool("set", "default", "user_mem=12", expect=1)
    assert not lab.policy.exists()
    lab.tool("set", "default", "user_mem=1G", preexec_fn=lambda: os.umask(0o077))
    assert (lab.policy.read_text(), stat.S_IMODE(lab.policy.stat().st_mode)) == (ONE_GIB, 0o644)
    lab.policy.unlink()
    assert "put back its last good text" in lab.tool("set", "0", "mode=off", expect=1).stderr
    nowhere = {"GPUQUOTA_POLICY": None, "GPUQUOTA_SOCKET": None}
    assert "there is no policy" in lab.tool("set", "0", "mode=off", env=nowhere, expect=1).stderr


def test_concurrent_edits_lose_nothing(lab):
    editors = [lab.spawn(lab.gpuquota, "set", 62000 + i, f"user_mem={i + 1}M") for i in range(30)]
    assert [editor.wait() for editor in editors] == [0] * 30
    users = json.loads(lab.tool("show", "--all", "--json").stdout)["users"]
    assert [user["limits"][0]["max"] for user in users] == [G, *range(M, 31 * M, M)]


def test_a_full_disk_or_a_kill_leaves_a_whole_file(lab):
    padding = "; a long file\n" * 100000
    lab.write_policy(padding + ONE_GIB)
    lab.start_daemon()
    before = set(lab.dir.iterdir())

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = lab.tool("set", "default", "user_mem=2G", preexec_fn=limit, expect=1)
    assert "which is unchanged: File too large" in result.stderr
    assert lab.policy.read_text() == padding + ONE_GIB
    assert set(lab.dir.iterdir()) - {lab.dir / "state"} <= before

    chance = random.Random(1)
    for size in range(2, 40):
        editor = lab.spawn(lab.gpuquota, "set", "default", f"user_mem={size}G")
        time.sleep(chance.uniform(0, 0.08))
        editor.kill()
        editor.wait()
        assert lab.policy.read_text().removeprefix(padding).rstrip("0123456789G\n") == ONE_GIB[:-3]
    lab.tool("set", "default", "user_mem=1G")


def test_the_file_keeps_its_owner_mode_and_link(server):
    real = server.logs / "real.ini"
    server.policy.rename(real)
    server.policy.symlink_to(real)
    os.chown(real, ALICE, 61100)
    real.chmod(0o664)
    server.start_daemon()
    inode = real.stat().st_ino
    server.tool("set", "bob", "user_mem=2G")
    assert real.stat().st_ino != inode

    # Bob may write by his group, and cannot make a file of Alice's.
    actor = server.actor(uid=BOB)
    as_bob = ("setpriv", f"--reuid={BOB}", "--regid=61100", "--clear-groups", server.gpuquota)
    server.run(*as_bob, "set", "bob", "user_mem=3072M", "process_mem=max")
    assert actor.has_room(3 * G)
    server.run(*as_bob, "unset", "bob")
    assert "denied; use sudo" in server.tool("set", "carol", "mode=off", uid=CAROL, expect=1).stderr
    server.tool("set", "carol", "mode=off", "--dry-run", uid=CAROL)

    after = real.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (ALICE, 61100, 0o664)
    assert server.policy.is_symlink() and real.read_text() == ONE_GIB
    assert f"bob (uid {BOB}) changed the policy: unset bob\n" in server.daemon_log()


def test_with_the_system_daemon_down_it_saves_and_says_so(system):
    result = system.tool("pin", "alice", "1")
    assert "saved, but not in force for running jobs" in result.stderr
    assert "the list is unchecked" in result.stderr
    assert "allowed_gpus         1 " in system.tool("show", uid=ALICE).stdout
    system.start_daemon()
    system.tool("unpin", "alice", env={"SUDO_USER": "bob"})
    assert "root (uid 0, by sudo from bob) changed the policy: unpin alice" in system.daemon_log()


@pytest.mark.sanitized
def test_a_dry_run_lists_who_would_be_over(server):
    server.write_policy("")
    server.start_daemon()
    alice, bob = server.actor(uid=ALICE), server.actor(1, uid=BOB)
    alice.alloc(2 * G)
    alice.ok("use", 1)
    alice.alloc(G)
    bob.alloc(G)

    def over(*words):
        return server.tool(*words, "--dry-run").stdout.splitlines()

    assert over("set", "default", "user_mem=3G") == ["nobody would be over a limit"]
    assert over("set", "default", "user_mem=2G", "user_gpu_count=1", "mode=watch") == [
        "user alice would be over user_mem: 3.0 GiB of 2.0 GiB (only watched)",
        "user alice would be over user_gpu_count: 2 GPUs of 1 (only watched)",
    ]
    assert over("set", "@phd", "group_mem_per_gpu=20%", "process_mem=2G") == [
        f"pid {alice.pid} of user alice would be over process_mem: 3.0 GiB of 2.0 GiB",
        "group phd would be over group_mem_per_gpu on GPU 1: 2.0 GiB of 1.6 GiB",
    ]
    assert over("pin", "bob", "0") == [
        "user bob would be over allowed_gpus on GPU 1: 1.0 GiB there"
    ]
    listing = json.loads("".join(over("set", "alice", "aliases=bob", "user_mem=3G", "--json")))
    assert listing["over"] == [{
        "user": "alice", "group": None, "pid": None, "gpu": None, "key": "user_mem",
        "current": 4 * G, "max": 3 * G, "booked": 0, "mode": "enforce",
    }]  # fmt: skip
    assert server.policy.read_text() == ""


@pytest.mark.sanitized
def test_show_names_the_line_behind_each_limit(server):
    server.write_policy(
        ONE_GIB + "process_mem_per_gpu = 50%\n"
        "[group phd]\nallowed_gpus = 0\ngroup_mem = 9G\n"
        "[group vision]\nallowed_gpus = 2\n"
        "[grant alice]\nuser_mem = 4G\nuntil = 2099-01-15 18:00\nreason = paper; urgent\n"
    )
    assert server.tool("show", uid=ALICE).stdout.splitlines() == [
        "alice: enforced",
        "  process_mem_per_gpu  50%      policy.ini:3 [default]",
        "  user_mem             4G       policy.ini:10 [grant alice]",
        "                                until 2099-01-15 18:00 (paper; urgent)",
        "  allowed_gpus         0        policy.ini:5 [group phd]",
        "  allowed_gpus         2        policy.ini:8 [group vision]",
        "  group_mem            9G       policy.ini:6 [group phd]",
    ]
    users = json.loads(server.tool("show", "--all", "--json").stdout)["users"]
    assert [user["name"] for user in users] == ["default", "alice", "bob", "carol"]
    assert users[2]["limits"][1] == {
        "key": "user_mem", "value": "1G", "max": G, "line": 2, "section": "[default]",
        "until": None, "reason": None, "file": str(server.policy),
    }  # fmt: skip

    server.tool("status")
    server.write_policy("[default]\nuser_mem = 12\n")
    result = server.tool("show", "@phd")
    assert "group_mem " in result.stdout and "last good policy" in result.stderr


@pytest.mark.parametrize(
    "editor", ["sed -i s/1G/2G/ policy.ini", "mv policy.ini p~; sed s/1G/2G/ p~ >policy.ini"]
)
def test_saving_by_hand_applies(lab, editor):
    actor = lab.actor()
    subprocess.run(editor, shell=True, cwd=lab.dir, check=True)
    eventually(lambda: actor.info()[1] == 2 * G and not lab.warnings())


@pytest.mark.sanitized
def test_a_grant_ends_on_time_and_signals_nobody(lab):
    actor = lab.actor()
    began = time.time()
    shown = lab.tool("grant", USER, "user_mem=4G", "--for", "3s", "--reason", '"x" #1').stdout
    assert f"[grant {USER}]" in shown and '("x" #1)' in shown
    pointer = actor.alloc(2 * G) if time.time() < began + 2 else actor.alloc(M)
    lab.kill_daemon()
    lab.start_daemon()
    eventually(lambda: lab.status()["users"][0]["max"] == G)
    assert time.time() >= began + 3
    actor.free(pointer)
    actor = lab.actor()
    assert actor.has_room(G)

    # What has run out does not come back with the next grant; what is running stays.
    lab.tool("grant", USER, "process_mem=3G", "--for", "90min")
    assert actor.has_room(G)
    lab.tool("grant", USER, "user_mem=4G", "--until", "2099-01-01")
    assert actor.has_room(3 * G)
    assert "cuts short" in lab.tool("grant", USER, "user_mem=4G", "--for", "1h").stderr
    assert "comes from [grant " in lab.tool("set", USER, "user_mem=2G").stderr
    lab.tool("revoke", USER)
    assert actor.has_room(2 * G)
    assert "nothing to remove" in lab.tool("revoke", USER).stderr


def test_a_grant_to_a_group_raises_its_limit_whatever_the_admins_time_zone(system):
    system.write_policy("[group phd]\ngroup_mem = 1G\n")
    system.start_daemon()
    system.tool("grant", "@phd", "group_mem=2G", "--for", "1h", env={"TZ": "AAA+11"})
    assert system.actor(uid=BOB).has_room(2 * G)
