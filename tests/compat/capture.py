# SPDX-License-Identifier: MIT
"""Records the formats from the real programs. README.md says when and how to run it."""

import json
import mmap
import os
import re
import socket
import sqlite3
import struct
import sys

import scenes
from lab import OUT_OF_MEMORY, USER, G, M
from scenes import V1, published, words_of
from test_bookings import NVML
from test_slurm_prolog import Node, line, record


def scrub(lab, text, user="USER"):
    text = text.replace(str(lab.dir), "/lab").replace(str(lab.build), "/build")
    return re.sub(rf"\b{USER}\b", user, text)


def save(lab, name, value):
    (V1 / name).write_text(scrub(lab, json.dumps(value, indent=1)) + "\n")


def relay(lab, listener):
    """Passes one process's packets on until it ends, and returns them with the page's changes."""
    steps, page, before = [], bytes(8192), words_of(bytes(8192))
    with listener.accept()[0] as shim, lab.connect() as daemon:
        while request := shim.recv(8192):
            pairs = enumerate(zip(before, words_of(page)))
            added = {8 * n: new - old for n, (old, new) in pairs if new != old}
            daemon.send(request)
            reply, fds, _, _ = socket.recv_fds(daemon, 4096, 1)
            page = mmap.mmap(fds[0], 8192) if fds else page
            step = {"owner_adds": added, "request": request.hex(), "reply": reply[:16].hex()}
            step.update(has_text=len(reply) > 16, page=published(page))
            rows = lab.status()["processes"]
            step["rows"] = [{key: row[key] for key in ("gpu", "current", "peak")} for row in rows]
            steps.append(step)
            before = words_of(page)
            socket.send_fds(shim, [reply], fds)
    return steps


def test_wire(lab):
    lab.sim.set(nvml="absent", fail_retains=1)
    lab.write_policy(scenes.WIRE_POLICY)
    lab.start_daemon()
    calls = ["use 1", "use 1", f"cuMemAlloc_v2 & {G}", f"cuMemAlloc_v2 & {M}"]
    calls += ["cuMemGetInfo_v2 & &", f"cuMemAlloc_v2 & {8 * G}", f"cuMemAlloc_v2 & {11 * G}"]
    calls += [f"cuMemAllocManaged & {M} 1", "cuDevicePrimaryCtxRelease_v2 1", "use 2"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(lab.dir / "relay"))
        listener.listen()
        listener.settimeout(10)
        env = {"LD_PRELOAD": lab.shim, "GPUQUOTA_SOCKET": lab.dir / "relay"}
        actor = lab.drive(lab.actor_path, *calls, env=env)
        # The first connections only look whether a daemon is there.
        while not (steps := relay(lab, listener)):
            continue
        save(lab, "wire.json", steps)
    assert actor.receive() == [OUT_OF_MEMORY]
    lab.kill_daemon()


def test_run(lab):
    lab.start_daemon()
    (lab.dir / "nvml.py").write_text(NVML)
    trace = ["strace", "-f", "-xx", "-s4096", "-etrace=sendmsg,sendto", "-o", "trace"]
    options = ["--gpus", "1", "--mem", "512M", "--name", "train"]
    lab.run(*trace, lab.gpuquota, "run", *options, os.path.basename(sys.executable), "nvml.py")
    requests = {}
    for escaped in re.findall(r'"((?:\\x..)+)"', (lab.dir / "trace").read_text()):
        packet = bytes.fromhex(escaped.replace("\\x", ""))
        if packet.startswith(b'{"verb":"job_'):
            text = re.sub(r'"keeper":\d+', '"keeper":KEEPER', packet.decode())
            requests[json.loads(packet)["verb"]] = text
        elif packet[0] == 10:
            requests["share"] = packet.hex()
    lab.kill_daemon()
    (lab.dir / "socket.roster").unlink()
    lab.start_daemon()
    save(lab, "run.json", {"requests": requests, "replies": scenes.run_replies(lab, requests)})


def test_listings_roster_and_history(lab):
    scenes.busy_day(lab)
    save(lab, "listings.json", scenes.listings(lab))

    db = sqlite3.connect(scenes.history_path(lab))
    lines = [*db.iterdump(), "PRAGMA user_version = 1;", "PRAGMA journal_mode = WAL;", ""]
    (V1 / "history.sql").write_text(scrub(lab, "\n".join(lines), "alice"))

    keeper = lab.spawn("sleep", "600").pid
    marked = {"verb": "job_start", "keeper": keeper, "mem": None, "container": "0123456789abcdef"}
    assert lab.ask(**marked)["state"] == "running"
    data = (lab.dir / "socket.roster").read_bytes()
    cells = [data[at : at + 64] for at in range(64, len(data), 64)]
    cells = [data[:24] + bytes(40)] + [cell for cell in cells if struct.unpack("I", cell[:4])[0]]
    (V1 / "roster.hex").write_text("".join(cell.hex() + "\n" for cell in cells))


def test_history(lab):
    save(lab, "history.json", scenes.history_meaning(lab))


def test_policy(lab):
    save(lab, "policy.json", scenes.policy_meaning(lab))


def test_slurm_grant(lab):
    node = Node(lab)
    node.shows(record(line("shard:2(IDX:1)")))
    node.call()
    (V1 / "slurm-grant").write_bytes(node.file.read_bytes())


def test_pins(system):
    system.start_daemon()
    system.tool("pin", "alice", "1-2")
    system.tool("pin", "bob", "all")
    system.tool("pin", "default", "0")
    folder = system.run_dir / "gpuquota"
    files = {file.name: file.read_text() for file in sorted((folder / "pins").iterdir())}
    save(system, "pins.json", {"link": os.readlink(folder / "pin"), "files": files})
