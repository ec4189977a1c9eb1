# SPDX-License-Identifier: MIT
"""aliases = jupyter-* in [default], which joins a hub's accounts to their people."""

import pytest
from lab import ALICE, BOB, ONE_GIB, G, M, eventually

PATTERN = ONE_GIB + "aliases = jupyter-*\n"
PERSON, HUB = 61600, 61700


def add_account(server, name, uid):
    with (server.etc / "passwd").open("a") as passwd:
        passwd.write(f"{name}:x:{uid}:{uid}::/:/bin/sh\n")


def person_of(server, uid):
    return server.tool("show", uid=uid).stdout.split(": ")[0]


@pytest.mark.sanitized
def test_a_new_account_shares_its_persons_quota_and_pin(system):
    system.write_policy(ONE_GIB + "[group vision]\nallowed_gpus = 2\n")
    system.start_daemon()
    assert system.tool("set", "default", "aliases=jupyter-*").stderr == ""
    add_account(system, "jupyter-alice", HUB)
    pin = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
    eventually(lambda: system.run(*pin, uid=HUB).stdout == "2\n")

    system.holder(600 * M, uid=ALICE)
    notebook = system.holder(100 * M, uid=HUB)
    assert notebook.has_room(324 * M) and system.sim.held(2) == 700 * M
    row = system.row(notebook.pid, gpu=2)
    assert (row["user"], row["login"]) == ("alice", "jupyter-alice")
    assert system.warnings() == "" and system.tool("check").stderr == ""

    system.tool("unset", "default", "aliases")
    assert notebook.has_room(924 * M)
    assert system.run(*pin, uid=HUB).stdout == "\n"


def test_a_name_that_the_hub_has_cut_is_nobodys_by_a_guess_and_the_admin_is_told(server):
    cut = ["jupyter-maximilian.musterm-0a1b2", "jupyter-zoë.østergård-jørg-34cde"]
    whole = ["maximilian.mustermann", "jupyter-maximilian.mustermann", "jupyter-x-0a1b2"]
    for number, name in enumerate(cut + whole):
        add_account(server, name, HUB + number)
    server.write_policy(PATTERN)
    server.start_daemon()
    server.tool("reload")
    assert person_of(server, HUB) == cut[0] and person_of(server, HUB + 3) == whole[0]
    assert f"'gpuquota set NAME aliases={cut[0]}'" in server.warnings()
    assert "1 more" in server.warnings()

    server.tool("set", whole[0], f"aliases={cut[0]}")
    assert person_of(server, HUB) == whole[0]
    assert cut[1] in server.warnings() and "more" not in server.warnings()
    server.tool("set", cut[1], "user_mem=1G")
    assert server.warnings() == ""


def test_of_two_logins_that_differ_in_case_the_one_that_is_spelt_out_is_meant(server):
    for number, name in enumerate(["jupyter-bob", "jupyter-jsmith", "Bob", "JSmith"]):
        add_account(server, name, HUB + number)
    server.write_policy(PATTERN + "[user Bob]\nmode = off\n[user JSmith]\nuser_mem = 2G\n")
    assert [person_of(server, HUB), person_of(server, HUB + 1)] == ["bob", "JSmith"]


@pytest.mark.parametrize("name", ["root", "ollama", "nobody-here", str(BOB), "jupyter-alice", ""])
def test_an_account_without_a_person_is_a_user_of_its_own(server, name):
    add_account(server, "ollama", 999)
    add_account(server, "jupyter-alice", PERSON)
    add_account(server, f"jupyter-{name}", HUB)
    server.write_policy(PATTERN + "[user root]\nmode = off\n[user ollama]\nmode = off\n")
    server.start_daemon()
    notebook = server.actor(uid=HUB)
    assert notebook.has_room(G)
    assert server.row(notebook.pid)["user"] == f"jupyter-{name}"


def test_what_the_policy_says_of_an_account_wins_and_the_tool_parts_none_by_accident(server):
    for number, name in enumerate(["jupyter-alice", "jupyter-bob", "jupyter-carol", "alice-adm"]):
        add_account(server, name, HUB + number)
    server.write_policy(
        "[default]\naliases = jupyter-*, *-adm\n[user jupyter-bob]\nuser_mem = 2G\n"
        "[user alice]\naliases = jupyter-carol\n"
    )
    server.start_daemon()
    people = ["alice", "jupyter-bob", "alice", "alice"]
    assert [person_of(server, HUB + number) for number in range(4)] == people
    assert "jupyter-alice is an alias of alice" in server.tool("show", "jupyter-alice").stderr
    server.tool("set", "jupyter-bob", "user_mem=3G")
    for edit in (
        "pin jupyter-alice 1",
        "grant jupyter-alice user_mem=2G --for 1h",
        "set gpu:0 owner=jupyter-alice",
    ):
        assert "name alice in its place" in server.tool(*edit.split(), expect=1).stderr


@pytest.mark.parametrize("value", ["jupyter-", "*", "a*b*", "jupyter-*, bob"])
def test_a_bad_pattern_is_refused_with_the_right_form(lab, value):
    assert "such as jupyter-*" in lab.tool("set", "default", f"aliases={value}", expect=1).stderr


def test_a_pattern_in_a_users_section_is_sent_to_default(server):
    said = server.tool("set", "alice", "aliases=jupyter-*", expect=1).stderr
    assert "only in the aliases of [default]" in said
    said = server.tool("set", "jupyter-*", "user_mem=1G", expect=1).stderr
    assert "only in the aliases of [default]" in said
