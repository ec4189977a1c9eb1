# SPDX-License-Identifier: MIT
"""The programs that are put under a quota, and the scenarios that each goes through."""

import sys
from pathlib import Path

import scenarios as s
from rig import Program
from steps import OUT_OF_MEMORY

HERE = Path(__file__).resolve().parent

BASIC = (s.is_stopped_at_the_limit_and_recovers, s.status_matches_nvidia_smi, s.memory_goes_at_exit)
SHARED = (s.is_capped_by_gpuquota_run, s.two_processes_share_user_mem)
TIMED = (s.takes_this_long,)


def driver_api(build):
    own = (
        s.every_route_counts,
        s.memory_goes_with_its_context,
        s.a_context_that_does_not_fit_is_refused,
        s.a_process_without_the_shim_is_charged,
        s.status_lists_the_gpus_as_nvidia_smi_does,
    )
    scenarios = BASIC + SHARED + own + TIMED
    return Program("driver API", [build / "gpu-job"], "CUDA_ERROR_OUT_OF_MEMORY", scenarios, "info")


def python(name, script, scenarios, *arguments, **env):
    command = [sys.executable, "-B", HERE / f"{script}_job.py", *arguments]
    return Program(name, command, OUT_OF_MEMORY, scenarios, env=env)


def pytorch(name, scenarios, *arguments, allocator=None):
    env = {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}
    return python(f"PyTorch ({name})", "torch", scenarios, *arguments, **env)


def jax(name, scenarios, **env):
    # It would otherwise make a context on every GPU, and the quota is a sum over them.
    return python(f"JAX ({name})", "jax", scenarios, JAX_CUDA_VISIBLE_DEVICES="0", **env)


def optional(build):
    """Each of these is skipped if it does not work without gpuquota."""
    return [
        Program(
            "nvcc",
            [build / "gpu-runtime-job"],
            "cudaErrorMemoryAllocation",
            (*BASIC, s.device_properties_show_the_quota),
        ),
        pytorch("native", BASIC + SHARED + TIMED),
        pytorch("expandable_segments", BASIC + TIMED, allocator="expandable_segments:True"),
        pytorch("cudaMallocAsync", BASIC + TIMED, allocator="backend:cudaMallocAsync"),
        pytorch("CUDA graphs", BASIC + TIMED, "graphs"),
        pytorch("DataLoader workers", BASIC, "workers"),
        jax("preallocating", (s.sizes_itself_to_the_quota,)),
        jax("on demand", BASIC, XLA_PYTHON_CLIENT_ALLOCATOR="platform"),
        python("CuPy", "cupy", BASIC),
    ]
