# SPDX-License-Identifier: MIT
"""Fills the GPU through numba-cuda, frees one block and takes it again."""

import json

from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError

BLOCK = 256 << 20

free, total = cuda.current_context().get_memory_info()

blocks = []
try:
    while True:
        blocks.append(cuda.device_array(BLOCK, "uint8"))
except CudaAPIError as caught:
    error = f"{type(caught).__name__}: {caught.code.name}"

blocks.pop()
blocks.append(cuda.device_array(BLOCK, "uint8"))

print(json.dumps({"free": free, "total": total, "blocks": len(blocks), "error": error}))
