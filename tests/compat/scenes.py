# SPDX-License-Identifier: MIT
"""What capture.py records and the tests repeat, and how the two are compared."""

import json
import os
import re
import socket
import sqlite3
import struct
import subprocess
import sys
from pathlib import Path

from lab import PATIENCE, USER, G, M, eventually
from runs import queue

V1 = Path(__file__).with_name("v1")
WIRE_POLICY = "[default]\nuser_mem = 12G\nuser_mem_per_gpu = 10G\nunified_memory = deny\n"
WIRE_POLICY += "allowed_gpus = 0-1\n[global]\non_daemon_down = deny\n"
# Their values depend on the machine or the moment, or are words for people.
VARYING = {"time", "since", "start", "end", "started", "start_ticks", "keeper_start_ticks", "pid"}
VARYING |= {"keeper", "uid", "caller", "policy", "gib_hours", "idle_share", "until"}
VARYING |= {"text", "message", "advice", "command", "fix", "news", "waiting_for", "result", "ok"}
SHARE = """
import os, socket
packet, link = bytes.fromhex(input()), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
link.connect(os.environ["GPUQUOTA_SOCKET"])
link.send(packet)
print(link.recv(24).hex(), flush=True)
input()
"""


def load(name):
    return json.loads((V1 / name).read_text())


def differences(old, new, path="", varying=False):
    """Where `new` lacks something of `old`. It may have more fields, and more rows."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{path}.{key}", key in VARYING)
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(old, list) and isinstance(new, list):
        for place, row in enumerate(old):
            tries = [list(differences(row, other, f"{path}[{place}]")) for other in new]
            yield from min(tries, key=len, default=[f"{path}[{place}] is gone"])
    elif type(old) is not type(new) or not (varying or old == new or (old, new) == ("USER", USER)):
        yield f"{path} was {old!r} and is {new!r}"


def listing(lab, *words):
    return json.loads(lab.tool(*words, "--json").stdout)


def control(lab, packet):
    """As lab.ask(), with the very bytes."""
    with lab.connect() as link:
        link.send(packet.encode())
        with os.fdopen(socket.recv_fds(link, 1, 1)[1][0]) as reply:
            return json.load(reply)


def words_of(page):
    return struct.unpack("1024Q", page[:8192])


def published(page):
    """The daemon's limits, flags, overheads and bars, by their offsets."""
    offsets = [16, 24, 32] + [1024 + 128 * n + at for n in range(3) for at in (24, 32, 40, 88)]
    return {str(offset): words_of(page)[offset // 8] for offset in offsets}


def run_replies(lab, requests):
    """The answers to what `run` and its job once sent, with a child of ours as the keeper."""
    keeper = lab.drive(sys.executable, "-c", SHARE)
    replies = {}
    for verb in ("job_start", "job_watch", "job_show"):
        # A watcher is answered at once only if it has missed some news.
        packet = re.sub(r'"seen":\d+', '"seen":-1', requests[verb])
        # Version 1 put this job on the largest GPU, where a small job no longer goes by itself.
        packet = re.sub(r'"gpus":\[[\d,]+\]', '"gpus":[2]', packet)
        replies[verb] = control(lab, packet.replace("KEEPER", str(keeper.pid)))
    keeper.send(requests["share"])
    return {**replies, "share": keeper.process.stdout.readline().decode().strip()}


def busy_day(lab):
    """Leaves a job that has ended, one that runs and was refused, and one that waits."""
    hook = lab.dir / "hook"
    hook.write_text(f"#!/bin/sh\ncat >>{lab.logs}/events\n")
    hook.chmod(0o755)
    (lab.logs / "events").touch()
    (lab.dir / "actor").symlink_to(lab.actor_path)
    lab.write_policy(f"[default]\nuser_mem = 2G\n[global]\nnotify = {hook}\n")
    lab.start_daemon()
    lab.tool("set", "default", "user_mem=1G")
    run = [lab.gpuquota, "run", "-q", "--on", "2", "--mem", "768M", "--name"]
    lab.run(*run, "done", "./actor", "use 0", f"cuMemAlloc_v2 & {100 * M}")
    eventually(lambda: not lab.status()["jobs"])
    job = lab.drive(*run, "train", "./actor")
    job.ok("use", 0)
    job.alloc(600 * M)
    assert job.is_refused(G)
    queue(lab, "--gpus", "1", "--mem", "512M", script="true")
    eventually(lambda: any(row["refusals"] for row in listing(lab, "report")["users"]))
    eventually(lambda: listing(lab, "report", "--jobs")["jobs"])
    eventually(lambda: refusal_events(lab))
    lab.strays += [row["pid"] for row in lab.status()["processes"]]


def refusal_events(lab):
    lines = (lab.logs / "events").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == "refused"]


def listings(lab):
    commands = ["status", "jobs", "show", "why", "why --list", "report", "report --jobs"]
    commands += ["kill --job 2 --dry-run", "set default user_mem=100M --dry-run"]
    found = {command: listing(lab, *command.split()) for command in commands}
    doctor = lab.spawn(lab.gpuquota, "doctor", "--json", stdout=subprocess.PIPE)
    found["doctor"] = json.loads(doctor.communicate(timeout=PATIENCE)[0])
    found["event"] = refusal_events(lab)[0]
    return found


def policy_meaning(lab):
    lab.write_policy((V1 / "policy.ini").read_text().replace("/lab", str(lab.dir)))
    found = {uid: listing(lab, "show", uid) for uid in ("61001", "61002", "61003")}
    return {**found, "gpus": lab.status()["gpus"]}


def history_path(lab):
    return eventually(lambda: next((lab.dir / "state/gpuquota").glob("history*.db"), None))


def history_meaning(lab):
    """Puts the old file in the place of this lab's, and asks with no daemon."""
    lab.start_daemon()
    lab.holder().finish()
    path = history_path(lab)
    lab.kill_daemon()
    for file in path.parent.glob("history*"):
        file.unlink()
    db = sqlite3.connect(path)
    db.executescript((V1 / "history.sql").read_text())
    for table in ("users", "usage", "cases", "jobs", "changes"):
        db.execute(f"UPDATE {table} SET uid = ? WHERE uid = 0", [os.getuid()])
    db.commit()
    db.close()
    commands = ["report --since 2020-01-01", "report --jobs --since 2020-01-01", "why"]
    return {command: listing(lab, *command.split()) for command in commands}
