# SPDX-License-Identifier: MIT
"""Adds the answer of `gpuquota why` under a cell that has failed for lack of GPU memory.

The shim explains itself on descriptor 2, which a notebook may not show. This runs in whichever
Python the user's kernel has, so it keeps to what Python 3.7 knows.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from datetime import datetime
from typing import Any

# As PyTorch, CuPy, JAX, TensorFlow, Numba and NVIDIA's libraries word it.
OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|resource.?exhausted|alloc_failed|memoryallocation", re.IGNORECASE
)
PATIENCE = 10  # seconds
RESTART = """
A notebook keeps the memory of earlier cells, and of a cell that has failed.
Restart the kernel to free it all, and run only the cells that you need.
"""

_cell_started = 0.0
_failures_explained = 0


def _is_out_of_memory(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _uses_cuda() -> bool:
    with open("/proc/self/maps", "rb") as maps:
        return any(b"/libcuda.so" in line for line in maps)


def _why(*options: str) -> str:
    command = ["gpuquota", "why", str(os.getpid()), *options]
    done = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE)
    return done.stdout.decode(errors="replace")


def _explanation(out_of_memory: bool) -> str:
    """An earlier cell's failure would be a wrong answer. Records have whole seconds."""
    global _failures_explained
    case = json.loads(_why("--json"))
    if case["cause"] is not None and case["failures"] != _failures_explained:
        when = datetime.fromisoformat(case["time"].replace("Z", "+00:00")).timestamp()
        if when >= int(_cell_started):
            _failures_explained = case["failures"]
            holds_enough = (case["current"] or 0) >= (case["requested"] or 0)
            return _why() + (RESTART if holds_enough else "")
    # JAX and TensorFlow fail inside their pool, where there is nothing to record.
    in_pool = out_of_memory and case["allocator"] == "pool"
    return "".join(f"{note}\n" for note in case["notes"] if in_pool)


def _before_cell(info: object = None) -> None:
    global _cell_started
    _cell_started = time.time()


def _after_cell(result: Any) -> None:
    """Libraries turn a refusal into errors of any wording, so the record decides."""
    if result is None or result.error_in_exec is None or not _uses_cuda():
        return
    out_of_memory = _is_out_of_memory(result.error_in_exec)
    try:
        explanation = _explanation(out_of_memory)
        said = explanation and f"\ngpuquota why:\n{explanation}"
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace") if out_of_memory else ""
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        said = f"gpuquota: cannot explain this: {error}\n" if out_of_memory else ""
    print(said, end="")


def load_ipython_extension(ipython: Any) -> None:
    ipython.events.register("pre_run_cell", _before_cell)
    ipython.events.register("post_run_cell", _after_cell)


def unload_ipython_extension(ipython: Any) -> None:
    ipython.events.unregister("pre_run_cell", _before_cell)
    ipython.events.unregister("post_run_cell", _after_cell)
