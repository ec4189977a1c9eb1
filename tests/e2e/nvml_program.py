# SPDX-License-Identifier: MIT
"""A Python program that asks NVML and CUDA for the free and the total memory."""

import sys

# This program runs each line of its input as Python, and prints the numbers that result.
PROGRAM = """
import ctypes, os, sys
from ctypes import CDLL, byref

def nvml(index=0):
    lib, gpu = CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    old, new = (ctypes.c_uint64 * 3)(), (ctypes.c_uint64 * 5)(0x02000028)
    assert not lib.nvmlInit_v2() and not lib.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu))
    assert not lib.nvmlDeviceGetMemoryInfo(gpu, old)
    assert not lib.nvmlDeviceGetMemoryInfo_v2(gpu, new)
    total, free, used = old
    assert (new[1], new[3]) == (total, free) and free + used == sum(new[2:]) == total
    return [free, total]

def nvml_loads_libcuda():
    assert not CDLL("libnvidia-ml.so.1").nvmlSystemGetCudaDriverVersion_v2(byref(ctypes.c_int()))
    assert "libcuda.so" in open("/proc/self/maps").read()

def cuda(device=0, take=0):
    lib, context = CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert not lib.cuInit(0) and not lib.cuDevicePrimaryCtxRetain(byref(context), device)
    assert not lib.cuCtxSetCurrent(context)
    assert not take or not lib.cuMemAlloc_v2(byref(free), ctypes.c_size_t(take))
    assert not lib.cuMemGetInfo_v2(byref(free), byref(total))
    return [free.value, total.value]

for line in sys.stdin:
    result = eval(line)
    print(*result if isinstance(result, list) else [], flush=True)
"""
LOAD_DRIVER = "CDLL('libcuda.so.1')"


def python(lab, *before, env=(), **options):
    variables = {"LD_PRELOAD": lab.shim, **dict(env)}
    return lab.drive(*before, sys.executable, "-c", PROGRAM, env=variables, **options)


def cuda_program(lab, *before, **options):
    program = python(lab, *before, **options)
    program(LOAD_DRIVER)
    return program
