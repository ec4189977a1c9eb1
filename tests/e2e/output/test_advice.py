# SPDX-License-Identifier: MIT
"""A message names the setting, the variable or the job that is the cause, and its advice works."""

import re
import shlex

import pytest
from lab import ALICE, BOB, CAROL, G, M, eventually
from runs import hold, jobs, queue, refusal, submit, worker
from simulator import Simulator
from whys import fail, kinds, prose, why

HALF = "[default]\nuser_mem_per_gpu = 50%\nuser_gpu_count = 2\n"


@pytest.fixture
def machine(server):
    """Four GPUs of 8 GiB under the README's policy."""
    server.sim = Simulator(server.sim.path, [8 * G] * 4)
    server.write_policy(HALF)
    server.start_daemon()
    return server


def on(gpu):
    return {"CUDA_VISIBLE_DEVICES": gpu}


def refused_context(machine, gpu, uid=ALICE):
    actor = machine.actor(None, env=on(gpu), uid=uid)
    assert actor("use", 0)[0], "it got a context"
    actor.finish()
    return actor.stderr


def test_a_booking_of_ones_own_is_named_and_no_other_gpu_is_advised(machine):
    run = hold(machine, "--gpus", 2, "--wait", uid=ALICE)
    actor = machine.actor(uid=ALICE)
    fail(actor, G)
    assert "job 1 of alice has booked the most" in actor.stderr
    (finding,) = why(machine, uid=ALICE)["findings"]
    assert finding["kind"] == "booked" and "job 1 of alice" in finding["text"]
    machine.tool(*shlex.split(finding["command"])[1:], "--yes", uid=ALICE)
    run.finish()
    eventually(lambda: not jobs(machine))
    machine.holder(G, uid=ALICE)
    (finding,) = why(machine, actor.pid, uid=ALICE)["findings"]
    assert finding["command"] is None and "ended since" in finding["advice"]


def test_a_groups_booking_is_named_and_only_its_user_is_told_to_end_it(machine):
    machine.set_policy("[group vision]\ngroup_mem = 4G\n")
    hold(machine, "--mem", "4G", uid=CAROL)
    fail(machine.actor(uid=ALICE), G)
    (finding,) = why(machine, uid=ALICE)["findings"]
    assert "job 1 of carol" in finding["text"] and finding["command"] is None


@pytest.mark.parametrize("stays", [True, False])
def test_a_third_gpu_is_advised_only_if_the_move_frees_one(machine, stays):
    machine.holder(4 * G, env=on(1), uid=ALICE)
    if stays:
        machine.holder(3 * G, env=on(0), uid=ALICE)
    else:
        machine.holder(4 * G, env=on(0), uid=BOB)
        machine.holder(3 * G, env=on(0), uid=CAROL)
    fail(machine.actor(env=on(0), uid=ALICE), 2 * G)
    assert ("fits_elsewhere" in kinds(machine, uid=ALICE)) == (not stays)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["closed=fan"], "GPU 2 is closed: fan"),
        (["owner=bob"], "GPU 2 belongs to bob"),
        (["owner=bob", "lend=yes"], "GPU 2 is lent by bob only to programs that name it"),
    ],
)
def test_all_say_why_a_pinned_user_has_no_gpu_left(machine, keys, cause):
    assert "no GPU" not in machine.tool("pin", "alice", 2).stderr
    said = machine.tool("set", "gpu:2", *keys).stderr
    assert f"no GPU is open to alice: {cause}" in said and "carol" not in said
    assert "no GPU" not in machine.tool("set", "default", "user_mem=20G").stderr
    assert cause in machine.tool("pin", "@vision", 2).stderr
    said = refused_context(machine, None)
    assert cause in said and "gpuquota env" not in said
    assert cause in machine.tool("env", uid=ALICE).stderr
    assert cause in prose(machine, uid=ALICE)


def test_a_lost_gpu_is_named_too(machine):
    machine.tool("pin", "alice", 2)
    machine.sim.set(lost_gpus=1 << 2)
    eventually(lambda: machine.status()["gpus"][2]["health"] == "lost")
    assert "GPU 2 is lost" in machine.tool("env", uid=ALICE).stderr
    assert "GPU 2 is lost" in refused_context(machine, None)


@pytest.mark.parametrize("key", ["owner=bob", "closed=fan"])
def test_the_variable_is_named_when_it_keeps_run_on_a_gpu(machine, key):
    machine.tool("set", "gpu:3", key)
    assert "CUDA_VISIBLE_DEVICES, or unset that" in refused_context(machine, 3)
    assert "ran out" not in prose(machine, uid=ALICE)
    for options in (["--gpus", 1], ["--gpus", 2], ["--mem", "1G"]):
        assert "CUDA_VISIBLE_DEVICES=3" in refusal(machine, *options, env=on(3), uid=ALICE)
    assert "CUDA_VISIBLE" not in refusal(machine, "--on", 3, env=on(3), uid=ALICE)
    assert "CUDA_VISIBLE" not in refusal(machine, "--gpus", 3, env=on("0,1,2,3"), uid=ALICE)


def test_a_waiting_job_says_which_gpus_it_wants(machine):
    machine.tool("set", "gpu:3", "closed=fan")
    run = queue(machine, "--mem", "1G", env=on(3), uid=ALICE)
    eventually(lambda: "CUDA_VISIBLE_DEVICES=3" in run.stderr)
    hold(machine, "--on", 1, "--mem", "1G", uid=CAROL)
    queue(machine, "--on", 1, uid=BOB)
    assert "job 3 of bob, for GPU 1: waiting for" in machine.tool("jobs").stdout
    assert [job["candidates"] for job in jobs(machine)] == [[3], None, [1]]
    said = machine.tool("why", "--job", 3, expect=1, uid=BOB).stderr
    assert "job 3 has not started; it waits for 1 whole GPU" in said


