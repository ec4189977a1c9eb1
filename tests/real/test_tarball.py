# SPDX-License-Identifier: MIT
"""The tarball of `make dist`, for an ordinary user of a machine that has glibc 2.28 and no more."""

import contextlib
import json
import os
import pty
import re
import select
import shutil
import subprocess
import tarfile
import termios
import time
from pathlib import Path

import pytest
import software
from simulator import Simulator
from support import BUILD, ROOT, G, M, run, sysroot

UID = 1234
HOME = "home/alice"
TIMEOUT = 60
OUT_OF_MEMORY = 2
BUNDLED = "lib/gpuquota/bundled"
PROGRAMS = ("bin/gpuquota", "sbin/gpuquotad")
# The shell stays as the first process, to reap the others. They all end with it.
MOUNTS = """
mount -t proc none "$0/proc"
mount --bind /dev/null "$0/dev/null"
echo ready
cat
"""


class BareMachine:
    """A root folder with glibc, the simulated driver and the actor. It has not even a shell."""

    def __init__(self, root, glibc, build):
        self.root = root
        shutil.copytree(glibc / "lib64", root / "lib64", symlinks=True)
        for folder in ("dev", "etc", "proc", "tmp", "usr/bin", HOME):
            (root / folder).mkdir(parents=True)
        (root / "dev/null").touch()
        (root / "etc/passwd").write_text(f"alice:x:{UID}:{UID}::/{HOME}:\n")
        (root / "etc/group").write_text(f"alice:x:{UID}:\n")
        shutil.copy(build / "tests/actor", root / "usr/bin")
        for library in build.glob("sim/*.so.1"):
            shutil.copy(library, root / "lib64")
        self.sim = Simulator(root / "dev/gpusim", gpus=[16 * G])
        run("chmod", "-R", "a+rX", root)
        (root / "tmp").chmod(0o1777)
        self.home = root / HOME
        self.holder = None

    @contextlib.contextmanager
    def running(self):
        command = ["unshare", "-mpf", "--kill-child", "sh", "-ec", MOUNTS, self.root]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, **pipes) as self.holder:
            if self.holder.stdout.readline() != b"ready\n":
                pytest.skip(f"no namespaces here: {self.holder.stderr.read().decode().strip()}")
            yield self

    def spawn(self, *argv, env=(), **options):
        spaces = f"/proc/{self.holder.pid}/ns"
        enter = ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        confine = [shutil.which("chroot"), f"--userspec={UID}:{UID}", "--groups=", self.root]
        variables = {"HOME": f"/{HOME}", "PATH": f"/{HOME}/bin:/usr/bin", **dict(env)}
        words = [str(word) for word in (*enter, *confine, *argv)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(words, env=variables, text=True, **{**pipes, **options})

    def tool(self, *args, **options):
        process = self.spawn("gpuquota", *args, **options)
        stdout, stderr = process.communicate("", TIMEOUT)
        assert (process.returncode, stderr) == (0, ""), stdout
        return stdout

    def proc(self, pid, name):
        return Path(f"/proc/{self.holder.pid}/root{self.root}/proc/{pid}/{name}").read_text()

    def top(self, terminal, *words):
        """Runs `top` until it has drawn all of `words`, and quits it."""
        master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (30, 100))
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        process = self.spawn("gpuquota", "top", env={"TERM": terminal}, **ends)
        screen, deadline = "", time.monotonic() + TIMEOUT
        while missing := [word for word in words if word not in screen]:
            assert "gpuquota: " not in screen and time.monotonic() < deadline, (missing, screen)
            if select.select([master], [], [], 1)[0]:
                screen += os.read(master, 65536).decode(errors="replace")
        os.write(master, b"q")
        assert process.wait(TIMEOUT) == 0
        os.close(master)
        os.close(slave)


@pytest.fixture
def machine(installed, old_build, tarball, tmp_path):
    """Alice has unpacked the tarball, moved it, and put a link to the tool on her PATH."""
    if os.geteuid():
        pytest.skip("a root folder of its own needs root")
    machine = BareMachine(tmp_path / "root", sysroot(installed, "2.28"), old_build)
    run("tar", "-C", machine.home, "-xf", tarball)
    (machine.home / "opt").mkdir()
    (machine.home / tarball.name.removesuffix(".tar.gz")).rename(machine.home / "opt/gq")
    (machine.home / "bin").mkdir()
    (machine.home / "bin/gpuquota").symlink_to("../opt/gq/bin/gpuquota")
    run("chown", "-Rh", f"{UID}:{UID}", machine.home)
    with machine.running():
        yield machine


def ask(job, *words):
    """Returns the result of a driver's call that the actor makes."""
    print(*words, file=job.stdin, flush=True)
    answer = job.stdout.readline()
    assert answer, job.stderr.read()
    return int(answer.split()[0])


def start_job(machine, **options):
    """Returns a job that holds 600 MiB of its 1 GiB."""
    job = machine.spawn("gpuquota", "run", "--mem=1G", "--", "actor", **options)
    assert ask(job, "use", 0) == ask(job, "cuMemAlloc_v2", "&", 600 * M) == 0
    return job


