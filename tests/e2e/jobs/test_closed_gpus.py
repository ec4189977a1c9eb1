# SPDX-License-Identifier: MIT
"""A GPU that is closed for maintenance: running work goes on, and nobody starts there."""

import json
import os
import shutil
import signal

import pytest
from lab import ALICE, BOB, OUT_OF_MEMORY, TIMEOUT, G, M, eventually
from nvml_program import cuda_program, python
from origins import contained
from runs import hold, jobs, queue, refusal, row_of, worker
from terminal import Terminal
from whys import prose, why

pytestmark = pytest.mark.sanitized

CLOSED = "GPU 0 is closed to new work: new fan (closed, policy.ini:"
ALL = {"CUDA_VISIBLE_DEVICES": "0,1,2"}  # a program's own choice, from which no GPU is hidden


def close(lab, gpus=0, reason="new fan"):
    lab.tool("set", f"gpu:{gpus}", f"closed={reason}")


def refused(actor, device=0):
    """What the actor is told when it is refused a context, which the driver must never see."""
    assert actor("use", device)[0], "it got a context"
    return actor.stderr


def lonely_shim(lab):
    """A copy of the shim, beside which there is no daemon to start."""
    (lab.dir / "lonely").mkdir()
    return shutil.copy(lab.shim, lab.dir / "lonely")


def test_running_work_goes_on_and_nothing_new_starts(lab):
    running = lab.holder(env=ALL)
    elsewhere = lab.holder(device=1, env=ALL)
    close(lab)
    running.alloc(500 * M)
    running.ok("cuCtxCreate_v2", "&", 0, 0)
    assert lab.row(running.pid)["flags"] == [] and lab.warnings() == ""
    assert CLOSED in refused(elsewhere)
    newcomer = lab.actor(None, env=ALL)
    assert CLOSED in refused(newcomer)
    assert newcomer("cuCtxCreate_v2", "&", 0, 0)[0]
    newcomer.ok("use", 1)

    lab.tool("unset", "gpu:0", "closed")
    newcomer.ok("use", 0)
    assert lab.status()["gpus"][0]["health"] == "fine"


@pytest.mark.parametrize(
    "policy", ["[default]\nmode = watch\n", "[default]\nmode = off\n", "[global]\nenforce = no\n"]
)
@pytest.mark.parametrize("uid", [None, ALICE], ids=["root", "alice"])
def test_nobody_is_exempt(server, policy, uid):
    server.write_policy(f"{policy}[gpu 0]\nclosed = new fan\n")
    server.start_daemon()
    assert CLOSED in refused(server.actor(None, env=ALL, uid=uid))
    assert "GPU 0 is closed: new fan" in refusal(server, "--on", 0, uid=uid)


def test_nor_is_a_container(server):
    server.write_policy("[gpu 0]\nclosed = new fan\n")
    server.start_daemon()
    assert CLOSED in refused(contained(server, device=None, env=ALL))


def test_a_job_goes_on_with_its_booking(lab):
    job = worker(lab, "--on", 0, "--mem", "500M")
    close(lab)
    assert row_of(lab, job)["booked"] == 500 * M and job.has_room(500 * M)


@pytest.mark.parametrize("daemon", ["up", "restarted", "down"])
def test_the_next_step_of_a_job_is_new_work(lab, daemon):
    lab.write_policy("")
    script = f"echo 0; read go; LD_PRELOAD={lonely_shim(lab)} {lab.actor_path}"
    job = hold(lab, "--on", 0, script=script)
    close(lab)
    if daemon != "up":
        lab.kill_daemon(signal.SIGTERM)
    if daemon == "restarted":
        lab.start_daemon()
    job.send("go")
    told = refused(job)
    assert "GPU 0 is closed to new work" in told and "start the job again" in told
    assert "CUDA_VISIBLE_DEVICES" not in told


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.plain
def test_a_program_that_is_on_it_may_start_workers(lab, device):
    trainer = python(lab, env=ALL)
    trainer(f"cuda({device})")
    close(lab)
    started = f"os.popen('echo use 0 | {lab.actor_path}').read()"
    assert trainer(f"[int({started})]") == [OUT_OF_MEMORY if device else 0]


