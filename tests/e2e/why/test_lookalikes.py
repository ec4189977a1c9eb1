# SPDX-License-Identifier: MIT
"""Troubles that `gpuquota why` could take for others, and advice that must be safe to follow.

The GPUs have 16, 8 and 24 GiB.
"""

import os
import signal
import time

import pytest
from lab import OUT_OF_MEMORY, G, M, eventually, state_of, stop
from runs import worker
from whys import fail, kinds, prose, why

pytestmark = [pytest.mark.sanitized, pytest.mark.no_limits]
STEADY = 3.5  # seconds, enough for a level to count as usual


def commands(lab):
    return {finding["kind"]: finding["command"] for finding in why(lab)["findings"]}


@pytest.mark.parametrize("server", [b"Xorg", b"nvidia-cuda-mps"])
def test_the_kill_line_spares_servers_and_what_need_not_go(lab, server):
    desktop = lab.actor(2)
    desktop.ok("name", *server)
    desktop.alloc(9 * G)
    fail(lab.actor(2), 17 * G)
    assert commands(lab) == {"own_processes": None} and "has to keep running" in prose(lab)
    first, second, _ = (lab.holder(size * G, device=2) for size in (6, 5, 4))
    for size, pids in ((6, f"{first.pid}"), (7, f"{first.pid} {second.pid}")):
        fail(lab.actor(2), size * G)
        assert commands(lab)["own_processes"] == f"gpuquota kill {pids}"


def test_a_stopped_job_is_ended_whole(lab):
    script = f"{lab.actor_path}; true"
    job = lab.drive(lab.gpuquota, "run", "-q", "--mem", "20G", "sh", "-c", script, process_group=0)
    job.ok("use", 0)
    job.alloc(14 * G)
    pid = lab.status()["processes"][0]["pid"]
    os.killpg(job.pid, signal.SIGTSTP)
    try:
        eventually(lambda: state_of(pid) == "T")
        fail(lab.actor(2), 10 * G)
        assert commands(lab)["stopped"] == "gpuquota kill --job 1"
        text = prose(lab)
        assert "jobs had booked 6.0 GiB" in text and "'gpuquota jobs'" in text
        assert "Other people" not in text
        lab.tool("kill", "--yes", "--job", 1)
    finally:
        os.killpg(job.pid, signal.SIGCONT)
    eventually(lambda: lab.current() == 0)
    lab.holder(10 * G, device=2)


def test_stopped_jobs_and_processes_each_get_their_kill(lab):
    job = worker(lab, "--on", "2")
    job.alloc(12 * G)
    pid = lab.status()["processes"][0]["pid"]
    loose = lab.holder(10 * G, device=2)
    stop(pid)
    stop(loose.pid)
    try:
        fail(lab.actor(2), 20 * G)
        assert commands(lab) == {"stopped": f"gpuquota kill {loose.pid}; gpuquota kill --job 1"}
        assert "--job 1" in prose(lab)
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_stopped_process_of_the_same_job(lab):
    orders = f"echo use 2; echo 'cuMemAlloc_v2 & {20 * G}'; cat hold"
    script = f"({orders}) | {lab.actor_path} >/dev/null & exec {lab.actor_path}"
    os.mkfifo(lab.dir / "hold")
    job = lab.drive(lab.gpuquota, "run", "-q", "sh", "-c", f"cd {lab.dir}; {script}")
    with (lab.dir / "hold").open("w"):
        job.ok("use", 2)
        eventually(lambda: lab.current() == 20 * G)
        (pid,) = (row["pid"] for row in lab.status()["processes"] if row["current"])
        stop(pid)
        eventually(lambda: "stopped" in lab.row(pid, 2)["flags"])
        assert job.is_refused(8 * G)
        assert commands(lab)["stopped"] is None
        assert "this same job" in prose(lab) and "Ask the owner" not in prose(lab)
        os.kill(pid, signal.SIGCONT)
    job.finish()


def test_more_holders_than_are_listed(lab):
    for _ in range(14):
        lab.holder(G, device=2)
    fail(lab.actor(2), 17 * G)
    assert "at least 9 more held at least 9.0 GiB" in prose(lab)


