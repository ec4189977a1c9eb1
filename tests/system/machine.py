# SPDX-License-Identifier: MIT
"""A booted Debian with simulated GPUs and two users. Pids and paths are the machine's own."""

import contextlib
import json
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import tree
from lab import ALICE, BOB, TIMEOUT, Actor, eventually
from simulator import Simulator

USERS = {"alice": ALICE, "bob": BOB}
ACTOR = "/usr/local/bin/actor"
TELL_PID = "/usr/local/bin/tell-pid"
POLICY = "/etc/gpuquota/policy.ini"
PRELOAD = "/etc/ld.so.preload"
DAEMON = "gpuquotad.service"
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
JOIN = 'echo 0 >"$0/init.scope/cgroup.procs" && exec "$@"'
START_SSHD = """
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /etc/ssh/authorized_keys
echo "127.0.0.1 $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/root/.ssh/known_hosts
systemctl start ssh
"""
# Each user of each machine has the same key, and knows every machine's.
SHARE_KEY = """
for user in root $0; do
    home=$(getent passwd $user | cut -d: -f6)
    install -d -o $user -m 700 $home/.ssh
    install -o $user -m 600 /etc/ssh/user_key $home/.ssh/id_ed25519
done
echo "* $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/etc/ssh/ssh_known_hosts
systemctl start ssh
"""


def telling_pid(*argv):
    """A command that prints the pid which `argv` will have."""
    return [TELL_PID, *argv]


def over_ssh(user, *argv):
    """Needs Machine.start_sshd()."""
    return ["ssh", "-oKexAlgorithms=curve25519-sha256", f"{user}@127.0.0.1", shlex.join(argv)]


def connect(*machines):
    """Starts sshd on machines that share a network, so that "ssh NAME" works for all their users.

    Each listens on a loopback address of its own, from 127.0.1.1 on.
    """
    addresses = {machine: f"127.0.1.{i}" for i, machine in enumerate(machines, 1)}
    names = "".join(f"{address} {machine.name}\n" for machine, address in addresses.items())
    machines[0].shell("ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/user_key")
    key, public = (machines[0].read(f"/etc/ssh/user_key{end}") + "\n" for end in ("", ".pub"))
    for machine, address in addresses.items():
        machine.put("/etc/hosts", "127.0.0.1 localhost\n" + names)
        machine.put("/etc/ssh/user_key", key, "600")
        machine.put("/etc/ssh/authorized_keys", public)
        machine.put("/etc/ssh/ssh_config.d/test.conf", "KexAlgorithms curve25519-sha256\n")
        machine.configure_sshd(address)
        machine.run("sh", "-ec", SHARE_KEY, " ".join(USERS))


