#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Creates a simulated GPU machine, changes its settings and reads its true figures.

The structures mirror state.h, and the reading follows the protocol in state.c.
"""

import argparse
import ctypes
import fcntl
import hashlib
import mmap
import os
import re
import struct
import uuid
from ctypes import Structure, c_char, c_int64, c_ubyte, c_uint64

MAGIC = int.from_bytes(b"GPUSIM01", "little")
GPUS = 16
PROCESSES = 1024
PAUSES = 256
NVML_MODES = (
    "ok",
    "absent",
    "hang",
    "no_memory_info",
    "no_figure",
    "foreign_pids",
    "growing",
    "mps",
)
NVML_LOCKS = 1 << 40
PID_LIMIT = 1 << 22
# The settings and their defaults, in the order of struct sim_settings.
SETTINGS = {
    "alloc_delay_ms": 0,
    "free_delay_ms": 0,
    "init_delay_ms": 0,
    "pitch_alignment": 512,
    "context_cost": 0,
    "fail_allocs": 0,  # so many of the next allocations return 2
    "fail_frees": 0,  # so many frees return 999 and keep their memory
    "fail_retains": 0,  # so many retains return 2
    "context_delay_ms": 0,  # after a context has taken its memory, and after it has let go
    "alloc_rounding": 1,  # plain and pitched allocations take a multiple of it
    "nvml": "ok",  # one of NVML_MODES; a hang lasts until the mode changes
    "nvml_delay_ms": 0,  # half before a process list's snapshot, and half after
    "nvml_init_delay_ms": 0,  # without persistence mode, opening NVML wakes every GPU
    "nvml_shows_managed": False,
    "nvml_shows_imports": False,
    "nvml_hides_dead": False,  # what a dead process has left is in no list, only in the total
    "nvml_reserved": 0,  # the driver's own memory, which only the first memory info counts as used
    "lost_gpus": 0,  # a bit for each GPU
    "fast_gpus": 0,  # a bit for each GPU that CUDA puts first, unless it is told to go by the bus
    "mig_gpus": 0,  # a bit for each GPU
    "graphics_too": False,  # every process is in the graphics list as well
    "utilization": 0,
    "nvml_index_shift": 0,  # NVML numbers GPU n as n plus this, round the end
    "cuda_skips_lost": True,  # if not, only NVML has lost the lost_gpus
    "lost_code": 15,  # what NVML returns for those GPUs
    "pool_step": 32 << 20,
    "pool_frees_pend": False,  # a stream does not reach a pool's cuMemFreeAsync until a sync
    "pool_fragments": False,  # freed blocks never merge, so they cannot serve a larger request
    "pools_yield": False,  # a plain allocation on a full card trims its process's pools
    "plain_frees_pend": False,  # cuMemFreeAsync on plain memory takes effect at a synchronise
    "reset_frees_pools": False,  # pool and graph memory ends with the primary context
    "queries_are_unsafe": True,  # pool and graph-memory attributes and trims spoil captures
    "array_rounding": 1,
    "graph_step": 32 << 20,
    "green_cost": 0,
    "fork_keeps_memory": True,  # a forked child keeps what its parent held, under the parent's pid
    "init_cost": 0,  # what cuInit takes on the first device, without any context
    "exclusive_gpus": 0,  # a bit for each GPU on which only one process may have contexts
    "prohibited_gpus": 0,  # a bit for each GPU whose compute mode allows no context
    "failing_gpus": 0,  # a bit for each GPU on which every context fails, though NVML sees no fault
    "failing_code": 2,  # what those contexts return
    "nvml_by_process": True,  # NVML can tell which processes work, as from Maxwell on
    "working_pid": 0,  # this process has a kernel running on each of its GPUs
    "working_pid_2": 0,  # and so has this one
    "nvml_work_step": 166667,  # microseconds between the driver's looks at who works
}
DIVISORS = ("_alignment", "_rounding", "_step")
FLOCK = struct.Struct("hhqqi4x")


def _words(*names):
    return [(name, c_uint64) for name in names]


class _Settings(Structure):
    _fields_ = _words(*SETTINGS)


class _Gpu(Structure):
    _fields_ = [
        *_words("size", "pci_bus"),
        ("uuid", c_ubyte * 16),
        ("uuid_text", c_char * 48),
        ("name", c_char * 64),
    ]


class _Usage(Structure):
    _fields_ = [(name, c_int64) for name in ("held", "managed", "contexts", "imported")]


class _Record(Structure):
    _fields_ = [
        *_words("ticket", "pid", "pid_space", "pid_start", "graphics", "peak_epoch"),
        ("peak", c_int64 * (GPUS + 1)),
        ("usage", _Usage * GPUS),
    ]


class _Slot(Structure):
    _fields_ = [*_words("owner", "latest"), ("records", _Record * 2)]


class _State(Structure):
    _fields_ = [
        *_words("magic", "gpu_count", "root", "tickets", "slots_used", "pauses", "peak_epoch"),
        ("peak_floor", c_int64 * (GPUS + 1)),
        *_words("nvml_lists", "synchronizes", "graph_launches"),
        ("settings", _Settings),
        ("gpus", _Gpu * GPUS),
        ("slots", _Slot * PROCESSES),
    ]


def _describe_gpu(gpu, index, size):
    """The same slot `index` has the same identity on every simulated machine."""
    identity = uuid.UUID(bytes=hashlib.sha256(b"simulated GPU %d" % index).digest()[:16])
    gpu.size = size
    gpu.pci_bus = 0x10 + 8 * index
    gpu.uuid[:] = identity.bytes
    gpu.uuid_text = f"GPU-{identity}".encode()
    gpu.name = f"Simulated GPU {chr(ord('A') + index)}".encode()


class Simulator:
    """A new machine in the file `path`, with GPUs of the given sizes in bytes.

    `gpu` is NVML's index everywhere, and None means all GPUs together. `slots` says which card
    each GPU is, for a machine from which some have been taken out.
    """

    def __init__(self, path, gpus=(16 << 30,), slots=None):
        if len(gpus) > GPUS:
            raise ValueError(f"a simulated machine has at most {GPUS} GPUs")
        self.path = os.path.abspath(path)
        # Processes may still have an older machine mapped, so its file is not written over.
        if os.path.lexists(self.path):
            os.unlink(self.path)
        with open(self.path, "x+b") as file:
            os.fchmod(file.fileno(), 0o666)
            file.truncate(ctypes.sizeof(_State))
            self._state = _State.from_buffer(mmap.mmap(file.fileno(), 0))
        for index, size in enumerate(gpus):
            _describe_gpu(self._state.gpus[index], slots[index] if slots else index, size)
        self._state.gpu_count = len(gpus)
        self.set(**SETTINGS)
        self._state.magic = MAGIC

    def env(self, build_dir):
        """The variables that put a program on this machine."""
        libraries = os.path.join(os.path.abspath(build_dir), "sim")
        return {"GPUSIM_STATE": self.path, "LD_LIBRARY_PATH": libraries}

    def uuid(self, gpu):
        return self._state.gpus[gpu].uuid_text.decode()

    def name(self, gpu):
        return self._state.gpus[gpu].name.decode()

    def rename(self, gpu, name):
        self._state.gpus[gpu].name = name.encode()

    def set(self, **settings):
        """Changes SETTINGS, for running processes too."""
        for name, value in settings.items():
            if name not in SETTINGS:
                raise TypeError(f"no setting {name!r}; there are {', '.join(SETTINGS)}")
            number = NVML_MODES.index(value) if name == "nvml" else value
            if number < (1 if name.endswith(DIVISORS) else 0):
                raise ValueError(f"{name} cannot be {value}")
            setattr(self._state.settings, name, number)

    def held(self, gpu=None, pid=None):
        """The bytes that living processes hold at this instant."""
        return sum(
            usage.held
            for record in self._living_records()
            if pid in (None, record.pid)
            for usage in (record.usage if gpu is None else [record.usage[gpu]])
        )

    def usage(self):
        """What each living process has on each GPU at one instant, by pid."""
        return {record.pid: record.usage for record in self._living_records()}

    def peak(self, gpu=None):
        """The most that was ever held at once, since the last reset_peak()."""
        index = GPUS if gpu is None else gpu
        last = self._read(lambda root: _Record.from_buffer_copy(self._record(root)))
        recorded = last.peak[index] if last.peak_epoch == self._state.peak_epoch else 0
        return max(recorded, self._state.peak_floor[index])

    def reset_peak(self):
        """Starts the peaks again from what is held now."""
        self._state.peak_epoch += 1
        records = self._living_records()
        held = [sum(record.usage[gpu].held for record in records) for gpu in range(GPUS)]
        self._state.peak_floor[:] = [*held, sum(held)]

    def nvml_clients(self):
        """A list of the pids of the living processes that have NVML initialised now."""
        with open(self.path, "rb") as file:
            locked = _locked_bytes(file, NVML_LOCKS, NVML_LOCKS + PID_LIMIT)
        return [byte - NVML_LOCKS for byte in locked]

    def nvml_lists(self):
        """How often NVML has been asked for a GPU's compute processes."""
        return self._state.nvml_lists

    def synchronizes(self):
        """How often a stream, an event or a context has been synchronised."""
        return self._state.synchronizes

    def graph_launches(self):
        """How many graphs have really run."""
        return self._state.graph_launches

    def _record(self, root):
        return self._state.slots[(root >> 1) % PROCESSES].records[root & 1]

    def _read(self, reader):
        while True:
            root = self._state.root
            result = reader(root)
            steady = self._state.root == root
            # A loop in C outruns Python. Each of the next few changes now waits a millisecond.
            self._state.pauses = 0 if steady else PAUSES
            if steady:
                return result

    def _copy_slots(self, root):
        used = _Slot * self._state.slots_used
        return root, used.from_buffer_copy(self._state.slots)

    def _living_records(self):
        root, slots = self._read(self._copy_slots)
        newest = (root >> 1) % PROCESSES
        records = []
        with open(self.path, "rb") as file:
            for index, slot in enumerate(slots):
                record = slot.records[(root if index == newest else slot.latest) & 1]
                if slot.owner and record.ticket == slot.owner and _alive(file, slot.owner):
                    records.append(record)
        return records


def _locked_bytes(file, start, end):
    if start >= end:
        return []
    question = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, end - start, 0)
    kind, _, byte, _, _ = FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))
    if kind == fcntl.F_UNLCK:
        return []
    return [*_locked_bytes(file, start, byte), byte, *_locked_bytes(file, byte + 1, end)]


def _alive(file, ticket):
    return bool(_locked_bytes(file, ticket, ticket + 1))


def size_parse(text):
    match = re.fullmatch(r"(\d+)([BKMGT])", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is no size; write 16G or 46068M")
    return int(match[1]) << 10 * "BKMGT".index(match[2])


def main():
    parser = argparse.ArgumentParser(description="A simulated GPU machine.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    create = verbs.add_parser("create", help="make the file that GPUSIM_STATE must name")
    create.add_argument("path")
    create.add_argument(
        "sizes", nargs="+", type=size_parse, metavar="size", help="one for each GPU"
    )
    args = parser.parse_args()
    try:
        Simulator(args.path, args.sizes)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
