# SPDX-License-Identifier: MIT
"""With the preload on: every way to start a program is governed, and nothing else changes."""

import json
import shlex

import pytest
from lab import ALICE, ONE_GIB, OUT_OF_MEMORY, G, M, eventually
from machine import ACTOR, over_ssh, telling_pid

PINS = ONE_GIB + "[user alice]\nallowed_gpus = 1\n[user bob]\nallowed_gpus = 2\nuser_mem = 2G\n"
SETUID_ACTOR = "/usr/local/bin/setuid-actor"


def from_ssh(machine, user):
    if not machine.exists("/root/.ssh/id_ed25519"):
        machine.start_sshd()
    return machine.drive(*over_ssh(user, *telling_pid(ACTOR)))


def from_su(machine, user):
    return machine.drive("su", user, "-c", shlex.join(telling_pid(ACTOR)))


def from_su_login(machine, user):
    return machine.drive("su", "-", user, "-c", shlex.join(telling_pid(ACTOR)))


def from_sudo(machine, user):
    return machine.drive("sudo", "-u", user, *telling_pid(ACTOR))


def from_env_i(machine, user):
    return machine.drive(*telling_pid("env", "-i", ACTOR), user=user)


def from_cron(machine, user):
    """@reboot spares the wait for a full minute. cron knows a boot by a missing file."""
    machine.shell("cd; mkfifo in out", user=user)
    line = f"@reboot {shlex.join(telling_pid(ACTOR))} <in >out 2>err\n"
    machine.run("crontab", "-", stdin=line, user=user)
    machine.shell("rm -f /run/crond.reboot; systemctl restart cron")
    actor = machine.drive("sh", "-c", "cd; cat out & cat >in", user=user)
    machine.run("crontab", "-r", user=user)
    return actor


def from_system_unit(machine, user):
    return machine.drive("systemd-run", "--quiet", "--pipe", f"--uid={user}", *telling_pid(ACTOR))


@pytest.mark.parametrize(
    "start", [from_ssh, from_su, from_su_login, from_sudo, from_env_i, from_cron, from_system_unit]
)
def test_two_users_are_limited_and_pinned(machine, start):
    machine.set_policy(PINS)
    for user, gpu, limit in (("alice", 1, G), ("bob", 2, 2 * G)):
        actor = start(machine, user)
        actor.ok("use", 0)
        assert actor.ok("cuDeviceGetCount", "&") == 1
        actor.alloc(600 * M)
        assert machine.sim.held(gpu, actor.pid) == 600 * M
        assert machine.row(actor.pid)["user"] == user

        # The limit is the user's, and the pin holds against a variable of their own.
        other = machine.actor(user, "env", "CUDA_VISIBLE_DEVICES=0,1,2", device=gpu)
        assert other("use", 0) == [OUT_OF_MEMORY]
        other.alloc(100 * M)
        assert actor.has_room(limit - 700 * M)
    assert [machine.sim.peak(gpu) for gpu in range(3)] == [0, G, 2 * G]


def test_sshd_sudo_and_setuid_programs_work_as_before(bare, package):
    bare.put("/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n", mode="440")
    bare.start_sshd()
    commands = [
        ["id"],
        ["sh", "-c", "umask; ls /proc/self/fd; grep -E '^(Thr|Sig[BI])' /proc/self/status; exit 3"],
        ["sudo", "id"],
        ["sudo", "-u", "bob", "id"],
        ["passwd", "--status"],
        ["chage", "--list", "alice"],
    ]

    def outcomes():
        runs = [bare.run(*over_ssh("alice", *command), expect=None) for command in commands]
        return [(run.returncode, run.stdout, run.stderr) for run in runs]

    before = outcomes()
    assert [(code, stderr) for code, _, stderr in before] == [(n, "") for n in (0, 3, 0, 0, 0, 0)]
    bare.install(package)
    bare.tool("preload", "on")
    bare.set_policy(PINS)
    # As after a boot, the shim is in all that a login passes through.
    bare.shell("systemctl daemon-reexec; systemctl restart systemd-journald systemd-logind ssh")
    for pid in (1, bare.unit("MainPID", "ssh")):
        assert "libgpuquota" in bare.read(f"/proc/{pid}/maps")
    assert outcomes() == before


def test_a_setuid_program_is_held_to_its_callers_rules(machine):
    machine.set_policy(PINS + "[user root]\nmode = off\n")
    machine.run("install", "--mode=4755", ACTOR, SETUID_ACTOR)
    command = telling_pid("env", "-i", "CUDA_VISIBLE_DEVICES=0", SETUID_ACTOR)
    assert machine.drive(*command, user="alice")("use", 0) == [OUT_OF_MEMORY]
    actor = machine.drive(*telling_pid("env", "-i", SETUID_ACTOR), user="alice")
    actor.ok("use", 0)
    assert f"Uid:\t{ALICE}\t0\t" in machine.read(f"/proc/{actor.pid}/status")
    assert machine.row(actor.pid)["gpu"] == 1 and actor.has_room(G)


def test_a_user_asks_why_and_reads_the_report(machine):
    actor = machine.actor("alice")
    actor.alloc(600 * M)
    assert actor.is_refused(600 * M)
    actor.finish()

    def ask(verb):
        return json.loads(machine.output("gpuquota", verb, "--json", user="alice"))

    why = eventually(lambda: ask("why")["pid"] and ask("why"))
    assert (why["pid"], why["cause"], why["requested"]) == (actor.pid, "user_mem", 600 * M)
    # That writes the history out.
    machine.run("systemctl", "stop", "gpuquotad.socket", "gpuquotad.service")
    (row,) = (row for row in ask("report")["users"] if row["name"] == "alice")
    assert (row["peak"], row["refusals"]) == (600 * M, 1)
    machine.run("systemctl", "start", "gpuquotad.service")
    assert ask("why")["pid"] == actor.pid
    assert row in ask("report")["users"]


def test_a_user_cannot_change_the_policy_or_the_preload(machine):
    for verb in (["set", "alice", "user_mem=9G"], ["preload", "off"]):
        assert machine.tool(*verb, user="alice", expect=1).stderr
    assert machine.actor("alice").has_room(G)
