# SPDX-License-Identifier: MIT
"""What `gpuquota why` finds for each common trouble, and for healthy programs.

The GPUs have 16, 8 and 24 GiB.
"""

import os
import signal
import time

import pytest
from lab import ALICE, ALL_GPUS, BOB, OUT_OF_MEMORY, G, M, eventually, stop
from runs import worker
from whys import fail, kinds, page, prose, why

pytestmark = [pytest.mark.sanitized, pytest.mark.no_limits]
BIGGEST = 2  # no other GPU has room for what fills this one


def flags(lab, pid):
    return lab.row(pid, BIGGEST)["flags"]


def climb(actor, size, steps):
    for _ in range(steps):
        actor.alloc(size)
        time.sleep(0.1)


@pytest.mark.slow
def test_growth(lab):
    actor = lab.actor(BIGGEST)
    actor.alloc(4 * G)
    climb(actor, 256 * M, 80)
    assert kinds(lab, actor.pid) == ["growth"]
    fail(actor, 256 * M)
    assert kinds(lab) == ["growth"]
    text = prose(lab)
    assert " a second. It likely" in text and "loss.item()" in text and "only delays" in text
    assert page(lab).isascii() and "0 |####" in page(lab) and "24.0 GiB |    " in page(lab)
    assert "█" in page(lab, env={"LC_ALL": "C.UTF-8"})


def test_a_warm_up_that_levels_off_is_healthy(lab):
    actor = lab.actor()
    began = time.monotonic()
    actor.alloc(G)
    climb(actor, 256 * M, 20)
    time.sleep(time.monotonic() - began)
    assert kinds(lab, actor.pid) == []
    assert "Nothing in its use of memory looks wrong" in page(lab, actor.pid)


def test_a_sawtooth_is_healthy(lab):
    actor = lab.actor()
    actor.alloc(G)
    for _ in range(8):
        tooth = []
        for _ in range(5):
            tooth.append(actor.alloc(G))
            time.sleep(0.1)
        for pointer in tooth:
            actor.free(pointer)
    actor.finish()
    answer = why(lab, actor.pid)
    assert (answer["cause"], answer["outcome"], answer["findings"]) == (None, "exited", [])


@pytest.mark.slow
def test_a_spike_from_stock_is_seen_exactly(lab):
    actor = lab.actor(BIGGEST)
    began = time.monotonic()
    actor.free(actor.alloc(20 * G))
    actor.alloc(6 * G)
    time.sleep(6 + 12 * (time.monotonic() - began))
    assert kinds(lab, actor.pid) == [], "a jump at the start is a warm-up"
    actor.free(actor.alloc(13 * G))
    assert kinds(lab, actor.pid) == ["spike"]
    assert "usually held 6.0 GiB, then jumped: its exact peak was 19.0 GiB" in prose(lab, actor.pid)
    actor.alloc(17 * G)
    fail(actor, 2 * G)
    assert kinds(lab) == ["spike"] and "torch.no_grad()" in page(lab)


@pytest.mark.parametrize(("policy", "cause"), [("", "gpu_full"), ("user_mem = 1G", "user_mem")])
@pytest.mark.parametrize("size", [25 * G, 2**64 - 1])
def test_too_large(lab, policy, cause, size):
    lab.write_policy(f"[default]\n{policy}\n")
    fail(lab.actor(), size)
    assert (why(lab)["cause"], kinds(lab)) == (cause, ["too_large"])
    assert "layer sizes" in prose(lab)


def test_own_size_beside_a_desktop(lab):
    lab.actor(BIGGEST).alloc(200 * M)
    actor = lab.actor(BIGGEST)
    actor.alloc(23 * G)
    fail(actor, G)
    assert kinds(lab) == ["own_size"]
    assert "was 200 MiB short" in prose(lab) and "more RAM will not help" in prose(lab)


def test_own_size_under_a_cap(lab):
    job = worker(lab, "--mem", "1G")
    job.alloc(G)
    fail(job, 2 * M)
    answer = why(lab, "--job", 1)
    assert (answer["cause"], answer["job"], answer["max"]) == ("job", "1", G)
    assert kinds(lab) == ["own_size"] and "larger --mem" in prose(lab)


def test_a_neighbour_and_a_gpu_with_room(server):
    server.write_policy("[global]\ncontact = ask in #gpu-help\n")
    server.start_daemon()
    alice, bob = server.actor(1, uid=ALICE), server.actor(1, uid=BOB)
    alice.alloc(G)
    bob.alloc(7 * G - M)
    fail(alice, 2 * M)
    assert alice.stderr == (
        "gpuquota: GPU 1 is full (not your quota): asked for 2 MiB, 1 MiB free\n"
        f"gpuquota:   this process 1.0 GiB; bob 7.0 GiB (pid {bob.pid}, actor);"
        " GPU 2 has 24.0 GiB free\n"
        "gpuquota:   see 'gpuquota why'\n"
    )
    bob.finish()
    assert (
        kinds(server, uid=ALICE) == kinds(server, "-u", "alice") == ["neighbour", "fits_elsewhere"]
    )
    text = prose(server, uid=ALICE)
    assert f"pid {bob.pid} (actor, bob) held 7.0 GiB" in text and "ask in #gpu-help" in text
    assert "gpuquota run --on 2 -- COMMAND" in text and "kill" not in text
    assert why(server, uid=BOB)["cause"] is None


