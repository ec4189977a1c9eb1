# SPDX-License-Identifier: MIT
"""The PyTorch and JAX jobs of the suite for a real card, on the stand-ins.

Kernels do nothing here, so each check of a computed value must be skipped by name.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import stand_ins
from simulator import Simulator

GPU = Path(__file__).resolve().parents[1] / "gpu"
BYTE, LOSS, GRADIENT = "the last byte of a block", "the fall of the loss", "the gradient"


@pytest.fixture
def python(build, tmp_path):
    """Runs a framework's Python on a machine with two GPUs, and returns what it printed."""
    machine = Simulator(tmp_path / "gpus", [16 << 30] * 2)
    machine.set(context_cost=stand_ins.CONTEXT)
    smi = tmp_path / "nvidia-smi"
    command = shlex.join([sys.executable, "-IS", str(GPU / "stand_in_smi.py")])
    smi.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    smi.chmod(0o755)

    def run(framework, *arguments, given=""):
        env = {**os.environ, **machine.env(build), **stand_ins.variables(build, framework)}
        env["PATH"] = f"{tmp_path}:{env['PATH']}"
        options = {"env": env, "cwd": tmp_path, "input": given, "text": True, "timeout": 400}
        done = subprocess.run(["python", "-B", *arguments], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("framework", "program", "scenario", "unchecked"),
    [
        ("pytorch", "PyTorch (CUDA graphs)", "is stopped at the limit", {BYTE, LOSS}),
        (
            "pytorch",
            "PyTorch (cudaMallocAsync)",
            "survives a lowered limit",
            {BYTE, LOSS, "cuDNN's search for a workspace"},
        ),
        (
            "pytorch",
            "PyTorch (expandable_segments)",
            "parks and wakes",
            {BYTE, LOSS, "the range of all bytes"},
        ),
        ("pytorch", "PyTorch (native)", "stays on the gpu of its job", {LOSS}),
        ("jax", "JAX (preallocating)", "sizes itself to the quota", {BYTE, GRADIENT}),
    ],
)
def test_a_scenario_passes_and_names_what_it_cannot_check(
    python, build, framework, program, scenario, unchecked
):
    printed = python(framework, GPU / "check.py", build.resolve(), f"--only={program}: {scenario}")
    skipped = re.findall(rf"^skipped {re.escape(program)}: (.*): the simulator", printed, re.M)
    assert set(skipped) == unchecked, printed
    assert printed.endswith(f"\n1 passed, 0 failed, {len(unchecked)} skipped\n"), printed


def test_a_job_that_takes_this_for_a_card_finds_its_values_wrong(python):
    steps = "work\nalloc=2M\nverify\n"
    assert python("pytorch", GPU / "torch_job.py", "native", given=steps).splitlines() == [
        "work: the fall of the loss is wrong: from 0.0 to 0.0",
        "alloc=2M: the last byte of a block is wrong: 0",
        "verify: the range of all bytes is wrong: [0]",
    ]


def test_an_allocator_that_did_not_take_effect_is_noticed(python):
    printed = python("pytorch", GPU / "torch_job.py", "expandable_segments", given="work\n")
    assert printed == "work: the allocator is native, not expandable_segments\n"
