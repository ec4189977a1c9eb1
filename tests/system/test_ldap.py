# SPDX-License-Identifier: MIT
"""Users from a real directory: SSSD and OpenLDAP, with 10,000 users."""

import json

import ldap
import pytest
from lab import G, M, eventually
from ldap import Directory, session

pytestmark = [pytest.mark.debian(13), pytest.mark.packages(*ldap.PACKAGES)]

POLICY = """
[default]
allowed_gpus = 0,1
aliases = jupyter-*
[group GPU-Students]
user_mem = 1G
allowed_gpus = 2
[group visitors@corp.example]
user_mem = 1G
allowed_gpus = 2
"""
HIDDEN = "ignore_group_members = true"
OUTAGES = {
    "ldap-down": "systemctl stop ldap",
    "ldap-hanging": "systemctl kill --signal=STOP ldap",
    "sssd-stopped": "systemctl stop sssd",
}


def apply(machine, policy):
    """Returns once the daemon knows what the policy's names stand for."""
    machine.set_policy(policy)
    names = "cat /var/lib/gpuquota/*.names 2>/dev/null || true"
    wanted = policy.count("[group ") + policy.count("[user ")
    eventually(lambda: machine.shell(names).count(":found:") >= wanted)


def check_first_programs(machine, *login):
    """The first plain program has the pin, and the first CUDA program the pin and the limit."""
    assert machine.output(*login, "printenv", "CUDA_VISIBLE_DEVICES") == "2"
    first = machine.actor(None, *login)
    assert first.ok("cuDeviceGetCount", "&") == 1 and first.info()[1] == G
    before = machine.sim.held(2)
    first.alloc(600 * M)
    assert machine.sim.held(2) == before + 600 * M and first.has_room(424 * M)
    return first


def add_hub_account(machine, name):
    machine.run("useradd", "--badname", name)
    pin = ("runuser", "-u", name, "--", "printenv", "CUDA_VISIBLE_DEVICES")
    eventually(lambda: machine.output(*pin) == "2")


def test_members_whom_the_directory_does_not_list(machine):
    directory = Directory(machine, HIDDEN)
    apply(machine, POLICY)
    assert machine.output("getent", "group", "gpu-students").endswith(":")
    check_first_programs(machine, "runuser", "-u", "S05000@corp.example", "--")
    check_first_programs(machine, *session("v2"))
    assert machine.output(*session("erin"), "printenv", "CUDA_VISIBLE_DEVICES") == "0,1"

    add_hub_account(machine, "jupyter-s05000")
    notebook = machine.actor("jupyter-s05000")
    assert notebook.has_room(424 * M)

    machine.shell(f"{OUTAGES['sssd-stopped']}; systemctl restart gpuquotad")
    assert "waiting" not in check_first_programs(machine, *session(next(directory.unseen))).stderr
    assert notebook.has_room(424 * M)


@pytest.mark.hosts
def test_any_spelling_that_sssd_accepts(machine):
    Directory(machine)
    apply(machine, "[user JSmith]\nuser_mem = 2G\n[group Domain Users]\nuser_mem = 3G\n")
    assert machine.tool("set", "ERIN@corp.example", "user_mem=4G").stderr == ""
    machine.tool("set", "gpu:1", "owner=@ADMINS@CORP.EXAMPLE")
    assert "[user erin]" in machine.tool("check").stdout
    for name, gib in ("JSmith", 2), ("frank", 3), ("erin", 4):
        assert machine.actor(None, *session(name), device=1).info()[1] == gib * G
    assert machine.output(*session("s09000"), "printenv", "CUDA_VISIBLE_DEVICES") == "0,2"
    assert machine.status()["warnings"] == []


@pytest.mark.hosts
def test_logins_of_digits(machine):
    Directory(machine, HIDDEN)
    apply(machine, f"{POLICY}[gpu 2]\nowner = {','.join(ldap.NUMBERED)}\n")
    for login in ldap.NUMBERED:
        first = check_first_programs(machine, *session(login))
        assert machine.tool("set", login, "user_mem=2G").stderr == ""
        assert first.has_room(1448 * M)
        shown = json.loads(machine.tool("status", "--json", "--user", login).stdout)
        assert [row["pid"] for row in shown["processes"]] == [first.pid]


@pytest.mark.hosts
@pytest.mark.parametrize("settings", [(), (HIDDEN,)], ids=["listed", "hidden"])
def test_a_cold_cache(machine, settings):
    directory = Directory(machine, *settings)
    apply(machine, POLICY + "".join(f"[group Course-{n}]\nweight = 5\n" for n in range(3)))
    directory.forget()
    check_first_programs(machine, *session("s03500"))

    # This daemon has no saved answers, and has yet to hear of the groups when the program starts.
    machine.shell("systemctl stop gpuquotad.socket gpuquotad; rm -r /var/lib/gpuquota/*.names")
    directory.forget()
    machine.shell("systemctl start gpuquotad")
    first = machine.actor(None, *session("s06500"))
    first.alloc(600 * M)
    assert first.has_room(424 * M) and machine.sim.held(2) == 1200 * M


@pytest.mark.hosts
@pytest.mark.parametrize("settings", [(), (HIDDEN,)], ids=["listed", "hidden"])
@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage(machine, settings, outage):
    directory = Directory(machine, *settings)
    apply(machine, POLICY)
    running = check_first_programs(machine, *session("s05000"))
    add_hub_account(machine, "jupyter-s05000")
    directory.forget()
    machine.shell(OUTAGES[outage])

    during = check_first_programs(machine, *session(next(directory.unseen)))
    machine.shell("systemctl restart gpuquotad")
    check_first_programs(machine, *session(next(directory.unseen)))
    check_first_programs(machine, *session("v2"))
    machine.tool("reload")
    assert running.has_room(424 * M) and during.has_room(424 * M)
    uid = machine.shell("grep ^jupyter- /etc/passwd | cut -d: -f3")
    assert machine.actor(None, "setpriv", f"--reuid={uid}").has_room(424 * M)

    machine.shell("systemctl kill --signal=KILL ldap 2>/dev/null || true")
    eventually(lambda: machine.unit("ActiveState", "ldap") != "active")
    machine.shell("systemctl reset-failed")
    directory.start_server()
    directory.forget()
    eventually(lambda: machine.row(during.pid)["user"] == "s01010", 120)
    assert during.has_room(424 * M)
