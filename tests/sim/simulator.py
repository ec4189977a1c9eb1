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
NVML_MODES = ("ok", "absent", "hang", "no_memory_info")
SETTINGS = (
    "alloc_delay_ms",
    "free_delay_ms",
    "init_delay_ms",
    "pitch_alignment",
    "context_cost",
    "fail_allocs",
    "fail_frees",
    "fail_retains",
    "nvml",
)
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
    _fields_ = [("held", c_int64), ("managed", c_int64), ("contexts", c_int64)]


class _Record(Structure):
    _fields_ = [
        *_words("ticket", "pid", "peak_epoch"),
        ("peak", c_int64 * (GPUS + 1)),
        ("usage", _Usage * GPUS),
    ]


class _Slot(Structure):
    _fields_ = [*_words("owner", "latest"), ("records", _Record * 2)]


class _State(Structure):
    _fields_ = [
        *_words("magic", "gpu_count", "root", "tickets", "slots_used", "pauses", "peak_epoch"),
        ("peak_floor", c_int64 * (GPUS + 1)),
        ("settings", _Settings),
        ("gpus", _Gpu * GPUS),
        ("slots", _Slot * PROCESSES),
    ]


def _describe_gpu(gpu, index, size):
    """The same index has the same identity on every simulated machine."""
    identity = uuid.UUID(bytes=hashlib.sha256(b"simulated GPU %d" % index).digest()[:16])
    gpu.size = size
    gpu.pci_bus = 0x10 + 8 * index
    gpu.uuid[:] = identity.bytes
    gpu.uuid_text = f"GPU-{identity}".encode()
    gpu.name = f"Simulated GPU {chr(ord('A') + index)}".encode()


class Simulator:
    """A new machine in the file `path`, with GPUs of the given sizes in bytes.

    `gpu` is NVML's index everywhere, and None means all GPUs together.
    """

    def __init__(self, path, gpus=(16 << 30,)):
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
            _describe_gpu(self._state.gpus[index], index, size)
        self._state.gpu_count = len(gpus)
        self.set(pitch_alignment=512)
        self._state.magic = MAGIC

    def env(self, build_dir):
        """The variables that put a program on this machine."""
        libraries = os.path.join(os.path.abspath(build_dir), "sim")
        return {"GPUSIM_STATE": self.path, "LD_LIBRARY_PATH": libraries}

    def uuid(self, gpu):
        return self._state.gpus[gpu].uuid_text.decode()

    def name(self, gpu):
        return self._state.gpus[gpu].name.decode()

    def set(self, **settings):
        """Changes settings, for running processes too.

        The next `fail_allocs` allocations and `fail_retains` retains return 2, and the next
        `fail_frees` frees return 999 and keep their memory. NVML hangs until `nvml` changes.
        """
        for name, value in settings.items():
            if name not in SETTINGS:
                raise TypeError(f"no setting {name!r}; there are {', '.join(SETTINGS)}")
            number = NVML_MODES.index(value) if name == "nvml" else value
            if number < (1 if name == "pitch_alignment" else 0):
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


def _alive(file, ticket):
    answer = fcntl.fcntl(file, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, ticket, 1, 0))
    return FLOCK.unpack(answer)[0] != fcntl.F_UNLCK


def _size(text):
    match = re.fullmatch(r"(\d+)([BKMGT])", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is no size; write 16G or 46068M")
    return int(match[1]) << 10 * "BKMGT".index(match[2])


def main():
    parser = argparse.ArgumentParser(description="A simulated GPU machine.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    create = verbs.add_parser("create", help="make the file that GPUSIM_STATE must name")
    create.add_argument("path")
    create.add_argument("sizes", nargs="+", type=_size, metavar="size", help="one for each GPU")
    args = parser.parse_args()
    try:
        Simulator(args.path, args.sizes)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
