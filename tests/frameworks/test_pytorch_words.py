# SPDX-License-Identifier: MIT
"""What gpuquota says to and of PyTorch: nothing for a refusal that it gets over, else once."""

import json
import shlex
import signal

import pytest
from machines import ALLOCATORS, PROGRAMS, G, M, eventually, prose, why

every_allocator = pytest.mark.parametrize("allocator", ALLOCATORS)
# The first block is only cached by the time that the second is wanted.
FLUSH = "block(2000); block(2500)"


def kinds(answer):
    return [finding["kind"] for finding in answer["findings"]]


def cells_said(ended):
    """For each cell, how many lines gpuquota wrote before the traceback, and how many after."""
    parts = [cell.partition("Traceback") for cell in ended.stderr.split("CELL\n")[1:]]
    return [(before.count("gpuquota:"), after.count("gpuquota:")) for before, _, after in parts]


@pytest.mark.parametrize(("policy", "card"), [("user_mem = 6G", 16), ("", 6)])
def test_a_flush_is_no_failure(machine, torch, policy, card):
    lab = machine("pytorch", policy, [card * G])
    ended = torch.run(lab, "troubles.py", "ragged", "language", 12, 0.04, "ordered=True")
    flushes = json.loads(ended.stdout)["retries"]
    assert (ended.status, ended.stderr) == (0, "") and flushes > 2
    answer = why(lab, ended.pid)
    assert (answer["cause"], answer["findings"], answer["retries"]) == (None, [], flushes)
    status = lab.status()
    assert (status["users"][0]["refusals"], status["users"][0]["retries"]) == (0, flushes)
    assert status["failures"] == []
    for text in (prose(lab), prose(lab, ended.pid)):
        assert "ran out" not in text and "Only programs" not in text
        assert "That is normal" in text and "expandable_segments:True" in text


@every_allocator
@pytest.mark.parametrize("benchmark", [False, True])
def test_a_workspace_that_does_not_fit_is_no_failure(machine, torch, benchmark):
    lab = machine("pytorch", "user_mem = 3G")
    cell = f"torch.backends.cudnn.benchmark = {benchmark}; Trainer('resnet18', 64, 0).train(2)"
    ended = torch.run(lab, "cells.py", cell, STAND_IN_WORKSPACE=1500 * M)
    answer = why(lab, ended.pid)
    assert (ended.status, ended.said, answer["cause"]) == (0, [], None) and answer["retries"]


def convolution(images, groups):
    return (
        f"torch.nn.Conv2d(64, 64, 3, padding=1, groups={groups}).cuda()"
        f"(torch.empty({images}, 64, 256, 256, device='cuda'))"
    )


def test_a_workspace_is_not_blamed_for_a_later_error(machine, torch):
    lab = machine("pytorch", "user_mem = 3G")
    ended = torch.run(lab, "cells.py", convolution(64, 1), "1 / 0", STAND_IN_WORKSPACE=1500 * M)
    answer = why(lab, ended.pid)
    assert (ended.status, ended.said, answer["cause"]) == (1, [], None) and answer["retries"]


@every_allocator
@pytest.mark.parametrize("groups", [1, 64], ids=["plain", "depthwise"])
def test_the_output_of_a_convolution_is_no_workspace(machine, torch, groups):
    lab = machine("pytorch", "user_mem = 4G")
    ended = torch.run(lab, "cells.py", convolution(128, groups), "pass")
    assert cells_said(ended) == [(3, 0), (0, 0)] and why(lab)["failures"] == 1


def test_one_thread_that_fails_on_two_gpus_is_told_twice(machine, torch):
    lab = machine("pytorch", "user_mem_per_gpu = 4G", [16 * G] * 2)
    ended = torch.run(lab, "cells.py", "block(5000)", "torch.cuda.set_device(1); block(6000)")
    assert cells_said(ended) == [(3, 0), (3, 0)]


def test_a_huge_tensor_after_training_is_no_spike(machine, torch):
    lab = machine("pytorch", "user_mem = 4G")
    torch.run(lab, "cells.py", "t = Trainer('resnet18', 32, 0.07); t.train(50)", "block(20000)")
    assert kinds(why(lab)) == ["too_large"]


