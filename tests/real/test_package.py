# SPDX-License-Identifier: MIT
"""The package on a machine with no systemd, and an installation from a clone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BUILD, ROOT, G, assert_daemon_served, compile_program, run

ENTRY = "/usr/lib/gpuquota/platform/$PLATFORM/libgpuquota.so"
PRIVATE_SYSTEM = """
mount -t tmpfs -o mode=755 none /run
for d in etc usr var; do
    mkdir -m 755 /run/$d /run/$d.work
    mount -t overlay -o lowerdir=/$d,upperdir=/run/$d,workdir=/run/$d.work none /$d
done
rm -f /usr/bin/systemd-sysusers
echo ready
exec cat
"""


@pytest.fixture
def machine():
    """Runs a shell command in a namespace where all that dpkg writes is thrown away."""
    if os.geteuid() or not Path("/lib").is_symlink():
        pytest.skip("a private /usr needs root, and /lib inside /usr")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["unshare", "-m", "sh", "-ec", PRIVATE_SYSTEM], **pipes) as holder:
        if holder.stdout.readline() != b"ready\n":
            pytest.skip(f"no private /usr here: {holder.stderr.read().decode().strip()}")
        enter = ["nsenter", f"--target={holder.pid}", "--mount"]
        yield lambda script: run(*enter, "sh", "-ec", script, env={"PATH": "/usr/sbin:/usr/bin"})


def test_lintian_has_no_complaint(deb):
    if not shutil.which("lintian"):
        pytest.skip("lintian is missing")
    assert run("lintian", "--fail-on", "error,warning", deb).stdout == ""


def test_the_package_holds_the_manual_and_nothing_in_etc(unpacked):
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert {page.name for page in unpacked.glob("usr/share/doc/gpuquota/*.md")} == pages
    assert len(list(unpacked.glob("usr/share/man/man?/*"))) == len(list(ROOT.glob("docs/*.scd")))
    assert not (unpacked / "etc").exists()


def test_install_upgrade_and_purge_without_systemd(machine, deb):
    machine(f"umask 077; dpkg -i {deb}; test ! -e /etc/ld.so.preload")
    assert "video" in machine("id -Gn gpuquota").stdout.split()
    modes = machine("stat -c %a /etc/gpuquota /etc/gpuquota/policy.ini").stdout
    assert modes.split() == ["755", "644"]

    machine("echo '; mine' >/etc/gpuquota/policy.ini; gpuquota preload on")
    machine(f"dpkg -i {deb}")
    assert machine("cat /etc/gpuquota/policy.ini /etc/ld.so.preload").stdout == f"; mine\n{ENTRY}\n"

    machine("mkdir -p /var/lib/gpuquota /run/gpuquota; : >/usr/bin/gpuquota")
    assert "ld.so" not in machine("dpkg --remove gpuquota").stderr
    machine("test ! -e /etc/ld.so.preload; test -e /etc/gpuquota/policy.ini")
    machine("dpkg --purge gpuquota")
    machine("for d in /etc /var/lib /run /usr/lib; do test ! -e $d/gpuquota; done")


def test_a_clone_installs_and_refuses(sim, quota, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    run("git", "clone", "-q", "--depth=1", ROOT.as_uri(), clone)
    run("make", "-C", clone, f"-j{os.cpu_count()}", "CFLAGS=-O0", f"PREFIX={prefix}", "install")
    assert run("git", "-C", clone, "status", "--porcelain").stdout == ""
    shutil.rmtree(clone)

    routes = compile_program("routes.c", tmp_path / "routes", BUILD / "sim/libcuda.so.1")
    env = {**sim.env(BUILD), **quota, "LD_PRELOAD": prefix / "lib/gpuquota/libgpuquota.so"}
    assert_daemon_served(quota, run(routes, env=env).stderr)
    assert sim.peak() == G
