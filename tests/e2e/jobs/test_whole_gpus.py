# SPDX-License-Identifier: MIT
"""Jobs that ask for whole GPUs or for a percentage, and which GPUs a job gets among unlike ones."""

import pytest
from lab import G, M, eventually
from runs import display_server, hold, jobs, queue, refusal, row_of, submit, with_gpus, worker

pytestmark = pytest.mark.sanitized

UNBOOKED = "programs without a booking must first free some of it"


@pytest.mark.parametrize("options", ["--gpus 1", "--mem max", "--mem 100%"])
def test_four_whole_jobs_on_two_gpus_run_two_at_a_time(lab, options):
    with_gpus(lab, 8 * G, 8 * G)
    first, second = (worker(lab, *options.split(), "--wait") for _ in range(2))
    third, fourth = (queue(lab, *options.split()) for _ in range(2))
    assert "waits for 1 whole GPU on which nobody works\n" in third.stderr
    assert [(job["gpus"], job["max"], job["mem_percent"]) for job in jobs(lab)] == [
        ([0], 8 * G, 100), ([1], 8 * G, 100), ([], None, 100), ([], None, 100),
    ]  # fmt: skip
    assert " 100% " in lab.tool("jobs").stdout
    first.alloc(5 * G)
    second.alloc(5 * G)
    second.finish()
    assert third.receive() == [1] and row_of(lab, fourth)["state"] == "waiting"


def test_a_whole_job_waits_for_a_program_that_holds_only_a_context(lab):
    with_gpus(lab, 8 * G)
    notebook = lab.actor()
    assert "1 whole GPU on which nobody works; --wait queues it" in refusal(lab, "--mem", "100%")
    run = queue(lab, "--on", "0")
    notebook.finish()
    assert run.receive() == [0]


def test_all_of_a_gpu_is_what_the_driver_and_the_desktop_leave(lab):
    with_gpus(lab, 8 * G).sim.set(nvml_reserved=400 * M)
    display_server(lab, 4 * M)
    all_of_it = 8 * G - 404 * M
    assert "can never fit" in refusal(lab, "--mem", f"{all_of_it + M}B", "--wait")
    job = worker(lab, "--gpus", "1", "--wait")
    assert job.has_room(all_of_it) and jobs(lab)[0]["max"] == all_of_it


def test_the_size_of_the_card_is_refused_beside_a_display_server(lab):
    display_server(with_gpus(lab, 8 * G), 4 * M)
    text = refusal(lab, "--mem", "8G", "--wait")
    assert "can never fit: that is 4 MiB more than a job can get" in text and "100%" in text


@pytest.mark.parametrize(
    ("limit", "cap"), [("user_mem = 6G", 6 * G - 8 * M), ("user_mem_per_gpu = 25%", 4 * G - 8 * M)]
)
def test_a_whole_job_books_as_much_as_its_user_may_have(lab, limit, cap):
    with_gpus(lab, 8 * G, 8 * G).write_policy(f"[default]\n{limit}\n")
    display_server(lab, 4 * M)
    run = hold(lab, "--gpus", "2", "--wait")
    assert (run.gpus, row_of(lab, run)["max"]) == ([0, 1], cap)


def test_a_percentage_is_of_each_gpu_and_outlasts_a_restart(lab):
    with_gpus(lab, 16 * G, 8 * G).start_daemon()
    job = worker(lab, "--gpus", "2", "--mem-per-gpu", "25%")
    for _ in range(2):
        assert [gpu["booked"] for gpu in lab.status()["gpus"]] == [4 * G, 2 * G]
        for device, size in enumerate((4 * G, 2 * G)):
            job.ok("use", device)
            assert job.info()[1] == size and job.has_room(size)
        lab.kill_daemon()
        lab.start_daemon()


def test_the_cap_of_a_percentage_is_known_to_the_job_and_to_a_job_inside_it(lab):
    with_gpus(lab, 8 * G)
    echo = ["sh", "-c", "echo $GPUQUOTA_JOB_MEM"]
    half = [lab.gpuquota, "run", "-q", "--mem", "50%"]
    assert lab.run(*half, *echo).stdout == "4G\n"
    assert lab.run(*half, *half, *echo).stdout == "2G\n"


def test_a_percentage_needs_a_gpu_of_a_known_size(lab):
    lab.sim.set(nvml="absent")
    assert "a percentage needs a GPU that NVML lists" in refusal(lab, "--mem", "50%")


def test_a_whole_job_does_not_wait_for_the_job_around_it(lab):
    with_gpus(lab, 8 * G)
    inner = f"{lab.gpuquota} run -q --gpus 1 --wait echo 7"
    assert submit(lab, "--gpus", "1", script=inner).receive() == [7]


def test_a_job_gets_equal_gpus(lab):
    with_gpus(lab, 80 * G, 48 * G, 48 * G, 48 * G, 24 * G)
    run = hold(lab, "--gpus", "3", "--wait")
    assert run.gpus == [1, 2, 3]
    run.finish()
    eventually(lambda: not jobs(lab))
    assert hold(lab, "--gpus", "2", "--mem-per-gpu", "20G").gpus == [1, 2]


def test_a_small_job_leaves_the_largest_gpus_free(lab):
    display_server(with_gpus(lab, 80 * G, 24 * G, 48 * G, 24 * G), 4 * M)
    assert [hold(lab, "--mem", size).gpus for size in ("2G", "30G", "2G", "2G")] == [
        [1], [2], [3], [0],
    ]  # fmt: skip


@pytest.mark.parametrize(("limit", "gpu"), [("max", 0), ("40G", 2), ("12G", 1)])
def test_a_whole_job_takes_the_smallest_gpu_that_gives_it_all_it_may_have(lab, limit, gpu):
    with_gpus(lab, 80 * G, 24 * G, 48 * G).write_policy(f"[default]\nuser_mem = {limit}\n")
    assert hold(lab, "--gpus", "1", "--wait").gpus == [gpu]


def test_a_whole_job_makes_do_beside_a_notebook_and_waits_for_a_booking(lab):
    with_gpus(lab, 8 * G, 8 * G, 8 * G).write_policy("[default]\nuser_mem = 6G\n")
    notebook = lab.holder(G)
    pointer = notebook.alloc(3 * G)
    first, second = (queue(lab, "--gpus", "1") for _ in range(2))
    assert "waits for room in your quota" in first.stderr and UNBOOKED in first.stderr
    notebook.free(pointer)
    assert first.receive() == [1] and row_of(lab, second)["state"] == "waiting"
    assert UNBOOKED not in row_of(lab, second)["waiting_for"]
    first.finish()
    assert second.receive() == [1] and row_of(lab, second)["max"] == 5 * G


def test_a_percentage_of_unlike_gpus_counts_as_its_sum(lab):
    with_gpus(lab, 80 * G, 24 * G, 80 * G, 24 * G).write_policy("[default]\nuser_mem = 32G\n")
    assert "can never fit" in refusal(lab, "--gpus", "3", "--mem-per-gpu", "26%")
    run = hold(lab, "--gpus", "3", "--mem-per-gpu", "25%")
    assert (run.gpus, row_of(lab, run)["max"]) == ([0, 1, 3], 32 * G)
