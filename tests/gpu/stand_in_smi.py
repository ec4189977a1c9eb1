# SPDX-License-Identifier: MIT
"""Answers nvidia-smi's two queries with the simulator's true figures, read through its NVML.

STAND_IN_SMI lists the ways in which it departs from them. Any other use is an error, so a suite
that passes with it has asked to change no setting.
"""

import os
import re
import sys
from ctypes import CDLL, Structure, byref, c_uint, c_ulonglong, c_void_p, create_string_buffer

QUIRKS = os.environ.get("STAND_IN_SMI", "").split()
nvml = CDLL("libnvidia-ml.so.1")
if "loads_cuda" in QUIRKS:
    CDLL("libcuda.so.1")


class Process(Structure):
    _fields_ = [("pid", c_uint), ("used", c_ulonglong), ("instances", c_uint * 2)]


def call(name, *arguments):
    if code := getattr(nvml, f"nvml{name}")(*arguments):
        sys.exit(f"nvml{name} gave {code}")


def text(name, handle):
    buffer = create_string_buffer(96)
    call(name, handle, buffer, len(buffer))
    return buffer.value.decode()


def used(size):
    return size >> (19 if "double_use" in QUIRKS else 20)


def gpu_rows(index, handle):
    memory = (c_ulonglong * 3)()
    call("DeviceGetMemoryInfo", handle, memory)
    yield {
        "index": index ^ ("swap_indices" in QUIRKS),
        "uuid": text("DeviceGetUUID", handle),
        "name": "Another GPU" if "wrong_name" in QUIRKS else text("DeviceGetName", handle),
        "memory.total": (memory[0] >> 20) + 2 * ("wrong_size" in QUIRKS),
        "memory.used": 4096 if "frozen_use" in QUIRKS else used(memory[2]),
        "driver_version": "595.45.04",
        "persistence_mode": "Disabled",
        "compute_mode": "Default",
        "mig.mode.current": "[N/A]",
    }


def process_rows(index, handle):
    processes = (Process * 64)()
    count = c_uint(len(processes))
    call("DeviceGetComputeRunningProcesses_v2", handle, byref(count), processes)
    for process in [] if "no_pids" in QUIRKS else processes[: count.value]:
        yield {
            "gpu_uuid": text("DeviceGetUUID", handle),
            "pid": process.pid + ("foreign_pids" in QUIRKS) * (1 << 22),
            "used_memory": "[N/A]" if "no_figures" in QUIRKS else used(process.used),
        }


def main():
    query = re.fullmatch(
        r"--query-(gpu|compute-apps)=(\S+) --format=csv,noheader,nounits", " ".join(sys.argv[1:])
    )
    if not query:
        sys.exit(f"not a query: {sys.argv[1:]}")
    count, handle = c_uint(), c_void_p()
    call("Init_v2")
    call("DeviceGetCount_v2", byref(count))
    for index in range(count.value):
        call("DeviceGetHandleByIndex_v2", index, byref(handle))
        for row in (gpu_rows if query[1] == "gpu" else process_rows)(index, handle):
            print(", ".join(str(row[field]) for field in query[2].split(",")))


if __name__ == "__main__":
    main()