class Machine:
    def __init__(self, build, gpus, name="localhost", debian=12, packages=()):
        """The machine has Debian's `packages` on top of those of its tree."""
        self.name, self.debian = name, debian
        self.layers = [*([tree.layer(debian, packages)] if packages else []), tree.root(debian)]
        self.dir = Path(tempfile.mkdtemp(prefix="gq-system-", dir="/tmp"))
        self.cgroup = tree.own_cgroup() / self.dir.name
        self.sim = Simulator(self.dir / "gpus", gpus=gpus)
        self.keeper = self.init = None
        self.processes = []
        self._lay(ACTOR, (build / "tests/actor").read_bytes(), 0o755)
        self._lay(TELL_PID, b'#!/bin/sh\necho $$\nexec "$@"\n', 0o755)
        for library in build.glob("sim/*.so.1"):
            self._lay(f"/usr/lib/{library.name}", library.read_bytes())
        self._lay("/etc/hostname", f"{name}\n".encode())
        self._lay("/etc/hosts", f"127.0.0.1 localhost {name}\n".encode())

    def _lay(self, path, content, mode=0o644):
        target = self.dir / "files" / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        target.chmod(mode)
        for folder in target.relative_to(self.dir).parents[:-1]:
            (self.dir / folder).chmod(0o755)

    def share(self, folder, path):
        """Before the boot: the machine will have `folder` as `path`, read-only and with no copy."""
        link = self.dir / "shared" / str(path).lstrip("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(folder).resolve(strict=True))

    def boot(self, beside=None):
        """With `beside`, this machine shares that one's network, which has only a loopback."""
        if beside:
            (self.dir / "net").symlink_to(f"/proc/{beside.init}/ns/net")
        script = Path(__file__).with_name("boot.sh")
        self.keeper = subprocess.Popen(
            [script, ":".join(map(str, self.layers)), self.dir, self.cgroup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        launcher = int(self.keeper.stdout.readline())
        find_init = ["pgrep", f"--parent={launcher}", "--exact", "systemd"]
        self.init = int(eventually(lambda: subprocess.run(find_init, capture_output=True).stdout))
        eventually(Path(f"/proc/{self.init}/root/run/systemd/private").exists)
        for name, uid in USERS.items():
            self.run("useradd", "--create-home", "--shell=/bin/bash", f"--uid={uid}", name)
        state = self.run("systemctl", "is-system-running", "--wait", expect=None).stdout
        assert state == "running\n", self.output("systemctl", "--failed")

    def stop(self):
        if self.keeper:
            self.keeper.communicate(timeout=TIMEOUT)
        for process in self.processes:
            process.kill()
            process.wait(TIMEOUT)
        shutil.rmtree(self.dir, ignore_errors=True)
        assert not self.cgroup.exists()

    def spawn(self, *argv, user=None, **options):
        enter = ["sh", "-c", JOIN, self.cgroup, "nsenter", f"--target={self.init}", "--all"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        command = [str(word) for word in (*enter, *(become if user else []), *argv)]
        options.update(env=ENVIRONMENT, umask=0o22, start_new_session=True)
        self.processes.append(subprocess.Popen(command, **options))
        return self.processes[-1]

    def run(self, *argv, expect=0, stdin="", user=None):
        """With `expect` as None, any status will do."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.spawn(*argv, user=user, **pipes)
        given = stdin if isinstance(stdin, bytes) else stdin.encode()
        stdout, stderr = (text.decode() for text in process.communicate(given, TIMEOUT))
        assert expect in (None, process.returncode), f"{argv}: {stdout}{stderr}"
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def output(self, *argv, **options):
        """What a command prints, which must not complain."""
        done = self.run(*argv, **options)
        assert done.stderr == "", argv
        return done.stdout.strip()

    def shell(self, script, **options):
        return self.output("sh", "-ec", script, **options)

    def put(self, path, content, mode="644"):
        script = 'mkdir -p "${0%/*}"; cat >"$0.new"; chmod "$1" "$0.new"; mv "$0.new" "$0"'
        self.run("sh", "-ec", script, path, mode, stdin=content)

    def read(self, path):
        return self.output("cat", path)

    def exists(self, path):
        return self.run("test", "-e", path, expect=None).returncode == 0

    def drive(self, *argv, user=None):
        """Starts a command that prints an actor's pid, and whose stdin and stdout are then its."""
        log = self.dir / f"stderr-{len(self.processes)}"
        with log.open("w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            actor = Actor(self.spawn(*argv, user=user, bufsize=0, **pipes), log)
        (actor.pid,) = actor.receive()
        return actor

    def actor(self, user, *wrapper, program=ACTOR, device=0):
        """Starts an actor, with a context on `device` unless that is None."""
        actor = self.drive(*wrapper, *telling_pid(program), user=user)
        if device is not None:
            actor.ok("use", device)
        return actor

    @contextlib.contextmanager
    def starting_programs(self):
        """Starts one program after another throughout the block. None may complain."""
        starter = self.drive("sh", "-ec", "echo $$; until [ -e /stop ]; do /bin/true; done")
        yield
        self.run("touch", "/stop")
        assert starter.finish() == 0 and starter.stderr == ""

    def configure_sshd(self, address):
        settings = f"ListenAddress {address}\nAuthorizedKeysFile /etc/ssh/authorized_keys\n"
        self.put("/etc/ssh/sshd_config.d/test.conf", settings)

    def start_sshd(self):
        self.configure_sshd("127.0.0.1")
        self.shell(START_SSHD)

    def unit(self, name, unit=DAEMON):
        """One of a unit's properties."""
        return self.output("systemctl", "show", "--value", f"--property={name}", unit)

    def override(self, *settings):
        """Restarts the daemon with a drop-in."""
        self.put(f"/etc/systemd/system/{DAEMON}.d/test.conf", "\n".join(["[Service]", *settings]))
        self.shell(f"systemctl daemon-reload; systemctl restart {DAEMON}")

    def journal(self, *matches):
        self.run("journalctl", "--sync")
        lines = self.output("journalctl", "--quiet", "--output=json", *matches).splitlines()
        return [json.loads(line) for line in lines]

    def install(self, package):
        self.put("/root/gpuquota.deb", package.read_bytes())
        return self.run("dpkg", "--install", "/root/gpuquota.deb")

    def tool(self, *args, **options):
        return self.run("gpuquota", *args, **options)

    def set_policy(self, text):
        self.put(POLICY, text)
        self.tool("reload")

    def status(self, **options):
        return json.loads(self.tool("status", "--json", **options).stdout)

    def current(self):
        return sum(gpu["current"] for gpu in self.status()["gpus"])

    def row(self, pid):
        return next((row for row in self.status()["processes"] if row["pid"] == pid), None)

    def daemon_pid(self):
        """None unless the daemon has said that it is ready."""
        return int(self.unit("MainPID")) if self.unit("SubState") == "running" else None
