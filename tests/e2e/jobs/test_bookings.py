# SPDX-License-Identifier: MIT
"""What `run --mem` books for a job, and which GPUs the job gets.

The GPUs have 16, 8 and 24 GiB.
"""

import json
import sys

import pytest
from lab import ALICE, BOB, OUT_OF_MEMORY, USER, G, M, eventually, stop
from runs import hold, jobs, refusal, submit, worker
from simulator import Simulator

pytestmark = [pytest.mark.sanitized, pytest.mark.no_limits]
NVML = """
import ctypes
ctypes.CDLL("libcuda.so.1")
nvml, gpu = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
old, new = (ctypes.c_uint64 * 3)(), (ctypes.c_uint64 * 5)(0x02000028)
assert not nvml.nvmlInit_v2() and not nvml.nvmlDeviceGetHandleByIndex_v2(1, ctypes.byref(gpu))
assert not nvml.nvmlDeviceGetMemoryInfo(gpu, old) and not nvml.nvmlDeviceGetMemoryInfo_v2(gpu, new)
assert [new[1], *new[3:]] == list(old)
print(*old, flush=True)
"""


def test_a_neighbour_gets_all_but_the_booking(lab):
    job, neighbour = worker(lab, "--mem", "6G", "--on", 1), lab.actor(1)
    pointer = job.alloc(G)
    assert lab.status()["gpus"][1]["booked"] == 5 * G
    assert neighbour.info() == (2 * G, 8 * G)
    assert neighbour.is_refused(2 * G + 1)
    assert "have booked 5.0 GiB of what is free, which leaves 2.0 GiB (booked)" in neighbour.stderr
    assert f"job 1 of {USER} has booked the most" in neighbour.stderr
    neighbour.alloc(2 * G)
    job.free(pointer)
    assert neighbour.has_room(0) and job.has_room(6 * G)
    assert job.finish() == 0
    eventually(lambda: neighbour.info()[0] == 6 * G)


@pytest.mark.parametrize("path", ["stock", "failed before", "failed after", "failed when full"])
def test_no_path_leads_into_a_booking(lab, path):
    neighbour = lab.actor(1)
    if path == "stock":
        neighbour.free(neighbour.alloc(7 * G))
    if path == "failed before":
        assert neighbour.is_refused(100 * G)
    job = worker(lab, "--mem", "6G", "--on", 1)
    pointer = job.alloc(6 * G if path == "failed when full" else M)
    if path in ("failed after", "failed when full"):
        assert neighbour.is_refused(100 * G)
        # The GPU is too small, which is no rule's doing.
        assert "is full (not your quota)" in neighbour.stderr
        assert lab.status()["users"][0]["refusals"] == 0
    job.free(pointer)
    assert neighbour("fill", 4, 10**6, 64 * M) == [32, 4, 0]
    assert job.has_room(6 * G)


def test_a_booking_counts_against_its_owner_and_their_group(server):
    server.write_policy("[default]\nuser_mem = 10G\n[group phd]\ngroup_mem = 12G\n")
    server.start_daemon()
    job = worker(server, "--mem", "8G", uid=ALICE)
    alice, bob = server.actor(uid=ALICE), server.actor(uid=BOB)
    assert alice.has_room(2 * G) and bob.has_room(4 * G)
    assert "8.0 GiB booked and not yet used" in alice.stderr
    assert "your quota of 10.0 GiB (user_mem, policy.ini:2)" in refusal(server, "-m3G", uid=ALICE)
    assert "group phd's quota of 12.0 GiB" in refusal(server, "--mem", "5G", uid=BOB)
    alice.alloc(2 * G)
    bob.alloc(2 * G)
    assert job.has_room(8 * G)


def test_it_holds_against_neither_the_watched_nor_the_untracked(server):
    server.write_policy("[user bob]\nmode = watch\n")
    server.start_daemon()
    hold(server, "--mem", "6G", "--on", 1, uid=ALICE)
    bob = server.actor(1, uid=BOB)
    assert bob.info() == (8 * G, 8 * G)
    bob.alloc(3 * G)
    assert "(booked)" in server.status("--user", "bob")["users"][0]["would_refuse_last"]
    server.actor(2, env={"LD_PRELOAD": None}).alloc(20 * G)
    eventually(lambda: server.current() == 23 * G)
    assert hold(server, "--mem", "5G").gpus == [0]


