# SPDX-License-Identifier: MIT
"""Fixtures: each test gets a machine of its own, bare or with gpuquota at work on it."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
pytest.register_assert_rewrite("lab", "machine")

import tree  # noqa: E402
from lab import ONE_GIB, G  # noqa: E402
from machine import Machine  # noqa: E402


@pytest.fixture
def package():
    return Path(os.environ["GQ_PACKAGE"])


@pytest.fixture
def gpus():
    return [16 * G, 8 * G, 24 * G]


@pytest.fixture
def before_boot():
    """A module may prepare its machines further."""
    return lambda machine: None


@pytest.fixture
def bare(build, gpus, before_boot):
    if tree.obstacle():
        pytest.skip(tree.obstacle())
    assert tree.TREE.exists(), "there is no root tree; 'make check-system' builds it"
    machine = Machine(build, gpus)
    try:
        before_boot(machine)
        machine.boot()
        yield machine
        # pytest shows it if the test has failed.
        print(machine.run("journalctl", "--lines=40", "--output=cat").stdout)
    finally:
        machine.stop()


@pytest.fixture
def machine(bare, package):
    """The package is installed, the preload is on, and each user has 1 GiB."""
    bare.install(package)
    bare.tool("preload", "on")
    bare.set_policy(ONE_GIB)
    return bare