@every_allocator
@pytest.mark.parametrize(("policy", "card"), [("user_mem = 4G", 16), ("", 4)])
def test_each_failure_is_told_once_before_its_traceback(machine, torch, policy, card):
    lab = machine("pytorch", policy, [card * G])
    failing = "block(2048)"
    ended = torch.run(lab, "cells.py", FLUSH, "kept = block(2048)", failing, failing, failing)
    assert cells_said(ended) == [(0, 0), (0, 0), (3, 0), (3, 0), (3, 0)]
    answer = why(lab)
    assert (answer["failures"], answer["outcome"]) == (3, "exited")
    assert lab.status()["users"][0]["refusals"] == (3 if policy else 0)
    assert "short" not in prose(lab)


def test_a_third_try_is_waited_for(machine, torch):
    """With max_split_size_mb, PyTorch first frees only its largest cached blocks."""
    lab = machine("pytorch", "user_mem = 4G")
    setting = "torch._C._accelerator_setAllocatorSettings('max_split_size_mb:256')"
    cache = "a = [block(600)] + [block(100) for _ in range(30)]; del a"
    ended = torch.run(lab, "cells.py", setting, cache, "block(3000)")
    assert (ended.status, ended.said) == (0, [])


def test_a_library_beside_pytorch_is_told_at_once(machine, torch):
    lab = machine("pytorch", "user_mem = 4G")
    ended = torch.run(lab, "cells.py", FLUSH, "driver_alloc(3000) and os.abort()")
    assert ended.status == -signal.SIGABRT and cells_said(ended) == [(0, 0), (3, 0)]
    assert why(lab)["cause"] == "user_mem"


def test_with_no_cache_there_is_no_second_try(machine, torch):
    lab = machine("pytorch", "user_mem = 4G")
    ended = torch.run(lab, "cells.py", "block(5000)", "pass", PYTORCH_NO_CUDA_MEMORY_CACHING=1)
    assert cells_said(ended) == [(3, 0), (0, 0)]


def test_a_context_that_does_not_fit_is_told_once(machine, torch):
    lab = machine("pytorch", "user_mem = 4G")
    lab.holder(3600 * M)
    ended = torch.run(lab, "cells.py", "block(1)")
    assert cells_said(ended) == [(3, 0)] and "for a new context" in ended.said[0]


@pytest.mark.parametrize("allocator", ["expandable"])
def test_expandable_segments_hide_the_size(machine, torch):
    lab = machine("pytorch", "user_mem = 4G")
    ended = torch.run(lab, "cells.py", "block(4500)")
    assert (
        "refused more than 3.7 GiB on GPU 0: " in ended.said[0] and "holds 300 MiB" in ended.said[0]
    )
    assert kinds(why(lab)) == ["too_large"] and "short" not in prose(lab)


@pytest.mark.parametrize(
    ("allocator", "cell", "setting"),
    [
        ("expandable", "block(5000)", "expandable_segments"),
        ("expandable", "block(1).resize_(5000 << 20)", "expandable_segments"),
        *(
            (
                name,
                "block(1); torch.cuda.set_per_process_memory_fraction(0.1); block(999)",
                "fraction",
            )
            for name in ALLOCATORS
        ),
    ],
)
def test_a_failure_that_never_reached_the_driver(machine, torch, cell, setting):
    lab = machine("pytorch", "user_mem = 4G")
    harmless = "torch.cuda.mem_get_info(); torch.accelerator.get_memory_info()"
    ended = torch.run(lab, "cells.py", harmless, cell)
    assert cells_said(ended) == [(0, 0), (2, 0)]
    assert (why(lab)["cause"], why(lab)["requested"]) == ("framework", None)
    assert "never reached the driver" in prose(lab) and setting in prose(lab)
    assert lab.status()["users"][0]["refusals"] == 0 and "4.0 GiB" in ended.said[0]
    assert "max" not in lab.tool("why", "--list").stdout


