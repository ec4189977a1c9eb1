# SPDX-License-Identifier: MIT
"""Today's programs against what those of version 1 sent, stored and printed."""

import mmap
import os
import socket
import struct
from pathlib import Path

import pytest
import scenes
from lab import ALICE, BOB, CAROL, G, M, eventually, stop
from scenes import V1, differences, listing, load

JOB, PROCESS, GRANT, WAITING, BOOKING, LABEL, MARK = range(1, 8)


def test_an_old_shim_is_served(lab):
    lab.sim.set(nvml="absent")
    lab.write_policy(scenes.WIRE_POLICY)
    lab.start_daemon()
    steps, page = load("wire.json"), None
    assert {int(step["request"][:2], 16) for step in steps} == {*range(1, 10), 11}
    with lab.connect() as link:
        for step in steps:
            for offset, added in step["owner_adds"].items():
                word = scenes.words_of(page)[int(offset) // 8]
                struct.pack_into("Q", page, int(offset), (word + added) % 2**64)
            link.send(bytes.fromhex(step["request"]))
            reply, fds, _, _ = socket.recv_fds(link, 4096, 1)
            page = mmap.mmap(fds[0], 8192) if fds else page
            assert (reply[:16].hex(), len(reply) > 16) == (step["reply"], step["has_text"])
            assert scenes.published(page) == step["page"]
            assert not list(differences(step["rows"], lab.status()["processes"]))
    lab.kill_daemon()  # this process is in its books, and will not die


def test_an_old_run_is_served(lab):
    lab.start_daemon()
    old = load("run.json")
    assert not list(differences(old["replies"], scenes.run_replies(lab, old["requests"])))


def roster_write(lab, boot_id):
    """Gives each of the old pids to a stopped process, which is not expected to rejoin."""
    header, *cells = map(bytearray.fromhex, (V1 / "roster.hex").read_text().split())
    header[24:60] = boot_id.ljust(36)
    heirs = {}
    for cell in cells:
        kind, old = struct.unpack_from("Ii", cell)
        if old and old not in heirs:
            heirs[old] = lab.spawn("sleep", "600").pid
            stop(heirs[old])
        struct.pack_into("i", cell, 4, heirs.get(old, 0))
        if kind in (JOB, PROCESS, GRANT, WAITING):
            start = int(Path(f"/proc/{heirs[old]}/stat").read_text().split()[21])
            struct.pack_into("QI", cell, 8, start, os.getuid())
    assert {cell[0] for cell in cells} == set(range(JOB, MARK + 1))
    (lab.dir / "socket.roster").write_bytes(b"".join([header, *cells]))


def test_an_old_roster_is_restored(lab):
    roster_write(lab, Path("/proc/sys/kernel/random/boot_id").read_bytes().strip())
    lab.start_daemon()
    (process,) = lab.status()["processes"]
    assert (process["gpu"], process["job"], process["current"]) == (2, "2", 600 * M)
    jobs = {job["id"]: job for job in listing(lab, "jobs")["jobs"]}
    expected = {"name": "train", "command": "./actor", "gpus": [2], "max": 768 * M}
    expected.update(booked=168 * M, peak=600 * M, refusals=1, state="running")
    assert {key: jobs["2"][key] for key in expected} == expected
    assert (jobs["3"]["state"], jobs["5"]["state"]) == ("waiting", "running")

    request = {"verb": "job_start", "keeper": lab.spawn("sleep", "600").pid, "mem": None}
    marked = lab.ask(**request, container="0123456789abcdef")
    assert marked == {"error": "another job has that container"}
    assert lab.ask(**request)["id"] == "6"


def test_a_roster_of_another_boot_is_void(lab):
    roster_write(lab, b"another boot")
    assert lab.books_are_empty()


def test_every_field_of_the_json_is_still_there(lab):
    scenes.busy_day(lab)
    assert not list(differences(load("listings.json"), scenes.listings(lab)))


def test_an_old_policy_means_the_same(lab):
    assert not list(differences(load("policy.json"), scenes.policy_meaning(lab)))


def test_an_old_history_is_read_and_continued(lab):
    def refusals():
        rows = listing(lab, "report", "--since", "2020-01-01")["users"]
        return sum(row["refusals"] for row in rows)

    lab.write_policy("[default]\nuser_mem = 1G\n[global]\nhistory = 36500d\n")
    assert not list(differences(load("history.json"), scenes.history_meaning(lab)))
    lab.start_daemon()
    assert lab.actor().is_refused(2 * G)
    eventually(lambda: refusals() == 2)
    assert "history" not in lab.warnings()


def test_an_old_slurm_grant_caps_its_job(server, slurm):
    server.set_policy("")
    (slurm.grants / "7").write_bytes((V1 / "slurm-grant").read_bytes())
    assert slurm.actor(7, ALICE, device=1).has_room(2 * G)
    (job,) = server.status()["jobs"]
    assert (job["name"], job["user"], job["gpus"]) == ("train", "alice", [1])


def test_pins_are_written_as_an_old_shim_reads_them(system):
    system.write_policy(
        "[default]\nallowed_gpus = 0\n[user alice]\nallowed_gpus = 1-2\n"
        "[user bob]\nallowed_gpus = all\n"
    )
    system.start_daemon()
    system.tool("reload")
    old, folder = load("pins.json"), system.run_dir / "gpuquota"
    assert os.readlink(folder / "pin") == old["link"]
    assert {file.name: file.read_text() for file in (folder / "pins").iterdir()} == old["files"]


def test_old_pins_are_read(system):
    old, folder = load("pins.json"), system.run_dir / "gpuquota"
    (folder / "pins").mkdir(parents=True)
    (folder / "pin").symlink_to(old["link"])
    for name, text in old["files"].items():
        (folder / "pins" / name).write_text(text)
    for path in (folder, *folder.glob("pins"), *folder.glob("pins/*")):
        path.chmod(0o755)
    echo = ["sh", "-c", 'echo "${CUDA_VISIBLE_DEVICES-unset}"']
    seen = [system.run(*echo, uid=uid).stdout for uid in (ALICE, BOB, CAROL)]
    assert seen == ["1,2\n", "unset\n", "0\n"]


@pytest.mark.parametrize(
    "new", [{}, {"max": "1"}, {"max": 2}, {"max": True}, {"max": 1, "pid": None, "gpus": []}]
)
def test_a_change_would_be_noticed(new):
    old = {"max": 1, "pid": 7, "gpus": [0]}
    assert not list(differences(old, {"max": 1, "pid": 8, "gpus": [0, 1], "more": 1}))
    assert list(differences(old, {"pid": 7, "gpus": [0], **new}))
