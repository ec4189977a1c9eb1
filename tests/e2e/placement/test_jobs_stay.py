# SPDX-License-Identifier: MIT
"""A job stays on its GPUs, whatever its script does and however CUDA numbers the GPUs."""

import pytest
from lab import OUT_OF_MEMORY, USER, eventually

TOLD = "gpuquota: this job has GPU 2, and runs there as cuda:0 whatever CUDA_VISIBLE_DEVICES says\n"
LOOP = 'while read value; do echo "gpus()" | CUDA_VISIBLE_DEVICES=$value "$@"; done'


def job(lab, options, *wrapper, **more):
    return lab.program(lab.gpuquota, "run", "-q", *options.split(), *wrapper, **more)


def lose(lab, gpu):
    lab.sim.set(lost_gpus=1 << gpu)
    eventually(lambda: lab.status() and gpu not in lab.ask(verb="gpus")["counted"])


def test_a_job_with_one_gpu_runs_there_and_is_told_once(own):
    shell = job(own, "--on 2 --mem 1G", "sh", "-c", LOOP, "-")
    assert shell("2") == shell(own.sim.uuid(2)) == [2] and shell.stderr == ""
    for value in ("0", "7", "0,1", own.sim.uuid(1)):
        assert shell(value) == [2]
    assert shell("") == shell("-1") == []
    assert shell.stderr == TOLD


def test_python_sees_the_jobs_count_at_its_start(own):
    program = job(own, "--on 2", "env", "CUDA_VISIBLE_DEVICES=0,1,5")
    assert int(program("os.environ['CUDA_VISIBLE_DEVICES']")) == 2


@pytest.mark.parametrize("daemon", ["up", "down"])
def test_a_choice_inside_the_script_is_overridden_too(machine, daemon):
    program = job(machine, "--on 2 --mem 1G")
    program("choose('0')")
    if daemon == "down":
        machine.kill_daemon()
    assert (program("gpus()"), program("variable()")) == ([2], "2")
    assert "whatever CUDA_VISIBLE_DEVICES says" in program.stderr


@pytest.mark.parametrize("choice", [[], ["CUDA_VISIBLE_DEVICES=0"]])
def test_a_cleared_environment_stays_in_the_job(machine, choice):
    kept = [f"{name}={machine.env[name]}" for name in ("GPUSIM_STATE", "LD_LIBRARY_PATH")]
    assert job(machine, "--on 3", "env", "-i", *kept, *choice)("gpus()") == [3]


def test_a_larger_job_is_refused_elsewhere_with_the_numbers_to_use(own):
    program = job(own, "--on 2,3 --mem-per-gpu 1G")
    program("choose('0,3')")
    assert program("gpus()") == [0, 3]
    assert program("take(1 << 20, 0)") == OUT_OF_MEMORY
    assert program("take(1 << 20, 1)") == 0
    assert "GPU 0 is not one of this job's GPUs (2,3)" in program.stderr
    assert "CUDA_VISIBLE_DEVICES as it was, or choose among 2,3" in program.stderr
    assert "Take CUDA_VISIBLE_DEVICES out of the script" in own.tool("why").stdout

    without = job(own, "--on 1,3", "env", "-u", "CUDA_VISIBLE_DEVICES")
    assert without("gpus()") == [1, 3]


def test_cuda_skips_a_lost_gpu_and_so_do_our_numbers(own):
    early = job(own, "--on 2 --mem 1G")
    assert early("variable()") == "2"
    lose(own, 1)
    assert early("gpus()") == [2]

    # A program that does not load the shim has only the numbers.
    bare = ["env", "-u", "LD_PRELOAD"]
    late = job(own, "--on 2,3", *bare)
    assert (late("variable()"), late("gpus()")) == ("1,2", [2, 3])
    assert job(own, "--on 2,3", own.gpuquota, "run", "-q", "--on", 3, *bare)("gpus()") == [3]
    own.tool("pin", USER, "1,3")
    assert job(own, "", *bare)("gpus()") == [3]
    assert "CUDA_VISIBLE_DEVICES=2\n" in own.tool("env").stdout


def test_a_job_whose_own_gpu_is_lost_is_told_and_takes_no_other(own):
    program = job(own, "--on 1 --mem 1G")
    program("0")
    lose(own, 1)
    assert program("gpus()") == [] and "GPU 1 of this job is lost" in program.stderr


@pytest.mark.parametrize("skips", [True, False])
def test_a_pin_means_the_same_gpu_when_another_is_lost(machine, skips):
    machine.sim.set(cuda_skips_lost=skips)
    machine.set_policy("[default]\nallowed_gpus = 2\n")
    early = machine.program()
    early("0")
    lose(machine, 1)
    assert early("gpus()") == [2]
    eventually(lambda: machine.program()("variable()") == "1")
    assert machine.program()("gpus()") == [2]


def test_unlike_gpus_are_not_taken_in_cudas_own_order(own):
    own.sim.set(fast_gpus=1 << 3)
    assert own.program()("gpus()") == [3, 0, 1, 2]
    assert job(own, "--on 1,2", "env", "-u", "LD_PRELOAD")("gpus()") == [1, 2]
    assert job(own, "--on 1,2", "env", "CUDA_DEVICE_ORDER=FASTEST_FIRST")("gpus()") == [1, 2]

    own.set_policy("[default]\nuser_gpu_count = 2\n")
    assert own.program(env={"LD_PRELOAD": own.shim})("gpus()") == [1, 2]


@pytest.mark.parametrize("form", ["2", "02", "+2", " 2 ", "2x", "2,2", "2,-1,0", "{0}", "{0:.12}"])
def test_run_gives_plain_numbers_whatever_the_users_variable_was(own, form):
    program = job(own, "--mem 1G", env={"CUDA_VISIBLE_DEVICES": form.format(own.sim.uuid(2))})
    assert (program("variable()"), program("gpus()")) == ("2", [2])


@pytest.mark.parametrize("choice", ["0,1", "2,3", "0,1,2,3"])
def test_pytorch_counts_one_gpu_whatever_list_the_script_of_a_one_gpu_job_sets(own, cc, choice):
    """PyTorch counts the entries up to the first that is not below NVML's count."""
    program = job(own, "--on 1")
    program(f"ctypes.CDLL('{cc('libc10_cuda.so', '')}') and choose('{choice}')")
    count = program("nvml_count()")
    assert sum(int(entry) < count for entry in choice.split(",")) == 1
    assert program("gpus()") == [1]
    assert program("os.environ['CUDA_VISIBLE_DEVICES'], nvml_count()") == ["1", 4]


@pytest.mark.parametrize("size", ["", "--mem-per-gpu 1G"])
@pytest.mark.parametrize("joined", [False, True])
def test_a_larger_job_does_not_stray_while_the_daemon_is_down(machine, size, joined):
    machine.set_policy("")
    stray, tame = (job(machine, f"--on 2,3 {size}") for _ in range(2))
    stray("choose('0,3')")
    tame("0")
    if joined:
        stray("gpus()")
    machine.kill_daemon()
    stray.send("take(1 << 20, 0)")
    assert size or tame("take(1 << 20, 0)") == 0
    eventually(lambda: stray.stderr)
    machine.start_daemon()
    assert stray.receive() == [OUT_OF_MEMORY]
    assert "GPU 0 is not one of this job's GPUs (2,3)" in stray.stderr
