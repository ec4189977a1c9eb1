# SPDX-License-Identifier: MIT
"""`gpuquota kill`: what it selects, when it asks first, and how it ends processes and jobs."""

import json
import os
import pty
import signal
import subprocess

import pytest
from lab import ALICE, BOB, ONE_GIB, TIMEOUT, USER, M, eventually, state_of, stop, wait_gone
from runs import hold, jobs, queue, row_of, submit, worker

pytestmark = pytest.mark.sanitized
ADMINS = 61101

QUICKLY_IDLE = "[global]\nidle_after = 100ms\n"


def listed(lab, *args, **options):
    reply = json.loads(lab.tool("kill", "--dry-run", "--json", *args, **options).stdout)
    return {target["pid"] for target in reply["targets"]}


def ask(lab, *args):
    """Starts kill on a terminal, and returns a function that answers its question."""
    terminal, other = pty.openpty()
    pipes = {"stdin": other, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = lab.spawn(lab.gpuquota, "kill", *args, bufsize=0, **pipes)
    assert b"[y/N]" in process.stderr.read(100)

    def answer(text):
        os.write(terminal, text)
        output = b"".join(process.communicate(timeout=TIMEOUT)).decode()
        os.close(terminal)
        os.close(other)
        return process.returncode, output

    return answer


def test_ends_a_stopped_process_and_reports_the_memory(lab):
    actor, other = lab.holder(), lab.holder()
    actor.ok("use", 1)
    actor.alloc(50 * M)
    stop(actor.pid)
    lines = lab.tool("kill", "--yes", actor.pid, actor.pid).stdout.splitlines()
    words = lines[1].split()
    assert words[:5] == [str(actor.pid), USER, "0,1", "150", "MiB"] and words[5].isdigit()
    assert words[6:] == ["s", "actor", "stopped"]
    assert lines[2:] == [f"ended pid {actor.pid} (actor) of {USER}", "freed 150 MiB"]
    assert actor.process.wait(TIMEOUT) == -signal.SIGTERM
    other.alloc(M)


@pytest.mark.slow
def test_kill_follows_term(lab):
    actor = lab.holder(preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN))
    reply = json.loads(lab.tool("kill", "-yJ", actor.pid).stdout)
    for time in ("run_ms", "idle_ms"):
        del reply["targets"][0][time]
    assert reply == {
        "version": 1, "host": os.uname().nodename, "freed": 100 * M,
        "targets": [{"kind": "process", "pid": actor.pid, "job": None, "user": USER, "gpus": [0],
                     "command": "actor", "current": 100 * M, "flags": [], "survivors": [],
                     "title": "actor", "login": USER, "outcome": "killed"}],
    }  # fmt: skip
    assert actor.process.wait(TIMEOUT) == -signal.SIGKILL


def test_ends_nothing_without_consent(lab):
    actor = lab.holder()
    assert "add --yes" in lab.tool("kill", actor.pid, stdin="y\n", expect=1).stderr
    assert str(actor.pid) in lab.tool("kill", "--dry-run", "--yes", actor.pid).stdout
    for text in (b"\n", b"n\n", b"yesterday\n", b"\x04"):
        assert ask(lab, actor.pid)(text)[0] == 1
    actor.alloc(M)
    assert ask(lab, actor.pid)(b"y\n")[0] == 0
    assert actor.process.wait(TIMEOUT) == -signal.SIGTERM


def test_only_what_the_daemon_lists(lab):
    actor, other = lab.holder(), lab.spawn("sleep", "600")
    stderr = lab.tool("kill", "-y", actor.pid, other.pid, expect=1).stderr
    assert f"pid {other.pid} is neither on a GPU nor a job" in stderr
    assert "there is no job 99" in lab.tool("kill", "-y", "--job", 99, expect=1).stderr
    assert lab.tool("kill", "--orphans").stdout == "nothing to end\n"
    assert other.poll() is None
    actor.alloc(M)


