# SPDX-License-Identifier: MIT
"""The role in etc/ansible, run by the real Ansible over ssh against a booted machine."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from lab import TIMEOUT, G
from machine import POLICY, PRELOAD
from paths import ROOT

SHARED = "/etc/gpuquota/policy.d/50-shared.ini"
GRANTS = "/etc/gpuquota/policy.d/grants.ini"
TEXT = "[default]\nuser_mem = 12.5%\nallowed_gpus = 0, 2-\n[gpu all]\nfair_share = yes\n"
OLD_GRANT = "[grant alice]\nuser_mem = 7G\nuntil = 2199-01-01\n"


@pytest.fixture
def play(bare, package, tmp_path):
    """A function that runs the playbook with a policy, and returns its output and changed tasks.

    The machine has only a loopback, so Ansible is given the machine's own ssh.
    """
    shutil.copytree(ROOT / "etc/ansible", tmp_path, dirs_exist_ok=True)
    shutil.copy(package, tmp_path / "gpuquota.deb")
    bare.start_sshd()
    ssh = tmp_path / "ssh"
    enter = shlex.join(["nsenter", f"--target={bare.init}", "--all", "ssh"])
    ssh.write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
    ssh.chmod(0o755)
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_SSH_EXECUTABLE": str(ssh),
        "ANSIBLE_SSH_ARGS": "-oControlMaster=auto -oControlPersist=5m -oControlPath=/run/ansible",
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_GATHERING": "explicit",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_TIMEOUT": str(TIMEOUT),
    }

    def run(policy, *options, expect=0):
        (tmp_path / "policy.ini").write_text(policy)
        done = subprocess.run(
            ["ansible-playbook", "-i", "127.0.0.1,", "site.yml", *options],
            cwd=tmp_path,
            env=env,
            input="",
            capture_output=True,
            text=True,
            timeout=5 * TIMEOUT,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout, re.findall(r"TASK \[gpuquota : (.*)\].*\nchanged:", done.stdout)

    return run


def files(machine, *paths):
    """Tells whether any of the files has been written or replaced."""
    return machine.output("stat", "--format=%n %i %s %z", *paths)


@pytest.mark.debian(12)
def test_the_second_run_changes_nothing_and_none_touches_a_grant(bare, play):
    # This grant is where release 0.1.0 put them, and the other is where the tool does now.
    bare.put(POLICY, OLD_GRANT)
    old = files(bare, POLICY)
    assert {"Install the package", "Push the policy", "Turn the preload on"} <= set(play(TEXT)[1])
    assert files(bare, POLICY) == old
    bare.tool("grant", "bob", "user_mem=10G", "--for", "1d")
    alice, bob = bare.actor("alice"), bare.actor("bob")
    bob.alloc(8 * G)
    grants, others = files(bare, POLICY, GRANTS), files(bare, SHARED, PRELOAD, "/usr/bin/gpuquota")

    output, _ = play(TEXT)
    assert "changed=0 " in output
    output, _ = play("[default]\nuser_mm = 1G\n", "--start-at-task=Push the policy", expect=2)
    assert "did you mean 'user_mem'?" in output
    assert files(bare, SHARED, PRELOAD, "/usr/bin/gpuquota") == others
    assert files(bare, POLICY, GRANTS) == grants
    assert "policy.d/50-shared.ini" in bare.tool("show", "bob").stdout
    assert bob.has_room(2 * G) and alice.has_room(7 * G)
