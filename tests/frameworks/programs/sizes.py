# SPDX-License-Identifier: MIT
"""Asks NVML for the size of the card before CUDA starts, as vLLM does, and again afterwards."""

import ctypes
import json

import torch


def nvml():
    library, gpu = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    memory = (ctypes.c_uint64 * 3)()
    assert not library.nvmlInit_v2()
    assert not library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu))
    assert not library.nvmlDeviceGetMemoryInfo(gpu, memory)
    return memory[1], memory[0]


before = nvml()
assert not torch.cuda.is_initialized()
held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
print(json.dumps({"before": before, "after": nvml(), "cuda": torch.cuda.mem_get_info()}))
