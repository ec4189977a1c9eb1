# SPDX-License-Identifier: MIT
"""The tests that write or read the history, with other releases of SQLite than the machine's."""

import os
import shutil
import subprocess
import sys

import pytest
from paths import ROOT
from support import BUILD

TESTS = [
    "tests/e2e/output/test_history.py",
    "tests/e2e/output/test_history_losses.py",
    "tests/e2e/why/test_records.py",
    "tests/compat/test_fixtures.py::test_an_old_history_is_read_and_continued",
]


@pytest.fixture(params=["newest", "el8"])
def library(request, installed, tmp_path):
    """A folder with SQLite alone, so that the other libraries stay the machine's."""
    packages = {"newest": "bundled", "el8": "el8-libraries"}
    (found,) = installed(packages[request.param]).rglob("libsqlite3.so.0")
    shutil.copy(found, tmp_path)
    return str(tmp_path)


def passes(*command, **variables):
    env = {**os.environ, **variables}
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_statements(library):
    program = BUILD / "tests/daemon/test_history_rows"
    assert library in passes("ldd", program, LD_LIBRARY_PATH=library)
    passes(program, LD_LIBRARY_PATH=library)


def test_the_daemon_and_the_tool(library):
    # Python's own module for SQLite, which IPython imports, does not load with the old release.
    options = ["-n6", "--no-sanitizers", "-k", "not ipython"]
    passes(sys.executable, "-m", "pytest", *options, *TESTS, GQ_SQLITE=library)
