# SPDX-License-Identifier: MIT
"""Where a row runs: on the "simulator", the "null driver" or a "card"."""

import contextlib
import os
import subprocess

from lab import Lab

LIMITED = "[default]\nuser_mem = 64G\n"
UNLIMITED = "[default]\nuser_mem = max\n"
OF_THE_CALLER = ("LD_LIBRARY_PATH", "GPUSIM_STATE", "CUDA_VISIBLE_DEVICES")


def best_driver(build):
    env = {name: os.environ.get(name) for name in OF_THE_CALLER if name in os.environ}
    argv = [build / "bench/calls", "info", "1", "1", "0"]
    return "simulator" if subprocess.run(argv, env=env, capture_output=True).returncode else "card"


@contextlib.contextmanager
def machine(build, driver, policy=LIMITED):
    """A lab with a running daemon."""
    with contextlib.closing(Lab(build)) as lab:
        if driver == "card":
            lab.env.update({name: os.environ.get(name) for name in OF_THE_CALLER})
        if driver == "null driver":
            lab.env.update(LD_LIBRARY_PATH=build / "bench/null", NULL_PIDS=lab.dir / "pids")
        lab.write_policy(policy)
        lab.start_daemon()
        yield lab
