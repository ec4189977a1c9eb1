# SPDX-License-Identifier: MIT
"""A server with four equal GPUs under the system's preload, on which programs are placed."""

import json
import select
import shutil
from pathlib import Path

import pytest
from lab import ALICE, TIMEOUT, Actor, G
from simulator import Simulator


class Program(Actor):
    """A running program.py."""

    def __call__(self, expression):
        self.send(expression)
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the program hangs"
        line = self.process.stdout.readline()
        assert line, f"the program has died: {self.stderr}"
        return json.loads(line)


def equip(lab):
    """Gives `lab` four GPUs of 8 GiB, and the functions program() and fill()."""
    lab.sim = Simulator(lab.sim.path, [8 * G] * 4)
    lab.python = [
        "/usr/bin/python3",
        "-BS",
        shutil.copy(Path(__file__).parent / "program.py", lab.dir),
    ]

    def program(*wrapper, **options):
        actor = lab.drive(*wrapper, *lab.python, **options)
        return Program(actor.process, actor.log)

    def fill(gpu, size, **options):
        return lab.holder(size, env={"CUDA_VISIBLE_DEVICES": gpu}, **options)

    lab.program, lab.fill = program, fill
    return lab


@pytest.fixture
def machine(system):
    """Its users may be on two GPUs, and programs are alice's unless a test names another user."""
    equip(system).write_policy("[default]\nuser_gpu_count = 2\n[user root]\nmode = off\n")
    system.start_daemon()
    system.tool("reload")
    as_anyone = system.program
    system.program = lambda *wrapper, uid=ALICE, **options: as_anyone(*wrapper, uid=uid, **options)
    return system


@pytest.fixture
def own(lab):
    """The same GPUs under a personal daemon, with no policy yet."""
    equip(lab).write_policy("")
    return lab
