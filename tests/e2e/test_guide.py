# SPDX-License-Identifier: MIT
"""The admin's guide, command by command; and the completions, in their shells."""

import os
import pty
import re
import select
import shutil
from pathlib import Path

import pytest
from lab import ALICE, BOB, CAROL, OUT_OF_MEMORY, PATIENCE, G, eventually
from simulator import Simulator

ROOT = Path(__file__).resolve().parents[2]
GUIDE = (ROOT / "docs/admin.md").read_text()
COMPLETION = ROOT / "etc/completion"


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


class Shell:
    """An interactive shell on a terminal."""

    def __init__(self, lab, *argv):
        self.terminal, other = pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), other)
        env = {"TERM": "xterm", "HOME": lab.dir, "INPUTRC": "/dev/null"}
        lab.spawn("setsid", "-c", *argv, env=env, **ends)
        os.close(other)

    def completed(self, line):
        """The words of `line` after a tab. The function `gpuquota` prints them."""
        os.write(self.terminal, f"gpuquota {line}\t\n".encode())
        text = ""
        while not (found := re.search(r"<<(.*)>>", text)):
            assert select.select([self.terminal], [], [], PATIENCE)[0], text
            text += os.read(self.terminal, 4096).decode()
        return found[1]


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_completion(lab, name):
    if not shutil.which(name):
        pytest.skip(f"there is no {name}")
    start = {
        "bash": f". {COMPLETION}/gpuquota.bash",
        "zsh": f"fpath=({COMPLETION} $fpath); autoload -U compinit; compinit -u -D",
    }[name]
    (lab.dir / ".zshrc").write_text(f'{start}\ngpuquota() {{ echo "<<$*>>"; }}\n: >ready\n')
    shell = Shell(lab, *{"bash": ("bash", "--rcfile", ".zshrc"), "zsh": ("zsh", "-d")}[name])
    eventually((lab.dir / "ready").exists)
    for typed, whole in [
        ("gra", "grant"),
        ("set roo", "set root"),
        ("set @roo", "set @root"),
        ("set def", "set default"),
        ("set default user_g", "set default user_gpu_count="),
        ("set root mode=w", "set root mode=watch"),
        ("unset global con", "unset global contact"),
        ("grant --for 2d @root group_mem_", "grant --for 2d @root group_mem_per_gpu="),
        ("pin root --dry", "pin root --dry-run"),
        ("--user roo", "--user root"),
        ("check poli", "check policy.ini"),
    ]:
        assert shell.completed(typed) == whole
    os.close(shell.terminal)


def test_the_manual_and_the_completions_have_every_verb_option_and_key(lab):
    verbs = re.findall(r"^  (\w+)  ", lab.tool("--help").stdout, re.M)
    helps = "".join(lab.tool(verb, "--help").stdout.split("Example")[0] for verb in verbs)
    options = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", helps, re.M))
    keys = set(re.findall(r'\{ "(\w+)", VALUE_', (ROOT / "core/keys.c").read_text()))
    assert len(verbs) > 10 and len(options) > 8 and len(keys) > 15

    def missing(words, *paths):
        text = "".join(path.read_text() for path in paths)
        return [word for word in words if not re.search(rf"(?<![\w-]){word}\b", text)]

    for path in COMPLETION.iterdir():
        assert missing([*verbs, *options, *keys - {"until", "reason"}], path) == []
    assert missing([*verbs, *options], ROOT / "docs/gpuquota.1.scd") == []
    assert missing(keys, ROOT / "docs/gpuquota.ini.5.scd") == []
