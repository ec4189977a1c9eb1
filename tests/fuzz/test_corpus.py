# SPDX-License-Identifier: MIT
"""Gives each fuzz target its corpus, under AddressSanitizer."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TARGETS = sorted(source.stem.removeprefix("fuzz_") for source in HERE.glob("fuzz_*.c"))


@pytest.mark.parametrize("build", ["asan"], indirect=True)
@pytest.mark.parametrize("target", TARGETS)
def test_corpus_passes(build, target, tmp_path):
    inputs = sorted(str(path) for path in (HERE / "corpus" / target).iterdir())
    result = subprocess.run(
        [build / "tests" / f"fuzz_{target}", *inputs],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-6000:]
    assert inputs
    assert result.stderr.splitlines() == inputs
    assert not list(tmp_path.iterdir())