@pytest.mark.parametrize(
    "rule",
    [
        "[default]\nallowed_gpus = 1",
        "[default]\nuser_mem = 8G",
        "[default]\nprocess_mem_per_gpu = 8G",
        "[gpu 0,2]\nowner = 61999\nlend = yes",
    ],
)
def test_no_gpu_is_advised_that_the_user_could_not_have(lab, rule):
    lab.write_policy(f"{rule}\n")
    actor = lab.actor(1, env=ALL_GPUS)
    actor.alloc(8 * G)
    fail(actor, G)
    assert kinds(lab) == ["own_size"]


def test_a_barred_gpu(lab):
    lab.write_policy("[default]\nallowed_gpus = 1\n")
    lab.start_daemon()
    assert lab.actor(None, env={"CUDA_VISIBLE_DEVICES": "0"})("use", 0) == [OUT_OF_MEMORY]
    assert (why(lab)["cause"], kinds(lab)) == ("allowed_gpus", ["fits_elsewhere"])


def fail_because_of(lab, holder):
    actor = lab.actor(BIGGEST)
    fail(actor, 20 * G)
    (finding,) = why(lab)["findings"]
    assert finding["advice"].endswith(f": gpuquota kill {holder}")
    assert f" gpuquota kill {holder}\n" in page(lab)
    return finding["kind"], actor.stderr


def test_own_processes_and_a_stopped_one(lab):
    holder = lab.actor(BIGGEST)
    holder.alloc(20 * G)
    assert fail_because_of(lab, holder.pid)[0] == "own_processes"
    stop(holder.pid)
    kind, stderr = fail_because_of(lab, holder.pid)
    assert kind == "stopped" and "(actor, stopped) 20.0 GiB" in stderr
    assert kinds(lab, holder.pid) == ["stopped"]


def test_idle(lab):
    lab.write_policy("[global]\nidle_after = 100ms\n[default]\nuser_mem = 22G\n")
    holder = lab.actor(BIGGEST)
    holder.alloc(20 * G)
    eventually(lambda: flags(lab, holder.pid) == ["idle"])
    kind, stderr = fail_because_of(lab, holder.pid)
    assert kind == "idle" and f"pid {holder.pid} (actor, idle " in stderr
    assert ", idle for " in prose(lab) and why(lab)["holders"][0]["flags"] == ["idle"]


def test_an_orphan_is_no_busy_nohup_job(lab):
    launcher = lab.actor(None)
    (pid,) = launcher("fork")
    lab.strays.append(pid)
    launcher.ok("use", BIGGEST)
    launcher.alloc(20 * G)
    os.kill(launcher.pid, signal.SIGKILL)
    launcher.process.wait()
    assert fail_because_of(lab, pid)[0] == "own_processes" and kinds(lab, pid) == []
    lab.set_policy("[global]\nidle_after = 100ms\n")
    eventually(lambda: "orphan" in flags(lab, pid))
    assert fail_because_of(lab, pid)[0] == "orphan" and kinds(lab, pid) == ["orphan"]


@pytest.mark.parametrize(("other", "kind"), [(4 * G, "imbalance"), (14 * G, "own_size")])
def test_imbalance(lab, other, kind):
    actor = lab.actor(2)
    actor.alloc(other)
    actor.ok("use", 0)
    actor.alloc(15 * G)
    assert kinds(lab, actor.pid) == ([kind] if kind == "imbalance" else [])
    fail(actor, 2 * G)
    assert kinds(lab) == [kind]
    assert kind != "imbalance" or "Peaks: GPU 0 15.0 GiB, GPU 2 4.0 GiB" in prose(lab)


def test_stray_contexts(lab):
    lab.sim.set(context_cost=512 * M)
    rank = lab.actor(BIGGEST)
    rank.ok("use", 0)
    rank.alloc(4 * G)
    eventually(lambda: lab.current() == 5 * G)
    assert kinds(lab, rank.pid) == ["stray_context"]
    actor = lab.actor(BIGGEST)
    actor.alloc(23 * G)
    eventually(lambda: lab.current() == 28 * G + 512 * M)
    fail(actor, 2 * M)
    assert kinds(lab) == ["stray_context", "own_size"]
    assert f"pid {rank.pid} (actor) held 512 MiB" in prose(lab) and "set_device" in page(lab)


def test_holders_that_cannot_be_seen(lab):
    lab.sim.set(nvml="foreign_pids")
    lab.actor(BIGGEST, env={"LD_PRELOAD": None}).alloc(20 * G)
    fail(lab.actor(BIGGEST), 17 * G)
    assert kinds(lab) == ["neighbour"] and "cannot see held" in prose(lab)


def test_no_cause_is_made_up_for_a_gpu_with_room(lab):
    actor = lab.actor(BIGGEST)
    lab.sim.set(fail_allocs=1)
    fail(actor, 17 * G)
    assert "says the driver (not your quota): asked for 17.0 GiB, 24.0 GiB seemed" in actor.stderr
    assert (why(lab)["cause"], kinds(lab)) == ("gpu_full", [])
