# SPDX-License-Identifier: MIT
"""--hosts between two machines, with the real ssh and sshd."""

import json

from lab import ALICE, BOB, ONE_GIB, TIMEOUT, M, eventually

# What people have for their logins, and some ways in which a host can be out of reach.
SSH_CONFIG = """
Host login
    HostName small
    User bob
    RequestTTY force
    RemoteCommand tmux attach
    LocalForward 127.0.1.1:22 127.0.0.1:1
    ExitOnForwardFailure yes
    ControlMaster auto
    ControlPath ~/.ssh/master
    ControlPersist 1h
Host behind
    HostName small
    ProxyJump big
Host down
    HostName 127.0.1.3
Host password
    HostName small
    PubkeyAuthentication no
Host behind-password
    HostName big
    ProxyJump password
Host stranger
    HostName small
    GlobalKnownHostsFile /dev/null
Host hangs
    ProxyCommand sleep 1000
"""


def ask(machine, verb, hosts, *options, **more):
    return machine.tool(verb, f"--hosts={hosts}", f"--timeout={TIMEOUT}s", *options, **more)


def ssh_is_gone(machine):
    return machine.run("pgrep", "--uid=alice", "--exact", "ssh|sleep", expect=None).returncode == 1


def test_servers_are_asked_through_the_users_own_ssh(two_bare, package):
    big, small = two_bare
    big.install(package)
    big.put("/home/alice/.ssh/config", SSH_CONFIG)
    done = ask(big, "status", "big,small", user="alice", expect=1)
    assert "\nbig " in done.stdout and "small" not in done.stdout
    assert done.stderr == "gpuquota: small: gpuquota is not installed there, or not in ssh's PATH\n"

    small.install(package)
    small.set_policy(ONE_GIB)
    small.put("/etc/ssh/sshd_config.d/banner.conf", "Banner /etc/issue\n")
    small.run("systemctl", "restart", "ssh")
    small.put("/home/bob/.bashrc", "printf 'Hello {'; echo careful >&2\n")
    small.actor("bob", "gpuquota", "run", "-q", "--mem", "512M", "--name", "train").alloc(100 * M)

    done = ask(big, "status", "big,login,behind,root@small", "--json", user="alice")
    answers = json.loads(done.stdout)["hosts"]
    assert [(answer["host"], len(answer["gpus"])) for answer in answers] == [
        ("big", 4), ("small", 2), ("small", 2), ("small", 2),
    ]  # fmt: skip
    assert [answer["caller"] for answer in answers] == [ALICE, BOB, ALICE, 0]

    causes = {
        "down": "Connection refused",
        "password": "Permission denied (publickey,password); 'ssh password true' must work",
        "behind-password": "Permission denied",
        "stranger": "Host key verification failed; 'ssh stranger true' must work",
    }
    # On a terminal, ssh would ask for the password, and whether to trust the stranger.
    command = f"gpuquota jobs --timeout {TIMEOUT}s --hosts {','.join(causes)},small"
    done = big.run("script", "-qec", command, "/dev/null", user="alice", expect=1)
    titles, row, *lines = done.stdout.splitlines()
    assert titles.split()[:3] == ["HOST", "JOB", "USER"]
    assert row.split()[:3] == ["small", "1", "bob"]
    assert len(lines) == len(causes), lines
    for line, (name, cause) in zip(lines, causes.items()):
        assert line.startswith(f"gpuquota: {name}: ") and cause in line

    done = big.tool("jobs", "--hosts=hangs", "--timeout=300ms", user="alice", expect=1)
    assert "hangs: no answer within 300ms" in done.stderr
    eventually(lambda: ssh_is_gone(big))