def test_it_outlives_run_and_the_daemon(lab):
    name = "a name that takes more than one record"
    job = hold(lab, "--mem-per-gpu", "6G", "--on", "0,1", "--name", name)
    before = jobs(lab)
    job.kill()
    for _ in range(2):
        lab.kill_daemon()
        assert lab.actor(1).has_room(2 * G)
    after = jobs(lab)
    assert after[0]["run_ms"] >= before[0]["run_ms"]
    clocks = dict.fromkeys(("started", "run_ms", "wait_ms", "idle_ms", "idle_since"))
    assert [{**job, **clocks} for job in after] == [{**job, **clocks} for job in before]
    assert (before[0]["name"], before[0]["gpus"], before[0]["booked"]) == (name, [0, 1], 12 * G)
    job.process.stdin.close()
    eventually(lambda: not jobs(lab))


def test_a_stopped_neighbour_blocks_no_booking(lab):
    neighbour = lab.actor(1)
    neighbour.free(neighbour.alloc(8 * G))
    stop(neighbour.pid)
    assert hold(lab, "--mem", "8G", "--on", 1).gpus == [1]


def test_simultaneous_starts_never_take_the_same_room(lab):
    lab.sim = Simulator(lab.dir / "gpus", gpus=[46068 * M])
    runs = [submit(lab, "--mem", "2000M") for _ in range(24)]
    assert sorted(run.process.stdout.readline() for run in runs) == [b""] + [b"0\n"] * 23
    assert sum("no room now" in run.stderr for run in runs) == 1


def test_memory_that_is_nobodys_is_no_room(lab):
    lab.sim.set(nvml="foreign_pids")
    lab.actor(2, env={"LD_PRELOAD": None}).alloc(20 * G)
    assert hold(lab, "--mem", "10G").gpus == [0]
    assert "(GPU 2 has the most, 4.0 GiB)" in refusal(lab, "--mem", "5G", "--on", 2)


def test_it_picks_the_emptiest_gpus_and_spreads(lab):
    runs = [submit(lab, "--gpus", 1) for _ in range(3)]
    assert sorted(run.receive() for run in runs) == [[0], [1], [2]]
    for run in runs:
        run.finish()
    assert [hold(lab, "--mem", "7G").gpus for _ in range(4)] == [[1], [0], [2], [2]]
    assert hold(lab, "--gpus", 2, "--mem-per-gpu", "4G").gpus == [0, 2]
    assert hold(lab, "--mem", "1G", env={"CUDA_VISIBLE_DEVICES": "2,1"}).gpus == [2]
    assert hold(lab, "--gpus", 1, "--on", f"1,{lab.sim.uuid(2)}", "--mem", "3G").gpus in ([1], [2])


def test_the_ranks_of_one_job_each_get_their_share(lab):
    rank = f'{lab.actor_path} "use $i" "fill 1 999 {G}" fork'
    script = f"exec 3<&0; for i in 0 1 2; do {rank} <&3 & done; wait"
    job = submit(lab, "--gpus", 3, "--mem-per-gpu", "5G", script=script)
    assert len([job.receive() for _ in range(9)]) == 9
    assert [lab.sim.held(gpu) for gpu in range(3)] == [5 * G] * 3
    assert [row["current"] for row in jobs(lab)] == [15 * G]
    assert job.finish() == 0


