# SPDX-License-Identifier: MIT
"""The files in policy.d are part of the policy, and have all the guarantees of policy.ini."""

import json
import mmap
import os
import shutil
import signal
import struct
import time

import pytest
from lab import ALICE, BOB, CAROL, ONE_GIB, G, eventually
from wire import OK, ask, hello, join

pytestmark = pytest.mark.sanitized
HELD = "no limit is left in "


def limit(size):
    return f"[default]\nuser_mem = {size}G\n"


def put(lab, name, text):
    path = lab.policy.with_suffix(".d") / name
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(0o755)
    path.write_text(text)
    path.chmod(0o644)
    return path


def total(actor):
    return actor.info()[1] / G


def test_later_files_win_and_messages_name_them(lab):
    put(lab, "10-a.ini", limit(5) + "process_mem = 4G\n")
    winner = put(lab, "9-b.ini", "; later, by its bytes\n" + limit(2))
    for ignored in (".hidden.ini", "z.ini~", "z.ini.dpkg-old", "README"):
        put(lab, ignored, "nonsense")
    (winner.parent / "folder.ini").mkdir()
    os.mkfifo(winner.parent / "pipe.ini")

    actor = lab.holder()
    assert actor.is_refused(2 * G)
    assert "(user_mem, policy.d/9-b.ini:3)" in actor.stderr
    assert "policy.d/9-b.ini:3" in lab.tool("run", "--mem", "3G", "true", expect=125).stderr
    assert lab.tool("show", "default").stdout.splitlines()[1:] == [
        "  process_mem          4G       policy.d/10-a.ini:3 [default]",
        "  user_mem             2G       policy.d/9-b.ini:3 [default]",
    ]
    for answer in lab.status(), json.loads(lab.tool("show", "--json").stdout):
        found = [row for row in answer["users"][0]["limits"] if row["key"] == "user_mem"]
        assert [(row["file"], row["line"]) for row in found] == [(str(winner), 3)]
        assert answer["warnings"] == []
    assert lab.tool("check").stdout == "[default]\nprocess_mem = 4G\nuser_mem = 2G\n"


