# SPDX-License-Identifier: MIT
"""Fills the GPU from cuda-core's `default` or `created` pool, frees a block and takes it again."""

import json
import sys

from cuda.bindings import driver
from cuda.core import Device, DeviceMemoryResource, DeviceMemoryResourceOptions

BLOCK = 256 << 20

device = Device(0)
device.set_current()
stream = device.create_stream()
options = {"default": None, "created": DeviceMemoryResourceOptions()}[sys.argv[1]]
pool = DeviceMemoryResource(device, options)
_, free, total = driver.cuMemGetInfo()

blocks = []
try:
    while True:
        blocks.append(pool.allocate(BLOCK, stream=stream))
except Exception as caught:  # Its class is private.
    error = f"{type(caught).__name__}: {str(caught).partition(':')[0]}"

blocks.pop().close()
blocks.append(pool.allocate(BLOCK, stream=stream))

print(json.dumps({"free": free, "total": total, "blocks": len(blocks), "error": error}))