def test_run_names_the_owner(machine):
    machine.tool("set", "gpu:0", "owner=@phd")
    assert "GPU 0 belongs to @phd, and is not lent" in refusal(machine, "--on", 0, uid=CAROL)


def test_why_says_how_many_gpus_a_program_is_shown(machine):
    shown = "shown 2 of the 4 GPUs"
    assert shown in prose(machine, uid=ALICE)
    assert shown not in prose(machine, uid=ALICE, env=on(3))
    assert shown not in prose(machine, "--user", "bob")
    fail(machine.actor(uid=ALICE), 5 * G)
    assert shown not in prose(machine, uid=ALICE)
    machine.holder(M, uid=ALICE).finish()
    assert shown in prose(machine, uid=ALICE)
    machine.tool("set", "bob", "placement=off")
    assert "shown" not in prose(machine, uid=BOB)


def test_set_says_when_the_numbers_shift_under_placement_off(machine):
    assert "placement" not in machine.tool("set", "gpu:0", "closed=fan").stderr
    machine.tool("set", "bob", "placement=off")
    assert "placement" not in machine.tool("set", "gpu:3", "closed=fan").stderr
    for key in ("closed=fan", "owner=alice"):
        assert "placement = off" in machine.tool("set", "gpu:1", key).stderr


def test_a_whole_job_is_told_which_limit_has_cut_it(machine):
    job = worker(machine, "--gpus", 1, "--wait", uid=ALICE)
    assert "booked 4.0 GiB" in job.stderr and "(user_mem_per_gpu, policy.ini:2)" in job.stderr
    job.alloc(3 * G)
    fail(job, 2 * G)
    assert "--mem" not in job.stderr + prose(machine, uid=ALICE)
    machine.set_policy("")
    assert hold(machine, "--gpus", 1, "--wait", uid=BOB).stderr == ""


@pytest.mark.parametrize(("size", "advised"), [("3G", True), ("4G", False)])
def test_a_larger_job_is_advised_only_below_the_limit(machine, size, advised):
    job = worker(machine, "--mem", size, uid=ALICE)
    job.alloc(3 * G)
    fail(job, 2 * G)
    assert ("a larger --mem" in prose(machine, uid=ALICE)) == advised


def test_an_owner_gets_their_own_gpu_among_equals(machine):
    machine.tool("set", "gpu:3", "owner=@vision")
    first = machine.holder(2 * G, uid=CAROL)
    assert machine.row(first.pid, gpu=3)["current"] == 2 * G
    second = machine.holder(2 * G, uid=ALICE)
    assert not machine.row(second.pid, gpu=3)
    assert re.search(r"owner +@vision .*\[gpu 3\]", machine.tool("show", "carol").stdout)


def test_a_dry_run_says_who_is_on_a_gpu_that_it_would_close(machine):
    machine.holder(G, env=on(2), uid=ALICE)
    machine.holder(G, env=on(1), uid=CAROL)
    hold(machine, "--on", 2, "--mem", "1G", uid=BOB)
    said = machine.tool("set", "gpu:2", "closed=fan", "--dry-run").stdout
    assert sorted(re.findall(r"user (\w+) is on GPU 2", said)) == ["alice", "bob"]
    assert "carol" not in said


def test_run_names_what_its_command_has_left(machine):
    run = submit(machine, "--mem", "1G", script="sleep 60 >/dev/null & echo $!")
    (pid,) = run.receive()
    machine.strays.append(pid)
    run.finish()
    assert f"pid {pid}" in run.stderr


def test_the_doctor_gives_the_command_that_opens_a_gpu(machine):
    machine.tool("set", "gpu:1,2", "closed=fan")
    said = machine.run("sh", "-c", f"{machine.gpuquota} doctor 2>&1; true").stdout
    command = re.search(r"'gpuquota (unset \S+ closed)'", " ".join(said.split()))[1]
    machine.tool(*command.split())
    assert not any(gpu["closed"] for gpu in machine.status()["gpus"])


@pytest.mark.parametrize(
    ("line", "status", "hint"),
    [
        ("run --gpu 2 true", 2, "--on names GPUs, and --gpus"),
        ("run --gpu=2 true", 2, "--on names GPUs, and --gpus"),
        ("--gpu 2 docker run image", 2, "--on names GPUs, and --gpus"),
        ("run --wait 10m true", 2, "--wait=10min"),
        ("run --wait 10 true", 2, "--wait=10min"),
        ("run --mem -- true", 2, "'--mem' needs a value"),
        ("run --on --wait true", 2, "'--on' needs a value"),
        ("set gpu:3 owner=vision", 1, "did you mean '@vision'"),
        ("set gpu2 closed=fan", 1, "write gpu:2"),
        ("set 2 closed=fan", 1, "write gpu:2"),
        ("set gpu 2 closed=fan", 2, "write gpu:2"),
        ("unset 2 closed", 1, "write gpu:2"),
        ("set gpu:2 closed=new fan", 2, "quotes"),
        ("show gpu:3", 1, "'gpuquota status --gpu 3'"),
        ("close 2", 2, "set gpu:N closed="),
        ("drain 2", 2, "set gpu:N closed="),
        ("open 2", 2, "unset gpu:N closed"),
        ("queue", 2, "'jobs'"),
        ("cancel 1", 2, "'kill --job ID'"),
    ],
)
def test_a_slip_is_answered_with_what_to_write(machine, line, status, hint):
    assert hint in machine.tool(*line.split(), expect=status).stderr
    assert machine.policy.read_text() == HALF
