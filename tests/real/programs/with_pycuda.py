# SPDX-License-Identifier: MIT
"""Fills the GPU through PyCUDA, frees one block and takes it again."""

import json

import pycuda.autoinit  # noqa: F401
from pycuda import driver

BLOCK = 256 << 20

free, total = driver.mem_get_info()

blocks = []
try:
    while True:
        blocks.append(driver.mem_alloc(BLOCK))
except driver.MemoryError as caught:
    error = f"{type(caught).__name__}: {caught}"

blocks.pop().free()
blocks.append(driver.mem_alloc(BLOCK))

print(json.dumps({"free": free, "total": total, "blocks": len(blocks), "error": error}))
