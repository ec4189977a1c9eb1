# SPDX-License-Identifier: MIT
"""How often the daemon asks NVML, when it closes NVML, and which faults of NVML it survives."""

import os
import signal
import time
from pathlib import Path

import pytest
from lab import ALL_GPUS, ONE_GIB, G, M, eventually, wait_gone

pytestmark = pytest.mark.sanitized
UNSHIMMED = {"LD_PRELOAD": None}


def sampler_of(lab):
    (pid,) = eventually(lab.sim.nvml_clients)
    assert f"PPid:\t{lab.daemon_pid()}\n" in Path(f"/proc/{pid}/status").read_text()
    return pid


def test_poll_sets_the_pace_and_nobody_can_force_a_tight_loop(lab):
    lab.write_policy("[global]\npoll = 1h\n")
    actor = lab.actor()
    time.sleep(0.5)
    lists = lab.sim.nvml_lists()
    for _ in range(10):
        lab.status()
    assert lab.sim.nvml_lists() == lists

    began = time.monotonic()
    for _ in range(20):
        lab.tool("reload")
        assert actor("contexts", 2, 2, M) == [4, 0, 0]
    samples = (lab.sim.nvml_lists() - lists) / 3
    assert samples <= 2 + 20 * (time.monotonic() - began)

    lab.set_policy("[global]\npoll = 100ms\n")
    eventually(lambda: lab.sim.nvml_lists() > lists + 3 * (samples + 10))


def test_with_nothing_to_measure_it_lets_go(lab):
    lab.start_daemon()
    actor = lab.actor()
    sampler_of(lab)
    actor.kill()
    eventually(lambda: not lab.sim.nvml_clients())


def test_a_reload_opens_nvml_anew_only_if_it_lacks_a_gpu(lab):
    lab.actor()
    first = sampler_of(lab)
    for _ in range(3):
        lab.tool("reload")
        lab.status()
    assert sampler_of(lab) == first

    lab.sim.set(lost_gpus=2)
    eventually(lambda: "cannot reach GPU 1" in lab.warnings())
    eventually(lambda: lab.tool("reload") and first not in lab.sim.nvml_clients())


@pytest.mark.slow
def test_a_slow_start_of_nvml_is_not_taken_for_a_hang(lab):
    lab.sim.set(nvml_init_delay_ms=6000)
    lab.start_daemon()
    eventually(lambda: lab.quick_status()["gpus"])
    assert "NVML" not in lab.daemon_log()


def test_on_a_signal_it_lets_go_until_a_reload(lab):
    lab.sim.set(context_cost=100 * M)
    actor = lab.actor()
    eventually(lambda: lab.current() == 100 * M)
    os.kill(lab.daemon_pid(), signal.SIGUSR1)
    eventually(lambda: not lab.sim.nvml_clients())
    assert lab.actor().has_room(824 * M)
    assert "NVML is closed for a minute" in lab.warnings()
    assert not lab.sim.nvml_clients()

    actor.ok("cuCtxSetLimit", 0, 50 * M)
    lab.tool("reload")
    assert (lab.warnings(), lab.current()) == ("", 250 * M)


@pytest.mark.parametrize("fault", [pytest.param("hang", marks=pytest.mark.slow), "crash", "absent"])
def test_a_sampler_that_fails_is_replaced_and_limits_hold_meanwhile(lab, fault):
    lab.sim.set(context_cost=100 * M)
    actor = lab.actor()
    eventually(lambda: lab.current() == 100 * M)
    first = sampler_of(lab)
    if fault == "crash":
        os.kill(first, signal.SIGKILL)
    else:
        lab.sim.set(nvml=fault)
        eventually(lambda: lab.warnings().startswith("NVML is not a"))
        assert lab.status()["gpus"][0]["name"] == lab.sim.name(0)
    assert lab.actor().has_room(824 * M)
    wait_gone(first)

    lab.sim.set(nvml="ok")
    actor.ok("cuCtxSetLimit", 0, 50 * M)
    eventually(lambda: lab.current() == lab.sim.held() and not lab.warnings())


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"nvml": "absent"}, "NVML is not available"),
        ({"nvml": "no_figure"}, "NVML gives no sizes on GPU 1"),
        ({"nvml": "foreign_pids"}, "NVML lists pids that cannot be seen from here"),
        ({"nvml": "foreign_pids"}, "NVML does not list all processes on GPU 1"),
        ({"lost_gpus": 2}, "NVML cannot reach GPU 1: it is lost"),
        ({"mig_gpus": 2}, "GPU 1 is in MIG mode"),
    ],
)
def test_where_nvml_is_blind_allocations_count_and_status_says_so(lab, settings, warning):
    lab.sim.set(context_cost=100 * M, cuda_skips_lost=False, **settings)
    lab.actor(1, env=UNSHIMMED).alloc(G)
    actor = lab.actor(1, env=ALL_GPUS)
    actor.alloc(24 * M)
    eventually(lambda: warning in lab.warnings())
    assert actor.has_room(1000 * M)

    lab.sim.set(nvml="ok", lost_gpus=0, mig_gpus=0)
    eventually(lambda: lab.current() == lab.sim.held() and not lab.warnings())


def test_a_new_gpu_shifts_the_indices_and_no_charge(lab):
    lab.write_policy("[default]\nuser_mem_per_gpu = 1G\n")
    actor = lab.actor(0)
    actor.alloc(600 * M)
    lab.sim.set(nvml_index_shift=1)
    lab.tool("reload")
    status = lab.status()
    assert [row["gpu"] for row in status["processes"]] == [1]
    assert (status["gpus"][1]["uuid"], status["gpus"][1]["current"]) == (lab.sim.uuid(0), 600 * M)
    assert actor.has_room(424 * M)
    assert "on GPU 1 (cuda:0)" in actor.stderr


def test_a_gpu_that_is_lost_keeps_its_charges_and_spoils_no_other(lab):
    lab.sim.set(context_cost=100 * M)
    actor = lab.actor(1)
    eventually(lambda: lab.current() == 100 * M)
    lab.sim.set(lost_gpus=2)
    actor.ok("use", 2)
    eventually(lambda: [gpu["current"] for gpu in lab.status()["gpus"]] == [0, 100 * M, 100 * M])
    assert [gpu["used"] for gpu in lab.status()["gpus"]] == [0, None, 100 * M]


@pytest.mark.parametrize("nvml", ["growing", "no_memory_info", "mps"])
def test_nvml_that_is_odd_still_gives_every_byte(lab, nvml):
    lab.sim.set(nvml=nvml, context_cost=100 * M, graphics_too=nvml == "growing")
    lab.actor(env=UNSHIMMED).alloc(200 * M)
    actor = lab.actor()
    eventually(lambda: lab.current() == 400 * M)
    assert actor.has_room(624 * M)
    assert lab.warnings() == ""


def test_an_mps_server_is_never_charged(lab):
    lab.write_policy(ONE_GIB)
    path = lab.dir / "nvidia-cuda-mps-server"
    path.symlink_to(lab.actor_path)
    server = lab.drive(path, env={"LD_PRELOAD": lab.shim})
    server.ok("use", 0)
    server.alloc(2 * G)
    assert lab.actor().has_room(G)
    assert f"pid {server.pid} is an MPS server, which is not charged" in lab.warnings()
