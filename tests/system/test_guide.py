# SPDX-License-Identifier: MIT
"""The admin's guide, command by command."""

import re
from pathlib import Path

import pytest
from lab import G
from machine import PRELOAD

GUIDE = (Path(__file__).resolve().parents[2] / "docs/admin.md").read_text()
PEOPLE = """
for user in carol ollama jupyter-alice; do useradd $user; done
groupadd -U carol students
groupadd -U alice,bob phd
groupadd admins
"""


@pytest.mark.parametrize("gpus", [[80 * G] * 4], ids=["four cards"])
def test_a_lab_takes_only_the_guide(bare, package):
    lab = bare
    lab.shell(PEOPLE)
    lab.put(f"/build/{package.name}", package.read_bytes())
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)

    def step(commands=None):
        return lab.shell(commands or blocks.pop(0))

    def job(user, device=0):
        return lab.actor(user, device=device)

    lab.run("sh", "-ec", blocks.pop(0))
    assert "allowed_gpus         2,3" in step()
    student, phd = job("carol"), job("bob", 1)
    student.alloc(13 * G)
    phd.alloc(25 * G)
    for gpu in (1, 2):
        student.ok("use", gpu)
    watched = step()
    assert re.search(r"carol .* \(2\) +watch,over", watched) and "or else: refused 25.0" in watched
    assert student.stderr == ""

    enforced = lab.run("sh", "-ec", blocks.pop(0))
    assert "user carol would be over user_mem: 13.0 GiB of 12.0 GiB" in enforced.stdout
    assert "(actor) of carol will fail when it needs more" in enforced.stderr
    assert student.is_refused(1) and not phd.is_refused(G)
    student.finish()
    student = job("carol")
    assert student.has_room(12 * G)
    student.ok("use", 1)
    assert student.ok("cuDeviceGetCount", "&") == 2

    assert "(actor) of bob will fail" in lab.run("sh", "-ec", blocks.pop(0)).stderr
    assert phd.is_refused(1)
    job("alice").alloc(24 * G)
    assert lab.sim.held(2) + lab.sim.held(3) == 24 * G
    assert "user_gpu_count       2 " in step()
    assert phd.has_room(38 * G)

    for command in re.findall(r"^\|.*\| `(.*)` \|$", GUIDE, re.M):
        said = lab.run("sh", "-ec", command).stderr.splitlines()
        assert all(re.search("warning: pid|lower cuda:N", line) for line in said), (command, said)
        assert said or "revoke" not in command
    assert phd.info()[1] == 80 * G

    step()
    assert lab.row(phd.pid)["current"] == 26 * G
    lab.run("sh", "-ec", blocks.pop())
    assert not blocks and not lab.exists(PRELOAD)