def test_loading_after_a_pause_is_no_spike(lab):
    lab.sim.set(context_cost=400 * M)
    fits, too_big = lab.actor(1), lab.actor(2)
    time.sleep(STEADY)
    fits.free(fits.alloc(7 * G))
    too_big.alloc(22 * G)
    assert kinds(lab, fits.pid) == []
    fail(too_big, 2 * G)
    assert kinds(lab) == ["own_size"]


@pytest.mark.slow
def test_a_harmless_spike_comes_near_the_limit_and_back_down(lab):
    capped = worker(lab, "--mem", "4G", "--on", "1")
    capped.alloc(2 * G)
    roomy, stays = lab.holder(8 * G, device=2), lab.holder(5 * G, device=0)
    time.sleep(STEADY + 1)
    capped.free(capped.alloc(3 * G // 2))
    roomy.free(roomy.alloc(5 * G))
    assert kinds(lab, roomy.pid) == [] and kinds(lab, "--job", 1) == ["spike"]
    # The jump must be shorter than the steady time, however slow the machine is.
    block = stays.alloc(10 * G)
    assert kinds(lab, stays.pid) == []
    stays.free(block)
    assert kinds(lab, stays.pid) == ["spike"]


def test_a_leak_beside_another_process(lab):
    lab.holder(9 * G, device=0)
    actor = lab.holder(G, device=0)
    while not actor.is_refused(128 * M):
        time.sleep(0.1)
    assert kinds(lab) == ["own_processes", "growth"]


@pytest.mark.slow
def test_a_spike_beside_another_process_unless_it_is_small(lab):
    lab.holder(12 * G, device=2)
    actor, small = lab.holder(4 * G, device=2), lab.holder(G, device=2)
    time.sleep(STEADY)
    actor.alloc(6 * G)
    assert actor.is_refused(1500 * M) and small.is_refused(2 * G)
    assert kinds(lab, actor.pid) == ["own_processes", "spike", "fits_elsewhere"]
    assert kinds(lab, small.pid) == ["own_processes", "fits_elsewhere"]


def test_two_full_gpus_are_no_imbalance(lab):
    actor = lab.holder(7 * G + 800 * M, device=1)
    actor.ok("use", 2)
    actor.alloc(23 * G)
    assert kinds(lab, actor.pid) == []
    fail(actor, 2 * G)
    assert kinds(lab) == ["own_size"]


def test_too_large_for_a_small_limit(lab):
    for size, helps in ((1200 * M, True), (30 * G, False)):
        fail(worker(lab, "--mem", "1G"), size)
        assert kinds(lab) == ["too_large"] and ("larger --mem" in prose(lab)) == helps
    for limit, words in (("1G", "layer sizes"), ("0", "no GPU memory is allowed")):
        lab.set_policy(f"[global]\ncontact = #gpu-help\n[default]\nuser_mem = {limit}\n")
        actor = lab.actor(None)
        actor("use", 0)
        actor("cuMemAlloc_v2", "&", 1200 * M)
        actor.finish()
        assert kinds(lab) == ["too_large"]
        assert words in prose(lab) and "For a higher limit: #gpu-help" in prose(lab)


def test_stock_is_no_peak_after_a_restart(lab):
    lab.start_daemon()
    actor = lab.holder(2 * G, device=2)
    actor.free(actor.alloc(10 * G))
    time.sleep(1)
    stop(actor.pid)
    lab.kill_daemon(signal.SIGTERM)
    lab.start_daemon()
    assert "peak was" not in prose(lab, actor.pid)
    os.kill(actor.pid, signal.SIGCONT)
    eventually(lambda: why(lab, actor.pid)["peak"])
    assert why(lab, actor.pid)["peak"] == 2 * G


def test_a_leak_that_ends_on_a_flat_stair(lab):
    """A leak looks like this under a caching allocator, which takes a block at a time."""
    actor = lab.holder(20 * G, device=2)
    for _ in range(6):
        time.sleep(0.5)
        actor.alloc(600 * M)
    time.sleep(1.2)
    fail(actor, 600 * M)
    assert kinds(lab) == ["growth"]


def test_a_change_after_a_steady_run_at_any_level(lab):
    actor = lab.holder(23 * G, device=2)
    time.sleep(STEADY)
    fail(actor, 1100 * M)
    assert kinds(lab) == ["spike"] and "something changed" in prose(lab)


def test_a_full_gpu_beside_two_thirds_is_an_imbalance(lab):
    actor = lab.holder(11 * G, device=2)
    actor.ok("use", 0)
    actor.alloc(16 * G - 20 * M)
    assert kinds(lab, actor.pid) == ["imbalance"]
    fail(actor, 40 * M)
    assert kinds(lab) == ["imbalance"]


@pytest.mark.parametrize("launcher", ["MASTER_PORT", "PMIX_NAMESPACE"])
def test_the_ranks_of_a_launch_are_one_job(lab, launcher):
    lab.write_policy("[default]\nuser_mem = 8G\n")
    lab.holder(5 * G, device=1, env={launcher: 1, "WORLD_SIZE": 2})
    fail(lab.holder(2 * G, env={launcher: 1, "WORLD_SIZE": 2}), 2 * G)
    assert commands(lab) == {"own_size": None} and "sum over all GPUs" in prose(lab)
    fail(lab.holder(2 * G, env={launcher: 2, "WORLD_SIZE": 2}), 2 * G)
    assert "gpuquota kill" in commands(lab)["own_processes"]


def test_a_port_alone_makes_no_launch(lab):
    lab.write_policy("[default]\nuser_mem = 8G\n")
    lab.holder(5 * G, env={"MASTER_PORT": 29500})
    fail(lab.holder(2 * G, env={"MASTER_PORT": 29500}), 2 * G)
    assert "gpuquota kill" in commands(lab)["own_processes"]


def test_a_rank_of_an_earlier_launch_with_the_same_port_is_another_job(lab):
    lab.write_policy("[default]\nuser_mem = 8G\n")
    env = {"MASTER_PORT": 29500, "WORLD_SIZE": 2}
    earlier = worker(lab, env=env)
    earlier.alloc(5 * G)
    fail(lab.holder(2 * G, env=env), 2 * G)
    assert "gpuquota kill" in commands(lab)["own_processes"]


def test_a_cap_for_each_gpu_is_named_as_it_was_given(lab):
    job = worker(lab, "--gpus", 2, "--mem-per-gpu", "1G")
    job.alloc(G)
    fail(job, M)
    assert "(gpuquota run --mem-per-gpu)" in job.stderr and "larger --mem-per-gpu" in prose(lab)


def test_the_advised_gpu_works_where_the_shell_has_chosen_another(lab):
    chosen = {"CUDA_VISIBLE_DEVICES": "1", "PATH": f"{lab.build}:{os.environ['PATH']}"}
    fail(lab.holder(7 * G, env=chosen), 2 * G)
    command = why(lab, env=chosen)["findings"][-1]["command"].split()[:-1]
    done = lab.run(*command, lab.actor_path, "use 0", f"cuMemAlloc_v2 & {9 * G}", env=chosen)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["0", "0"]


def test_a_healthy_program_is_known_to_have_been_under_gpuquota(lab):
    actor = lab.holder(G)
    assert f"pid {actor.pid} (actor), which runs under gpuquota" in prose(lab)
    actor.finish()
    assert "which ran under gpuquota" in prose(lab) and "Only programs" not in prose(lab)


def test_a_gpu_is_full_before_its_last_byte(lab):
    actor = lab.holder(24 * G - 24 * M, device=2)
    assert actor("cuMemAllocAsync", "&", 3 * M, 0)[0] == OUT_OF_MEMORY
    assert "is full (not your quota): asked for 32 MiB, 24 MiB free" in actor.stderr
    lab.sim.set(fail_allocs=1)
    fail(actor, 2 * M)
    assert kinds(lab) == ["own_size"] and "short" not in prose(lab)
