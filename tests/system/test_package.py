# SPDX-License-Identifier: MIT
"""Installing, checking and removing the Debian package."""

import json

import pytest
from lab import G, M, eventually
from machine import DAEMON, POLICY, PRELOAD, over_ssh

OTHER_PRELOAD = "libm.so.6"
APT = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "--quiet")
# The packages that own the libraries which ours name.
OWNERS = r"""
for file in $(dpkg --listfiles gpuquota); do
    LD_DEBUG=files ldd "$file" 2>&1 | sed -n "s|.*file=\([^ /]*\) .*needed by $file .*|*/\1|p"
done | sort -u | xargs dpkg --search | cut -d: -f1 | sort -u
"""


def test_installing_starts_the_daemon_and_limits_nobody(bare, package):
    bare.put("/tmp/gpuquota.deb", package.read_bytes())
    bare.run(*APT, "install", "/tmp/gpuquota.deb")
    assert bare.daemon_pid()
    units = (DAEMON, "gpuquotad.socket")
    assert bare.output("systemctl", "is-enabled", *units).split() == ["enabled"] * 2
    assert bare.status(user="alice")["warnings"] == []

    assert not bare.exists(PRELOAD)
    bare.tool("set", "default", "user_mem=1G")
    assert not bare.actor("alice").is_refused(2 * G)
    assert bare.actor("bob", "gpuquota", "run", "--quiet").has_room(G)


def test_the_package_declares_its_libraries_and_has_nothing_setuid(machine):
    depends = machine.output("dpkg-query", "-Wf", "${Depends}", "gpuquota")
    owners = set(machine.shell(OWNERS).split())
    assert "libsqlite3-0" in owners
    assert owners <= set(depends.replace(",", " ").split())
    files = machine.output("dpkg", "--listfiles", "gpuquota").splitlines()
    assert machine.run("find", *files, "-prune", "-perm", "/6000", expect=None).stdout == ""


@pytest.mark.parametrize("user", [None, "alice"])
def test_doctor_leads_from_a_new_install_to_a_working_one(bare, package, user):
    def doctor(expect):
        report = json.loads(bare.output("gpuquota", "doctor", "--json", user=user, expect=expect))
        results = {check["name"]: check["result"] for check in report["checks"]}
        assert {"driver", "nvml", "policy", "daemon", "preload", "limit"} <= set(results)
        return report, {name: result for name, result in results.items() if result != "ok"}

    bare.install(package)
    bare.tool("set", "default", "user_mem=4G")
    early = bare.actor("bob")
    early.alloc(G)
    report, faults = doctor(expect=1)
    assert faults == {"preload": "failed", "processes": "warning"}
    assert any("gpuquota preload on" in (check["fix"] or "") for check in report["checks"])
    assert [(row["pid"], row["user"]) for row in report["untracked"]] == [(early.pid, "bob")]

    bare.tool("preload", "on")
    early.finish()
    eventually(lambda: bare.row(early.pid) is None)
    assert doctor(expect=0)[1] == {}


@pytest.mark.parametrize("verb", ["remove", "purge"])
@pytest.mark.parametrize("others", [[], [OTHER_PRELOAD]], ids=["alone", "shared"])
def test_removal_leaves_a_clean_machine(machine, verb, others):
    machine.put(PRELOAD, "\n".join([*others, machine.read(PRELOAD), ""]))
    machine.tool("pin", "alice", "1")
    assert machine.exists("/etc/gpuquota/policy.d")
    machine.tool("grant", "bob", "user_mem=2G", "--for=1d")
    machine.start_sshd()
    job = machine.actor("alice", "gpuquota", "run", "--quiet")
    pointer = job.alloc(600 * M)

    with machine.starting_programs():
        removal = machine.run(*APT, verb, "gpuquota")
    assert "ld.so" not in removal.stdout + removal.stderr
    assert machine.run("cat", PRELOAD, expect=None).stdout.split() == others
    assert machine.output(*over_ssh("alice", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES")) == ""
    machine.run("pgrep", "gpuquotad", expect=1)
    assert machine.output("systemctl", "is-system-running") == "running"
    assert not machine.actor("bob").is_refused(2 * G)

    job.free(pointer)
    job.alloc(800 * M)
    assert job.finish() == 0
    assert machine.exists(POLICY) == (verb == "remove")
    assert machine.exists("/etc/gpuquota/policy.d/grants.ini") == (verb == "remove")
    if verb == "purge":
        assert machine.shell("find /etc /run /usr /var/lib -name '*gpuquota*'") == ""
