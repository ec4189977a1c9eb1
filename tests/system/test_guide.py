# SPDX-License-Identifier: MIT
"""The admin's guide, command by command, on two machines of different sizes."""

import re

import webhook
from lab import G, eventually
from machine import PRELOAD
from paths import ROOT

GUIDE = (ROOT / "docs/admin.md").read_text()
PEOPLE = """
for user in carol ollama jupyter-alice; do useradd $user; done
groupadd -U carol students
groupadd -U alice,bob phd
groupadd admins
"""
# Each user's runs of the week, in GiB. They are those of the guide's samples.
WEEK = {"carol": [4, 6, 6, 9, 12], "alice": [10, 16, 24], "bob": [12, 20]}


def blocks(step, language="sh"):
    text = re.search(rf"^## {step}\. .*?(?=^## |\Z)", GUIDE, re.S | re.M)[0]
    return [
        body for kind, body in re.findall(r"```(\w*)\n(.*?)```", text, re.S) if kind == language
    ]


def do(machine, commands, **options):
    """Returns all that the admin would see."""
    seen = machine.run("sh", "-ec", f"exec 2>&1; cd /root\n{commands}", **options).stdout
    print(commands, seen, sep="")
    return seen


def without_times(text):
    return " ".join(re.sub(r"\d{4}-\d\d-\d\d [\d:]+|(under )?\d+ [sh]\b", "", text).split())


def watch_and_look(big):
    do(big, *blocks(2))
    for user, runs in WEEK.items():
        for gib in runs:
            run = big.actor(user)
            run.alloc(gib * G)
            assert run.finish() == 0 and run.stderr == ""
            eventually(lambda: not big.current())
    assert without_times(*blocks(3, "")) in without_times(do(big, *blocks(3)))


def set_and_enforce(big):
    trial, limits = blocks(4)
    assert without_times(*blocks(4, "")) in without_times(do(big, trial))
    assert "allowed_gpus         2,3" in do(big, limits)
    student, phd = big.actor("carol"), big.actor("bob", device=1)
    student.alloc(13 * G)
    phd.alloc(25 * G)
    assert student.stderr == ""

    students, everybody = blocks(5)
    seen = do(big, students)
    assert "user carol would be over user_mem: 13.0 GiB of 12.0 GiB" in seen
    assert "(actor) of carol will fail when it needs more" in seen
    assert student.is_refused(1) and not phd.is_refused(G)
    student.finish()
    student = big.actor("carol")
    assert student.has_room(12 * G)
    assert student.ok("cuDeviceGetCount", "&") == 2

    assert "(actor) of bob will fail" in do(big, everybody)
    assert phd.is_refused(1)
    big.actor("alice").alloc(24 * G)
    assert big.sim.held(2) + big.sim.held(3) == 24 * G
    return phd


def hear_of_trouble(big):
    webhook.serve(big)
    assert "has taken a test event" in do(big, *blocks(6), stdin=f"{webhook.URL}\n")
    big.put("/etc/gpuquota/policy.d/slip.ini", "[default]\nuser_mem = lots\n")
    eventually(lambda: len(webhook.posts(big)) == 2)
    big.run("rm", "/etc/gpuquota/policy.d/slip.ini")
    eventually(lambda: len(webhook.posts(big)) == 3)
    _, begun, ended = webhook.posts(big)
    assert re.match(r"gpuquota trouble: on big, .*policy\.d/slip\.ini:2", begun)
    assert ended.startswith("gpuquota trouble ended: on big")


def share_and_report(big, small):
    for commands in [*blocks(2), blocks(5)[1]]:
        do(small, commands)
    big.put("/root/shared.ini", *blocks(7, "ini"))
    seen = do(big, *blocks(7))
    assert re.search(r"^big +3 ", seen, re.M) and re.search(r"^small +1 ", seen, re.M)
    eventually(lambda: "GPU 0,1: shared fairly" in small.tool("status").stdout)
    assert small.actor("alice").has_room(12 * G)

    # These machines have no last month.
    (commands,) = blocks(8)
    do(big, commands)
    seen = do(big, commands.replace("--month last", "--since 1d"))
    assert re.search(r"^big +carol .* 13\.0 GiB", seen, re.M)
    assert re.search(r"^small +alice .* 12\.0 GiB", seen, re.M)
    assert all(word in big.read("/root/gpus.html") for word in ("<svg", "big", "small", "carol"))


def test_the_first_month_takes_only_the_guide(two_bare, package):
    big, small = two_bare
    for machine in two_bare:
        machine.shell(PEOPLE)
        machine.put(f"/root/build/{package.name}", package.read_bytes())
        do(machine, *blocks(1))

    watch_and_look(big)
    phd = set_and_enforce(big)
    hear_of_trouble(big)
    assert "user_gpu_count       2 " in do(big, *blocks(9))
    share_and_report(big, small)
    # The grant has outlasted the push of the shared file.
    assert phd.has_room(38 * G)

    for command in re.findall(r"^\|.*\| `(.*)` \|$", GUIDE, re.M):
        said = big.run("sh", "-ec", command).stderr.splitlines()
        assert all(re.search("warning: pid|lower cuda:N", line) for line in said), (command, said)
        assert said or "revoke" not in command
    assert phd.info()[1] == 80 * G

    do(big, *blocks(10))
    assert big.row(phd.pid)["current"] == 26 * G
    do(big, *blocks(11))
    assert not big.exists(PRELOAD) and not big.exists("/etc/gpuquota/policy.d/grants.ini")