@pytest.mark.parametrize("daemon", ["up", "down"])
@pytest.mark.parametrize(("mode", "free"), [("enforce", 0), ("watch", 16 * G)])
@pytest.mark.plain
def test_a_program_that_looks_for_the_emptiest_gpu_finds_nothing_free(lab, daemon, mode, free):
    lab.write_policy(f"[global]\non_daemon_down = local\n[default]\nmode = {mode}\n")
    lab.start_daemon()
    env = {**ALL, "LD_PRELOAD": lonely_shim(lab)}
    running, program = python(lab, env=env), cuda_program(lab, env=env)
    running("cuda(0)")
    close(lab)
    if daemon == "down":
        lab.kill_daemon(signal.SIGTERM)
    assert program("nvml(0)") == [free, 16 * G]
    program("cuda(1)")
    assert program("nvml(0)") == [free, 16 * G]
    assert running("nvml(0)") == running("cuda(0)") == [16 * G, 16 * G]


def test_a_plain_program_starts_on_an_open_gpu(system):
    system.start_daemon()
    close(system)
    assert system.row(system.holder(uid=ALICE).pid, gpu=1)
    close(system, "1,2")
    assert CLOSED in refused(system.actor(None, uid=ALICE))


def test_a_slurm_job_is_told_that_slurm_does_not_know(server, slurm):
    slurm.prolog(1, ALICE)
    running = slurm.actor(1, ALICE, env=ALL)
    close(server)
    slurm.prolog(2, BOB)
    running.alloc(M)
    told = refused(slurm.actor(2, BOB, device=None, env=ALL))
    assert CLOSED in told and "Slurm does not know" in told and "gpuquota run" not in told


def test_the_queue_goes_round_it_or_waits_and_holds_nobody_up(lab):
    close(lab, "0,2")
    assert hold(lab, "--mem", "100M").gpus == [1]
    assert "out of service (GPU 0 is closed: new fan); --wait" in refusal(lab, "--on", 0)
    waiter = queue(lab, "--on", 0, "--mem", "100M")
    assert "GPU 0 is closed: new fan" in row_of(lab, waiter)["waiting_for"]
    assert hold(lab, "--wait", "--mem", "100M").gpus == [1]
    lab.tool("unset", "gpu:0,2", "closed")
    assert waiter.receive() == [0]


@pytest.mark.parametrize("mode", ["enforce", "watch", "off"])
def test_it_holds_while_the_daemon_is_down(lab, mode):
    lab.write_policy(f"[default]\nmode = {mode}\n")
    env = {**ALL, "LD_PRELOAD": lonely_shim(lab)}
    lab.start_daemon()
    running, elsewhere = lab.holder(env=env), lab.holder(device=1, env=env)
    close(lab)
    lab.kill_daemon(signal.SIGTERM)
    running.alloc(G)
    running.ok("cuCtxCreate_v2", "&", 0, 0)
    for actor in (elsewhere, lab.actor(None, env=env)):
        assert "GPU 0 is closed to new work (closed, policy.ini:" in refused(actor)
        actor.ok("use", 2)


def test_the_reason_is_shown_as_inert_text(lab):
    lab.write_policy('[gpu 0-1]\nclosed = fan #2; "%s%n" \x1b[2J\n')
    reason = 'fan #2; "%s%n" ?[2J'
    actor = lab.actor(None, env=ALL)
    assert f"closed to new work: {reason} (closed" in refused(actor)
    actor.finish()
    assert [gpu["closed"] for gpu in lab.status()["gpus"]] == [reason, reason, None]
    assert f"GPU 0,1: closed to new work: {reason}\n" in lab.tool("status").stdout
    assert f"{reason} policy.ini:2 [gpu 0,1]" in lab.tool("show").stdout
    assert f"GPU 1: closed to new work: {reason}" in lab.tool("doctor").stdout
    assert why(lab)["cause"] == "closed"
    text = prose(lab)
    assert reason in text and "ran out" not in text and "gpuquota run --on 2" in text
    terminal = Terminal(lab, "--delay", "100ms", size=(120, 24))
    try:
        terminal.sees(f"GPU 0 closed: {reason}")
    finally:
        terminal.close()


def test_opening_one_of_several_says_that_it_is_still_closed(lab):
    close(lab, "0-2")
    told = lab.tool("unset", "gpu:1", "closed").stderr
    assert "[gpu 0-2] is still closed; 'gpuquota unset gpu:0-2 closed'" in told
    assert lab.tool("unset", "gpu:0-2", "closed").stderr == ""


