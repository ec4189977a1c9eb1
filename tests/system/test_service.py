# SPDX-License-Identifier: MIT
"""The units: their sandbox, the daemon's privileges, reload and the journal."""

import re
from pathlib import Path

import pytest
from lab import ALICE, BOB, ONE_GIB, TIMEOUT, G, M, eventually
from machine import DAEMON, POLICY
from paths import ROOT

CAP_KILL, CAP_SYS_PTRACE = 1 << 5, 1 << 19
NOTIFY = "/usr/local/bin/notify"
NOTIFY_OUTPUT = "/var/lib/gpuquota/notified"
TERMINATE = ONE_GIB + "[global]\nuntracked = terminate\ngrace = 0s\npoll = 100ms\n"
KERNEL = """import ctypes, os
cuda, out = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
assert not (cuda.cuInit(0) or cuda.cuCtxCreate_v2(out, 0, 0) or cuda.cuMemAlloc_v2(out, 1 << 28))
print(os.getpid(), flush=True)
os.read(0, 1)
"""


def capabilities(status):
    """The sets that a process has or hands on, from the text of /proc/PID/status."""
    assert "NoNewPrivs:\t1" in status
    found = re.findall(r"^Cap(Inh|Prm|Eff|Amb):\t(\w+)", status, re.MULTILINE)
    return {name: int(bits, 16) for name, bits in found}


def in_sandbox(machine, script):
    """What a script prints when the daemon runs it as its notify program."""
    redirected = f"({script}) >{NOTIFY_OUTPUT}.new 2>&1; mv {NOTIFY_OUTPUT}.new {NOTIFY_OUTPUT}"
    machine.put(NOTIFY, f"#!/bin/sh\n{redirected}\n", mode="755")
    machine.set_policy(f"{ONE_GIB}[global]\nnotify = {NOTIFY}\n")
    assert machine.actor("alice").is_refused(2 * G)
    eventually(lambda: machine.exists(NOTIFY_OUTPUT))
    return machine.read(NOTIFY_OUTPUT)


def unshimmed(machine, user):
    machine.tool("preload", "off")
    actor = machine.actor(user)
    machine.tool("preload", "on")
    return actor


def event(machine, name):
    """The gpuquota fields of the first such entry in the daemon's journal."""
    matches = f"_SYSTEMD_UNIT={DAEMON}", f"GPUQUOTA_EVENT={name}"
    entry = eventually(lambda: machine.journal(*matches))[0]
    prefix = "GPUQUOTA_"
    return {key[len(prefix) :]: entry[key] for key in entry if key.startswith(prefix)}


def test_systemd_finds_no_fault_and_little_exposure(machine):
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", "--man=no"]
    assert machine.output(*verify, DAEMON, "gpuquotad.socket") == ""
    verdict = machine.output("systemd-analyze", "security", DAEMON).splitlines()[-1]
    print(verdict)
    assert float(re.search(r": (\d+\.\d)", verdict)[1]) <= 3.0


def test_the_units_have_no_setting_that_came_after_systemd_239():
    later = "Protect(Hostname|KernelLogs|Clock|Proc)|ProcSubset|PrivateIPC|RestartSteps|.*ExecPaths"
    units = "".join(path.read_text() for path in ROOT.glob("systemd/gpuquotad.*"))
    assert "ProtectSystem=" in units and not re.findall(f"^({later})=", units, re.MULTILINE)


def test_each_process_has_only_its_capabilities(machine):
    nothing = {"Inh": 0, "Prm": 0, "Eff": 0, "Amb": 0}
    assert capabilities(in_sandbox(machine, "cat /proc/$$/status")) == nothing

    daemon = machine.daemon_pid()
    assert machine.output("ps", "-o", "user=", daemon) == "gpuquota"
    needed = CAP_KILL | CAP_SYS_PTRACE
    own = capabilities(machine.read(f"/proc/{daemon}/status"))
    assert own == {**nothing, "Prm": needed, "Eff": needed}
    (sampler,) = eventually(machine.sim.nvml_clients)
    assert machine.output("ps", "-o", "ppid=", sampler) == str(daemon)
    assert capabilities(machine.read(f"/proc/{sampler}/status")) == nothing


def test_the_metrics_go_to_a_folder_that_is_newer_than_the_daemon(machine):
    daemon = machine.daemon_pid()
    machine.run("install", "-d", "--owner=gpuquota", "/var/lib/collector", "/srv/collector")
    machine.tool("set", "global", "metrics_file=/srv/collector/gpuquota.prom")
    eventually(lambda: "choose a folder in /var/lib" in str(machine.status()["warnings"]))
    machine.tool("set", "global", "metrics_file=/var/lib/collector/gpuquota.prom")
    eventually(lambda: machine.exists("/var/lib/collector/gpuquota.prom"))
    eventually(lambda: machine.status()["warnings"] == [])
    assert machine.daemon_pid() == daemon