def test_wrong_usage(lab):
    for args in ("", "0", "12x", "99999999999", "--idle --orphans", "--idle 5", "--job"):
        lab.tool("kill", "-n", *args.split(), expect=2)
    lab.tool("kill", "-n", "--idle", "--user", USER, "--all-users", expect=2)
    assert "unknown user" in lab.tool("kill", "--idle", "-u", "no such", expect=1).stderr


def test_a_job_ends_whole_and_its_run_reports(lab):
    script = "setsid sleep 600 & echo $! $$; wait"
    run, other = lab.drive(lab.gpuquota, "run", "sh", "-c", script), hold(lab)
    pids = run.receive()
    lab.strays += pids
    job = row_of(lab, run)["id"]
    for pid in (*pids, run.pid):
        stop(pid)
    assert f"ended job {job} " in lab.tool("kill", "-y", "--job", job).stdout
    assert run.process.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert "ended by signal 15" in run.stderr
    for pid in pids:
        wait_gone(pid)
    assert other.finish() == 0


def test_the_pid_of_a_run_stands_for_its_job(lab):
    run = worker(lab)
    run.alloc(100 * M)
    member = lab.status()["processes"][0]["pid"]
    assert lab.tool("kill", "-y", run.pid, member).stdout.endswith("freed 100 MiB\n")
    assert run.process.wait(TIMEOUT) == 128 + signal.SIGTERM


@pytest.mark.slow
def test_what_a_job_forks_as_it_ends(lab):
    run = submit(lab, script="trap 'sleep 600 & echo $!; exit' TERM; echo 0; read line")
    run.receive()
    assert "with SIGKILL" in lab.tool("kill", "-y", run.pid).stdout
    assert state_of(run.receive()[0]) in (None, "Z")


def test_waiting(lab):
    lab.write_policy("")
    running = hold(lab, "--on", 1, "--mem", "7G")
    first, second = (queue(lab, "--on", 1, "--mem", "7G") for _ in range(2))
    answer = ask(lab, "--waiting")
    running.finish()
    first.receive()
    status, output = answer(b"y\n")
    assert status == 0
    assert "no longer waiting" in output
    assert second.process.wait(TIMEOUT) != 0
    eventually(lambda: [job["pid"] for job in jobs(lab)] == [first.pid])
    assert first.finish() == 0


def test_idle_spares_servers_and_those_that_hold_nothing(lab):
    lab.write_policy(QUICKLY_IDLE)
    display, empty = lab.holder(), lab.actor()
    display.ok("name", *b"Xorg")
    empty.free(empty.alloc(M))
    actor = lab.holder()
    eventually(lambda: actor.pid in listed(lab, "--idle"))
    assert listed(lab, "--idle") == {actor.pid}
    assert not listed(lab, "--orphans")
    eventually(lambda: "ended" in lab.tool("kill", "--idle", "--yes").stdout)
    assert actor.process.wait(TIMEOUT) == -signal.SIGTERM
    display.alloc(M)


def test_idle_spares_a_user_whose_mode_is_off(server):
    server.write_policy(f"{QUICKLY_IDLE}[user bob]\nmode = off\n")
    server.start_daemon()
    service, actor = server.holder(uid=BOB), server.holder(uid=ALICE)
    eventually(lambda: "idle" in server.row(actor.pid)["flags"])
    assert (server.row(service.pid)["flags"], server.row(service.pid)["idle_ms"]) == ([], None)
    result = server.tool("kill", "--idle", "--all-users", "--yes")
    assert f"ended pid {actor.pid} " in result.stdout
    service.alloc(M)


def test_orphans(lab):
    lab.write_policy(QUICKLY_IDLE)
    actor, run = lab.holder(), worker(lab)
    run.alloc(M)
    run.kill()
    (orphan,) = eventually(lambda: listed(lab, "--orphans"))
    eventually(lambda: "freed 1" in lab.tool("kill", "--orphans", "--yes").stdout)
    wait_gone(orphan)
    actor.alloc(M)


