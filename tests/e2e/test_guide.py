# SPDX-License-Identifier: MIT
"""The admin's guide, command by command."""

import re
import shutil
from pathlib import Path

from lab import ALICE, BOB, CAROL, OUT_OF_MEMORY, G
from simulator import Simulator

ROOT = Path(__file__).resolve().parents[2]
GUIDE = (ROOT / "docs/admin.md").read_text()


def test_a_lab_takes_only_the_guide(server):
    lab = server
    lab.sim = Simulator(lab.dir / "gpus", gpus=[80 * G] * 4)
    lab.socket = lab.run_dir / "gpuquota/socket"
    del lab.env["GPUQUOTA_POLICY"], lab.env["GPUQUOTA_SOCKET"]
    with (lab.etc / "passwd").open("a") as passwd:
        passwd.write("ollama:x:61010:61010::/:/bin/sh\njupyter-alice:x:61011:61011::/:/bin/sh\n")
    (lab.etc / "group").write_text("students:x:61200:carol\nphd:x:61100:alice\nadmins:x:61300:\n")
    shutil.copytree(ROOT / "etc", lab.dir / "etc")
    lab.run(
        "sh",
        "-ec",
        "for d in /opt /usr/local/bin /var/log; do mount -t tmpfs -o mode=755 none $d; done",
    )
    lab.env["PATH"] = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)

    def step(commands=None):
        result = lab.run("sh", "-ec", commands or blocks.pop(0))
        assert result.stderr == ""
        return result.stdout

    def job(uid, device=0):
        return lab.actor(device, uid=uid, env={"LD_PRELOAD": None})

    assert "you: root holds 0 B" in step()
    assert "allowed_gpus         2,3" in step()
    student, phd = job(CAROL), job(BOB, 1)
    student.alloc(13 * G)
    phd.alloc(25 * G)
    for gpu in (1, 2):
        student.ok("use", gpu)
    watched = step()
    assert re.search(r"carol .* \(2\) +watch,over", watched) and "or else: refused 25.0" in watched
    assert student.stderr == ""

    assert "user carol would be over user_mem: 13.0 GiB of 12.0 GiB\n" in step()
    assert student.is_refused(1) and not phd.is_refused(G)
    student.kill()
    student = job(CAROL)
    assert student.has_room(12 * G)
    student.ok("use", 1)
    assert student("use", 2) == [OUT_OF_MEMORY]

    step()
    assert phd.is_refused(1)
    job(ALICE, 1).alloc(24 * G)
    assert lab.sim.held(3) == 24 * G
    assert "user_gpu_count       2 " in step()
    assert phd.has_room(38 * G)

    assert not blocks
    for command in re.findall(r"^\|.*\| `(.*)` \|$", GUIDE, re.M):
        step(command)
    assert phd.info()[1] == 80 * G