def test_a_job_inside_a_booked_one_lives_off_that(lab):
    inner = (lab.gpuquota, "run", "-q", "--mem", "6G")
    job = worker(lab, "--mem", "8G", "--on", 1, *inner)
    assert job.has_room(6 * G)
    assert [(row["gpus"], row["booked"]) for row in jobs(lab)] == [([1], 8 * G), ([1], 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mem", "25G"], "25.0 GiB on 1 GPU can never fit: the largest GPU open to you has 24.0"),
        (["--mem-per-gpu", "17G", "--gpus", "2"], "too few GPUs are that large"),
        (["--mem-per-gpu", "11G", "--gpus", "2"], "more than your quota of 20.0 GiB (user_mem"),
        (["--mem", "13G"], "more than your quota of 12.0 GiB (user_mem_per_gpu, policy.ini:3)"),
        (["--on", "1"], "GPU 1 is not open to you (allowed_gpus, policy.ini:4)"),
        (["--gpus", "3"], "only 2 of the GPUs are open to you"),
        (["--on", "7"], "--on: unknown GPU 7"),
    ],
)
def test_what_can_never_fit_fails_at_once(lab, options, message):
    lab.write_policy("[default]\nuser_mem = 20G\nuser_mem_per_gpu = 50%\nallowed_gpus = 0,2\n")
    assert message in refusal(lab, "--wait", *options)


def test_a_job_puts_its_user_on_its_gpus(lab):
    lab.tool("set", USER, "user_gpu_count=1", "placement=off")
    assert hold(lab, "--mem", "20G").gpus == [2]
    assert lab.actor(None)("use", 0) == [OUT_OF_MEMORY]
    assert hold(lab, "--mem", "1G").gpus == [2]
    assert "room on the GPUs that you are on" in refusal(lab, "--mem", "5G")
    assert "you may be on 1 at once" in refusal(lab, "--gpus", "2")
    visible = {"CUDA_VISIBLE_DEVICES": "2"}
    assert "which run only narrows" in refusal(lab, "--on", "0", env=visible)


def test_without_nvml_a_job_still_has_its_cap(lab):
    lab.sim.set(nvml="absent")
    job = worker(lab, "--mem", "1G")
    assert job.has_room(G) and "a cap and no booking" in job.stderr
    assert hold(lab, "--on", 1).gpus == [1]
    assert "cannot choose GPUs" in refusal(lab, "--gpus", "2")
    assert "there is no queue here" in refusal(lab, "--mem", "1G", "--wait")


@pytest.mark.plain
def test_nvml_shows_a_job_its_share_and_others_what_it_leaves(lab):
    (lab.dir / "nvml.py").write_text(NVML)
    script = (
        f"exec 3<&0; mkfifo up; {lab.actor_path} 'use 0' 'cuMemAlloc_v2 & {G}' fork <&3 >up & "
        f"(read a; read b; read c; {sys.executable} nvml.py; cat >/dev/null) <up"
    )
    job = submit(lab, "--mem", "3G", "--on", 1, script=script)
    assert job.receive() == [3 * G, 2 * G, G]
    outside = lab.run(sys.executable, "nvml.py", env={"LD_PRELOAD": lab.shim})
    assert json.loads(f"[{outside.stdout.replace(' ', ',')}]") == [8 * G, 5 * G, 3 * G]
    assert job.finish() == 0


@pytest.mark.plain
def test_nvml_shows_a_total_no_lower_than_what_the_process_holds(lab):
    """Code that the driver loads is not refused, and can take a process past its job's cap."""
    lab.sim.set(context_cost=300 * M)
    program = f"""
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
input()
{NVML}"""
    job = lab.drive(lab.gpuquota, "run", "--mem", "200M", "--on", 1, sys.executable, "-c", program)
    eventually(lambda: lab.current() == 300 * M)
    job.send()
    assert job.receive() == [300 * M, 0, 300 * M]


def test_a_job_that_strays_from_its_gpu_is_not_charged_twice(lab):
    lab.write_policy("[default]\nuser_mem = 10G\n")
    assert worker(lab, "--mem", "8G", "env", "CUDA_VISIBLE_DEVICES=0").has_room(8 * G)


def test_the_cap_of_a_job_is_no_larger_than_the_booking_round_it(lab):
    inner = lab.tool("run", "-q", "--mem", "2G", lab.gpuquota, "run", "--mem", "3G", "true")
    assert "of 2.0 GiB" in inner.stderr
