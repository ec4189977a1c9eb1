# SPDX-License-Identifier: MIT
"""`gpuquota run` as a unit's ExecStart, and detached from a login that logind then closes."""

import json

import pytest
from lab import eventually
from machine import over_ssh

UNIT = "job.service"
RUN = "/usr/bin/gpuquota run --mem 600M --wait"

# This program takes a second to save its work at SIGTERM, and notes each one that it gets.
SAVER = """#!/bin/sh
trap 'echo TERM >>/tmp/signals; stopping=yes' TERM
touch /tmp/ready
until [ "$stopping" ]; do sleep 0.01; done
for n in $(seq 100); do sleep 0.01; done
exit 0
"""
JOB = "until [ -e /tmp/go ]; do sleep 0.1; done; echo done"


def jobs(machine):
    return json.loads(machine.tool("jobs", "--json").stdout)["jobs"]


def start(machine, command, kill_mode="control-group"):
    settings = ["User=alice", f"KillMode={kill_mode}", f"ExecStart={command}", "LimitCORE=infinity"]
    # A unit that nothing refers to is unloaded once it has stopped, and its result with it.
    report = "ExecStopPost=sh -c 'echo $SERVICE_RESULT $EXIT_CODE $EXIT_STATUS >/tmp/result'"
    machine.put(f"/etc/systemd/system/{UNIT}", "\n".join(["[Service]", *settings, report]))
    machine.shell(f"rm -f /tmp/ready /tmp/result; systemctl daemon-reload; systemctl start {UNIT}")


def stop(machine):
    machine.run("systemctl", "stop", UNIT)
    return machine.read("/tmp/result")


@pytest.mark.parametrize("kill_mode", ["control-group", "mixed", "process"])
def test_a_stop_is_clean(machine, kill_mode):
    start(machine, f"{RUN} sh -c 'touch /tmp/ready; exec sleep 600'", kill_mode)
    eventually(lambda: machine.exists("/tmp/ready"))
    assert stop(machine) == "success killed TERM"

    machine.put("/usr/local/bin/saver", SAVER, mode="755")
    start(machine, f"{RUN} saver", kill_mode)
    eventually(lambda: machine.exists("/tmp/ready"))
    assert stop(machine) == "success exited 0"
    assert machine.read("/tmp/signals") == "TERM"

    machine.shell(f"cd; {RUN} --detach sleep 600", user="alice")
    start(machine, f"{RUN} touch /tmp/ready", kill_mode)
    eventually(lambda: [job["state"] for job in jobs(machine)] == ["running", "waiting"])
    assert stop(machine) == "success killed TERM"
    eventually(lambda: len(jobs(machine)) == 1)
    assert not machine.exists("/tmp/ready")


def test_a_failure_is_the_commands(machine):
    ends = {
        "exit 3": "exit-code exited 3",
        "kill -KILL $$$$": "signal killed KILL",
        "ulimit -c 0; kill -SEGV $$$$": "signal killed SEGV",
    }
    for script, result in ends.items():
        start(machine, f"{RUN} sh -c '{script}'")
        eventually(lambda: machine.unit("ActiveState", UNIT) == "failed")
        assert machine.read("/tmp/result") == result


def logind_configure(machine, settings):
    machine.put(
        "/etc/systemd/logind.conf.d/test.conf", f"[Login]\nUserStopDelaySec=0\n{settings}\n"
    )
    machine.run("systemctl", "restart", "systemd-logind")
    machine.start_sshd()


def submit_and_log_out(machine, settings, then="true"):
    """Submits one job that runs and one that waits, beside a nohup. Returns what was said."""
    logind_configure(machine, settings)
    submit = f"gpuquota run -q --detach --mem 600M sh -c '{JOB}'"
    script = f"nohup sleep 600 >/dev/null 2>&1 & {submit}; {submit}; {then}"
    done = machine.run(*over_ssh("alice", "sh", "-c", script))
    assert done.stdout == "1\n2\n"
    return done.stderr


def nohup_lives(machine):
    return machine.run("pgrep", "-fx", "sleep 600", expect=None).returncode == 0


def both_finish(machine):
    machine.run("touch", "/tmp/go")
    eventually(lambda: not jobs(machine))
    return all(machine.read(f"/home/alice/sh-{n}.log").endswith("done") for n in (1, 2))


@pytest.mark.parametrize("settings", ["", "KillUserProcesses=yes\nKillExcludeUsers=alice"])
def test_detached_jobs_outlive_ssh_and_the_daemon(machine, settings):
    assert submit_and_log_out(machine, settings) == ""
    eventually(lambda: "State=closing" in machine.output("loginctl", "show-user", "alice"))
    machine.run("systemctl", "restart", "gpuquotad")
    assert nohup_lives(machine) and both_finish(machine)


@pytest.mark.parametrize("settings", ["KillUserProcesses=yes", "KillOnlyUsers=alice"])
def test_they_outlive_a_session_that_is_killed_if_the_user_lingers(machine, settings):
    machine.run("loginctl", "enable-linger", "alice")
    assert submit_and_log_out(machine, settings) == ""
    eventually(lambda: not nohup_lives(machine))
    assert both_finish(machine)


def test_they_outlive_a_unit_of_the_users(machine):
    machine.run("loginctl", "enable-linger", "alice")
    in_unit = ["systemd-run", "--user", "--same-dir", "--quiet"]
    machine.start_sshd()
    submit = f"gpuquota run -q --detach --mem 600M sh -c '{JOB}'"
    script = f"nohup sleep 600 & {submit}; {submit}"
    machine.run(*over_ssh("alice", *in_unit, "sh", "-c", script))
    eventually(lambda: len(jobs(machine)) == 2 and not nohup_lives(machine))
    assert both_finish(machine)


@pytest.mark.parametrize("inner", ["slurmstepd.scope/job_7/step_0", f"docker-{'ab' * 32}.scope"])
def test_they_stay_in_a_slurm_job_or_a_container_that_is_also_in_a_session(machine, inner):
    machine.put("/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n", mode="440")
    script = f"""group=$(findmnt -nt cgroup2 -o TARGET)$(sed -n s/^0:://p /proc/self/cgroup)/{inner}
        sudo sh -ec "mkdir -p $group; echo $$ >$group/cgroup.procs"
        gpuquota run -q --detach --log out cat /proc/self/cgroup >/dev/null
        until grep -s ^0:: out; do sleep 0.1; done"""
    logind_configure(machine, "KillUserProcesses=yes")
    assert machine.run(*over_ssh("alice", "sh", "-ec", script)).stdout.endswith(f"/{inner}\n")


def test_the_warnings_advice_saves_the_jobs_that_are_queued(machine):
    # Without polkit only root may turn lingering on.
    machine.put("/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n", mode="440")
    advice = "sudo loginctl enable-linger alice"
    assert "enable-linger" in submit_and_log_out(machine, "KillUserProcesses=yes", then=advice)
    eventually(lambda: not nohup_lives(machine))
    assert both_finish(machine)


def test_a_user_who_does_not_linger_is_warned(machine):
    assert "'loginctl enable-linger'" in submit_and_log_out(machine, "KillUserProcesses=yes")
    eventually(lambda: not jobs(machine))
    assert "done" not in machine.read("/home/alice/sh-1.log")
