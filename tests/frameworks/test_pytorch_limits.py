# SPDX-License-Identifier: MIT
"""PyTorch stops at its limit with its own error and recovers, and `status` agrees with it."""

import json
import os
import re
import subprocess

import pytest
from machines import ALLOCATORS, PROGRAMS, G, M, prose, why
from stand_ins import CONTEXT

LIMIT = 3 * G
# A block, and the largest step in which an allocator takes memory.
MARGIN = 160 * M
every_allocator = pytest.mark.parametrize("allocator", ALLOCATORS)


def assert_stages(stdout, allocator, ranks=1):
    lines = [json.loads(line) for line in stdout.splitlines()]
    assert sorted(line["stage"] for line in lines) == sorted(
        ["trained", "full", "recovered"] * ranks
    )
    for line in lines:
        assert line["status"] == [reserved + CONTEXT for reserved in line["reserved"]], line
        assert line.get("total", LIMIT) == LIMIT
        if line["stage"] == "full":
            assert "out of memory" in line["error"]
            assert LIMIT - MARGIN < line["status"][0] <= LIMIT
        if line["stage"] == "recovered":
            assert (line["backend"] == "cudaMallocAsync") == (allocator == "async")


def assert_told_once(lab, ended):
    assert ended.status == 0, ended.stderr
    assert len(ended.said) == 3 and "(user_mem_per_gpu, policy.ini:2)" in ended.said[0]
    answer = why(lab)
    assert (answer["pid"], answer["failures"], answer["outcome"]) == (ended.pid, 1, "recovered")
    assert lab.status()["users"][0]["refusals"] == 1 and lab.sim.peak(0) <= LIMIT


@every_allocator
@pytest.mark.parametrize("model", ["resnet18:32", "language:8"])
def test_training(machine, torch, allocator, model):
    lab = machine("pytorch", "user_mem_per_gpu = 3G")
    ended = torch.run(lab, "limits.py", *model.split(":"))
    assert_told_once(lab, ended)
    assert_stages(ended.stdout, allocator)


@pytest.mark.parametrize("allocator", ["native", "expandable"])
@pytest.mark.parametrize("manner", ["graphs", "workers", "parallel"])
def test_other_ways_to_train(machine, torch, allocator, manner):
    lab = machine("pytorch", "user_mem_per_gpu = 3G", [16 * G] * 2)
    ended = torch.run(lab, "limits.py", "resnet18", 32, manner)
    assert_told_once(lab, ended)
    assert_stages(ended.stdout, allocator)


@pytest.fixture
def offline():
    """A prefix for a network of its own, since torchrun listens on every address."""
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    prefix = [*unshare, "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
    if (probe := subprocess.run([*prefix, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"no network namespace here: {probe.stderr.strip()}")
    return prefix


def test_torchrun_in_a_job(machine, offline):
    lab = machine("pytorch", gpus=[16 * G] * 3)
    lab.start_daemon()
    job = [lab.gpuquota, "run", "--gpus", 2, "--mem-per-gpu", "3G", "--"]
    ranks = ["torchrun", "--nproc-per-node", 2, PROGRAMS / "limits.py", "language", 8, "ranks"]
    done = lab.run(*job, *offline, *ranks)
    assert_stages(done.stdout, "native", ranks=2)
    assert done.stderr.count("of 3.0 GiB (gpuquota run --mem-per-gpu)") == 2
    assert done.stderr.endswith(", 2 refusals\n")
    assert "kill" not in prose(lab)


WORKERS = """import os, time, torch
def hold(rank):
    tensor = torch.zeros(1, device="cuda")
    os.write(1, b"%d\\n" % os.getpid())
    while not os.path.exists("go"):
        time.sleep(0.1)
    os._exit(0)
if __name__ == "__main__":
    if "RANK" in os.environ:
        hold(0)
    torch.multiprocessing.start_processes(hold, nprocs=2, start_method=os.environ["METHOD"])
"""


@pytest.mark.parametrize("method", ["torchrun", "spawn", "fork"])
def test_ranks_and_workers_have_their_scripts_title(machine, offline, method):
    lab = machine("pytorch")
    lab.start_daemon()
    (lab.dir / "finetune.py").write_text(WORKERS)
    start = [*offline, "torchrun", "--nproc-per-node", 2] if method == "torchrun" else ["python"]
    job = lab.drive(lab.gpuquota, "run", *start, "finetune.py", "--lr", 3, env={"METHOD": method})
    pids = [*job.receive(), *job.receive()]
    titles = {row["pid"]: row["title"] for row in lab.status()["processes"]}
    (lab.dir / "go").touch()
    assert job.finish() == 0
    assert all(re.fullmatch(r"python[\d.]* finetune\.py", titles[pid]) for pid in pids), titles