def test_the_sandbox_lets_the_nvidia_devices_through(machine):
    if re.search(r"^195 ", Path("/proc/devices").read_text(), re.MULTILINE):
        pytest.skip("a real driver owns the device numbers")
    nodes = {"/dev/nvidia0": 0, "/dev/nvidiactl": 255}
    for path, minor in nodes.items():
        machine.shell(f"mknod -m 660 {path} c 195 {minor}; chgrp video {path}")
    # The open gets as far as looking for a driver.
    script = f'for node in {" ".join(nodes)}; do true <>"$node"; done'
    if "Operation not permitted" in machine.run("sh", "-c", script, expect=None).stderr:
        pytest.skip("the device cgroup that the tests run in denies them")
    assert in_sandbox(machine, script).count("No such device or address") == len(nodes)


def test_the_daemon_reads_a_title_in_a_home_that_it_cannot_enter(machine):
    machine.shell("mkdir -m 700 /home/alice/thesis", user="alice")
    machine.put("/usr/local/lib/ipykernel_launcher.py", KERNEL)
    machine.tool("preload", "off")
    python = ["env", "-C", "/home/alice/thesis", "python3", "/usr/local/lib/ipykernel_launcher.py"]
    machine.drive(*python, user="alice")

    def titles(user):
        return [row["title"] for row in machine.status(user=user)["processes"]]

    eventually(lambda: titles("alice") == ["notebook /home/alice/thesis"])
    assert titles("bob") == [None]


@pytest.mark.parametrize("hidepid", [False, True], ids=["plain", "hidepid"])
def test_the_daemon_sees_and_ends_other_users_processes(machine, hidepid):
    if hidepid:
        machine.run("mount", "-o", "remount,hidepid=2", "/proc")
        # From Linux 5.8 on, the unit would otherwise get a /proc of its own that hides nothing.
        machine.override("ProtectProc=invisible")
        assert "hidepid" in machine.read(f"/proc/{machine.daemon_pid()}/mounts")
        machine.run("test", "-e", "/proc/1", user="alice", expect=1)
    job = machine.actor("alice", "gpuquota", "run", "--quiet", "--mem", "300M")
    assert job.has_room(300 * M)
    stray = unshimmed(machine, "bob")
    stray.alloc(2 * G)
    eventually(lambda: machine.current() == 2 * G)
    rows = [machine.row(actor.pid) for actor in (job, stray)]
    assert [(row["user"], row["command"], row["tracked"], bool(row["job"])) for row in rows] == [
        ("alice", "actor", True, True),
        ("bob", "actor", False, False),
    ]

    machine.set_policy(TERMINATE)
    assert stray.process.wait(TIMEOUT) == -15
    fields = event(machine, "signal")
    assert (fields["USER"], fields["UID"], fields["PID"]) == ("bob", str(BOB), str(stray.pid))
    assert fields["SIGNAL"] == "SIGTERM"
    assert job.has_room(300 * M)


@pytest.mark.parametrize("mode, name", [("enforce", "refused"), ("watch", "would_refuse")])
def test_a_refusal_has_fields_in_the_journal(machine, mode, name):
    machine.tool("set", "default", f"mode={mode}")
    actor = machine.actor("alice", device=2)
    assert actor.is_refused(2 * G) == (mode == "enforce")
    assert event(machine, name) == {
        "EVENT": name,
        "USER": "alice",
        "UID": str(ALICE),
        "PID": str(actor.pid),
        "GPU": "2",
        "BYTES": str(2 * G),
        "CAUSE": "user_mem",
    }


def test_reload_applies_what_no_edit_announces(machine):
    machine.run("groupadd", "phd")
    machine.set_policy(ONE_GIB + "[group phd]\nuser_mem = 2G\n")
    daemon = machine.daemon_pid()
    actor = machine.actor("alice")
    machine.run("usermod", "--append", "--groups=phd", "alice")
    assert actor.has_room(G)
    machine.output("systemctl", "reload", DAEMON)
    assert actor.has_room(2 * G)
    assert machine.daemon_pid() == daemon


def test_a_broken_policy_fails_the_reload_and_changes_nothing(machine):
    daemon = machine.daemon_pid()
    actor = machine.actor("alice")
    machine.put(POLICY, "[default]\nuser_mm = 2G\n")
    machine.run("systemctl", "reload", DAEMON, expect=1)
    messages = [entry["MESSAGE"] for entry in machine.journal(f"--unit={DAEMON}")]
    assert any("policy.ini:2: unknown key 'user_mm'" in message for message in messages)
    assert machine.daemon_pid() == daemon
    assert actor.has_room(G)
    machine.run("systemctl", "restart", DAEMON)
    assert machine.actor("bob").has_room(G)
