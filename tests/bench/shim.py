# SPDX-License-Identifier: MIT
"""What the shim adds to a program."""

import contextlib
import functools
import shutil
import statistics

import callgrind
from lab import Lab
from machines import LIMITED, UNLIMITED, machine
from sheet import figure, heading

RUNS = 11
SHORT, LONG = 1000, 11000  # rounds; the difference leaves out the start and the end


def sides(lab):
    return {"bare": {}, "with": {"LD_PRELOAD": lab.shim}}


@functools.cache
def counts(build, work, live=0):
    """For one round on the simulator, bare and with the shim."""

    def run(side, rounds):
        argv = [build / "bench/calls", work, rounds, 1, live]
        return callgrind.count(lab, f"{work}.{live}.{side}", argv, sides(lab)[side])

    with machine(build, "simulator") as lab:
        return [run(side, SHORT).less(run(side, LONG), SHORT - LONG) for side in sides(lab)]


def times(lab, work, rounds, threads=1, live=0, runs=RUNS):
    """The median nanoseconds of a round, bare and with the shim, and the most requests of a run."""
    argv = [lab.build / "bench/calls", work, rounds, threads, live]
    results = [
        [*map(float, lab.run(*argv, env=env).stdout.split())]
        for _ in range(runs)
        for env in sides(lab).values()
    ]
    medians = [statistics.median(ns for ns, _ in results[side::2]) for side in (0, 1)]
    return *medians, max(requests for _, requests in results)


def show_counts(pair, own, in_all=None):
    bare, ours = pair
    figure("instructions, without the driver's", bare.outside_driver, ours.outside_driver, own)
    figure("instructions, with the driver's", bare.instructions, ours.instructions, in_all)
    figure("system calls", bare.system_calls, ours.system_calls, 0)


def show_times(build, driver, target, threads=1):
    """The target is judged on a card, or else on the null driver."""
    for name in [driver] if driver == "card" else [driver, "null driver"]:
        rounds = {"card": 2000, "simulator": 20_000}.get(name, 200_000) // threads
        with machine(build, name) as lab:
            bare, ours, _ = times(lab, "plain", rounds, threads)
        figure(f"ns on the {name}", bare, ours, None if name == "simulator" else target)


def pair(build, driver):
    heading("Allocate + free, from stock")
    show_counts(counts(build, "plain"), 400, 400)
    show_times(build, driver, 50)


def live(build, driver):
    heading("The same with 100,000 live allocations")
    bare, ours = counts(build, "plain")
    show_counts(counts(build, "plain", 100_000), ours.less(bare).outside_driver)
    with machine(build, "null driver") as lab:
        figure("ns on the null driver", *times(lab, "plain", 200_000, live=100_000)[:2])


def threads(build, driver):
    heading("The same from 8 threads, over all their pairs")
    show_times(build, driver, 150, threads=8)


def pooled(build, driver):
    heading("Stream-ordered pair, from a warm pool")
    show_counts(counts(build, "pooled", 1), 400)
    with machine(build, driver) as lab:
        figure(f"ns on the {driver}", *times(lab, "pooled", 20_000, live=1)[:2])


def info(build, driver):
    heading("cuMemGetInfo")
    for name, policy, trips, target in ("under a", LIMITED, 1, 50), ("with no", UNLIMITED, 0, None):
        with machine(build, driver, policy) as lab:
            bare, ours, requests = times(lab, "info", 1000)
        figure(f"round trips {name} limit", None, requests / 1000, trips)
        figure(f"us {name} limit, on the {driver}", bare / 1000, ours / 1000, target)


def launch(build, driver):
    heading("Kernel launch")
    bare, ours = counts(build, "launch")
    figure("instructions", bare.instructions, ours.instructions, 0)


def shims(build):
    return {"plain": build / "libgpuquota.so", "portable": build / "portable/libgpuquota.so"}


def bystander(build, driver):
    heading("A program that never uses CUDA: true(1)")
    with contextlib.closing(Lab(build)) as lab:
        lab.env = {"PATH": lab.env["PATH"]}
        argv = [shutil.which("true")]
        bare = callgrind.count(lab, "true.bare", argv, {})
        for name, path in shims(build).items():
            ours = callgrind.count(lab, f"true.{name}", argv, {"LD_PRELOAD": path})
            figure(f"instructions, {name} shim", bare.instructions, ours.instructions, 20_000)
            figure(f"system calls, {name} shim", bare.system_calls, ours.system_calls)


def size(build, driver):
    heading("Stripped library")
    with contextlib.closing(Lab(build)) as lab:
        for name, path in shims(build).items():
            lab.run("strip", "-o", lab.dir / name, path)
            figure(f"kB, {name} shim", None, (lab.dir / name).stat().st_size / 1000, 100)
