# SPDX-License-Identifier: MIT
"""Jobs under a quota, and what gpuquota and nvidia-smi say of them. Every size is in MiB."""

import contextlib
import json
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import personal

MIB = 1 << 20
ANSWER_SECONDS = 180  # The first import of PyTorch from a slow disk takes minutes.

# The caller's own quota, and settings that choose a framework's allocator.
FOREIGN = re.compile(
    r"GPUQUOTA_.*|LD_PRELOAD|PYTORCH_.*|XLA_PYTHON_CLIENT_.*|XLA_CLIENT_.*|CUPY_GPU_.*"
)


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def expect(condition, complaint):
    if not condition:
        raise Failed(complaint)


def plain_environment():
    return {name: value for name, value in os.environ.items() if not FOREIGN.fullmatch(name)}


def output(*command, env=None, given="", seconds=ANSWER_SECONDS):
    """What a command that must succeed prints."""
    done = subprocess.run(
        command,
        env=env or plain_environment(),
        input=given,
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    complaint = (done.stderr or done.stdout).strip()
    expect(done.returncode == 0, complaint or f"{command[0]} ended with {done.returncode}")
    return done.stdout


def smi(subject, *fields):
    """Rows of a query, which changes nothing. A figure that it lacks is text, such as [N/A]."""
    if not shutil.which("nvidia-smi"):
        raise Skipped("nvidia-smi is not on PATH")
    query = f"--query-{subject}={','.join(fields)}"
    lines = output("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    rows = [line.strip().split(", ") for line in lines if ", " in line]
    return [[int(cell) if cell.isdigit() else cell for cell in row] for row in rows]


class Meter:
    """nvidia-smi's figure for a process, or for the whole card where it does not list the pid."""

    def __init__(self, uuid, pid):
        self.uuid, self.pid = uuid, pid
        self.by_pid = isinstance(self._process(), int)
        self.name = "nvidia-smi (process)" if self.by_pid else "nvidia-smi (whole card)"

    def _process(self):
        rows = smi("compute-apps", "gpu_uuid", "pid", "used_memory")
        return next((used for *key, used in rows if key == [self.uuid, self.pid]), None)

    def read(self):
        if self.by_pid:
            return self._process() or 0
        used = dict(smi("gpu", "uuid", "memory.used")).get(self.uuid)
        if not isinstance(used, int):
            raise Skipped("nvidia-smi gives no figure for the process or for its card")
        return used


def info_parse(answer):
    """(free, total) from the answer to the step `info`."""
    match = re.search(r"(\d+) MiB free of (\d+) MiB", answer)
    expect(match, f"info: {answer}")
    return int(match[1]), int(match[2])


@dataclass
class Program:
    name: str
    command: list
    out_of_memory: str  # its answer to a refused allocation
    scenarios: tuple
    work: str = "work"  # a step that shows it to be in working order
    env: dict = field(default_factory=dict)


class Job:
    """A running program that takes one step at a time."""

    def __init__(self, command, env, log):
        self.log = log
        with open(log, "wb") as errors:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                command, env=env, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0
            )
        self.pid = self.process.pid

    def ask(self, step):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{step}\n".encode())
        ready = select.select([self.process.stdout], [], [], ANSWER_SECONDS)[0]
        expect(ready, f"{step}: no answer in {ANSWER_SECONDS} s")
        line = self.process.stdout.readline().decode().strip()
        expect(line.startswith(f"{step}: "), f"{step}: {line or 'the program ended'}")
        return line.partition(": ")[2]

    def do(self, *steps):
        for step in steps:
            answer = self.ask(step)
            expect(answer == "ok" or step == "info", f"{step}: {answer}")

    def info(self):
        return info_parse(self.ask("info"))

    def errors(self):
        return self.log.read_text(errors="replace")

    def finish(self):
        """Lets it exit with whatever it holds, and returns its exit status."""
        self.process.stdin.close()
        try:
            return self.process.wait(ANSWER_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Rig:
    """A policy with a daemon of its own, in a folder that goes when the `with` block ends."""

    def __init__(self, build, program, uuid, user_mem, patience):
        self.build, self.program, self.uuid, self.patience = build, program, uuid, patience
        self.jobs = []
        # Not under TMPDIR, which may be too long for a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix="gpuquota-check.", dir="/tmp"))
        policy = self.folder / "policy.ini"
        policy.write_text(f"[default]\nuser_mem = {user_mem}M\n")
        self.env = {
            **plain_environment(),
            **program.env,
            "GPUQUOTA_POLICY": str(policy),
            "GPUQUOTA_SOCKET": str(self.folder / "socket"),
            "XDG_STATE_HOME": str(self.folder),
        }

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        try:
            for job in self.jobs:
                job.kill()
                job.process.stdin.close()
                if kind not in (None, Skipped) and job.errors():
                    print(f"    pid {job.pid} wrote:\n{job.errors().rstrip()}")
            personal.stop(self.env["GPUQUOTA_SOCKET"])
        finally:
            shutil.rmtree(self.folder)

    def launch(self, mem=None, shim=True):
        """A job that is preloaded, or under `gpuquota run --mem`, or has no shim."""
        prefix = [self.build / "gpuquota", "run", f"--mem={mem}M", "--"] if mem else []
        preload = {"LD_PRELOAD": str(self.build / "libgpuquota.so")} if shim and not mem else {}
        log = self.folder / f"log{len(self.jobs)}"
        self.jobs.append(Job(prefix + self.program.command, {**self.env, **preload}, log))
        return self.jobs[-1]

    def start(self, **how):
        """A job that has done some work, and so has its context."""
        job = self.launch(**how)
        job.do(self.program.work)
        return job

    def status(self):
        return json.loads(output(self.build / "gpuquota", "status", "--json", env=self.env))

    def rows(self, job):
        return [row for row in self.status()["processes"] if row["pid"] == job.pid]

    def charged(self, job=None, account="users"):
        """What gpuquota charges to one process, or else to the user or the one `run` job."""
        rows = self.rows(job) if job else self.status()[account]
        uid = os.getuid()
        return sum(row["current"] for row in rows if row.get("uid", uid) == uid) / MIB

    def settled(self, read, is_right):
        """The first right reading, or the last one: memory goes back a little after an exit."""
        deadline = time.monotonic() + self.patience
        while not is_right(value := read()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return value
