# SPDX-License-Identifier: MIT
"""Prints what nvitop knows of the first GPU, under the names that gpuquota's status uses."""

import json

from nvitop import Device

gpu = Device(0)
seen = {
    "uuid": gpu.uuid(),
    "name": gpu.name(),
    "capacity": gpu.memory_total(),
    "used": gpu.memory_used(),
    "utilization": gpu.gpu_utilization(),
    "processes": {pid: process.gpu_memory() for pid, process in gpu.processes().items()},
}
print(json.dumps(seen))
