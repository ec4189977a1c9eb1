# SPDX-License-Identifier: MIT
"""The admin hears once of each trouble's beginning and once of its end."""

import contextlib
import json
import os
import resource
import signal
import socket

import pytest
from clock import Clock
from histories import log
from lab import ALICE, ONE_GIB, G, eventually
from simulator import Simulator

HOST = socket.gethostname()
BOTH = ["trouble", "trouble_ended"]


class Admin:
    """Has a notify program that keeps the events, and a daemon that it can restart."""

    def __init__(self, lab, *daemon_args, start=True, more=""):
        self.lab, self.args, self.file = lab, daemon_args, lab.logs / "events"
        self.hook = lab.dir / "hook"
        self.hook.write_text(f"#!/bin/sh\ncat >>{self.file}\n")
        self.hook.chmod(0o755)
        self.file.touch()
        self.policy = f"{ONE_GIB}[global]\nnotify = {self.hook}\npoll = 100ms\n{more}"
        lab.write_policy(self.policy)
        if start:
            lab.start_daemon(*daemon_args)
            lab.status()

    def heard(self):
        events = map(json.loads, self.file.read_text().split("\n")[:-1])
        return [event for event in events if event["event"] in BOTH]

    def hears(self, count):
        """Waits for that many events without asking the daemon anything, and returns the last."""
        eventually(lambda: len(self.heard()) >= count)
        assert len(self.heard()) == count, self.heard()
        return self.heard()[-1]

    def restart(self, meanwhile=lambda: None):
        self.lab.kill_daemon(signal.SIGTERM)
        meanwhile()
        self.lab.start_daemon(*self.args)

    def reboot(self, meanwhile):
        """Only the state folder is left afterwards."""
        kept = self.lab.socket.with_suffix(".troubles")
        state = self.lab.run_dir.parent / "var/lib/gpuquota"
        eventually(lambda: self.lab.sim.uuid(0) in kept.read_text())
        wanted = kept.read_text().strip()
        eventually(lambda: [file.read_text() for file in state.glob("troubles-*")] == [wanted])
        self.restart(lambda: (kept.unlink(), meanwhile()))

    def failures(self):
        done = self.lab.tool("doctor", "--json", expect=1)
        return [row for row in json.loads(done.stdout)["checks"] if row["result"] == "failed"]


def logged(lab, cause):
    return [event["event"] for event in log(lab) if event["cause"] == cause]


def small_disk(server, folder):
    folder.mkdir()
    server.run("mount", "-t", "tmpfs", "-o", "size=2m,mode=755", "none", folder)
    fill = f"cat /dev/zero >{folder}/filler"
    return lambda: server.run("sh", "-c", fill, expect=1), lambda: server.run(
        "rm", folder / "filler"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "thing", "advice"),
    [
        ("policy", "policy.ini:7", "gpuquota check"),
        ("gpu", "GPU 1", "dmesg"),
        ("preload", "preload has been turned off", "gpuquota preload on"),
        ("disk", "/disk is full", "Make room"),
        ("nvml", "NVML is not available", "nvidia-smi"),
    ],
)
def test_each_trouble_is_told_once_across_restarts(system, cause, thing, advice):
    preload = system.etc / "ld.so.preload"
    on_disk = small_disk(system, system.dir / "disk")
    admin = Admin(system, more=f"metrics_file = {system.dir}/disk/gpuquota.prom\n")
    begin, end = {
        "policy": (
            lambda: system.write_policy(admin.policy + "nonsense\n"),
            lambda: system.write_policy(admin.policy),
        ),
        "gpu": (lambda: system.sim.set(lost_gpus=2), lambda: system.sim.set(lost_gpus=0)),
        "preload": (
            lambda: system.tool("preload", "off"),
            lambda: preload.write_text(f"{system.shim}\n"),
        ),
        "disk": on_disk,
        "nvml": (lambda: system.sim.set(nvml="absent"), lambda: system.sim.set(nvml="ok")),
    }[cause]

    begin()
    event = admin.hears(1)
    assert (event["event"], event["cause"], event["host"]) == ("trouble", cause, HOST)
    assert (event["user"], event["gpu"]) == (None, 1 if cause == "gpu" else None)
    assert event["text"].startswith(f"on {HOST}, ")
    assert thing in event["text"] and advice in event["text"] and ";" not in event["text"]
    status = system.status(uid=ALICE)
    assert [trouble["cause"] for trouble in status["troubles"]] == [cause]
    assert sum(thing in warning for warning in status["warnings"]) == 1
    assert all(row["fix"] for row in admin.failures())
    if cause in ("policy", "preload"):
        assert "warning  daemon" not in system.tool("doctor", expect=1).stdout

    # The status waits for the new daemon's own look, which must not be told again.
    admin.restart()
    eventually(lambda: system.status()["troubles"])
    if cause != "disk":
        # A second trouble takes as long to be told as a repeat of the first would.
        on_disk[0]()
        assert admin.hears(2)["cause"] == "disk"
        on_disk[1]()
        admin.hears(3)
    count = len(admin.heard())

    admin.restart(end)
    event = admin.hears(count + 1)
    assert (event["event"], event["cause"]) == ("trouble_ended", cause)
    eventually(lambda: not system.warnings())
    eventually(lambda: logged(system, cause) == BOTH)