def test_a_refusal_names_the_file_while_the_daemon_is_down(server):
    put(server, "a.ini", "[user bob]\nuser_mem_per_gpu = 512M\n")
    put(server, "pins.ini", "[global]\non_daemon_down = local\n[user alice]\nuser_mem = 2G\n")
    server.start_daemon()
    actor, other, pinned = (server.holder(G // 4, uid=uid) for uid in (ALICE, BOB, CAROL))
    put(server, "z.ini", "[user carol]\nallowed_gpus = 1\n")
    server.tool("reload")
    server.kill_daemon()
    assert actor.is_refused(2 * G)
    assert "(user_mem, policy.d/pins.ini:4)" in actor.stderr
    assert other.is_refused(G // 2) and "(user_mem_per_gpu, policy.d/a.ini:2)" in other.stderr
    assert pinned.is_refused(G // 2) and "(allowed_gpus, policy.d/z.ini:2)" in pinned.stderr


def test_the_folder_may_appear_be_swapped_and_vanish(lab):
    actor, folder = lab.actor(), lab.dir / "policy.d"
    fragment = put(lab, "a.ini", limit(2))
    eventually(lambda: total(actor) == 2)
    fragment.write_text(limit(3))
    eventually(lambda: total(actor) == 3)

    (lab.dir / "next").mkdir()
    (lab.dir / "target").write_text(limit(4))
    (lab.dir / "next/b.ini").symlink_to(lab.dir / "target")
    folder.rename(lab.dir / "old")
    folder.symlink_to("next")
    eventually(lambda: total(actor) == 4)
    (lab.dir / "target").write_text(limit(5))
    eventually(lambda: total(actor) == 5)
    put(lab, "c.ini", limit(6))
    eventually(lambda: total(actor) == 6)

    folder.unlink()
    eventually(lambda: total(actor) == 1)


def test_a_file_that_is_moved_away_and_written_anew_lifts_nothing_meanwhile(lab):
    lab.write_policy(limit(8))
    fragment = put(lab, "a.ini", limit(2))
    actor = lab.actor()
    fragment.rename(fragment.with_suffix(".ini~"))
    moved = time.monotonic()
    seen = total(actor), lab.quick_status()["users"][0]["max"] / G
    assert seen == (2, 2) or time.monotonic() - moved > 0.9
    put(lab, "a.ini", limit(3))
    eventually(lambda: total(actor) == 3)


def test_no_save_applies_while_another_file_is_half_written(lab):
    first = put(lab, "a.ini", limit(2))
    actor = lab.actor()
    with (first.parent / "b.ini").open("w") as second:
        second.write("[default]\nuser_mem = 7G\n")
        second.flush()
        first.write_text(limit(2) + "[global]\ncontact = me\n")
        assert "policy.d/b.ini is being written" in lab.tool("reload", expect=1).stderr
        assert total(actor) == 2
        second.write("process_mem = 3G\n")
    eventually(lambda: total(actor) == 3)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.write_text("[default]\nuser_mm = 1G\n"), "b.ini:2: unknown key"),
        (lambda path: path.symlink_to("nowhere"), "b.ini: the link leads nowhere"),
        (lambda path: path.write_text("\n" * (4 * 2**20 - 9)), "b.ini: with this file, the policy"),
    ],
    ids=["typo", "link", "size"],
)
def test_a_broken_fragment_leaves_the_last_good_policy_over_a_restart(lab, damage, said):
    broken = put(lab, "a.ini", limit(2)).with_name("b.ini")
    lab.tool("reload")
    damage(broken)
    eventually(lambda: f"{broken.parent}/{said}" in lab.warnings())
    assert said in lab.tool("check", expect=1).stderr
    assert said in lab.tool("set", "default", "user_mem=3G", expect=1).stderr
    assert lab.policy.read_text() == ONE_GIB

    lab.kill_daemon()
    actor = lab.actor()
    assert actor.is_refused(3 * G) and "policy.d/a.ini:2" in actor.stderr
    assert "2G       policy.d/a.ini:2" in lab.tool("show").stdout
    broken.unlink()
    eventually(lambda: lab.warnings() == "")


@pytest.mark.parametrize("accident", ["emptied", "removed", "overridden"])
def test_a_folder_that_has_lost_all_limits_is_held_and_the_advice_restores_it(lab, accident):
    lab.write_policy("[global]\ncontact = me\n")
    fragment = put(lab, "a.ini", limit(2))
    actor = lab.actor()
    lab.tool("reload")
    if accident == "emptied":
        fragment.write_text("")
    elif accident == "removed":
        shutil.rmtree(fragment.parent)
    else:
        put(lab, "b.ini", "[default]\nuser_mem = max\n")
    eventually(lambda: f"{HELD}a file of {fragment.parent}," in lab.warnings())
    assert total(actor) == 2
    lab.run("sh", "-c", lab.warnings().split("'")[1])
    eventually(lambda: lab.warnings() == "")
    assert total(actor) == 2


PIN = "[user 61999]\nallowed_gpus = 0\n"
POOL = f"[group {os.getgid()}]\ngroup_mem = 2G\n"


@pytest.mark.parametrize(
    ("main", "other", "accident"),
    [
        (limit(2), "[gpu all]\nfair_share = yes\n", "policy.ini"),
        (POOL, "[default]\nprocess_mem = 8G\n", "policy.ini"),
        (PIN, POOL, "policy.d/a.ini"),
        ("[default]\nuser_gpu_count = 3\n", limit(2), "policy.d"),
    ],
    ids=["main", "main-beside-default", "fragment", "folder"],
)
def test_a_lesser_rule_in_another_file_does_not_hide_the_loss(lab, main, other, accident):
    lab.write_policy(main)
    put(lab, "a.ini", other)
    actor, path = lab.actor(), lab.dir / accident
    lab.tool("reload")
    shutil.rmtree(path) if path.is_dir() else path.write_text("; cut sho")
    eventually(lambda: HELD in lab.warnings())
    assert ("policy.d" in lab.warnings().split(",")[0]) == ("policy.d" in accident)
    assert total(actor) == 2
    assert HELD in lab.tool("check").stderr and " 2G " in lab.tool("show").stdout
    assert "has lost all" in lab.tool("set", "global", "contact=me", expect=1).stderr
    assert "every limit is lifted" not in lab.tool("reload").stderr
    assert total(actor) > 2 and lab.warnings() == ""


@pytest.mark.plain
def test_limits_may_move_to_a_fragment_and_a_lesser_file_may_go(lab):
    actor = lab.actor()
    put(lab, "a.ini", limit(3))
    pool = put(lab, "b.ini", POOL)
    eventually(lambda: total(actor) == 2)
    lab.write_policy("; see policy.d\n")
    pool.unlink()
    eventually(lambda: total(actor) == 3)
    lab.tool("pin", 61999, 0)
    assert lab.tool("unpin", 61999).stderr == "" and lab.warnings() == ""
    lab.tool("set", "default", "process_mem=2G")
    put(lab, "a.ini", limit(4) + "process_mem = max\n")
    eventually(lambda: total(actor) == 4)


@pytest.mark.plain
def test_the_page_keeps_plain_line_numbers_for_an_older_shim(lab):
    put(lab, "a.ini", "[default]\nuser_mem = 2G\nuser_mem_per_gpu = 1G\nallowed_gpus = 0\n")
    lab.start_daemon()
    with lab.connect() as link:
        page = mmap.mmap(hello(link), 8192)
        assert ask(link, join(lab, 0))[0] == OK
        total_line, gpu_line, barred = (
            struct.unpack_from("I", page, at)[0] for at in (24, 1024 + 32, 1024 + 88)
        )
    lab.kill_daemon()  # This process is in its books, and will not die.
    assert (total_line, gpu_line, barred) == (2, 3, 4)


@pytest.mark.plain
def test_lifting_every_limit_keeps_the_earlier_fragments(lab):
    lab.write_policy("")
    fragment = put(lab, "a.ini", limit(2))
    lab.tool("reload")
    fragment.unlink()
    kept = lab.tool("reload").stderr.partition(" is kept in ")[2].split()[0]
    assert lab.tool("check", kept).stdout == limit(2)
    lab.kill_daemon(signal.SIGTERM)
    assert total(lab.actor()) == 16


@pytest.mark.plain
def test_another_users_folder_in_a_sticky_place_is_ignored(server):
    server.dir.chmod(0o1777)
    planted = put(server, "a.ini", limit(9)).parent
    os.chown(planted, BOB, BOB)
    server.start_daemon()
    assert total(server.actor(uid=BOB)) == 1
    assert f"{planted} is ignored, because it belongs to uid {BOB}" in server.warnings()
    assert "is ignored" in server.tool("grant", "alice", "user_mem=2G", "--for=1h").stderr
    assert os.listdir(planted) == ["a.ini"]

    os.chown(planted, 0, 0)
    eventually(lambda: total(server.actor(uid=BOB)) == 9)


@pytest.mark.plain
def test_an_unreadable_fragment_fails_the_doctor(system):
    put(system, "a.ini", limit(2)).chmod(0o600)
    checks = json.loads(system.tool("doctor", "--json", expect=1).stdout)["checks"]
    assert "ordinary users cannot read /etc/gpuquota/policy.d/a.ini" in str(checks)


def test_an_edit_says_when_another_file_overrides_it(server):
    put(server, "a.ini", f"[user {ALICE}]\nuser_mem = 2G\nallowed_gpus = 0\n[gpu 1-2]\nlend = no\n")
    server.start_daemon()
    for words, said in (
        ("set alice user_mem=3G", f"a.ini:2 overrides this, with user_mem = 2G in [user {ALICE}]"),
        ("set alice user_mem=4G --dry-run", "a.ini:2 overrides this"),
        ("pin alice 1", "a.ini:3 overrides this"),
        ("unpin alice", "a.ini:3 overrides this"),
        ("set gpu:1 lend=yes", "a.ini:5 overrides this, with lend = no in [gpu 1,2]"),
        ("unset alice", "a.ini:2 overrides this"),
    ):
        assert f"note: policy.d/{said}" in server.tool(*words.split()).stderr
        assert total(server.actor(uid=ALICE)) == 2
    for words in "set alice process_mem=1G", "set bob user_mem=3G", "set gpu:0 lend=yes":
        assert "overrides" not in server.tool(*words.split()).stderr
    assert server.warnings() == ""


@pytest.mark.plain
def test_check_takes_a_temporary_file_or_a_fragment(lab):
    lab.write_policy(ONE_GIB + "[grant 61999]\nuser_mem = 2G\nuntil = 2199-01-01\n")
    fragment = put(lab, "a.ini", "[default]\nweight = 2\n")
    other = put(lab, "b.ini", "[global]\ncontact = me\n")
    lab.start_daemon()
    lab.tool("reload")
    upload = shutil.copy(other, lab.dir / "source")
    for path in other, upload:
        checked = lab.tool("check", path)
        assert (checked.stdout, checked.stderr) == (other.read_text(), "")
    (lab.dir / "new").mkdir()
    said = lab.tool("check", shutil.copy(other, lab.dir / "new/policy.ini")).stderr
    assert HELD in said and "would end [grant 61999]" in said

    fragment.write_text(limit(2) + "[user no-such-user]\nmode = off\n")
    for arguments in (), (fragment,):
        assert f"{fragment}:3: unknown user" in lab.tool("check", *arguments, expect=1).stderr


@pytest.mark.plain
def test_check_names_a_file_that_was_meant_as_a_fragment(lab):
    for name in "README", "a.ini~", "a.ini.dpkg-old", ".a.conf":
        put(lab, name, "")
    slip = put(lab, "lab.conf", limit(2))
    said = lab.tool("check").stderr
    assert said == f"gpuquota: warning: {slip} is not read, since its name does not end in .ini\n"
