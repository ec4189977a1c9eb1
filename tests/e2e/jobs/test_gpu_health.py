# SPDX-License-Identifier: MIT
"""GPUs that cannot take a job: lost, taken in exclusive mode, or failing to make contexts."""

import resource

import pytest
from lab import ALICE, BOB, G, M, eventually
from runs import hold, queue, refusal, row_of
from simulator import Simulator
from whys import prose, why

pytestmark = pytest.mark.sanitized

ALL = {"CUDA_VISIBLE_DEVICES": "0,1"}  # a program's own choice, from which no GPU is hidden
NO_CONTEXT = "GPU 0 gave this program no CUDA context (not your quota): "
FAILING = "GPU 0 keeps failing to make CUDA contexts, although it has room"
# This puts the monotonic clock ahead by a second for each byte in a file.
CLOCK = """
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>
static long ahead(void)
{
    struct stat st;

    return stat("%s", &st) ? 0 : st.st_size;
}
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int ret = syscall(SYS_clock_gettime, clock, now);

    now->tv_sec += clock == CLOCK_MONOTONIC ? ahead() : 0;
    return ret;
}
int timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
    struct itimerspec real = *when;

    real.it_value.tv_sec -= real.it_value.tv_sec > ahead() ? ahead() : 0;
    return syscall(SYS_timerfd_settime, fd, flags, &real, old);
}
"""


def two_cards(lab):
    lab.sim = Simulator(lab.dir / "two-gpus", gpus=[8 * G, 8 * G])
    lab.use_build(lab.build)
    lab.sim.set(context_cost=300 * M)
    lab.write_policy("")
    return lab


@pytest.fixture
def pair(lab):
    return two_cards(lab)


def health(lab, **options):
    return [gpu["health"] for gpu in lab.status(**options)["gpus"]]


def try_job(lab, *options, **more):
    """Runs a job that makes a context. Returns its GPU, whether that worked, and its stderr."""
    script = f'echo "$CUDA_VISIBLE_DEVICES"; exec {lab.actor_path}'
    job = hold(lab, "--mem", "2G", *options, script=script, **more)
    worked = not job("use", 0)[0]
    job.finish()
    eventually(lab.books_are_empty)
    return job.gpus[0], worked, job.stderr


def fail_context(lab, **options):
    actor = lab.actor(None, env=ALL, **options)
    assert actor("use", 0)[0]
    actor.finish()
    return actor.stderr


@pytest.mark.parametrize("shim", [True, False])
def test_a_job_waits_for_an_exclusive_gpu_that_a_neighbour_is_on(pair, shim):
    pair.sim.set(exclusive_gpus=3)
    neighbour = pair.actor(env=ALL if shim else {"LD_PRELOAD": None})
    assert hold(pair, "--mem", "2G").gpus == [1]
    taken = "GPU 0 is taken, and admits one process at a time (exclusive mode)"
    assert taken in refusal(pair, "--mem", "2G") and taken in refusal(pair, "--gpus", 1)
    waiter = queue(pair, "--mem", "2G")
    assert taken in row_of(pair, waiter)["waiting_for"]
    assert health(pair) == ["taken", "taken"] and pair.warnings() == ""
    assert "GPU 0,1: taken, and admits one process at a time" in pair.tool("status").stdout
    assert "GPU 0: taken, and admits one process" in pair.tool("doctor").stdout
    for _ in range(3):
        assert NO_CONTEXT + "it admits one process at a time" in fail_context(pair)
    neighbour.finish()
    assert waiter.receive() == [0] and pair.warnings() == ""


def test_jobs_that_start_in_one_pass_do_not_share_an_exclusive_gpu(pair):
    pair.sim.set(exclusive_gpus=3)
    both = hold(pair, "--gpus", 2, "--mem-per-gpu", "1G")
    first, second, third = (queue(pair, "--mem", "1G") for _ in range(3))
    both.finish()
    assert sorted(first.receive() + second.receive()) == [0, 1]
    assert row_of(pair, third)["state"] == "waiting"


def test_an_mps_server_shares_its_exclusive_gpu(pair):
    pair.sim.set(exclusive_gpus=1)
    (pair.dir / "nvidia-cuda-mps-server").symlink_to(pair.actor_path)
    pair.drive(pair.dir / "nvidia-cuda-mps-server").ok("use", 0)
    assert [hold(pair, "--on", 0, "--mem", "1G").gpus for _ in range(2)] == [[0], [0]]


def test_a_prohibited_gpu_is_avoided(pair):
    pair.sim.set(prohibited_gpus=1)
    assert try_job(pair)[:2] == (1, True)
    assert "compute mode Prohibited" in pair.warnings()
    assert NO_CONTEXT + "its compute mode is Prohibited" in fail_context(pair)