def test_the_disk_of_the_history_fills(server):
    fill, empty = small_disk(server, server.dir / "disk")
    admin = Admin(server, "--state-dir", server.dir / "disk")
    fill()
    assert "the history cannot be kept" in eventually(admin.heard)[0]["text"]
    empty()
    eventually(lambda: logged(server, "disk")[:2] == BOTH and not server.warnings())


def test_a_full_disk_is_not_told_again_though_no_new_file_can_be_made(server):
    fill, empty = small_disk(server, server.dir / "disk")
    server.env["GPUQUOTA_SOCKET"] = server.dir / "disk/socket"
    server.socket = server.etc.parent / str(server.dir / "disk/socket").lstrip("/")
    admin = Admin(server, "--state-dir", server.policy / "no folder")
    fill()
    admin.hears(1)
    admin.restart()
    server.sim.set(lost_gpus=1)
    server.status()
    assert admin.hears(2)["cause"] == "gpu"
    empty()
    assert admin.hears(3)["event"] == "trouble_ended"
    eventually(lambda: "roster" not in server.warnings())


@pytest.mark.sanitized
def test_a_disk_that_only_refuses_writes_is_full(lab):
    admin = Admin(lab)
    eventually(lambda: list((lab.dir / "state/gpuquota").glob("last-good*")))
    pid = lab.daemon_pid()
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE, (32768, -1))
    assert lab.actor().is_refused(2 * G)
    assert admin.hears(1)["cause"] == "disk"
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    admin.hears(2)
    eventually(lambda: logged(lab, "disk") == BOTH)


@pytest.mark.sanitized
def test_a_lost_gpu_that_is_closed_is_no_trouble(lab):
    admin = Admin(lab)
    lab.sim.set(lost_gpus=6)
    lab.status()
    admin.hears(2)
    lab.tool("set", "gpu:1-2", "closed=new riser")
    admin.hears(4)
    assert all("has been closed" in event["text"] for event in admin.heard()[2:])
    assert lab.status()["troubles"] == []
    lab.tool("doctor")


def test_a_reload_does_not_warn_of_a_card_that_is_back(lab):
    lab.sim.set(nvml_init_delay_ms=100)

    def reload_is_quiet_at_once():
        """On a busy machine NVML can be slower than a reload waits for."""
        lab.sim.set(lost_gpus=2)
        eventually(lambda: "lost" in lab.warnings())
        lab.sim.set(lost_gpus=0)
        return lab.tool("reload").stderr == ""

    eventually(reload_is_quiet_at_once)


def test_nvml_fails_for_one_card(system):
    admin = Admin(system)
    system.sim.set(lost_gpus=2, lost_code=4, cuda_skips_lost=False)  # NVML_ERROR_NO_PERMISSION
    (failure,) = (row for row in admin.failures() if row["name"] == "daemon")
    assert "GPU 1" in failure["text"] and "closed" in failure["fix"]
    assert admin.hears(1)["cause"] == "nvml"
    system.tool("set", "gpu:1", "closed=new riser")
    assert "works again" not in admin.hears(2)["text"]


@pytest.mark.parametrize("fault", [{"lost_gpus": 2}, {"nvml": "absent"}])
def test_the_doctor_sees_a_new_fault_on_an_idle_machine_without_notify(lab, fault):
    lab.write_policy(f"{ONE_GIB}[global]\npoll = 100ms\n")
    lab.start_daemon()
    lab.tool("doctor")
    eventually(lambda: not lab.sim.nvml_clients())
    lab.sim.set(**fault)
    rows = json.loads(lab.tool("doctor", "--json", expect=1).stdout)["checks"]
    assert ("daemon", "failed") in [(row["name"], row["result"]) for row in rows]


def test_a_card_that_is_missing_after_a_reboot_is_trouble_until_that_is_confirmed(system):
    admin = Admin(system)
    last = system.sim.uuid(2)
    admin.reboot(lambda: Simulator(system.sim.path, gpus=[16 * G, 8 * G]))
    assert last in admin.hears(1)["text"]
    system.tool("reload", uid=ALICE)
    system.tool("set", "default", "user_mem=1G")
    assert last in system.warnings()
    system.tool("reload")
    assert "still missing" in admin.hears(2)["text"] and not system.warnings()


