# SPDX-License-Identifier: MIT
"""Runs the suite for a real card on the simulator: it passes, and it fails when it should."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("GQ_BUILD", HERE.parents[1] / "build")).resolve()
Simulator = runpy.run_path(str(HERE.parent / "sim" / "simulator.py"))["Simulator"]
OBSTACLE = runpy.run_path(str(HERE / "personal.py"))["obstacle"]()
G = 1 << 30
MATCHES = "API: status matches"

pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE or "")


@pytest.fixture
def suite(tmp_path):
    """Runs check.py on the second of two GPUs, and returns its exit status and its output."""
    smi = tmp_path / "nvidia-smi"
    command = shlex.join([sys.executable, "-IS", str(HERE / "stand_in_smi.py")])
    smi.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    smi.chmod(0o755)
    # The CUDA runtime cannot run on the simulator, so installed frameworks are hidden.
    for framework in ("torch", "jax", "cupy"):
        (tmp_path / f"{framework}.py").write_text("raise ImportError('hidden')\n")

    def run(*options, quirks="", gpus=(8 * G, 16 * G), visible="1", build=BUILD, context=300):
        machine = Simulator(tmp_path / "machine", gpus)
        machine.set(context_cost=context << 20)
        env = {
            **os.environ,
            **machine.env(BUILD),
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "PYTHONPATH": str(tmp_path),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": visible,
            "STAND_IN_SMI": quirks,
        }
        check = [sys.executable, "-BS", HERE / "check.py", build, *options]
        done = subprocess.run(check, env=env, capture_output=True, text=True, timeout=120)
        assert not done.stderr
        assert machine.held() == 0
        return done.returncode, done.stdout

    return run


def assert_outcome(result, passed, failed, saying, skipped=0):
    status, printed = result
    assert printed.endswith(f"\n{passed} passed, {failed} failed, {skipped} skipped\n"), printed
    assert saying in printed
    assert status == (1 if failed else 0)


def test_every_scenario_passes(suite):
    result = suite("--only=driver API")
    assert_outcome(result, 11, 0, "gpuquota 940 MiB, nvidia-smi (process) 940 MiB")
    assert "a context of 300 MiB was refused" in result[1]
    assert "with the shim: " in result[1]


@pytest.mark.parametrize("context", [0, 600])
def test_the_cost_of_a_context_does_not_matter(suite, context):
    assert_outcome(suite("--only=API: is", context=context), 2, 0, "refused 128 MiB")


def test_conformance_shows_differences_and_passes(suite):
    result = suite("--only=conformance")
    assert_outcome(result, 1, 0, "DIFFERS  cost of a context")
    assert "the primary one +307200 KiB" in result[1]
    assert "same     pitch for a width: 4 becomes 512" in result[1]
    assert "stopped by a signal" not in result[1]


def test_what_is_missing_is_skipped_by_name(suite):
    status, printed = suite("--only=recovers")
    assert printed.endswith("\n1 passed, 0 failed, 8 skipped\n") and status == 0, printed
    for name in ("nvcc: ", "PyTorch (native): torch is not", "JAX (on demand): jax", "CuPy: cupy"):
        assert f"skipped {name}" in printed


@pytest.mark.parametrize("quirk", ["no_pids", "foreign_pids", "no_figures"])
def test_the_card_is_measured_where_the_process_cannot_be(suite, quirk):
    assert_outcome(suite(f"--only={MATCHES}", quirks=quirk), 1, 0, "(whole card) 940 MiB")


@pytest.mark.parametrize(
    ("quirks", "scenario", "complaint"),
    [
        ("double_use", MATCHES, "nvidia-smi (process) disagrees"),
        ("double_use no_pids", MATCHES, "nvidia-smi (whole card) disagrees"),
        ("frozen_use no_pids", "API: memory goes at exit", "still shows it"),
        ("frozen_use no_pids", "its context", "still shows it"),
        ("swap_indices", "lists the gpus", "GPU 1 is another card"),
        ("wrong_name", "lists the gpus", "GPU 0 is another card"),
        ("wrong_size", "lists the gpus", "GPU 0 has another size"),
    ],
)
def test_a_lying_nvidia_smi_fails_it(suite, quirks, scenario, complaint):
    assert_outcome(suite(f"--only={scenario}", "--patience=0", quirks=quirks), 0, 1, complaint)


def test_a_shim_that_does_nothing_fails_it(suite, tmp_path):
    build = tmp_path / "build"
    build.mkdir()
    shutil.copy(BUILD / "gpu-job", build)
    shutil.copy(BUILD / "sim" / "libnvidia-ml.so.1", build / "libgpuquota.so")
    result = suite("--only=API: is stopped", build=build)
    assert_outcome(result, 0, 1, "a total of 16384 MiB, not 3072")


def test_without_a_card_it_skips(suite):
    assert_outcome(suite(gpus=()), 0, 0, "there is no GPU here", skipped=1)


def test_a_card_that_cannot_be_used_is_no_skip(suite):
    status, printed = suite(visible="")
    assert status == 1
    assert "nvidia-smi lists a GPU, but" in printed
