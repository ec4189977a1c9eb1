# SPDX-License-Identifier: MIT
"""Borrows the labs of the end-to-end tests."""

import runpy
import sys
from pathlib import Path

import pytest

E2E = Path(__file__).resolve().parents[1] / "e2e"
sys.path.insert(0, str(E2E))
pytest.register_assert_rewrite("scenes")

_borrowed = runpy.run_path(str(E2E / "conftest.py"))
lab, server, system, slurm = (_borrowed[name] for name in ("lab", "server", "system", "slurm"))
