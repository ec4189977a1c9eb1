# SPDX-License-Identifier: MIT
"""Slurm jobs whose shares differ from card to card, or do not fit. Cards have 16, 8 and 24 GiB."""

import json

import pytest
from lab import ALICE, BOB, G, M, eventually
from origins import actor_under

pytestmark = pytest.mark.sanitized
UNEVEN = {"shards": [1, 8], "gpus": (0, 1)}
SHARES = [2 * G, 8 * G]


@pytest.fixture
def node(server, slurm):
    server.set_policy("")
    return server


def sizes(actor):
    """The size that the actor is told of GPUs 0 and 1."""
    return [actor.ok("use", gpu) or actor.info()[1] for gpu in (0, 1)]


def overbooked(node):
    events = json.loads(node.tool("log", "--json").stdout)["events"]
    return [event for event in events if event["event"] == "overbooked"]


def test_each_card_has_its_own_share(node, slurm):
    slurm.prolog(7, ALICE, **UNEVEN)
    (job,) = node.status()["jobs"]
    assert (job["mem_on_gpus"], job["mem_per_gpu"], job["max"]) == (SHARES, 8 * G, 10 * G)
    assert [gpu["booked"] for gpu in node.status()["gpus"]] == [*SHARES, 0]
    assert " 2.0 GiB + 8.0 GiB " in node.tool("jobs").stdout
    assert node.actor(uid=BOB).has_room(14 * G)

    actor = slurm.actor(7, ALICE)
    assert actor.has_room(2 * G) and sizes(actor) == SHARES and actor.has_room(8 * G)
    assert "on GPU 0: Slurm job 7 holds 0 B of 2.0 GiB" in actor.stderr
    assert "warning" not in actor.stderr


def test_uneven_shares_hold_in_an_outage_and_after_it(node, slurm):
    node.set_policy("[global]\non_daemon_down = local\n")
    slurm.prolog(7, ALICE, **UNEVEN)
    actor = slurm.actor(7, ALICE)
    node.kill_daemon()
    assert actor.has_room(2 * G) and sizes(actor) == SHARES and actor.has_room(8 * G)
    node.start_daemon()
    later = slurm.actor(7, ALICE)
    assert later.has_room(2 * G) and sizes(later) == SHARES and later.has_room(8 * G)
    assert node.status()["jobs"][0]["mem_on_gpus"] == SHARES


def test_uneven_shares_outlast_a_restart_without_nvml(node, slurm):
    slurm.prolog(7, ALICE, **UNEVEN)
    node.kill_daemon()
    node.sim.set(nvml="absent")
    node.start_daemon()
    actor = slurm.actor(7, ALICE)
    assert actor.has_room(2 * G) and sizes(actor) == SHARES and actor.has_room(8 * G)


def test_what_the_epilog_leaves_does_not_get_the_larger_share_on_the_smaller_card(node, slurm):
    slurm.prolog(7, ALICE, **UNEVEN)
    actor = slurm.actor(7, ALICE)
    slurm.epilog(7)
    assert actor.has_room(2 * G)


def test_a_card_without_shards_beside_one_with_shards_is_whole(node, slurm):
    slurm.prolog(7, ALICE, [1, None], gpus=(0, 1))
    assert sizes(slurm.actor(7, ALICE)) == SHARES


def test_untracked_memory_is_over_the_share_of_its_own_card(node, slurm):
    slurm.prolog(7, ALICE, **UNEVEN)
    actor = slurm.actor(7, ALICE, shim=False)
    actor.alloc(3 * G)
    eventually(lambda: "over" in (node.row(actor.pid) or {}).get("flags", []))


@pytest.mark.parametrize(
    ("size", "gpu", "cap"), [("1G", 0, G), ("4G", 1, 4 * G), ("50%", 1, 4 * G), ("9G", 1, 8 * G)]
)
def test_a_run_inside_gets_a_card_whose_share_is_large_enough(node, slurm, size, gpu, cap):
    slurm.prolog(7, ALICE, **UNEVEN)
    run = [node.gpuquota, "run", f"--mem={size}", "--"]
    actor = actor_under(node, [*slurm.inside(7, ALICE), *run])
    actor.alloc(cap)
    assert node.sim.held(gpu) == cap and actor.is_refused(1)


@pytest.mark.parametrize(("shards", "sweep"), [([1, 8], [2] * 5), ([4, 2], [2, 8])])
def test_runs_inside_that_fit_together_all_get_their_size(node, slurm, shards, sweep):
    slurm.prolog(7, ALICE, shards, gpus=(0, 1))
    for size in sweep:
        run = [node.gpuquota, "run", f"--mem={size}G", "--"]
        actor_under(node, [*slurm.inside(7, ALICE), *run]).alloc(size * G)
    assert node.sim.held(0) + node.sim.held(1) == 10 * G


@pytest.mark.parametrize("shim", [True, False])
def test_a_job_is_told_once_that_others_have_its_room(node, slurm, shim):
    node.set_policy("[global]\ncontact = ask in room 5\n")
    outsider = actor_under(node, [], shim=shim, uid=BOB)
    outsider.alloc(11 * G)
    slurm.prolog(6, BOB, 2)
    eventually(lambda: node.current() == 11 * G)
    assert slurm.actor(6, BOB).stderr == ""

    slurm.prolog(7, ALICE, 2, gpus=(0, 1))
    assert slurm.actor(7, ALICE, device=1).stderr == ""
    fact = (
        "the shards of Slurm job 7 are 4.0 GiB of GPU 0, but only 1.0 GiB is left there: "
        "other programs hold 11.0 GiB, and other jobs have booked 4.0 GiB more"
    )
    told = slurm.actor(7, ALICE)
    assert told.stderr.startswith(f"gpuquota: warning: {fact}\n") and "room 5" in told.stderr
    assert slurm.actor(7, ALICE).stderr == ""
    (event,) = eventually(lambda: overbooked(node))
    assert (event["user"], event["job"], event["gpu"]) == ("alice", "slurm-7", 0)
    assert (event["cause"], event["text"]) == ("gpu_full", fact)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("[default]\nuser_mem = 3G", "6.0 GiB, but the limit user_mem leaves it only 3.0 GiB"),
        ("[default]\nuser_mem_per_gpu = 3G", "4.0 GiB of GPU 0, but the limit user_mem_per_gpu"),
        ("[default]\nuser_mem = 6G\nprocess_mem = 1G", None),
        ("[default]\nuser_mem = 3G\nmode = watch", None),
    ],
)
def test_a_job_is_told_that_the_policy_leaves_it_less(node, slurm, rule, words):
    node.set_policy(f"{rule}\n")
    slurm.prolog(7, ALICE, 2, gpus=(0, 1))
    said = slurm.actor(7, ALICE).stderr
    assert f"warning: the shards of Slurm job 7 are {words}" in said if words else said == ""


def test_all_of_a_cards_shards_fit_beside_the_driver_and_a_display(node, slurm):
    node.kill_daemon()
    node.sim.set(nvml_reserved=400 * M)
    node.start_daemon()
    node.actor(uid=BOB).alloc(32 * M)
    slurm.prolog(7, ALICE, 8)
    assert slurm.actor(7, ALICE).stderr == ""
