# SPDX-License-Identifier: MIT
"""Counts a program's instructions and system calls, in all its threads."""

import shutil
from typing import NamedTuple

from sheet import Skipped

OPTIONS = ["--tool=callgrind", "--collect-systime=yes", "--compress-strings=no"]


class Count(NamedTuple):
    instructions: float
    outside_driver: float  # without libcuda and what that calls
    system_calls: float

    def less(self, other, divisor=1):
        """Instructions are rounded, since printing a run's time takes a varying few."""
        whole, outside, calls = ((a - b) / divisor for a, b in zip(self, other))
        return Count(round(whole), round(outside), calls)


def parse(lines):
    in_driver, caller, callee, is_call = 0, "", "", False
    for line in lines:
        key, _, value = line.partition("=")
        if is_call and "/libcuda.so" in callee and "/libcuda.so" not in caller:
            in_driver += int(line.split()[1])
        if is_call:
            callee = ""
        is_call = key == "calls"
        if key == "ob":
            caller = value
        elif key == "cob":
            callee = value
        elif line.startswith("totals:"):
            instructions, system_calls = map(int, line.split()[1:3])
    return Count(instructions, instructions - in_driver, system_calls)


def count(lab, name, argv, env):
    """Leaves the profile in the build folder, for callgrind_annotate."""
    if not shutil.which("valgrind"):
        raise Skipped("valgrind is not installed")
    profile = lab.build / "bench" / f"callgrind.{name}"
    lab.run("valgrind", *OPTIONS, f"--callgrind-out-file={profile}", *argv, env=env)
    return parse(profile.read_text().splitlines())