def test_a_long_reason_leaves_room_for_the_rest(lab):
    close(lab, "0-2", "é" * 400)
    assert "é... (closed, policy.ini:" in refused(lab.actor(None, env=ALL))
    assert refusal(lab, "--gpus", 1).endswith("has 1 more); --wait queues it\n")
    assert "closed to new work: éé" in lab.tool("status").stdout


@pytest.mark.parametrize("word", ["no", "OFF", "false", ""])
def test_a_word_that_means_open_closes_nothing(lab, word):
    before = lab.policy.read_text()
    told = lab.tool("set", "gpu:0", f"closed={word}", expect=1).stderr
    assert "remove the line" in told and lab.policy.read_text() == before


def targets(lab, *args, **options):
    result = lab.tool("kill", "--dry-run", "--json", *args, **options)
    return {row["pid"] for row in json.loads(result.stdout)["targets"]}, result.stderr


def test_kill_ends_the_jobs_and_processes_on_a_gpu_and_spares_desktops(lab):
    plain, other = lab.holder(env=ALL), lab.holder(device=1, env=ALL)
    other.ok("use", 0)
    assert other.is_refused(2 * G)  # which has it listed on GPU 0, with nothing
    untracked = lab.drive(lab.actor_path)
    (lab.dir / "Xorg").symlink_to(lab.actor_path)
    desktop = lab.drive(lab.dir / "Xorg", env={"GPUSIM_GRAPHICS": 1})
    for actor in (untracked, desktop):
        actor.ok("use", 0)
        actor.alloc(100 * M)
    job = hold(lab, "--on", 0, "--mem", "100M", script=f"echo 0; {lab.actor_path}; sleep 600")
    job.ok("use", 0)
    job.alloc(M)
    close(lab)
    waiter = queue(lab, "--on", 0)
    eventually(lambda: lab.row(desktop.pid) and lab.row(untracked.pid))

    pids, notes = targets(lab, "--gpu", lab.sim.uuid(0))
    assert pids == {plain.pid, untracked.pid, job.pid}
    assert f"leaving pid {desktop.pid} (Xorg) on GPU 0, which is part of a desktop" in notes
    assert targets(lab, "--gpu", "1-2")[0] == {other.pid}
    assert "add --yes" in lab.tool("kill", "--gpu", 0, expect=1).stderr
    lab.tool("kill", "--gpu", 0, "--yes")
    for actor in (plain, untracked, job):
        actor.process.wait(TIMEOUT)
    assert [row["pid"] for row in jobs(lab)] == [waiter.pid]
    desktop.alloc(M)
    other.ok("use", 1)


def test_kill_on_a_gpu_means_ones_own_unless_told(server):
    server.write_policy("[user bob]\nmode = off\n")
    server.start_daemon()
    alice, bob = server.holder(uid=ALICE), server.holder(uid=BOB)
    pids, notes = targets(server, "--gpu", 0, uid=ALICE)
    assert pids == {alice.pid} and "--all-users includes it" in notes
    assert targets(server, "--gpu", 0, "--user", "bob")[0] == {bob.pid}
    server.tool("kill", "--gpu", 0, "--all-users", "--yes")
    assert alice.process.wait(TIMEOUT) == bob.process.wait(TIMEOUT) == -signal.SIGTERM


def test_kill_narrows_the_idle_to_a_gpu(lab):
    lab.write_policy("[global]\nidle_after = 100ms\n")
    first, second = lab.holder(), lab.holder(device=1)
    eventually(lambda: targets(lab, "--idle")[0] == {first.pid, second.pid})
    assert targets(lab, "--idle", "--gpu", 1)[0] == {second.pid}


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--gpu", 3], 1, "unknown GPU 3"),
        (["--gpu", "fan"], 2, "--gpu: "),
        (["--gpu", ""], 2, "--gpu: "),
        (["--gpu", 0, "--gpu", 1], 2, "give --gpu once"),
        (["--gpu", 0, "--waiting"], 2, "give one of"),
        (["--gpu", 0, os.getpid()], 2, "give one of"),
    ],
    ids=["unknown", "word", "empty", "twice", "waiting", "pid"],
)
def test_kill_with_a_wrong_list_ends_nothing(lab, args, status, words):
    actor = lab.holder()
    assert words in lab.tool("kill", "--yes", *args, expect=status).stderr
    actor.alloc(M)
