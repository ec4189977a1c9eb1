# SPDX-License-Identifier: MIT
"""The man pages and the completions list the verbs, options and keys that the programs have."""

import os
import pty
import re
import select
import shutil

import pytest
from lab import TIMEOUT, eventually
from paths import ROOT

COMPLETION = ROOT / "etc/completion"
PRINT_KEYS = """
#include "core/policy/keys.h"
int main(void) {
    for (int key = 0; key < GQ_KEYS; key++)
        puts(gq_key_name(key));
}
"""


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
            assert select.select([self.terminal], [], [], TIMEOUT)[0], text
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
        ("--mem 8G podm", "--mem 8G podman"),
        ("--no-s", "--no-shim"),
        ("docker r", "docker run"),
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


def page(name):
    return (ROOT / "docs" / f"{name}.scd").read_text()


def section(text, title):
    return text.split(f"\n# {title}\n")[1].split("\n# ")[0]


def terms(text):
    """The bold words of the lines that head an indented paragraph."""
    heads = re.findall(r"^(\*.*)\n\t", text, re.M)
    return set(re.findall(r"\*([\w-]+)\*", "\n".join(heads)))


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) - {"--help", "--version"}


def options_of(help_text):
    """The options in the usage and in the list. The prose and examples name other verbs' too."""
    listed = re.findall(r"^  (?:-\w, )?--[\w-]+", help_text.split("Example")[0], re.M)
    return options_in(" ".join([help_text.split("\n\n")[0], *listed]))


@pytest.fixture
def verbs(lab):
    """Each verb with its options."""
    names = re.findall(r"^  (\w+)  ", lab.tool("--help").stdout, re.M)
    assert len(names) > 10
    return {name: options_of(lab.tool(name, "--help").stdout) for name in names}


@pytest.fixture
def keys(lab, cc):
    """The policy's keys, as the library that all programs are linked with names them."""
    program = cc("keys", PRINT_KEYS, f"-I{ROOT}", lab.build / "obj/core.a", "-Wl,--gc-sections")
    found = set(lab.run(program).stdout.split())
    assert "user_mem" in found
    return found


def test_the_tools_page_has_the_verbs_and_options_and_no_others(verbs):
    text = page("gpuquota.1")
    synopsis = dict(re.findall(r"^\*gpuquota(?:\* \[\*| )(\w+)\*(.*)", text, re.M))
    engines = re.findall(r"^\*gpuquota\* (.*) \*(\w+)\* \*run\*", text, re.M)
    synopsis.update({name: options for options, name in engines})
    assert set(synopsis) == set(verbs)
    assert terms(section(text, "VERBS") + section(text, "CHANGING THE POLICY")) == set(verbs)
    assert {verb: options_in(line) - verbs[verb] for verb, line in synopsis.items()} == {
        verb: set() for verb in verbs
    }
    assert options_in(" ".join(terms(section(text, "OPTIONS OF RUN")))) == verbs["run"]
    of_other_programs = {"--nproc-per-node", "--lr", "--project"}
    assert options_in(text) - of_other_programs == set().union(*verbs.values())


def test_the_daemons_page_has_its_options_and_no_others(lab):
    options = options_of(lab.run(lab.gpuquotad, "--help").stdout)
    assert options and options_in(section(page("gpuquotad.8"), "SYNOPSIS")) == options


def test_the_policys_page_has_the_keys_and_no_others(keys):
    assert terms(section(page("gpuquota.ini.5"), "KEYS")) == keys


@pytest.mark.parametrize(
    ("name", "verb_list"),
    [("gpuquota.bash", r"_gpuquota_offer (status [^;]*?) help\n"), ("_gpuquota", r"\t'(\w+):")],
)
def test_the_completions_have_the_verbs_options_and_keys_and_no_others(
    verbs, keys, name, verb_list
):
    text = (COMPLETION / name).read_text()

    def words(pattern):
        return set(re.findall(r"\w+", " ".join(re.findall(pattern, text))))

    assert words(verb_list) == set(verbs)
    assert words(r"keys\+?=\(([^)]*)\)") == keys - {"until", "reason"}
    assert options_in(text) == set().union(*verbs.values())
