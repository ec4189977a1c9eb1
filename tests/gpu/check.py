# SPDX-License-Identifier: MIT
"""Runs the scenarios on cuda:0 and counts the outcomes. Needs only the standard library."""

import argparse
import contextlib
import signal
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import differences
import personal
import programs
from rig import Failed, Rig, Skipped, expect, info_parse, output, plain_environment, smi
from scenarios import USER_MEM

ROOM = USER_MEM + 512  # so that it is never the card that refuses

outcomes = Counter()


@contextlib.contextmanager
def reported(name):
    """Counts and prints a skip or a failure in the block, which it ends."""
    try:
        yield
    except Skipped as reason:
        outcomes["skipped"] += 1
        print(f"skipped {name}: {reason}")
    except (Failed, OSError, subprocess.TimeoutExpired) as reason:
        outcomes["failed"] += 1
        print(f"FAILED  {name}: {reason}")


def answers(program, *steps):
    """Runs a program without gpuquota, whose faults can therefore never pass for a skip."""
    env, given = {**plain_environment(), **program.env}, "".join(f"{step}\n" for step in steps)
    lines = output(*program.command, env=env, given=given).splitlines()
    expect(len(lines) == len(steps), f"{program.name} answered {lines}")
    return [line.partition(": ")[2] for line in lines]


def smi_lists_a_gpu():
    try:
        return bool(smi("gpu", "index", "uuid"))
    except (Failed, Skipped):
        return False


def find_card(driver):
    """The UUID of cuda:0, and its size in MiB."""
    obstacle = personal.obstacle()
    expect(not obstacle, obstacle)
    try:
        name, uuid, info = answers(driver, "name", "uuid", "info")
    except Failed as reason:
        expect(not smi_lists_a_gpu(), f"nvidia-smi lists a GPU, but {reason}")
        raise Skipped(f"there is no GPU here ({reason})") from None
    print(f"cuda:0 is {name} ({uuid}), with {info}; user_mem is {USER_MEM} MiB")
    expect(info_parse(info)[0] >= ROOM, f"{ROOM} MiB must be free; see CUDA_VISIBLE_DEVICES")
    return uuid, info_parse(info)[1]


def find_optional(program):
    if not Path(program.command[0]).exists():
        raise Skipped(f"there was no {program.name} where the tests were built")
    try:
        version, worked = answers(program, "version", program.work)
        expect(worked == "ok", f"it fails without gpuquota: {worked}")
    except Failed as reason:
        raise Skipped(str(reason).splitlines()[-1]) from None
    print(f"{program.name} is {version}")


def run_test(name, test):
    print(name)
    with reported(name):
        test()
        outcomes["passed"] += 1
        print("    passed")


def run_scenario(args, program, uuid, scenario):
    with Rig(args.build, program, uuid, USER_MEM, args.patience) as rig:
        scenario(rig)


def run_program(args, program, uuid, optional):
    tests = {f"{program.name}: {s.__name__.replace('_', ' ')}": s for s in program.scenarios}
    chosen = [name for name in tests if args.only in name]
    if chosen and optional:
        find_optional(program)
    for name in chosen:
        run_test(name, partial(run_scenario, args, program, uuid, tests[name]))


def run_all(args):
    driver = programs.driver_api(args.build)
    uuid, size = find_card(driver)
    if args.only in "conformance":
        run_test("conformance", partial(differences.compare, args.build, size))
    for program in (driver, *programs.optional(args.build)):
        with reported(program.name):
            run_program(args, program, uuid, optional=program is not driver)


def main():
    parser = argparse.ArgumentParser(description="Tests gpuquota on the GPU that is cuda:0.")
    add = parser.add_argument
    add("build", type=lambda path: Path(path).resolve(), help="the folder with the programs")
    add("--only", default="", metavar="TEXT", help="run the tests with TEXT in their name")
    add("--patience", type=float, default=10, metavar="SECONDS", help="for a figure to settle")
    args = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with reported("all tests"):
        run_all(args)
    print(", ".join(f"{outcomes[word]} {word}" for word in ("passed", "failed", "skipped")))
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