def test_a_limit_below_a_context(machine, torch):
    lab = machine("pytorch", "user_mem = 200M")
    torch.run(lab, "cells.py", "block(1)")
    assert kinds(why(lab)) == ["too_large"] and "batch" not in prose(lab)


def test_a_recurrent_layer_runs_only_without_cudnn(machine, torch):
    lab = machine("pytorch")
    layer = "torch.nn.LSTM(64, 64).cuda()(torch.zeros(8, 4, 64, device='cuda'))[0].sum().backward()"
    ended = torch.run(lab, "cells.py", layer, f"torch.backends.cudnn.enabled = False; {layer}")
    assert "the stand-ins lack" in ended.stderr and (ended.status, ended.said) == (0, [])


@every_allocator
def test_a_replica_that_goes_on_is_no_recovery(machine, torch):
    lab = machine("pytorch", gpus=[1200 * M, 16 * G])
    ended = torch.run(lab, "troubles.py", "data_parallel", "language", 64, 0)
    assert "in replica 0" in ended.stderr and why(lab)["outcome"] == "exited"


def test_data_parallel_under_a_sum(machine, torch):
    lab = machine("pytorch", "user_mem = 2G", [16 * G] * 2)
    ended = torch.run(lab, "troubles.py", "data_parallel", "resnet18", 128, 0)
    assert len(ended.said) == 3 and kinds(why(lab)) == ["own_size"]
    assert "sum over all GPUs" in prose(lab) and "DataParallel" in prose(lab)


def test_ranks_under_a_sum_are_one_job(machine, torch):
    lab = machine("pytorch", "user_mem = 4G", [16 * G] * 2)
    launch = {"MASTER_PORT": 29500, "WORLD_SIZE": 2}
    first = torch.start(lab, "cells.py", "a = block(2000); time.sleep(60)", **launch)
    eventually(lambda: lab.connect() and lab.current() == 2300 * M)
    torch.run(lab, "cells.py", "torch.cuda.set_device(1); block(2000)", **launch)
    assert kinds(why(lab)) == ["own_size"] and "kill" not in prose(lab)
    torch.finish(lab, first, kill=True)


def test_a_notebook_that_holds_only_cache(machine, torch):
    lab = machine("pytorch", "user_mem = 4G")
    notebook = torch.start(lab, "cells.py", "block(3000); time.sleep(60)")
    eventually(lambda: lab.connect() and lab.current() == 3300 * M)
    job = ("troubles.py", "steady", "resnet18", 64, 0, "steps=2")
    assert torch.run(lab, *job).status == 1
    failure = why(lab)
    (finding,) = failure["findings"]
    assert finding["advice"].index("empty_cache()") < finding["advice"].index("gpuquota kill")
    lab.tool(*shlex.split(finding["command"])[1:], "--yes")
    torch.finish(lab, notebook)
    assert why(lab)["cause"] == "killed"
    assert why(lab, failure["pid"])["findings"][0]["command"] is None
    assert "has ended since" in prose(lab, failure["pid"])
    assert torch.run(lab, *job).status == 0


def test_fragmentation_is_named_and_the_cure_works(machine, torch):
    lab = machine("pytorch", "user_mem = 1900M")
    job = ("steady", "resnet18", 64, 0, "steps=5")
    assert torch.run(lab, "troubles.py", *job).status == 1
    advice = why(lab)["findings"][0]["advice"]
    assert "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True" in advice
    env = {"LD_PRELOAD": lab.shim, "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    lab.run("python", PROGRAMS / "troubles.py", *job, env=env)
    assert torch.run(lab, "troubles.py", "steady", "resnet18", 256, 0).status == 1
    assert "expandable" not in prose(lab)


def test_a_running_job_that_climbs_gets_a_note_and_no_blame(machine, torch):
    lab = machine("pytorch")
    pid = torch.start(lab, "troubles.py", "keeps", "mlp", 64, 0.05, "kib=20480")
    eventually(lambda: lab.connect() and lab.row(pid) and why(lab, pid)["notes"])
    assert "memory_allocated()" in prose(lab, pid) and why(lab, pid)["findings"] == []
    torch.finish(lab, pid, kill=True)