@pytest.mark.parametrize("code", [2, 46, 214, 999, 555])
def test_after_a_few_failures_jobs_go_elsewhere_and_nobody_hears_of_a_full_gpu(pair, code):
    pair.sim.set(failing_gpus=1, failing_code=code)
    pair.start_daemon()
    results = [try_job(pair) for _ in range(8)]
    assert [result[:2] for result in results] == [(0, False)] * 3 + [(1, True)] * 5
    assert all(NO_CONTEXT in result[2] for result in results[:3])
    assert health(pair) == ["failing", "fine"]
    said = [pair.warnings(), pair.tool("doctor").stdout, pair.daemon_log()]
    assert all(FAILING in text for text in said)
    pid = pair.status()["failures"][0]["pid"]
    assert why(pair, pid)["cause"] == "no_context"
    explained = prose(pair, pid)
    assert "ran out" not in explained and "gpuquota run --on 1" in explained
    for text in (*said, explained, results[0][2]):
        assert "full" not in text and f"code {code}" not in text
        assert "dmesg" in text or "nvidia-smi" in text
    assert all(user["refusals"] == 0 for user in pair.status()["users"])


def test_one_users_failures_count_for_others_only_once_another_has_failed(server):
    two_cards(server).sim.set(failing_gpus=1)
    server.start_daemon()
    for _ in range(5):
        fail_context(server, uid=ALICE)
    assert "all of alice" in server.warnings()
    assert health(server, uid=BOB) == ["fine", "fine"]
    assert try_job(server, uid=ALICE)[:2] == (1, True)
    assert try_job(server, uid=BOB)[:2] == (0, False)
    assert try_job(server)[:2] == (1, True)


def test_a_context_that_is_made_clears_the_gpu(pair):
    pair.sim.set(failing_gpus=1)
    for _ in range(3):
        fail_context(pair)
    assert health(pair) == ["failing", "fine"]
    pair.sim.set(failing_gpus=0)
    assert try_job(pair, "--on", 0)[:2] == (0, True)
    assert health(pair) == ["fine", "fine"] and pair.warnings() == ""


def test_work_is_not_locked_out_when_every_gpu_fails(pair):
    pair.sim.set(failing_gpus=3)
    assert sorted(try_job(pair)[0] for _ in range(6)) == [0, 0, 0, 1, 1, 1]
    assert health(pair) == ["failing", "failing"]
    assert "fail" in pair.tool("doctor", expect=1).stdout
    pair.sim.set(failing_gpus=0)
    assert try_job(pair)[1]


def test_a_failing_gpu_is_tried_again_after_a_pause_that_doubles(pair, cc):
    def pass_seconds(count):
        with (pair.dir / "seconds").open("a") as file:
            file.write("s" * count)

    clock = cc("clock.so", CLOCK % (pair.dir / "seconds"))
    options = pair.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
    pair.start_daemon(env={"LD_PRELOAD": clock, "ASAN_OPTIONS": options})
    pair.sim.set(failing_gpus=1)
    for _ in range(3):
        fail_context(pair)
    pass_seconds(60)
    assert "is now being tried again" in pair.warnings()
    assert try_job(pair)[:2] == (0, False)
    assert "avoids it for 2 min" in pair.warnings() and try_job(pair)[:2] == (1, True)
    pair.sim.set(failing_gpus=0)
    pass_seconds(120)
    assert try_job(pair)[:2] == (0, True) and pair.warnings() == ""


def test_a_program_that_keeps_trying_counts_once(pair):
    pair.sim.set(failing_gpus=1)
    actor = pair.actor(None)
    assert all(actor("use", 0)[0] for _ in range(5))
    assert health(pair) == ["fine", "fine"]


@pytest.mark.parametrize("code", [1, 3, 700])
def test_a_programs_own_mistake_does_not_count(pair, code):
    pair.sim.set(failing_gpus=1, failing_code=code)
    assert [fail_context(pair) for _ in range(3)] == [""] * 3
    assert health(pair) == ["fine", "fine"]


@pytest.mark.plain  # TSan cannot run under such a limit
def test_a_limit_on_addresses_is_named_and_does_not_count(pair):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 60, 1 << 60))

    pair.sim.set(failing_gpus=1)
    for _ in range(3):
        assert "lift 'ulimit -v'" in fail_context(pair, preexec_fn=limit)
    assert health(pair) == ["fine", "fine"]


def test_a_full_gpu_is_called_full_and_does_not_count(pair):
    pair.holder(7600 * M)
    for _ in range(3):
        assert "GPU 0 is full (not your quota): asked for a new context" in fail_context(pair)
    assert health(pair) == ["fine", "fine"]


