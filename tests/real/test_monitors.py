# SPDX-License-Identifier: MIT
"""Under user_mem = 1G, NVML shows real monitors a card of 16 GiB, and real runtimes the limit."""

import json
import shutil

import pytest
from support import BUILD, G, run
from test_driver import RUNTIMES

# Asking for CUDA's version has NVML load libcuda.
ASK = """
import ctypes, sys, pynvml
pynvml.nvmlInit()
pynvml.nvmlSystemGetCudaDriverVersion_v2()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
print(pynvml.nvmlDeviceGetMemoryInfo(gpu).total)
ctypes.CDLL(sys.argv[1])
print(pynvml.nvmlDeviceGetMemoryInfo(gpu).total)
"""
IN_JOB = pytest.mark.parametrize(
    "before", [[], [BUILD / "gpuquota", "run", "--mem", "512M"]], ids=["plain", "in a job"]
)


@IN_JOB
def test_nvitop_sees_the_card(installed, sim, quota, before):
    command = [installed("nvitop") / "bin/nvitop", "--once", "--no-unicode"]
    done = run(*before, *command, env={**sim.env(BUILD), **quota})
    assert "/ 16384MiB" in done.stdout and "Traceback" not in done.stderr


@IN_JOB
def test_gpustat_sees_the_card(installed, sim, quota, before):
    command = [installed("gpustat") / "bin/gpustat", "--json"]
    seen = json.loads(run(*before, *command, env={**sim.env(BUILD), **quota}).stdout)
    assert seen["gpus"][0]["memory.total"] == 16384


@pytest.mark.parametrize("form", ["shared", "renamed", "static"])
@pytest.mark.parametrize("major", RUNTIMES)
def test_a_runtime_that_was_never_called_makes_a_cuda_program(
    installed, sim, quota, tmp_path, major, form
):
    subfolder, name = RUNTIMES[major]
    library = installed("toolkit") / subfolder / name
    if form == "renamed":
        library = shutil.copy(library, tmp_path / "libwheel-d0da41ae.so")
    if form == "static":
        archive, library = library.with_name("libcudart_static.a"), tmp_path / "libown.so"
        source = "int cudaFree(void *); int start(void) { return cudaFree(0); }"
        options = ["-shared", "-fPIC", "-s", "-Wl,--gc-sections,--exclude-libs,ALL", "-o", library]
        run("gcc", *options, "-xc", "-", "-xnone", archive, "-lstdc++", text=source)

    python = installed("nvitop") / "bin/python"
    done = run(python, "-c", ASK, library, env={**sim.env(BUILD), **quota})
    assert done.stdout.split() == [str(16 * G), str(G)]
