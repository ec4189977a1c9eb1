# SPDX-License-Identifier: MIT
"""Runs the scenarios on cuda:0 and counts the outcomes. Needs only the standard library."""

import argparse
import contextlib
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import personal
from rig import Failed, Program, Rig, Skipped, expect, info_parse, output, smi
from scenarios import FOR_EVERY_PROGRAM, FOR_THE_DRIVER_API, USER_MEM

HERE = Path(__file__).resolve().parent
ROOM = 3 * USER_MEM  # for the quota and for the contexts of two programs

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
    lines = output(*program.command, given="".join(f"{step}\n" for step in steps)).splitlines()
    expect(len(lines) == len(steps), f"{program.name} answered {lines}")
    return [line.partition(": ")[2] for line in lines]


def smi_lists_a_gpu():
    try:
        return bool(smi("gpu", "index", "uuid"))
    except (Failed, Skipped):
        return False


def find_card(driver):
    """The UUID of cuda:0."""
    obstacle = personal.obstacle()
    expect(not obstacle, obstacle)
    try:
        name, uuid, info = answers(driver, "name", "uuid", "info")
    except Failed as reason:
        expect(not smi_lists_a_gpu(), f"nvidia-smi lists a GPU, but {reason}")
        raise Skipped(f"there is no GPU here ({reason})") from None
    print(f"cuda:0 is {name} ({uuid}), with {info}; user_mem is {USER_MEM} MiB")
    expect(info_parse(info)[0] >= ROOM, f"{ROOM} MiB must be free; see CUDA_VISIBLE_DEVICES")
    return uuid


def find_pytorch(pytorch):
    try:
        version, trained = answers(pytorch, "version", pytorch.work)
        expect(trained == "ok", f"PyTorch fails without gpuquota: {trained}")
    except Failed as reason:
        raise Skipped(str(reason).splitlines()[-1]) from None
    print(f"{sys.executable} has {version}")


def run_scenarios(args, program, uuid, scenarios):
    for scenario in scenarios:
        name = f"{program.name}: {scenario.__name__.replace('_', ' ')}"
        if args.only not in name:
            continue
        print(name)
        with reported(name):
            with Rig(args.build, program, uuid, USER_MEM, args.patience) as rig:
                scenario(rig)
            outcomes["passed"] += 1
            print("    passed")


def run_all(args):
    driver = Program("driver API", [args.build / "gpu-job"], "CUDA_ERROR_OUT_OF_MEMORY", "info")
    script = [sys.executable, HERE / "torch_job.py"]
    pytorch = Program("PyTorch", script, "torch.cuda.OutOfMemoryError", "train")

    uuid = find_card(driver)
    run_scenarios(args, driver, uuid, FOR_EVERY_PROGRAM + FOR_THE_DRIVER_API)
    with reported(pytorch.name):
        find_pytorch(pytorch)
        run_scenarios(args, pytorch, uuid, FOR_EVERY_PROGRAM)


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
