# SPDX-License-Identifier: MIT
"""Fixtures: each test gets a machine of its own, bare or with gpuquota at work on it."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
pytest.register_assert_rewrite("lab", "machine")

import tree  # noqa: E402
from lab import ONE_GIB, G  # noqa: E402
from machine import Machine, connect  # noqa: E402


def pytest_generate_tests(metafunc):
    """A test runs on each Debian, or on those that its mark "debian" names."""
    if "debian" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("debian")
        metafunc.parametrize("debian", mark.args if mark else tree.SUITES, ids="debian{}".format)


@pytest.fixture
def package(debian):
    """The package that was built on the test's Debian."""
    return Path(os.environ["GQ_PACKAGE" if debian == 12 else f"GQ_PACKAGE_{debian}"])


@pytest.fixture
def gpus():
    return [16 * G, 8 * G, 24 * G]


@pytest.fixture
def before_boot():
    """A module may prepare its machines further."""
    return lambda machine: None


@pytest.fixture
def boot(request, build, debian, before_boot):
    """A function that boots a machine. All the machines of one test share a network."""
    if tree.obstacle():
        pytest.skip(tree.obstacle())
    packages = [name for mark in request.node.iter_markers("packages") for name in mark.args]
    booted = []

    def boot_one(gpus, name="localhost"):
        machine = Machine(build, gpus, name, debian, packages)
        stack.callback(machine.stop)
        before_boot(machine)
        machine.boot(beside=booted[0] if booted else None)
        booted.append(machine)
        return machine

    with contextlib.ExitStack() as stack:
        yield boot_one
        # pytest shows it if the test has failed.
        for machine in booted:
            print(machine.run("journalctl", "--lines=40", "--output=cat").stdout)


@pytest.fixture
def bare(boot, gpus):
    return boot(gpus)


@pytest.fixture
def two_bare(boot):
    """The machines "big" and "small", whose users can ssh to either by its name."""
    machines = boot([80 * G, 80 * G, 48 * G, 48 * G], "big"), boot([24 * G, 11 * G], "small")
    connect(*machines)
    return machines


@pytest.fixture
def machine(bare, package):
    """The package is installed, the preload is on, and each user has 1 GiB."""
    bare.install(package)
    bare.tool("preload", "on")
    bare.set_policy(ONE_GIB)
    return bare