def test_a_lost_gpu_is_named_avoided_and_waited_for(pair):
    pair.start_daemon()
    assert health(pair) == ["fine", "fine"]
    pair.sim.set(lost_gpus=2)
    eventually(lambda: health(pair) == ["fine", "lost"])
    for text in (pair.warnings(), pair.tool("doctor", expect=1).stdout, pair.daemon_log()):
        assert "GPU 1: it is lost" in text and "NVML_ERROR_GPU_IS_LOST); see 'sudo dmesg" in text
    assert "GPU 1 is lost" in refusal(pair, "--on", 1)
    waiter = queue(pair, "--on", 1, script=f"exec {pair.actor_path}")
    assert [hold(pair, "--mem", "1G").gpus for _ in range(2)] == [[0], [0]]
    pair.sim.set(lost_gpus=0)
    waiter.ok("use", 0)
    assert pair.sim.held(1) == 300 * M and pair.warnings() == ""


def test_so_is_one_that_was_lost_before_the_daemon_started(pair):
    pair.write_policy("[default]\nuser_mem_per_gpu = 50%\n")
    pair.sim.set(lost_gpus=2)
    assert "GPU 1: it is lost" in pair.warnings()
    assert "(GPU 1 is lost); --wait queues it" in refusal(pair, "--on", 1)
    assert "never fit" in refusal(pair, "--wait", "--mem", "9G")
    waiters = [
        queue(pair, "--on", 1, "--mem", "1G"),
        queue(pair, "--gpus", 2, "--mem-per-gpu", "10%"),
    ]
    assert hold(pair, "--mem", "1G").gpus == [0]
    pair.sim.set(lost_gpus=0)
    pair.tool("reload")
    assert [waiter.receive() for waiter in waiters] == [[1], [0, 1]]


def test_a_job_gets_the_numbers_that_are_right_after_its_wait(pair):
    ahead = hold(pair, "--on", 1, "--mem", "6G")
    waiter = queue(pair, "--on", 1, "--mem", "6G")
    pair.sim.set(lost_gpus=1)
    eventually(lambda: health(pair) == ["lost", "fine"])
    ahead.finish()
    assert waiter.receive() == [0]


def test_without_nvml_a_gpu_that_may_have_room_is_not_called_full(pair):
    pair.sim.set(failing_gpus=1)
    pair.start_daemon(env={"LD_LIBRARY_PATH": None})
    for _ in range(3):
        told = fail_context(pair)
        assert NO_CONTEXT + "without NVML" in told and "is full" not in told
    assert FAILING not in pair.warnings() and why(pair)["cause"] == "no_context"


@pytest.mark.parametrize(("code", "words"), [(2, "lacks memory"), (214, "ECC"), (1, None)])
def test_the_code_is_put_in_words_while_the_daemon_is_down_too(pair, code, words):
    pair.sim.set(failing_gpus=1, failing_code=code)
    pair.start_daemon()
    actor = pair.actor(1, env={**ALL, "GPUQUOTA_POLICY": None})
    pair.kill_daemon()
    assert actor("use", 0) == [code]
    told = actor.stderr.partition(NO_CONTEXT)[2]
    assert words in told and "dmesg" in told if words else not told


def test_a_job_does_not_wait_for_the_job_around_it_to_leave_an_exclusive_gpu(pair):
    pair.sim.set(exclusive_gpus=3)
    assert hold(pair, "--on", 1, pair.gpuquota, "run", "--mem", "1G").gpus == [1]
    assert "GPU 1 is taken" in refusal(pair, "--on", 1)


def test_nvml_that_does_not_start_is_explained(pair):
    pair.sim.set(nvml="absent")
    words = "kernel module is not loaded (NVML_ERROR_DRIVER_NOT_LOADED); run 'sudo modprobe"
    assert words in pair.warnings()
    assert pair.tool("doctor", expect=1).stdout.count(words) == 2


def test_jobs_in_turn_find_an_exclusive_gpu_free(pair):
    pair.sim.set(exclusive_gpus=1)
    for _ in range(5):
        result = pair.tool("run", "--on", 0, "--mem", "1G", pair.actor_path, stdin="use 0\n")
        assert result.stdout.split()[0] == "0"


@pytest.mark.parametrize("trouble", ["failing_gpus", "exclusive_gpus", "prohibited_gpus"])
def test_plain_programs_are_placed_on_the_other_gpu(pair, trouble):
    pair.write_policy("[default]\nplacement = spread\n")
    pair.holder(4 * G, device=1, env=ALL)
    pair.actor(env=ALL)
    pair.sim.set(**{trouble: 1})
    for _ in range(3):
        fail_context(pair)
    assert pair.row(pair.holder().pid, gpu=1)
