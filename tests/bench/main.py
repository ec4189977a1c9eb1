# SPDX-License-Identifier: MIT
"""main.py BUILD [ROW...]: measures the named rows, or all."""

import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS / name) for name in ("e2e", "sim", "gpu")]

import daemon  # noqa: E402
import log  # noqa: E402
import machines  # noqa: E402
import personal  # noqa: E402
import report  # noqa: E402
import sheet  # noqa: E402
import start  # noqa: E402

import shim  # noqa: E402

METHOD = """\
Instructions and system calls are callgrind's, on the simulator: the difference of two run lengths.
"Without the driver's" leaves out libcuda and what it calls, but not what libc does for the shim;
"with" includes the driver calls that the shim adds. Times are medians of interleaved runs.
The null driver only hands out addresses, so that no lock or work of its own hides the shim's."""


def program(name):
    return lambda build, driver: subprocess.run([build / "bench" / name], check=True)


ROWS = {
    **{row.__name__: row for row in (shim.pair, shim.live, shim.threads, shim.pooled, shim.info)},
    **{row.__name__: row for row in (shim.launch, daemon.growth, daemon.starts, shim.bystander)},
    **{row.__name__: row for row in (shim.size, daemon.daemon, daemon.refusals, daemon.tenfold)},
    **{name: program(name) for name in ("policy", "queue", "day")},
    "wait": start.main,
    "report": report.main,
    "report-jobs": report.jobs,
    "replay": report.replay,
    "log": log.main,
}


def main():
    build, names = Path(sys.argv[1]).resolve(), sys.argv[2:] or ROWS
    for name in names:
        if name not in ROWS:
            sys.exit(f"There is no row '{name}'. The rows are: {' '.join(ROWS)}")
    sys.stdout.reconfigure(line_buffering=True)
    if personal.obstacle():
        sys.exit(personal.obstacle())
    driver = machines.best_driver(build)
    print(METHOD)
    print("A card is at hand." if driver == "card" else "There is no card at hand.")
    for name in names:
        print(f"\n[{name}]")
        try:
            ROWS[name](build, driver)
        except sheet.Skipped as reason:
            print(f"  skipped: {reason}")
    print(f"\nTargets missed: {len(sheet.missed)}")


if __name__ == "__main__":
    main()