def test_the_preload_is_missed_only_where_it_was_on(system):
    preload = system.etc / "ld.so.preload"
    preload.write_text(f"# {system.shim}\n")
    admin = Admin(system)
    assert not system.warnings()
    preload.write_text(f"{system.shim}\n")
    eventually(lambda: "preload" in system.socket.with_suffix(".troubles").read_text())
    admin.reboot(preload.unlink)
    assert admin.hears(1)["cause"] == "preload"


def test_the_preload_can_be_turned_off_for_good(system):
    admin = Admin(system)
    system.tool("preload", "off")
    assert "gpuquota preload off --for-good" in admin.hears(1)["text"]
    system.tool("reload")
    assert "only root" in system.tool("preload", "off", "--for-good", uid=ALICE, expect=1).stderr
    assert "preload" in system.warnings()
    system.tool("preload", "off", "--for-good")
    assert "for good" in admin.hears(2)["text"]
    admin.restart()
    assert not system.warnings() and "off for good" in system.tool("doctor").stdout
    system.tool("preload", "on", "--for-good", expect=2)


def test_a_daemon_at_other_places_ignores_the_preload(server):
    (server.etc / "ld.so.preload").write_text(f"{server.shim}\n")
    Admin(server)
    (server.etc / "ld.so.preload").unlink()
    assert not server.warnings()


def test_a_trouble_that_flaps_is_soon_one_episode(lab, cc):
    admin = Admin(lab, start=False)
    clock = Clock(lab, cc)

    def change(text, seconds):
        lab.write_policy(text)
        lab.tool("reload", expect=int(text != admin.policy))
        assert bool(lab.status()["troubles"]) == (text != admin.policy)
        clock.skip(seconds)

    for _ in range(7):
        change("nonsense\n", 2)
        change(admin.policy, 2)
    assert "keeps coming back" in admin.hears(7)["text"]
    clock.skip(300)
    admin.hears(8)
    assert [event["event"] for event in admin.heard()] == BOTH * 4


@pytest.mark.parametrize("restart", [False, True])
def test_a_trouble_that_the_program_fails_to_pass_on_is_tried_again(lab, cc, restart):
    admin = Admin(lab, start=False)
    network = lab.dir / "network"
    admin.hook.write_text(f"#!/bin/sh\ntest -e {network} && cat >>{admin.file}\n")
    clock = Clock(lab, cc)
    lab.write_policy("nonsense\n")
    eventually(lambda: "ended with status 1" in lab.warnings())
    lab.write_policy(admin.policy)
    eventually(lambda: log(lab, name="trouble_ended"))
    eventually(lambda: "trouble_ended" in lab.socket.with_suffix(".troubles").read_text())
    network.touch()
    if restart:
        clock.restart()
    else:
        clock.skip(600)
    admin.hears(2)
    eventually(lambda: not lab.warnings())
    assert [event["event"] for event in admin.heard()] == BOTH


@pytest.mark.sanitized
def test_events_that_wait_or_are_being_sent_outlast_a_stop(lab):
    """The first run of the program never ends by itself, and the second event waits behind it."""
    admin = Admin(lab, start=False)
    first = lab.dir / "first"
    admin.hook.write_text(
        f"#!/bin/sh\ntest -e {first} && exec cat >>{admin.file}\n"
        f"echo $$ >{first}.new; mv {first}.new {first}; exec sleep 1000\n"
    )
    lab.sim.set(lost_gpus=6)
    lab.start_daemon()
    eventually(first.exists)

    def power_off():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(first.read_text()), signal.SIGKILL)
        lab.socket.with_suffix(".troubles").unlink()

    admin.restart(power_off)
    admin.hears(2)
    assert [event["gpu"] for event in admin.heard()] == [1, 2]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version":1,"unsent":[7],"troubles":[7,{"cause":"gpu","gpu":999,"uuid":"","told":true,"expected":true}]}',
    ],
)
def test_a_damaged_file_of_troubles_is_ignored(lab, text):
    lab.socket.with_suffix(".troubles").write_text(text)
    lab.start_daemon()
    assert not lab.warnings()


def test_the_warning_of_a_lost_roster_goes(lab, cc):
    lab.socket.with_suffix(".roster").write_text("nonsense")
    clock = Clock(lab, cc)
    lab.holder()
    assert "roster" in lab.warnings()
    clock.skip(3600)
    eventually(lambda: not lab.warnings())
