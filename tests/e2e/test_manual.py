# SPDX-License-Identifier: MIT
"""The man pages and the completions, held against the programs."""

import os
import pty
import re
import select
import shutil
from pathlib import Path

import pytest
from lab import PATIENCE, eventually

ROOT = Path(__file__).resolve().parents[2]
COMPLETION = ROOT / "etc/completion"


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
        ("preload of", "preload off"),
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
