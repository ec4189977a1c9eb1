# SPDX-License-Identifier: MIT
"""Python libraries that use the driver API or NVML, unmodified, on a simulated card of 16 GiB."""

import contextlib
import json
import subprocess

import pytest
from support import BUILD, PROGRAMS, G, M, assert_daemon_served, run

CLIENTS = {
    "cuda_bindings": ("bindings", "CUDA_ERROR_OUT_OF_MEMORY"),
    "cuda_core default": ("bindings", "CUDAOutOfMemoryError: CUDA_ERROR_OUT_OF_MEMORY"),
    "cuda_core created": ("bindings", "CUDAOutOfMemoryError: CUDA_ERROR_OUT_OF_MEMORY"),
    "numba": ("bindings", "CudaAPIError: CUDA_ERROR_OUT_OF_MEMORY"),
    "pycuda": ("pycuda", "MemoryError: cuMemAlloc failed: out of memory"),
}


@pytest.mark.parametrize("limit", [16 * G, G], ids=["no shim", "user_mem = 1G"])
@pytest.mark.parametrize("client", CLIENTS)
def test_the_quota_looks_like_a_smaller_card(installed, sim, quota, client, limit):
    package, error = CLIENTS[client]
    env = {**sim.env(BUILD), **(quota if limit == G else {})}
    name, *arguments = client.split()
    python = installed(package) / "bin" / "python"
    done = run(python, PROGRAMS / f"with_{name}.py", *arguments, env=env)

    seen = {"free": limit, "total": limit, "blocks": limit // (256 * M), "error": error}
    assert json.loads(done.stdout) == seen
    assert sim.peak() == limit
    if limit == G:
        assert_daemon_served(quota, done.stderr)


@contextlib.contextmanager
def holder(size, env):
    """The pid of a process that holds `size` MiB for as long as the block lasts."""
    command = [BUILD / "gpu-job", f"alloc={size}M", "sleep=120"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"alloc={size}M: ok\n"
            yield process.pid
        finally:
            process.kill()


def test_nvitop_agrees_with_status(installed, sim, quota):
    sim.set(context_cost=100 * M)
    plain = sim.env(BUILD)
    with holder(256, {**plain, **quota}) as shimmed, holder(128, plain) as unshimmed:
        python = installed("nvitop") / "bin" / "python"
        theirs = json.loads(run(python, PROGRAMS / "with_nvitop.py", env=plain).stdout)
        ours = json.loads(run(BUILD / "gpuquota", "status", "-J", env={**plain, **quota}).stdout)

    (gpu,), (user,) = ours["gpus"], ours["users"]
    rows = ours["processes"]
    assert theirs.pop("processes") == {str(row["pid"]): row["current"] for row in rows}
    assert theirs == {key: gpu[key] for key in ("uuid", "name", "capacity", "used", "utilization")}
    seen = {row["pid"]: (row["current"], row["tracked"]) for row in rows}
    assert seen == {shimmed: (356 * M, True), unshimmed: (228 * M, False)}
    assert gpu["used"] == user["current"] == 584 * M
