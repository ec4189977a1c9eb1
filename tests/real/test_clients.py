# SPDX-License-Identifier: MIT
"""Python libraries that use the driver API, unmodified, on a simulated card of 16 GiB."""

import json

import pytest
from support import BUILD, PROGRAMS, G, M, assert_daemon_served, run

CLIENTS = {
    "cuda_bindings": ("bindings", "CUDA_ERROR_OUT_OF_MEMORY"),
    "numba": ("bindings", "CudaAPIError: CUDA_ERROR_OUT_OF_MEMORY"),
    "pycuda": ("pycuda", "MemoryError: cuMemAlloc failed: out of memory"),
}


@pytest.mark.parametrize("limit", [16 * G, G], ids=["no shim", "user_mem = 1G"])
@pytest.mark.parametrize("client", CLIENTS)
def test_the_quota_looks_like_a_smaller_card(installed, sim, quota, client, limit):
    package, error = CLIENTS[client]
    env = {**sim.env(BUILD), **(quota if limit == G else {})}
    done = run(installed(package) / "bin" / "python", PROGRAMS / f"with_{client}.py", env=env)

    seen = {"free": limit, "total": limit, "blocks": limit // (256 * M), "error": error}
    assert json.loads(done.stdout) == seen
    assert sim.peak() == limit
    if limit == G:
        assert_daemon_served(quota, done.stderr)
