# SPDX-License-Identifier: MIT
"""What all suites share: the builds under test, a guard, and the closing line."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("GQ_BUILD", TESTS.parent / "build"))
ADDR_NO_RANDOMIZE = 0x0040000

sys.path.insert(0, str(TESTS / "sim"))


def pytest_sessionstart(session):
    for path in ("/etc/gpuquota/policy.ini", "/run/gpuquota/socket"):
        if os.path.lexists(path):
            pytest.exit(f"{path} exists, so the tests would act on the installed gpuquota", 1)
    # Started in the background or by nohup we ignore these, and so would all that we start.
    for sig in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(sig) == signal.SIG_IGN:
            signal.signal(sig, lambda *_: None)
    # The README has people export these.
    for name in list(os.environ):
        if name.startswith("GPUQUOTA_") or name in ("LD_PRELOAD", "CUDA_VISIBLE_DEVICES"):
            del os.environ[name]


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if "build" in metafunc.fixturenames and marked("sanitized") and not marked("plain"):
        metafunc.parametrize("build", ["plain", "asan", "tsan"], indirect=True)


@functools.lru_cache(maxsize=None)
def _sanitizer_fault(flavour):
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    ctypes.CDLL(None).personality(ADDR_NO_RANDOMIZE)
    probe = subprocess.run([BUILD / flavour / "gpuquota", "-V"], capture_output=True, text=True)
    return probe.stderr.strip()[:200] if probe.returncode and not probe.stdout else None


@pytest.fixture
def needs_sanitizer():
    def check(flavour):
        if _sanitizer_fault(flavour) is not None:
            pytest.skip(f"{flavour} cannot run on this machine: {_sanitizer_fault(flavour)}")

    return check


@pytest.fixture
def build(request, needs_sanitizer):
    """The folder of the build under test."""
    flavour = getattr(request, "param", "plain")
    if flavour == "plain":
        return BUILD
    needs_sanitizer(flavour)
    return BUILD / flavour


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, error, skipped = (
            len(reporter.stats.get(kind, ())) for kind in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + error} failed, {skipped} skipped")
