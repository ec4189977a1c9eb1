# SPDX-License-Identifier: MIT
"""The loop of the Python jobs, which read steps from their input and answer them as job.c does.

Each job has the steps alloc, info, work and version. This module adds free.
"""

import gc
import importlib
import statistics
import sys
import time

OUT_OF_MEMORY = "out of memory"
MARK = 7
TIMED_STEPS = 200

blocks = []


def framework(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        sys.exit(f"{name} is not installed for {sys.executable} ({error})")


def size_parse(text):
    """`text` is in MiB, written as 128M."""
    return int(text.rstrip("M")) << 20


def keep(block, last_byte):
    """For a block that was filled with MARK."""
    blocks.append(block)
    return "ok" if last_byte == MARK else "wrong contents"


def free():
    blocks.pop()
    return "ok"


def info_format(available, total):
    return f"{available >> 20} MiB free of {total >> 20} MiB"


def timed(step):
    """`step` must wait for the GPU. The median leaves out its first, slow runs."""
    seconds = []
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return f"{statistics.median(seconds) * 1e6:.1f} us for a training step"


def serve(steps, is_out_of_memory, empty_cache=lambda: None):
    steps = {step.__name__: step for step in (free, *steps)}
    for word in map(str.strip, sys.stdin):
        name, *arguments = word.split("=")
        try:
            answer = steps[name](*arguments)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            answer = OUT_OF_MEMORY
        # A refusal empties the cache too, which must not show as a change in what is held.
        gc.collect()
        empty_cache()
        print(f"{word}: {answer}", flush=True)