def test_other_users(server):
    server.write_policy(QUICKLY_IDLE)
    server.start_daemon()
    alice, bob = server.holder(uid=ALICE), server.holder(uid=BOB)
    eventually(lambda: listed(server, "--idle", "--all-users") == {alice.pid, bob.pid})
    eventually(lambda: listed(server, "--idle", uid=ALICE) == {alice.pid})
    eventually(lambda: listed(server, "--idle", "--user", BOB) == {bob.pid})
    assert not listed(server, "--idle")
    assert "add --user bob" in server.tool("kill", "-y", bob.pid, expect=1).stderr

    denied = server.tool("kill", "-y", "--user", "bob", bob.pid, uid=ALICE, expect=1)
    assert "only its owner or root may" in denied.stderr
    assert "freed" not in denied.stdout
    bob.alloc(M)
    server.tool("kill", "-y", "--user", "bob", bob.pid)
    assert bob.process.wait(TIMEOUT) == -signal.SIGTERM


def let_a_group_administer(server):
    server.write_policy(ONE_GIB)
    os.chown(server.policy, 0, ADMINS)
    server.policy.chmod(0o664)
    server.start_daemon()


def test_whoever_may_write_the_policy_ends_other_users_work(server):
    let_a_group_administer(server)

    def kill(*args, gids=(ADMINS,), **options):
        return server.tool("kill", "-y", "--user", "bob", *args, uid=ALICE, gids=gids, **options)

    holder = server.holder(uid=BOB)
    assert "only its owner or root may" in kill(holder.pid, gids=(), expect=1).stderr
    holder.alloc(M)
    assert "freed 101 MiB" in kill("--reason", "the fan", holder.pid).stdout
    assert holder.process.wait(TIMEOUT) == -signal.SIGTERM
    assert "is being ended by alice: the fan" in holder.stderr

    book = (server.gpuquota, "run", "-q", "--wait", "--mem=1G", "sh", "-c")
    running = server.drive(*book, "trap '' TERM; echo 0; exec cat", uid=BOB)
    running.receive()
    waiting = server.drive(*book, "echo started >&2", uid=BOB)
    eventually(lambda: "waiting" in server.tool("jobs").stdout)
    targets = json.loads(kill("--json", "--name", "*").stdout)["targets"]
    assert sorted(target["outcome"] for target in targets) == ["ended", "killed"]
    assert running.process.wait(TIMEOUT) == 128 + signal.SIGKILL
    assert waiting.process.wait(TIMEOUT) == 125
    assert "alice has taken job" in waiting.stderr and "started\n" not in waiting.stderr
    assert server.tool("log", uid=BOB).stdout.count("killed by alice") == 3


def test_the_daemon_spares_roots_work_and_logs_for_whom_it_ends_the_rest(server):
    let_a_group_administer(server)
    job = server.drive(server.gpuquota, "run", "-q", "--mem=200M", "sh", "-c", "echo 0; exec cat")
    job.receive()
    root = server.holder()
    bob = server.holder(uid=BOB, env={"LD_PRELOAD": None})
    eventually(lambda: server.row(bob.pid))

    everything = "kill", "-y", "--all-users", "--gpu", "0,1,2"
    done = server.tool(*everything, uid=ALICE, gids=[ADMINS], expect=1)
    assert done.stderr.count("only its owner or root may") == 2
    assert bob.process.wait(TIMEOUT) == -signal.SIGTERM
    assert f"to pid {bob.pid} of bob: it is being ended by alice\n" in server.daemon_log()
    root.alloc(M)
    assert job.finish() == 0 and job.stderr == root.stderr == ""


def test_a_kill_that_cannot_reach_its_job_is_not_recorded(server):
    server.write_policy(ONE_GIB)
    server.start_daemon()
    # The job's command changes its user, as it would through sudo.
    alice = "setpriv", f"--reuid={ALICE}", "--inh-caps=+setuid", "--ambient-caps=+setuid"
    command = "setpriv", f"--reuid={BOB}", "sh", "-c", "echo 0; exec cat"
    job = server.drive(*alice, server.gpuquota, "run", "-q", "--mem=1G", *command)
    job.receive()
    assert "cannot end job 1" in server.tool("kill", "-y", "--job=1", uid=ALICE, expect=1).stderr
    assert "killed" not in server.tool("log", "--all-users").stdout
    assert job.finish() == 0 and "being ended" not in job.stderr
