# SPDX-License-Identifier: MIT
"""The admin's guide, command by command, on two machines of different sizes."""

import re

import ldap
import pytest
import webhook
from lab import TIMEOUT, G, eventually
from machine import POLICY, PRELOAD, SHARE_KEY
from paths import ROOT

GUIDE = (ROOT / "docs/admin.md").read_text()
ROWS = re.findall(r"^\|.*\| `(.*)` \|$", GUIDE, re.M)
PEOPLE = """
for user in carol ollama jupyter-alice; do useradd $user; done
groupadd -U carol students
groupadd -U alice,bob phd
groupadd admins
"""
# Each user's runs of the week, in GiB. They are those of the guide's samples.
WEEK = {"carol": [4, 6, 6, 9, 12], "alice": [10, 16, 24], "bob": [12, 20]}


def blocks(step, language="sh"):
    text = re.search(rf"^## {step}\b.*?(?=^## |\Z)", GUIDE, re.S | re.M)[0]
    return [
        body for kind, body in re.findall(r"```(\w*)\n(.*?)```", text, re.S) if kind == language
    ]


def as_admin(machine, commands):
    """A command line that runs `commands` in the home folder of the machine's admin."""
    return "runuser", "-u", machine.admin, "--", "sh", "-ec", f"cd\n{commands}"


def do(machine, commands, **options):
    """Returns all that the admin would see."""
    seen = machine.run(*as_admin(machine, f"exec 2>&1\n{commands}"), **options).stdout
    print(commands, seen, sep="")
    return seen


def without_times(text):
    return " ".join(re.sub(r"\d{4}-\d\d-\d\d [\d:]+|(under )?\d+ [sh]\b", "", text).split())


def lines_not_shown(sample, seen):
    """Rows are sorted by GiB-hours, so their order depends on how long each short run has taken."""
    seen = without_times(seen)
    return [line for line in sample.splitlines() if without_times(line) not in seen]


def watch_and_look(big):
    do(big, *blocks(2))
    for user, runs in WEEK.items():
        for gib in runs:
            run = big.actor(user)
            run.alloc(gib * G)
            assert run.finish() == 0 and run.stderr == ""
            eventually(lambda: not big.current())
    assert not lines_not_shown(*blocks(3, ""), do(big, *blocks(3)))


def set_and_enforce(big):
    trial, limits = blocks(4)
    assert not lines_not_shown(*blocks(4, ""), do(big, trial))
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
    do(big, "cat >shared.ini", stdin=blocks(7, "ini")[0])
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
    page = big.output(*as_admin(big, "cat gpus.html"))
    assert all(word in page for word in ("<svg", "big", "small", "carol"))


def install(machines, package):
    for machine in machines:
        machine.admin = "root"
        machine.shell(PEOPLE)
        machine.put(f"/root/build/{package.name}", package.read_bytes())
        do(machine, *blocks(1))


def take_steps_2_to_9(big, small, rows):
    watch_and_look(big)
    phd = set_and_enforce(big)
    hear_of_trouble(big)
    assert "user_gpu_count       2 " in do(big, *blocks(9))
    share_and_report(big, small)
    # The grant has outlasted the push of the shared file.
    assert phd.has_room(38 * G)

    for command in rows:
        said = big.run(*as_admin(big, command)).stderr.splitlines()
        assert all(re.search("warning: pid|lower cuda:N", line) for line in said), (command, said)
        assert said or "revoke" not in command
    assert phd.info()[1] == 80 * G
    return phd


def test_the_first_month_takes_only_the_guide(two_bare, package):
    big, small = two_bare
    install(two_bare, package)
    phd = take_steps_2_to_9(big, small, ROWS)

    do(big, *blocks(10))
    assert big.row(phd.pid)["current"] == 26 * G
    do(big, *blocks(11))
    assert not big.exists(PRELOAD) and not big.exists("/etc/gpuquota/policy.d/grants.ini")


def administer(big, small, member, colleague):
    for machine in big, small:
        do(machine, *blocks("Let a group"))
        machine.run("sh", "-ec", SHARE_KEY, member)
        machine.admin = member
    phd = take_steps_2_to_9(big, small, [row for row in ROWS if row.startswith("gpuquota")])
    journal = do(big, "sudo journalctl --no-pager -u gpuquotad")
    assert re.search(rf"{member} \(uid \d+\) changed the policy", journal)

    # What one member has made, another can change.
    big.admin = colleague
    do(big, "gpuquota grant carol user_mem=20G --for 1d; gpuquota revoke carol")
    do(
        big,
        "echo | install -m 644 /dev/stdin /etc/gpuquota/policy.d/50-shared.ini; gpuquota reload",
    )
    do(big, f": >{POLICY}")
    restore = eventually(lambda: re.search(r"'(cp [^']*)'", do(big, "gpuquota status")))
    do(big, restore[1])
    eventually(lambda: not big.status()["warnings"])

    assert "freed 26.0 GiB" in do(big, f"gpuquota kill --yes --user bob {phd.pid}")
    assert phd.process.wait(TIMEOUT) and f"being ended by {colleague}" in phd.stderr
    do(big, "sudo systemctl stop gpuquotad.socket gpuquotad")
    assert not big.daemon_pid()
    do(big, "sudo systemctl restart gpuquotad; gpuquota doctor")


@pytest.mark.debian(13)
def test_a_group_that_is_let_in_can_follow_the_guide(two_bare, package):
    install(two_bare, package)
    for machine in two_bare:
        machine.shell("useradd -mG admins erin; useradd -mG admins frank")
    administer(*two_bare, "erin", "frank")


@pytest.mark.hosts
@pytest.mark.debian(13)
@pytest.mark.packages(*ldap.PACKAGES)
def test_so_can_a_group_of_the_directory(two_bare, package):
    install(two_bare, package)
    ldap.Directory(two_bare[0], "ignore_group_members = true").connect(two_bare[1])
    for machine in two_bare:
        machine.shell("groupdel admins")
        machine.shell("for user in erin frank; do install -d -o $user /home/$user; done")
    administer(*two_bare, "erin", "frank")
