# SPDX-License-Identifier: MIT
"""What Rocky Linux and Fedora have, as far as Debian and conda-forge can stand in for them."""

import json

import pytest
from lab import ONE_GIB, TIMEOUT, G, M, eventually
from machine import DAEMON, POLICY, PRELOAD
from paths import ROOT
from test_continuity import jobs_at_their_limit
from test_service import TERMINATE, unshimmed

pytestmark = [pytest.mark.hosts, pytest.mark.debian(13)]
UNITS = (DAEMON, "gpuquotad.socket")
OTHER_PRELOAD = "libm.so.6"
# Debian's rpm knows of no package. The second release only packs the same files again.
BUILD_RPMS = """
exec >/root/log 2>&1
make -s -C /src rpm BUILD=/root/build WERROR=1 RPMBUILD_FLAGS='--nodeps --noclean'
cd /root/build
rpmbuild -bb --nodeps --short-circuit -D "_topdir $PWD/rpm" -D 'dist .second' /src/rpm/gpuquota.spec
"""
FIRST, SECOND = "/root/build/gpuquota-*.rpm", "/root/build/rpm/RPMS/*/*.second.*.rpm"
# The image has no kernel modules, since the machine has none.
MAKE_IMAGES = {
    "initramfs-tools": "mkinitramfs -c gzip -o /root/image 0; lsinitramfs /root/image",
    "dracut": "dracut --quiet --no-kernel --no-compress -m base /root/image; lsinitrd /root/image",
}


@pytest.fixture
def before_boot():
    return lambda machine: machine.share(ROOT, "/src")


def rpm(machine, arguments):
    done = machine.run("sh", "-ec", f"umask 077; rpm --nodeps {arguments}")
    # Debian's rpm advises against itself.
    assert [line for line in done.stderr.splitlines() if "rpm: " not in line] == []


def check_contents(machine):
    machine.shell(f"cd /src/rpm; rpmlint --strict -r gpuquota.rpmlintrc gpuquota.spec {FIRST}")
    requires = machine.shell(f"rpm --query --requires {FIRST}")
    assert "libsqlite3.so.0" in requires and "python" not in requires
    assert "libgpuquota" not in machine.shell(f"rpm --query --provides {FIRST}")


def install(machine):
    rpm(machine, f"--install {FIRST}")
    assert machine.output("systemctl", "is-enabled", *UNITS).split() == ["enabled"] * 2
    assert machine.output("ps", "-o", "user=", machine.daemon_pid()) == "gpuquota"
    assert machine.status(user="alice")["warnings"] == [] and not machine.exists(PRELOAD)
    machine.tool("preload", "on")
    machine.set_policy(ONE_GIB)
    checks = json.loads(machine.tool("doctor", "--json", user="alice").stdout)["checks"]
    assert {check["result"] for check in checks} == {"ok"}


def upgrade(machine):
    listed = machine.output("stat", "--format=%i %z", PRELOAD)
    with jobs_at_their_limit(machine), machine.starting_programs():
        rpm(machine, f"--upgrade {SECOND}")
    assert ".second." in machine.output("rpm", "--query", "gpuquota")
    assert machine.output("stat", "--format=%i %z", PRELOAD) == listed
    assert machine.read(POLICY) == ONE_GIB.strip()
    assert machine.output("systemctl", "is-enabled", *UNITS).split() == ["enabled"] * 2


def erase(machine):
    machine.put(PRELOAD, f"{OTHER_PRELOAD} {machine.read(PRELOAD)}\n")
    job = machine.actor("alice", "gpuquota", "run", "--quiet")
    pointer = job.alloc(600 * M)
    machine.run("rm", "/stop")
    with machine.starting_programs():
        rpm(machine, "--erase gpuquota")
    assert machine.read(PRELOAD) == OTHER_PRELOAD
    machine.run("pgrep", "gpuquotad", expect=1)
    assert machine.output("systemctl", "is-system-running") == "running"
    assert machine.shell("find /etc /usr -name '*gpuquota*'") == "/etc/gpuquota"
    assert machine.output("ls", "-A", "/etc/gpuquota").split() == ["policy.d", "policy.ini"]
    assert machine.exists("/var/lib/gpuquota/history.db")
    assert not machine.actor("bob").is_refused(2 * G)
    job.free(pointer)
    job.alloc(800 * M)
    assert job.finish() == 0


@pytest.mark.packages("rpm", "rpmlint")
def test_the_rpm_is_built_installed_upgraded_and_erased(bare):
    assert bare.spawn("sh", "-ec", BUILD_RPMS).wait(30 * TIMEOUT) == 0, bare.read("/root/log")
    for step in (check_contents, install, upgrade, erase):
        step(bare)


@pytest.mark.packages("initramfs-tools-core", "dracut-core")
@pytest.mark.parametrize("tool", MAKE_IMAGES)
def test_a_boot_image_does_not_get_the_preload(machine, tool):
    done = machine.run("sh", "-ec", MAKE_IMAGES[tool])
    assert "libc.so.6" in done.stdout and "ld.so.preload" not in done.stdout
    assert "gpuquota" not in done.stderr


def test_the_daemon_needs_no_call_that_the_filter_of_systemd_239_lacks(machine):
    newer = "clone3 close_range epoll_pwait2 faccessat2 openat2 pidfd_open pidfd_send_signal rseq"
    machine.override(f"SystemCallFilter=~{newer}")
    job = machine.actor("alice", "gpuquota", "run", "--quiet", "--mem", "300M")
    job.alloc(300 * M)
    assert job.is_refused(1)
    stray = unshimmed(machine, "bob")
    stray.alloc(2 * G)
    machine.set_policy(TERMINATE)
    assert stray.process.wait(TIMEOUT) == -15
    assert job.finish() == 0
    eventually(lambda: machine.current() == 0)
    assert machine.status()["warnings"] == []
