# SPDX-License-Identifier: MIT
"""What all suites share: the builds under test, the order of the tests, and the closing count."""

import ctypes
import functools
import gc
import os
import signal
import subprocess
import zlib

import pytest
from paths import BUILD

ADDR_NO_RANDOMIZE = 0x0040000
SANITIZERS = ["asan", "tsan"]
# These folders test the daemon's loop and the tool, which have one thread each. The others test the
# threads, so TSan would take minutes here to see the same ones again.
WITHOUT_TSAN = {"containers", "idle", "jobs", "why"}

# Each worker keeps thousands of tests in memory, and would search them for garbage over and over.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption(
        "--no-sanitizers", action="store_true", help="leave out tests of the sanitizers' builds"
    )
    parser.addoption(
        "--interleave", action="store_true", help="start with the slow tests, and mix the files"
    )


def pytest_sessionstart(session):
    for path in ("/etc/gpuquota/policy.ini", "/run/gpuquota/socket"):
        if os.path.lexists(path):
            pytest.exit(f"{path} exists, so the tests would act on the installed gpuquota", 1)
    # In the background or under nohup these signals are ignored, which children would inherit.
    for sig in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(sig) == signal.SIG_IGN:
            signal.signal(sig, lambda *_: None)
    # The README has people export these variables.
    for name in list(os.environ):
        if name.startswith("GPUQUOTA_") or name in ("LD_PRELOAD", "CUDA_VISIBLE_DEVICES"):
            del os.environ[name]


def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("--no-sanitizers"):
        return
    marked = metafunc.definition.get_closest_marker
    if "build" in metafunc.fixturenames and marked("sanitized") and not marked("plain"):
        folder = metafunc.definition.path.parent.name
        sanitizers = ["asan"] if folder in WITHOUT_TSAN else SANITIZERS
        metafunc.parametrize("build", ["plain", *sanitizers], indirect=True)


def _uses_a_sanitizer(item):
    """Finds the tests that name their builds themselves, and not by the mark "sanitized"."""
    return hasattr(item, "callspec") and item.callspec.params.get("build") in SANITIZERS


def _turn(item):
    """Slow tests go first, so that no worker is left waiting alone at the end.

    Otherwise the order is a fixed shuffle. The tests of one file tend either all to wait or all to
    compute, and a mixture of both kinds keeps the processors evenly busy.
    """
    return not item.get_closest_marker("slow"), zlib.crc32(item.nodeid.encode())


def pytest_collection_modifyitems(config, items):
    if config.getoption("--no-sanitizers"):
        items[:] = [item for item in items if not _uses_a_sanitizer(item)]
    if config.getoption("--interleave"):
        items.sort(key=_turn)


@functools.lru_cache(maxsize=None)
def _sanitizer_fault(flavour):
    """Why the programs of that build cannot start on this machine, or None if they can."""
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    ctypes.CDLL(None).personality(ADDR_NO_RANDOMIZE)
    probe = subprocess.run([BUILD / flavour / "gpuquotad", "-V"], capture_output=True, text=True)
    return probe.stderr.strip()[:200] if probe.returncode and not probe.stdout else None


@pytest.fixture
def build(request):
    """The folder of the build under test."""
    flavour = getattr(request, "param", "plain")
    if flavour == "plain":
        return BUILD
    if _sanitizer_fault(flavour) is not None:
        pytest.skip(f"{flavour} cannot run on this machine: {_sanitizer_fault(flavour)}")
    return BUILD / flavour


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, error, skipped = (
            len(reporter.stats.get(kind, ())) for kind in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + error} failed, {skipped} skipped")
