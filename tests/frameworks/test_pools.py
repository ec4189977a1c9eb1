# SPDX-License-Identifier: MIT
"""JAX and TensorFlow, which take a pool at the start and ask for less until it fits."""

import re
import time

import pytest
from machines import OUT_OF_MEMORY, PROGRAMS, G, M, eventually, prose, said_in, why
from stand_ins import CONTEXT

# What each advises for a larger pool, and for none at the start.
SETTINGS = {
    "jax": ("XLA_PYTHON_CLIENT_MEM_FRACTION=.9", "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
    "tensorflow": ("TF_DEVICE_MIN_SYS_MEMORY_IN_MB=512", "TF_FORCE_GPU_ALLOW_GROWTH=true"),
}
both = pytest.mark.parametrize("framework", SETTINGS)


def start(lab, framework, *settings):
    env = {"LD_PRELOAD": lab.shim, **dict(setting.split("=") for setting in settings)}
    program = lab.drive("python", PROGRAMS / "pool.py", framework, env=env)
    program.ok("start")
    return program


def pool_of(lab, program):
    eventually(lambda: lab.row(program.pid)["overhead"] == CONTEXT)
    return lab.row(program.pid)["current"] - CONTEXT


def assert_unblamed(lab, program):
    answer = why(lab, program.pid)
    assert (said_in(program.stderr), answer["cause"], answer["findings"]) == ([], None, [])


@both
def test_the_default_start_and_a_failure_inside_the_pool(machine, framework):
    lab = machine(framework, "user_mem = 4G")
    program = start(lab, framework)
    program.ok("take", 1024)
    pool = pool_of(lab, program)
    if framework == "jax":
        program.ok("train")
        assert pool == program.ok("pool") == 3 * G
    else:
        assert pool // M == int(re.search(r"with (\d+) MB memory", program.stderr)[1])

    assert program("take", 2200) == [OUT_OF_MEMORY]
    program.ok("clear")
    program.ok("take", 2200)
    assert pool_of(lab, program) == pool and program.finish() == 0
    assert_unblamed(lab, program)
    for text in (prose(lab), prose(lab, program.pid)):
        assert "ran out inside the pool" in text and all(s in text for s in SETTINGS[framework])
        assert "Only programs" not in text and "looks wrong" not in text

    advised = start(lab, framework, *SETTINGS[framework])
    advised.ok("take", 1024)
    assert pool_of(lab, advised) < pool
    advised.ok("take", 2048)
    assert pool_of(lab, advised) > 3 * G


@both
@pytest.mark.parametrize(
    ("policy", "card"), [("user_mem = 4G", 16), ("", 4)], ids=["quota", "card"]
)
def test_a_second_start_beside_it(machine, framework, policy, card):
    lab = machine(framework, policy, [card * G])
    first, second = start(lab, framework), start(lab, framework)
    first.ok("take", 1)
    # TensorFlow sizes its pool by what is free, so there is room unless another comes between.
    if framework == "tensorflow":
        other = lab.actor()
        other.alloc(other.info()[0] - 400 * M)
    second.ok("take", 256)
    assert pool_of(lab, second) < 512 * M and why(lab, second.pid)["retries"] > 3
    assert_unblamed(lab, second)
    assert (lab.status()["failures"], lab.status()["users"][0]["refusals"]) == ([], 0)

    assert second("take", 256) == [OUT_OF_MEMORY]
    said = said_in(second.stderr.partition("the framework's error")[0])
    assert len(said) == 3 and ("user_mem" if policy else "GPU 0 is full") in said[0]
    answer = why(lab)
    assert (answer["pid"], answer["failures"]) == (second.pid, 1)
    assert answer["findings"][0]["kind"] == "own_processes"
    assert SETTINGS[framework][1] in answer["findings"][0]["advice"]

    assert first.finish() == 0
    second.ok("take", 256)
    assert second.finish() == 0 and said_in(second.stderr) == said
    assert why(lab)["outcome"] == "recovered" and lab.sim.peak() <= 4 * G


def test_a_cell_that_is_run_again_and_then_fails_inside_the_pool(machine):
    lab = machine("jax", "user_mem = 4G")
    other = lab.holder(2500 * M)
    program = start(lab, "jax", SETTINGS["jax"][1])
    assert program("take", 1500) == [OUT_OF_MEMORY]
    # The user's pause is as long as XLA's own wait.
    time.sleep(9.5)
    assert program("take", 1500) == [OUT_OF_MEMORY]
    assert (len(said_in(program.stderr)), why(lab)["failures"]) == (6, 2)
    other.finish()
    program.ok("take", 1500)
    assert why(lab)["outcome"] == "recovered" and "inside the pool" in prose(lab)


def test_contexts_on_every_gpu_are_no_blame(machine):
    lab = machine("jax", "user_mem = 4G", [16 * G] * 4)
    program = start(lab, "jax")
    program.ok("train")
    assert program.ok("pool") < 3 * G
    assert_unblamed(lab, program)


def test_another_allocator_is_told_at_once(machine):
    lab = machine("jax", "user_mem = 1G")
    program = start(lab, "jax", "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async", SETTINGS["jax"][1])
    program.ok("take", 512)
    assert program("take", 512) == [OUT_OF_MEMORY]
    assert len(said_in(program.stderr)) == 3 and "jax.checkpoint" in prose(lab)


def test_one_gpu_too_many_and_the_command_that_cures_it(machine):
    lab = machine("tensorflow", "user_gpu_count = 1\nplacement = off", [16 * G] * 2)
    command = ["python", PROGRAMS / "pool.py", "tensorflow"]
    lab.run(*command, env={"LD_PRELOAD": lab.shim}, expect=1)
    (finding,) = why(lab)["findings"]
    assert "opens every GPU" in finding["text"] and "CUDA_VISIBLE_DEVICES" in finding["advice"]
    cured = lab.run(*finding["command"].split()[:-1], *command, stdin="take 1\n")
    assert cured.stdout.split() == ["0"]
