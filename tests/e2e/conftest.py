# SPDX-License-Identifier: MIT
"""Fixtures: a lab for one user, and a server with several users and an /etc of its own."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab", "routes", "runs", "whys")

from lab import ONE_GIB, Lab  # noqa: E402
from origins import Slurm  # noqa: E402

PASSWD = """root:x:0:0::/root:/bin/sh
alice:x:61001:61001::/:/bin/sh
bob:x:61002:61100::/:/bin/sh
carol:x:61003:61003::/:/bin/sh
"""
# bob's primary group is phd, and alice is a supplementary member.
GROUP = """root:x:0:
alice:x:61001:
carol:x:61003:
phd:x:61100:alice
vision:x:61101:alice,carol
"""
HEADERS = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
PRIVATE_SYSTEM = """
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs -o mode=755 none /var/lib
mount -t tmpfs -o mode=755 none /var/cache
mkdir -m 755 /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
stat -f -c %T /etc
exec cat
"""


@pytest.fixture
def lab(build, request):
    lab = Lab(build)
    if request.node.get_closest_marker("no_limits"):
        lab.write_policy("")
    yield lab
    lab.close()


@pytest.fixture
def server(build):
    """A lab whose commands run in a mount namespace, with `etc` and `run_dir` as its folders."""
    if os.geteuid():
        pytest.skip("separate uids need root")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["unshare", "-m", "sh", "-ec", PRIVATE_SYSTEM], **pipes) as holder:
        if holder.stdout.readline() != b"overlayfs\n":
            holder.kill()
            pytest.skip(f"no private /etc here: {holder.stderr.read().decode().strip()}")
        lab = Lab(build)
        lab.prefix = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={lab.dir}"]
        lab.etc = Path(f"/proc/{holder.pid}/root/etc")
        lab.run_dir = Path(f"/proc/{holder.pid}/root/run")
        (lab.etc / "passwd").write_text(PASSWD)
        (lab.etc / "group").write_text(GROUP)

        # The checkout may be in a folder that other users cannot enter.
        copy = lab.dir / "build"
        for name in ("libgpuquota.so", "gpuquota", "gpuquotad", "tests/actor", "sim/*.so.1"):
            for source in build.glob(name):
                target = copy / source.relative_to(build)
                target.parent.mkdir(exist_ok=True)
                shutil.copy(source, target)
                target.parent.chmod(0o755)
                target.chmod(0o755)
        lab.use_build(copy)
        yield lab
        lab.close()


@pytest.fixture
def system(server):
    """The server with a system policy, and the shim in its /etc/ld.so.preload."""
    (server.etc / "gpuquota").mkdir()
    (server.etc / "gpuquota").chmod(0o755)
    server.policy = server.etc / "gpuquota/policy.ini"
    server.write_policy(ONE_GIB)
    (server.etc / "ld.so.preload").write_text(f"{server.shim}\n")
    (server.etc / "ld.so.preload").chmod(0o644)
    server.socket = server.run_dir / "gpuquota/socket"
    del server.env["GPUQUOTA_POLICY"], server.env["GPUQUOTA_SOCKET"]
    return server


@pytest.fixture
def slurm(server):
    """Make-believe Slurm jobs on the server, whose daemon is running."""
    slurm = Slurm(server)
    server.start_daemon()
    yield slurm
    slurm.close()


@pytest.fixture
def cc(lab):
    def compile_c(name, source, *flags):
        shared = ["-shared", "-fPIC"] if name.endswith(".so") else []
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [*compiler, "-w", *shared, "-o", lab.dir / name, "-xc", "-", "-xnone"]
        command += ["-Wl,--no-as-needed", *flags, "-ldl"]
        subprocess.run(command, input=HEADERS + source, text=True, check=True)
        return lab.dir / name

    return compile_c
