# SPDX-License-Identifier: MIT
"""Fills the GPU through cuda-bindings, frees one block and takes it again."""

import json

from cuda.bindings import driver

BLOCK = 256 << 20

driver.cuInit(0)
_, device = driver.cuDeviceGet(0)
_, context = driver.cuDevicePrimaryCtxRetain(device)
driver.cuCtxSetCurrent(context)
_, free, total = driver.cuMemGetInfo()

blocks = []
while True:
    result, block = driver.cuMemAlloc(BLOCK)
    if result != driver.CUresult.CUDA_SUCCESS:
        break
    blocks.append(block)

driver.cuMemFree(blocks.pop())
again, block = driver.cuMemAlloc(BLOCK)
if again == driver.CUresult.CUDA_SUCCESS:
    blocks.append(block)

print(json.dumps({"free": free, "total": total, "blocks": len(blocks), "error": result.name}))