def test_a_job_is_capped_and_explained(machine):
    job = start_job(machine)
    assert ask(job, "cuMemAlloc_v2", "&", 424 * M + 1) == OUT_OF_MEMORY
    assert ask(job, "cuMemAlloc_v2", "&", 424 * M) == 0
    assert machine.sim.peak() == G
    machine.top("xterm-256color", "alice", "actor", "1.0 GiB", "q quit")
    stderr = job.communicate("", TIMEOUT)[1]
    assert job.returncode == 0 and "peak 1.0 GiB of 1.0 GiB, 1 refusal" in stderr
    assert "job 1 holds 600 MiB of 1.0 GiB" in machine.tool("why")
    checks = json.loads(machine.tool("doctor", "--json"))["checks"]
    results = {check["name"]: check["result"] for check in checks}
    assert results["limit"] == "ok" and set(results.values()) == {"ok"}


@pytest.mark.parametrize("folder", ["usr/share/terminfo", "lib/terminfo", f"{HOME}/.terminfo"])
def test_top_knows_the_terminals_that_the_machine_knows(machine, folder):
    entry = machine.root / folder / "o/other"
    run("install", "-D", "-m644", machine.home / f"opt/gq/{BUNDLED}/terminfo/x/xterm", entry)
    machine.top("other", "q quit")


def test_the_job_and_the_tool_each_keep_their_own_libraries(machine):
    libraries = [path.name for path in (machine.home / "opt/gq" / BUNDLED).glob("*.so.*")]
    assert "libsqlite3.so.0" in libraries
    (machine.home / "lib").mkdir(0o755)
    for name in libraries:
        (machine.home / "lib" / name).write_text("The loader would stop at this file.\n")
    job = start_job(machine, env={"LD_LIBRARY_PATH": f"/{HOME}/lib"})

    (process,) = json.loads(machine.tool("status", "--json"))["processes"]
    maps, variables = (machine.proc(process["pid"], name) for name in ("maps", "environ"))
    assert f"/{HOME}/opt/gq/lib/gpuquota/libgpuquota.so" in maps
    assert BUNDLED not in maps + variables
    assert f"LD_LIBRARY_PATH=/{HOME}/lib" in variables.split("\0")
    job.communicate("", TIMEOUT)


def test_nothing_points_outside_the_folder(tarball, unpacked_tarball):
    with tarfile.open(tarball) as archive:
        members = archive.getmembers()
    assert {member.name.split("/")[0] for member in members} == {unpacked_tarball.name}
    assert {member.mode for member in members if not member.issym()} == {0o644, 0o755}
    places = [os.fsencode(place) for place in (BUILD / "dist", software.CACHE)]
    for path in unpacked_tarball.rglob("*"):
        assert path.resolve(strict=True).is_relative_to(unpacked_tarball)
        assert path.is_dir() or not any(place in path.read_bytes() for place in places), path
    assert (
        "PATH" not in run("readelf", "-d", unpacked_tarball / "lib/gpuquota/libgpuquota.so").stdout
    )


def test_each_library_has_its_licence(unpacked_tarball):
    owners = {
        "libcap": ("libcap", "Redistribution and use"),
        "libinih": ("inih", "Ben Hoyt"),
        "libjansson": ("jansson", "Petri Lehtinen"),
        "libncursesw": ("ncurses", "Thomas E. Dickey"),
        "libtinfow": ("ncurses", "Thomas E. Dickey"),
        "libsmartcols": ("util-linux", "GNU LESSER GENERAL PUBLIC LICENSE"),
        "libsqlite3": ("libsqlite", "disclaims copyright"),
        "libsystemd": ("libsystemd0", "GNU LESSER GENERAL PUBLIC LICENSE"),
    }
    libraries = (unpacked_tarball / BUNDLED).glob("*.so.*")
    assert {path.name.split(".")[0] for path in libraries} == set(owners)
    for owner, words in owners.values():
        files = (unpacked_tarball / "licences" / owner).iterdir()
        assert any(words in path.read_text() for path in files if path.is_file()), owner
    assert (unpacked_tarball / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


@pytest.mark.parametrize("program", PROGRAMS)
def test_enterprise_linux_8_has_every_function_that_is_called(installed, unpacked_tarball, program):
    """conda-forge has no libsystemd or libsmartcols that old, but their symbols name a release."""

    def symbols(which, *files):
        lines = run("nm", "-D", f"--{which}-only", "--format=just-symbols", *files).stdout
        return {line.partition("@")[0] for line in lines.split()}, lines

    called, versions = symbols("undefined", unpacked_tarball / program)
    assert max(map(int, re.findall(r"@LIBSYSTEMD_(\d+)", versions))) <= 239
    assert all(int(minor) <= 32 for minor in re.findall(r"@SMARTCOLS_2\.(\d+)", versions))
    for name in ("libsqlite3", "libjansson", "libcap", "libncursesw", "libtinfow"):
        ours, _ = symbols("defined", *(unpacked_tarball / BUNDLED).glob(f"{name}.so.*"))
        old, _ = symbols("defined", *installed("el8-libraries").glob(f"lib/{name}.so.*"))
        assert called & ours <= old, name
