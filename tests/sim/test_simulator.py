# SPDX-License-Identifier: MIT
"""The simulator keeps the rules that the other tests rely on."""

import ast
import os
import random
import select
import signal
import subprocess
import sys
import time

import pytest
from paths import BUILD
from simulator import Simulator

M = 1 << 20
G = 1 << 30

# Evaluates one line of Python after another, with the two libraries at hand.
CLIENT = """
import os, sys, threading
from ctypes import *
cu, nv = CDLL("libcuda.so.1"), CDLL("libnvidia-ml.so.1")

def out(fn, *args, kind=c_uint64):
    value = kind()
    return fn(byref(value), *args), value.value

def use(dev):
    cu.cuInit(0)
    return cu.cuCtxSetCurrent(c_void_p(out(cu.cuDevicePrimaryCtxRetain, dev)[1]))

def alloc(size): return out(cu.cuMemAlloc_v2, c_size_t(size))
def free(ptr): return cu.cuMemFree_v2(c_uint64(ptr))

def churn(size):
    use(0)
    while True:
        free(alloc(size)[1])

def names():
    texts = [create_string_buffer(64) for _ in range(out(cu.cuDeviceGetCount)[1])]
    for dev, text in enumerate(texts):
        cu.cuDeviceGetName(text, 64, dev)
    return [text.value.decode() for text in texts]

def listed(index):
    gpu, count, rows = c_void_p(), c_uint(8), (c_uint64 * 24)()
    nv.nvmlInit_v2()
    nv.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu))
    nv.nvmlDeviceGetComputeRunningProcesses_v3(gpu, byref(count), rows)
    # Each row starts with a pid of 32 bits, which is followed by padding.
    return {rows[3 * i] & 0xFFFFFFFF: rows[3 * i + 1] for i in range(count.value)}

def in_child(fn):
    return os.WEXITSTATUS(os.waitpid(os.fork() or os._exit(fn()), 0)[1])

for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


class Client(subprocess.Popen):
    def send(self, expression):
        print(expression, file=self.stdin, flush=True)

    def is_busy(self):
        return not select.select([self.stdout], [], [], 0.1)[0]

    def __call__(self, expression):
        self.send(expression)
        return ast.literal_eval(self.stdout.readline())


@pytest.fixture
def sim(tmp_path):
    return Simulator(tmp_path / "gpus", gpus=[8 * G, 2 * G, G])


@pytest.fixture
def start(sim):
    clients = []

    def start_client(gpu=0, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        client = Client([sys.executable, "-Sc", CLIENT], env={**sim.env(BUILD), **env}, **pipes)
        clients.append(client)
        assert gpu is None or client(f"use({gpu})") == 0
        return client

    yield start_client
    for client in clients:
        client.kill()
        client.communicate()


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_no_state_means_no_device(start):
    assert start(None, GPUSIM_STATE="")("cu.cuInit(0), alloc(1)[0], nv.nvmlInit_v2()") == (
        100,
        3,
        9,
    )


def test_processes_share_a_card(sim, start):
    first, second = start(1), start(1)
    assert first(f"alloc({G + 1})")[0] == 0
    assert second(f"alloc({G})[0], alloc({G - 1})[0]") == (2, 0)
    assert second(f"use(2), alloc({M})[0]") == (0, 0)
    assert (sim.held(1), sim.held(2), sim.held(pid=first.pid)) == (2 * G, M, G + 1)
    assert (sim.peak(0), sim.peak(1), sim.peak()) == (0, 2 * G, 2 * G + M)


def test_reset_peak_starts_from_what_is_held(sim, start):
    client = start()
    client(f"alloc({M}), free(alloc({G})[1])")
    sim.reset_peak()
    assert sim.peak() == M
    client(f"free(alloc({M})[1])")
    assert sim.peak() == 2 * M


@pytest.mark.parametrize("end", ["zombie", "exec"])
def test_the_dead_never_count_beside_a_newer_allocation(sim, start, end):
    old, new = start(), start()
    old(f"alloc({G})")
    if end == "zombie":
        old.kill()
        os.waitid(os.P_PID, old.pid, os.WEXITED | os.WNOWAIT)
    else:
        old("os.execv('/bin/sh', ['sh', '-c', 'echo 0; read line'])")
    new(f"alloc({G})")
    assert sim.peak() == sim.held() == G


def test_a_forked_child_has_no_driver_and_can_be_made_to_keep_nothing(sim, start):
    sim.set(fork_keeps_memory=False)
    client = start()
    client(f"alloc({G})")
    assert client("in_child(lambda: cu.cuInit(0)), in_child(lambda: alloc(1)[0])") == (3, 3)
    assert sim.held() == G
    client("os.fork() or os._exit(len(sys.stdin.read()))")
    client.kill()
    client.wait()
    assert sim.held() == 0


def test_a_forked_child_keeps_its_parents_memory(sim, start):
    client = start()
    client(f"alloc({G})")
    client("os.fork() or os._exit(len(sys.stdin.read()))")
    client.kill()
    client.wait()
    assert start(gpu=None)("listed(0)") == {client.pid: G}
    client.stdin.close()
    wait_until(lambda: sim.held() == 0)
    client.stdin = None


def test_a_pool_can_grow_beside_pending_frees_until_the_card_is_full(sim, start):
    sim.set(pool_frees_pend=True)
    client = start()
    streams = [client("out(cu.cuStreamCreate, 1)[1]") for _ in range(3)]
    for index, held in ((0, 3 * G), (0, 3 * G), (1, 6 * G), (2, 6 * G)):
        stream = f"c_void_p({streams[index]})"
        result, ptr = client(f"out(cu.cuMemAllocAsync, c_size_t({3 * G}), {stream})")
        assert (result, sim.held()) == (0, held)
        client(f"cu.cuMemFreeAsync(c_uint64({ptr}), {stream})")


def test_a_stream_that_waits_for_an_event_reuses_what_was_freed_before_it(sim, start):
    sim.set(pool_frees_pend=True)
    client = start()
    first, second = (f"c_void_p({client('out(cu.cuStreamCreate, 1)[1]')})" for _ in range(2))
    event = f"c_void_p({client('out(cu.cuEventCreate, 0)[1]')})"
    early, late = (client(f"out(cu.cuMemAllocAsync, c_size_t({G}), {first})[1]") for _ in range(2))
    client(f"cu.cuMemFreeAsync(c_uint64({early}), {first}), cu.cuEventRecord({event}, {first})")
    client(f"cu.cuMemFreeAsync(c_uint64({late}), {first})")
    assert client(f"cu.cuEventQuery({event})") == 600
    assert client(f"cu.cuStreamWaitEvent({second}, {event}, 0)") == 0
    for held in (2 * G, 3 * G):
        client(f"out(cu.cuMemAllocAsync, c_size_t({G}), {second})")
        assert sim.held() == held


def test_a_checkpoint_leaves_the_card_and_a_restore_needs_room(sim, start):
    client, other = start(), start()

    def steps(*verbs):
        return [client(f"cu.cuCheckpointProcess{verb}(os.getpid(), None)") for verb in verbs]

    client(f"alloc({5 * G})")
    assert steps("Checkpoint", "Lock", "Checkpoint") == [401, 0, 0]
    assert other("listed(0)") == {other.pid: 0}
    assert steps("Restore", "Unlock") == [0, 0]
    assert (client("alloc(0)[0]"), sim.held()) == (1, 5 * G)
    steps("Lock", "Checkpoint")
    ptr = other(f"alloc({5 * G})[1]")
    assert steps("Restore") == [2]
    other(f"free({ptr})")
    assert steps("Restore", "Unlock") == [401, 401]
    client.send("alloc(1)")
    assert client.is_busy()


def test_closing_descriptors_changes_nothing(sim, start):
    assert start()(f"alloc({M})[0], os.closerange(3, 1024), alloc({M})[0]") == (0, None, 0)
    start()(f"alloc({M})")
    assert sim.held() == sim.peak() == 3 * M


def test_stopping_and_killing_at_any_moment(sim, start):
    steady, rng = start(), random.Random(1)
    for _ in range(5):
        busy = [start() for _ in range(3)]
        for client in busy:
            client(f"[threading.Thread(target=churn, args=[{M}]).start() for _ in 'ab']")
        for _ in range(30):
            rng.choice(busy).send_signal(rng.choice([signal.SIGSTOP, signal.SIGCONT]))
            assert steady(f"free(alloc({G})[1])") == 0
            assert sim.held() in range(0, 7 * M, M)
        for client in busy:
            client.kill()
            client.wait()
        assert sim.held() == 0
    assert G < sim.peak() <= G + 6 * M


def test_many_allocations_end_with_their_context(sim, start):
    client = start()
    assert client("len({alloc(3) for _ in range(200_000)})") == 200_000
    assert sim.held() == 600_000
    assert client("cu.cuDevicePrimaryCtxReset_v2(0), alloc(1)[0]") == (0, 709)
    assert sim.held() == 0


def test_context_lifetimes(sim, start):
    sim.set(context_cost=M, fail_retains=1)
    client = start(None)
    assert client("cu.cuInit(0), out(cu.cuDevicePrimaryCtxRetain, 0)[0]") == (0, 2)
    client("use(0), use(0), alloc(5), cu.cuDevicePrimaryCtxRelease_v2(0)")
    assert sim.held() == M + 5
    assert client("[cu.cuDevicePrimaryCtxRelease_v2(0) for _ in 'ab']") == [0, 201]
    _, ctx = client("out(cu.cuCtxCreate_v2, 0, 1)")
    client(f"alloc(7), out(cu.cuCtxAttach, 0), cu.cuCtxDetach(c_void_p({ctx}))")
    assert sim.held() == sim.held(1) == M + 7
    client(f"cu.cuCtxDetach(c_void_p({ctx}))")
    assert sim.held() == 0
    assert client("out(cu.cuCtxCreate_v2, 0, 2)") == (0, ctx)


def test_kinds_of_memory(sim, start):
    client = start()
    _, address = client("alloc(1)")
    assert client(f"free({address}), free({address}), alloc(2)") == (0, 1, (0, address))
    assert client("cu.cuMemFree(out(cu.cuMemAlloc, 9, kind=c_uint)[1])") == 0
    client("out(cu.cuMemAllocPitch_v2, byref(c_size_t()), c_size_t(4), c_size_t(10), 4)")
    client(f"out(cu.cuMemAllocManaged, c_size_t({M}), 1)")
    assert sim.held() == 2 + 5120 + M
    assert client("listed(0), listed(1)") == ({client.pid: 2 + 5120}, {})


def test_faults(sim, start):
    client = start()
    sim.set(fail_allocs=1, fail_frees=1, nvml="absent")
    assert client("alloc(1)[0], free(alloc(1)[1]), nv.nvmlInit_v2()") == (2, 999, 9)
    assert sim.held() == 1


def test_slow_calls_hold_their_memory_throughout(sim, start):
    allocating, freeing = start(), start()
    _, address = freeing("alloc(1)")
    sim.set(alloc_delay_ms=60_000, free_delay_ms=60_000)
    freeing.send(f"free({address})")
    allocating.send(f"alloc({M})")
    wait_until(lambda: sim.held() == M + 1)
    assert allocating.is_busy() and freeing.is_busy()
    assert sim.held() == M + 1


def test_nvml_hangs_until_told_otherwise(sim, start):
    client = start()
    sim.set(nvml="hang")
    client.send("nv.nvmlInit_v2()")
    assert client.is_busy()
    sim.set(nvml="ok")
    assert client.stdout.readline() == "0\n"


def test_nvml_finds_a_gpu_by_its_uuid(sim, start):
    client = start()
    client("nv.nvmlInit_v2()")
    find = "out(lambda gpu: nv.nvmlDeviceGetHandleByUUID(b'{}', gpu))"
    assert client(find.format(sim.uuid(1))) == client(
        "out(lambda gpu: nv.nvmlDeviceGetHandleByIndex_v2(1, gpu))"
    )
    assert client(find.format("GPU-0"))[0] == 6


def test_nvml_knows_its_clients(sim, start):
    leaving, dying = start(), start()
    leaving("listed(0)")
    dying("listed(0)")
    assert sim.nvml_clients() == sorted([leaving.pid, dying.pid])
    leaving("nv.nvmlShutdown()")
    dying.kill()
    dying.wait()
    assert (sim.nvml_clients(), sim.nvml_lists()) == ([], 2)


def test_memory_that_no_allocation_asks_for(sim, start):
    sim.set(alloc_rounding=2 * M)
    client = start()
    client(f"alloc(1), [cu.cuCtxSetLimit(0, c_size_t(size)) for size in ({G}, {M})]")
    assert client("listed(0)") == {client.pid: 3 * M}
    client("cu.cuDevicePrimaryCtxReset_v2(0)")
    assert sim.held() == 0


@pytest.mark.parametrize(
    "visible, result, gpus",
    [
        ("2, 0", 0, [2, 0]),
        ("0,2,-1,1", 0, [0, 2]),
        ("{1:.9},{0}", 0, [1, 0]),
        ("1,{0}", 0, [1]),
        ("GPU-", 100, []),
        ("", 100, []),
        ("0,0", 101, []),
    ],
)
def test_visible_devices(sim, start, visible, result, gpus):
    client = start(None, CUDA_VISIBLE_DEVICES=visible.format(sim.uuid(0), sim.uuid(1)))
    assert client("cu.cuInit(0), names()") == (result, [sim.name(gpu) for gpu in gpus])
