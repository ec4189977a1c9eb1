# SPDX-License-Identifier: MIT
"""A private machine for one test: simulated GPUs, a policy, a daemon and programs to drive."""

import contextlib
import json
import os
import pwd
import re
import resource
import select
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from simulator import Simulator

M = 1 << 20
G = 1 << 30
OUT_OF_MEMORY = 2
TIMEOUT = 60  # seconds after which something counts as hung; no test measures speed
PATIENCE = TIMEOUT  # the name by which tests/compat imports it
ALICE, BOB, CAROL, NAMELESS = 61001, 61002, 61003, 61999  # on a `server`
ONE_GIB = "[default]\nuser_mem = 1G\n"
ALL_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2"}  # a choice of the user's, under which none is hidden
try:
    USER = pwd.getpwuid(os.getuid()).pw_name
except KeyError:
    USER = str(os.getuid())


def eventually(condition, seconds=TIMEOUT / 2):
    """Waits until `condition` returns something true, and returns that.

    Many conditions start a program, which is costly under a sanitizer. So the pause between two
    tries grows with the time that has passed.
    """
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never came true"
        time.sleep(min(0.002 + waited / 2, 0.25))
    return result


def state_of(pid):
    """The letter that ps shows, or None for a process that has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0].decode()
    except (FileNotFoundError, ProcessLookupError):
        return None


def wait_gone(pid):
    eventually(lambda: state_of(pid) is None or is_zombie(pid))


def is_zombie(pid):
    with contextlib.suppress(OSError):
        return state_of(pid) == "Z" and len(os.listdir(f"/proc/{pid}/task")) == 1
    return False


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T")


class Actor:
    """A running actor/actor.c: a CUDA program that makes the calls that a test sends to it."""

    def __init__(self, process, log):
        self.process = process
        self.pid = process.pid
        self.log = log

    def send(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def receive(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the actor hangs"
        line = self.process.stdout.readline()
        assert line, f"the actor has died: {self.stderr}"
        return [int(word) for word in line.split()]

    def __call__(self, *words):
        self.send(*words)
        return self.receive()

    def ok(self, *words):
        """Makes a call that must succeed, and returns its first result."""
        code, *results = self(*words)
        assert code == 0, self.stderr
        return results[0] if results else None

    def alloc(self, size):
        return self.ok("cuMemAlloc_v2", "&", size)

    def free(self, pointer):
        self.ok("cuMemFree_v2", pointer)

    def is_refused(self, size):
        """Whether an allocation of `size` is refused. If it succeeds, the actor keeps it."""
        code = self("cuMemAlloc_v2", "&", size)[0]
        assert code in (0, OUT_OF_MEMORY)
        return code == OUT_OF_MEMORY

    def has_room(self, size):
        """Whether `size` more bytes can be allocated, and not one byte more. They are freed."""
        if not self.is_refused(size + 1):
            return False
        if size:
            self.free(self.alloc(size))
        return True

    def info(self):
        code, free, total = self("cuMemGetInfo_v2", "&", "&")
        assert code == 0
        return free, total

    @property
    def stderr(self):
        return self.log.read_text()

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(TIMEOUT)

    def kill(self):
        self.process.kill()
        self.process.wait(TIMEOUT)


class Lab:
    """A folder with simulated GPUs, a policy and a socket, and the processes that use them.

    `strays` lists pids that close() must kill besides, since they are not our own children.
    """

    def __init__(self, build):
        # pytest's folder will not do: a socket's path must be short, and other users must get in.
        self.dir = Path(tempfile.mkdtemp(prefix="gq-", dir="/tmp"))
        self.dir.chmod(0o755)
        self.logs = self.dir / "logs"
        self.logs.mkdir()
        self.logs.chmod(0o777)
        self.sim = Simulator(self.dir / "gpus", gpus=[16 * G, 8 * G, 24 * G])
        self.policy = self.dir / "policy.ini"
        self.socket = self.dir / "socket"
        self.processes = []
        self.strays = []
        self.prefix = []
        self.write_policy(ONE_GIB)
        reports = f"log_path={self.logs}/sanitizer"
        # glibc has one thread free the storage of another that has ended. It does so under a lock
        # that TSan cannot see.
        not_races = self.logs / "not-races"
        not_races.write_text("race:_dl_deallocate_tls\n")
        not_races.chmod(0o644)
        self.env = {
            "PATH": os.environ["PATH"],
            "GPUQUOTA_POLICY": self.policy,
            "GPUQUOTA_SOCKET": self.socket,
            "XDG_STATE_HOME": self.dir / "state",
            "ASAN_OPTIONS": reports,
            "UBSAN_OPTIONS": reports,
            "TSAN_OPTIONS": f"{reports}:atexit_sleep_ms=0:suppressions={not_races}",
        }
        # The doctor runs CUDA in the tool, which has no TSan. TSan would not see the shim's thread
        # start there, and crash in it. So that build's doctor is the plain one, with its shim.
        self.doctor = build.parent / "gpuquota" if build.name == "tsan" else None
        self.use_build(build)

    def use_build(self, build):
        self.build = build
        self.shim = build / "libgpuquota.so"
        self.gpuquota = build / "gpuquota"
        self.gpuquotad = build / "gpuquotad"
        self.actor_path = build / "tests" / "actor"
        self.env.update(self.sim.env(build))
        # "make check-real" names a folder with another release of SQLite.
        if "GQ_SQLITE" in os.environ:
            self.env["LD_LIBRARY_PATH"] += ":" + os.environ["GQ_SQLITE"]

    def write_policy(self, text):
        self.policy.write_text(text)
        self.policy.chmod(0o644)

    def set_policy(self, text):
        self.write_policy(text)
        self.tool("reload")

    def environment(self, changes):
        """The lab's variables with `changes` applied. A value of None removes its variable."""
        merged = {**self.env, **changes}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def spawn(self, *argv, env=(), uid=None, gids=(), **options):
        groups = f"--groups={','.join(map(str, gids))}" if gids else "--clear-groups"
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", groups] if uid else []
        variables = self.environment(dict(env))
        # Only the program itself gets the preload, not what leads up to it.
        if (self.prefix or become) and "LD_PRELOAD" in variables:
            become += ["env", f"LD_PRELOAD={variables.pop('LD_PRELOAD')}"]
        command = [str(word) for word in (*self.prefix, *become, *argv)]
        process = subprocess.Popen(command, env=variables, **{"cwd": self.dir, **options})
        self.processes.append(process)
        return process

    def run(self, *argv, expect=0, stdin="", **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.spawn(*argv, text=True, **pipes, **options)
        stdout, stderr = process.communicate(stdin, TIMEOUT)
        assert process.returncode == expect, stdout + stderr
        return subprocess.CompletedProcess(argv, expect, stdout, stderr)

    def tool(self, *args, **options):
        if args[:1] == ("doctor",) and self.doctor:
            return self.run(self.doctor, *args, **options)
        return self.run(self.gpuquota, *args, **options)

    def status(self, *args, **options):
        return json.loads(self.tool("status", "--json", *args, **options).stdout)

    def quick_status(self):
        """The status straight from the socket, since the tool is slow to start under a sanitizer.

        If no daemon gives it, the tool is run after all, to start one or to say what is wrong.
        """
        with contextlib.suppress(ConnectionError):
            reply = self.ask(verb="status")
            if "error" not in reply:
                return reply
        return self.status()

    def current(self):
        """The bytes that are charged on all GPUs together."""
        return sum(gpu["current"] for gpu in self.quick_status()["gpus"])

    def row(self, pid, gpu=0):
        """The status of one process on one GPU, or None."""
        rows = self.quick_status()["processes"]
        return next((row for row in rows if (row["pid"], row["gpu"]) == (pid, gpu)), None)

    def warnings(self):
        return "\n".join(self.status()["warnings"])

    def drive(self, *argv, **options):
        """Starts a command whose stdin and stdout are an actor's."""
        log = self.logs / f"stderr-{len(self.processes)}"
        with log.open("w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            return Actor(self.spawn(*argv, bufsize=0, **{**pipes, **options}), log)

    def actor(self, device=0, env=(), **options):
        """Starts an actor under the shim, with a context on `device` unless that is None."""
        actor = self.drive(self.actor_path, env={"LD_PRELOAD": self.shim, **dict(env)}, **options)
        if device is not None:
            actor.ok("use", device)
        return actor

    def holder(self, size=100 * M, device=0, **options):
        """Starts an actor that holds `size` bytes, whose address is in its `pointer`."""
        actor = self.actor(device, **options)
        actor.pointer = actor.alloc(size)
        return actor

    def connect(self):
        link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        link.settimeout(TIMEOUT)
        if link.connect_ex(str(self.socket)):
            link.close()
            return None
        return link

    def ask(self, **request):
        """Sends a request as the tool would, and returns the reply."""
        link = self.connect()
        if not link:
            raise ConnectionError(f"no daemon listens at {self.socket}")
        with link:
            link.send(json.dumps(request).encode())
            packet, descriptors, _, _ = socket.recv_fds(link, 4096, 1)
        if not descriptors:
            raise ConnectionError(f"the daemon has turned the request away: {packet}")
        with os.fdopen(descriptors[0]) as reply:
            return json.load(reply)

    def daemon_pid(self):
        link = self.connect()
        if not link:
            return None
        with link:
            peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("3i", peer)[0]

    def start_daemon(self, *args, **options):
        with (self.logs / "daemon").open("a") as log:
            process = self.spawn(self.gpuquotad, *args, stderr=log, **options)
        eventually(lambda: self.daemon_pid() == process.pid)
        return process

    def daemon_log(self):
        return (self.logs / "daemon").read_text()

    @contextlib.contextmanager
    def daemon_out_of_descriptors(self, spare=0):
        pid = self.daemon_pid()
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        time.sleep(0.2 * spare)  # for the daemon to close what the last request opened
        free = set(range(1024)) - set(map(int, os.listdir(f"/proc/{pid}/fd")))
        limit = sorted(free)[spare] if spare else 3
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limits[1]))
        try:
            yield
        finally:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)

    def kill_daemon(self, sig=signal.SIGKILL):
        pid = self.daemon_pid()
        os.kill(pid, sig)
        wait_gone(pid)

    def books_are_empty(self):
        """Whether the daemon charges nothing to anybody, and knows of no process or job."""
        status = self.quick_status()
        totals = [row["current"] for key in ("gpus", "users", "groups") for row in status[key]]
        return not (any(totals) or status["processes"] or status["jobs"])

    def close(self):
        """Ends all that was started. Every scenario must end with every counter at zero."""
        daemon = self.daemon_pid()
        try:
            for pid in self.strays:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for process in self.processes:
                if process.pid != daemon:
                    process.kill()
                    process.wait(TIMEOUT)
                if process.stdin:
                    process.stdin.close()
            if daemon:
                os.kill(daemon, signal.SIGCONT)
                eventually(self.books_are_empty)
                self.kill_daemon(signal.SIGTERM)
            reports = "".join(report.read_text() for report in self.logs.glob("sanitizer*"))
            # The check for leaks says this of a process that is killed during it.
            assert not re.sub(r"==\d+==Unable to get registers .*\n", "", reports), reports
        finally:
            if self.daemon_pid():
                self.kill_daemon()
            # A job's keeper waits for the next daemon for as long as there is a roster.
            Path(f"{self.socket}.roster").unlink(missing_ok=True)
            # A daemon that has failed to start may still be writing as it exits.
            eventually(lambda: shutil.rmtree(self.dir, ignore_errors=True) or not self.dir.exists())
