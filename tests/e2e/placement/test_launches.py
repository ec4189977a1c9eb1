# SPDX-License-Identifier: MIT
"""The ranks and workers of one launch see the same GPUs, and other programs get their own."""

import os
import signal
import socket

import pytest
from lab import BOB, G, eventually, stop


def rank(lab, number, **variables):
    return lab.program(env={"LOCAL_RANK": number, **variables})


@pytest.mark.parametrize(
    "variables",
    [{"MASTER_PORT": 29500}, {"PMIX_NAMESPACE": "prterun-1@1"}, {"OMPI_COMM_WORLD_SIZE": 2}],
    ids=lambda variables: next(iter(variables)),
)
def test_ranks_share_an_order_and_the_next_launch_gets_a_new_one(machine, variables):
    first = rank(machine, 1, **variables)
    order = first("gpus()")
    machine.fill(order[0], 7 * G)
    second = rank(machine, 0, **variables)
    assert second("gpus()") == order
    assert machine.program(uid=BOB, env=variables)("gpus()")[0] != order[0]

    first.finish()
    second.finish()
    eventually(lambda: machine.row(second.pid, order[0]) is None)
    assert order[0] not in rank(machine, 0, **variables)("gpus()")


def test_mpich_ranks_are_known_by_their_socket_even_behind_wrappers(machine):
    def start():
        ours, theirs = socket.socketpair()
        env = {"PMI_FD": theirs.fileno(), "PMI_SIZE": 2}
        with ours, theirs:
            return machine.program("sh", "-c", '"$@"; :', "-", env=env, pass_fds=[theirs.fileno()])

    order = start()("gpus()")
    machine.fill(order[0], 7 * G)
    assert start()("gpus()") == order


def test_ranks_that_a_running_rank_0_starts_follow_it(machine):
    def child(**variables):
        run = f"__import__('subprocess').check_output({list(map(str, machine.python))}"
        return parent(f"json.loads({run}, input=b'gpus()', env={{**os.environ, **{variables}}}))")

    parent = machine.program()
    order = parent("gpus()")
    machine.fill(order[0], 7 * G)
    assert child(MASTER_PORT="1234", LOCAL_RANK="1") == order

    # The trials of a sweep are on their own, though the program that starts them uses CUDA.
    assert child()[0] != order[0]
    assert child(MASTER_PORT="1235", LOCAL_RANK="0")[0] != order[0]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_workers_of_a_pool_share_an_order(machine, method):
    machine.tool("set", "default", "user_gpu_count=max", "placement=spread")
    parent = machine.program()
    orders = parent(f"workers('{method}', 4)")
    assert orders == [orders[0]] * 4 and len(orders[0]) == 4
    machine.fill(orders[0][0], 7 * G)
    assert parent("gpus()") == orders[0]
    assert machine.program()(f"workers('{method}', 1)")[0][0] != orders[0][0]


def test_the_programs_of_a_shells_loop_each_get_a_fresh_choice(machine):
    machine.tool("set", "default", "user_gpu_count=1")
    loop = 'while read line; do echo "$line" | "$@"; done'
    shell = machine.program("bash", "-c", loop, "-")
    seen = []
    for _ in range(4):
        seen += shell("gpus()")
        machine.fill(seen[-1], 5 * G)
    assert sorted(seen) == [0, 1, 2, 3]


def test_a_job_without_gpus_of_its_own_is_one_launch(machine):
    loop = 'while read line; do echo "$line" | "$@"; done'
    job = machine.program(machine.gpuquota, "run", "-q", "bash", "-c", loop, "-")
    order = job("gpus()")
    machine.fill(order[0], 7 * G)
    assert job("gpus()") == order
    assert machine.program(machine.gpuquota, "run", "-q")("gpus()")[0] != order[0]


def test_workers_that_are_handed_parts_of_the_list_get_different_gpus(machine):
    whole = machine.program()("variable()")
    for entry in whole.split(","):
        machine.fill(int(entry), 7 * G)
    parts = [{"CUDA_VISIBLE_DEVICES": part, "GPUQUOTA_PINNED": whole} for part in whole.split(",")]
    workers = [machine.program(env=part) for part in parts]
    gpus = [gpu for worker in workers for gpu in worker("gpus()")]
    assert sorted(gpus + [int(entry) for entry in whole.split(",")]) == [0, 1, 2, 3]
    assert [worker("variable()") for worker in workers] == whole.split(",")


def test_a_launch_outlives_a_restart_of_the_daemon(machine):
    first, second = (rank(machine, number, MASTER_PORT=29500) for number in range(2))
    second("0")
    machine.fill(0, 2 * G)
    order = first("gpus()")
    assert first("take(7 << 30)") == 0
    machine.kill_daemon()
    machine.start_daemon()
    assert second("gpus()") == order
    assert machine.program()("gpus()")[0] != order[0]


def test_ranks_follow_one_that_gave_up_on_a_slow_daemon(machine):
    first = rank(machine, 0, MASTER_PORT=29500)
    at_start = [int(word) for word in first("variable()").split(",")]
    machine.fill(at_start[0], 7 * G)
    daemon = machine.daemon_pid()
    stop(daemon)
    assert first("gpus()") == at_start
    os.kill(daemon, signal.SIGCONT)
    assert first("take(1 << 20)") == 0
    eventually(lambda: machine.row(first.pid, at_start[0]))
    assert rank(machine, 1, MASTER_PORT=29500)("gpus()") == at_start


@pytest.mark.sanitized
def test_entries_come_and_go_with_their_processes(own):
    def start(**variables):
        actor = own.holder(G, env=variables)
        return actor, next(gpu for gpu in range(4) if own.sim.held(gpu, actor.pid))

    own.write_policy("[default]\nplacement = spread\n")
    (first, gpu), (_, other) = start(MASTER_PORT=1), start()
    own.kill_daemon()
    own.start_daemon()
    second, same = start(MASTER_PORT=1)
    assert same == gpu != other
    first.kill()
    assert start(MASTER_PORT=1)[1] == gpu
    job = own.drive(own.gpuquota, "run", "-q", own.actor_path)
    job.ok("use", 0)
    job.ok("exec")
    job.ok("use", 0)
    assert job.finish() == second.finish() == 0


@pytest.mark.parametrize("name", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"])
def test_a_rank_that_has_no_gpu_is_told_why(machine, name):
    def said(number, *wrapper):
        program = machine.program(*wrapper, env={name: number})
        program("gpus()")
        program.finish()
        return program.stderr

    assert said(1) == ""
    assert "rank 2 has no cuda:2, because user_gpu_count shows you only 2 GPUs" in said(2)
    assert "because this job has only 1 GPU\n" in said(1, machine.gpuquota, "run", "-q", "--on", 3)
    assert said(3, "env", "CUDA_VISIBLE_DEVICES=3") == ""
    machine.set_policy("[default]\nallowed_gpus = 1-3\n")
    assert "because you can use only 3 GPUs" in said(3)
    machine.set_policy("[default]\nplacement = spread\n")
    assert said(4) == ""


def test_workers_that_take_parts_of_lists_of_different_ages_get_different_gpus(machine):
    """Each of Ray's workers starts with the list of that moment, and picks its entry itself."""

    def worker(position):
        program = machine.program()
        program(f"choose(variable().split(',')[{position}])")
        return program

    first = worker(0)
    [gpu] = first("gpus()")
    assert first("take(6 << 30)") == 0
    whole = first("os.environ['GPUQUOTA_PINNED']")
    eventually(lambda: machine.program()("variable()") != whole)
    assert worker(1)("gpus()") != [gpu]
