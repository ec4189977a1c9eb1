# SPDX-License-Identifier: MIT
"""Fixtures: the installed software, a simulated machine, and a quota with a daemon of its own."""

import os
import select
import signal
import socket
import struct
import tempfile
from pathlib import Path

import pytest
import software
from simulator import Simulator
from support import BUILD, SHIM, G, compile_program, make_against, run


@pytest.fixture(scope="session")
def installed():
    """Gives the folder of a package of software.py."""

    def folder(name):
        package = software.PACKAGES[name]
        if not package.complete():
            pytest.skip(f"{package.title} is not installed; 'make check-real' does it or says why")
        return package.folder

    return folder


@pytest.fixture(scope="session")
def libcuda(installed):
    """Gives NVIDIA's libcuda.so.1 of a release."""
    return lambda release: installed(f"driver-{release}") / "cuda-compat" / "libcuda.so.1"


@pytest.fixture(scope="session")
def include(installed):
    """The compiler's option for NVIDIA's newest headers."""
    return f"-I{installed('toolkit')}/nvidia/cu13/include"


@pytest.fixture(scope="session")
def lookups(tmp_path_factory):
    return compile_program("lookups.c", tmp_path_factory.mktemp("lookups") / "lookups")


@pytest.fixture(scope="session")
def old_build(installed, tmp_path_factory):
    """The simulator and the actor, as a machine with glibc 2.28 builds them."""
    folder = tmp_path_factory.mktemp("glibc")
    make_against(installed, "2.28", folder, "sim", folder / "tests/actor")
    return folder


@pytest.fixture(scope="session")
def own_version():
    return run(BUILD / "gpuquota", "--version").stdout.split()[1]


@pytest.fixture(scope="session")
def tarball(own_version):
    return BUILD / f"gpuquota-{own_version}.tar.gz"


@pytest.fixture(scope="session")
def unpacked_tarball(tarball, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    run("tar", "-C", folder, "-xf", tarball)
    return folder / tarball.name.removesuffix(".tar.gz")


@pytest.fixture(scope="session")
def deb(own_version):
    return BUILD / f"gpuquota_{own_version}_amd64.deb"


@pytest.fixture(scope="session")
def unpacked(deb, tmp_path_factory):
    """The package's files."""
    folder = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "--extract", deb, folder)
    return folder


@pytest.fixture
def sim(tmp_path):
    return Simulator(tmp_path / "gpus", gpus=[16 * G])


def end_daemon(path):
    """Ends whatever listens on a socket of ours, and waits until it has gone."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        if link.connect_ex(path):
            return
        pid, _, _ = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        pidfd = os.pidfd_open(pid)
    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    select.select([pidfd], [], [], 10)
    os.close(pidfd)


@pytest.fixture
def quota():
    """The variables that preload the shim with user_mem = 1G."""
    # A socket's path must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="gq-") as folder:
        Path(folder, "policy.ini").write_text("[default]\nuser_mem = 1G\n")
        yield {
            "LD_PRELOAD": SHIM,
            "GPUQUOTA_POLICY": f"{folder}/policy.ini",
            "GPUQUOTA_SOCKET": f"{folder}/socket",
            "XDG_STATE_HOME": f"{folder}/state",
        }
        end_daemon(f"{folder}/socket")
