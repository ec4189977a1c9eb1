# SPDX-License-Identifier: MIT
"""A Python program that starts CUDA, as the launchers of training do. It obeys lines of Python.

Each line is an expression, and its value is printed as JSON.
"""

import ctypes
import json
import multiprocessing
import os
import sys

cuda = ctypes.CDLL("libcuda.so.1")
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p


def gpus(*ignored):
    """Starts CUDA, and returns the machine's numbers of cuda:0, cuda:1 and so on."""
    count, name = ctypes.c_int(), ctypes.create_string_buffer(64)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for device in range(count.value):
        cuda.cuDeviceGetName(name, len(name), device)
        found.append(name.value[-1] - ord("A"))
    return found


def take(size, device=0):
    """Returns CUDA's error code."""
    context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
    return (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size))
    )


def nvml_count():
    nvml, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
    return nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) or count.value


def choose(value):
    os.environ["CUDA_VISIBLE_DEVICES"] = value


def variable():
    """CUDA_VISIBLE_DEVICES as the C library and a child would now have it."""
    value = getenv(b"CUDA_VISIBLE_DEVICES")
    return value and value.decode()


def work(results, go_on):
    results.put(gpus())
    take(1 << 30)
    go_on.wait()


def workers(method, count):
    """Starts workers in turn, and returns the GPUs of each. The first one ends at once."""
    context = multiprocessing.get_context(method)
    results, go_on, at_once = context.SimpleQueue(), context.Event(), context.Event()
    at_once.set()
    found, started = [], []
    for i in range(count):
        started.append(context.Process(target=work, args=(results, go_on if i else at_once)))
        started[-1].start()
        found.append(results.get())
        started[0].join()
    go_on.set()
    for worker in started:
        worker.join()
    return found


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)
