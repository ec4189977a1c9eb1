# SPDX-License-Identifier: MIT
"""The steps of docs/alerts.md, from the packaged unit to a server on the machine's loopback."""

import re

from lab import eventually
from machine import DAEMON, POLICY
from paths import ROOT
from webhook import URL, posts, serve


def test_the_pages_steps_bring_trouble_to_a_webhook(machine):
    serve(machine)
    steps = re.search(r"```sh\n(.*?)```", (ROOT / "docs/alerts.md").read_text(), re.S)[1]
    assert "has taken a test event" in machine.shell(steps, stdin=f"{URL}\n")
    machine.run("cat", "/etc/gpuquota/webhook.url", user="alice", expect=1)
    machine.shell("chmod 600 /etc/gpuquota/webhook.url")
    assert "chmod 640" in machine.tool("doctor", "--notify", expect=1).stdout
    machine.shell("chmod 640 /etc/gpuquota/webhook.url")

    machine.tool("preload", "off")
    eventually(lambda: len(posts(machine)) == 2)
    machine.tool("doctor", "--notify", expect=1)
    machine.shell(f"systemctl restart {DAEMON}")
    machine.tool("preload", "on")
    eventually(lambda: len(posts(machine)) == 4)
    headings = [post.split(": on ")[0].removeprefix("gpuquota ") for post in posts(machine)]
    assert headings == ["test", "trouble", "test", "trouble ended"]
    assert "s3cr3t" not in machine.read(POLICY) + machine.output("journalctl", "--quiet")


def test_a_program_that_the_sandbox_hides_is_refused(machine):
    for path in "/home/hook", "/tmp/hook":
        machine.put(path, "#!/bin/sh\n", mode="755")
        said = machine.tool("set", "global", f"notify={path}", expect=1).stderr
        assert "sees neither /tmp nor home folders" in said
    machine.put("/usr/local/bin/hook", "#!/home/hook\n", mode="755")
    said = machine.tool("set", "global", "notify=/usr/local/bin/hook", expect=1).stderr
    assert "needs the interpreter /home/hook" in said


def test_removing_the_package_raises_no_alarm(machine):
    """The script runs first by itself, as on a machine where the daemon is slow to be stopped."""
    machine.shell(
        "sed '/^# Automatically added/,$d' /var/lib/dpkg/info/gpuquota.prerm | sh -s remove"
    )
    assert machine.output("gpuquota", "preload").strip() == "off"
    assert '"troubles": []' in machine.output("gpuquota", "status", "--json")
    machine.shell("dpkg --remove gpuquota && test ! -e /etc/gpuquota/preload.off")
