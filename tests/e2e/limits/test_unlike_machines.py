# SPDX-License-Identifier: MIT
"""One policy for machines of different sizes: [gpu all], open ranges and percentages."""

import json
import shutil

import pytest
from lab import ALICE, ALL_GPUS, BOB, CAROL, OUT_OF_MEMORY, USER, G, M, eventually
from simulator import Simulator

QUARTER = "[default]\nuser_mem = 25%\n"  # the lab has 48 GiB
SEEN = ("sh", "-c", 'echo "${CUDA_VISIBLE_DEVICES-unset}"')


def limit(lab):
    return lab.status()["users"][0]["max"]


def remembered(lab):
    return "".join(path.read_text() for path in lab.dir.glob("state/gpuquota/numbers-" + "?" * 16))


@pytest.mark.parametrize("cards", [1, 2, 5])
def test_one_file_suits_any_number_of_cards(lab, cards):
    lab.sim = Simulator(lab.sim.path, [8 * G] * cards)
    lab.write_policy(
        "[default]\nallowed_gpus = 0, 2-\nuser_mem = 12.5%\n"
        "[gpu all]\nfair_share = yes\n[gpu 4-]\nfair_share = no\n"
    )
    done = lab.tool("check")
    assert "allowed_gpus = 0,2-\n" in done.stdout and not done.stderr
    assert lab.actor().has_room(cards * G)
    status = lab.status()
    assert status["warnings"] == []
    assert status["users"][0]["allowed_gpus"] == [0, *range(2, cards)]
    assert [gpu["fair_share"] for gpu in status["gpus"]] == [gpu < 4 for gpu in range(cards)]


@pytest.mark.sanitized
def test_a_range_past_the_last_gpu_has_none(lab):
    lab.set_policy("[default]\nallowed_gpus = 3-\n[gpu 3-]\nclosed = new fans\n")
    assert lab.status()["warnings"] == []
    assert [gpu["closed"] for gpu in lab.status()["gpus"]] == [None] * 3
    assert "allowed_gpus" in lab.tool("run", "--mem", "1G", "true", expect=125).stderr
    actor = lab.actor(None, env=ALL_GPUS)
    assert [actor("use", gpu) for gpu in range(3)] == [[OUT_OF_MEMORY]] * 3
    assert "no GPU is open to you now: the last GPU is 2, and allowed_gpus is 3-" in actor.stderr
    lab.kill_daemon()
    assert actor("use", 2) == [OUT_OF_MEMORY]


def test_run_and_kill_take_an_open_range(lab):
    lab.set_policy("[default]\nuser_mem = 4G\n")
    assert lab.tool("run", "--on", "1-", *SEEN).stdout == "1,2\n"
    assert lab.tool("run", "--on", "1-", "--mem", "1G", *SEEN).stdout in ("1\n", "2\n")
    assert "no such GPU" in lab.tool("run", "--on", "3-", "true", expect=125).stderr
    first, last = lab.holder(device=0), lab.holder(device=2)
    listed = lab.tool("kill", "--gpu", "1-", "--dry-run").stdout.split()
    assert str(last.pid) in listed and str(first.pid) not in listed
    assert str(last.pid) not in lab.tool("kill", "--gpu", "3-", "--dry-run").stdout


@pytest.mark.sanitized
def test_percentages_are_of_all_cards_and_compare_with_sizes(server):
    server.write_policy(
        "[default]\nprocess_mem = 12.5%\n"
        "[group phd]\nuser_mem = 25%\ngroup_mem = 37.5%\n[user carol]\nuser_mem = 1G\n"
    )
    server.start_daemon()
    first, second = (server.holder(6 * G, 2, uid=ALICE) for _ in range(2))
    assert first.is_refused(1) and "(process_mem, policy.ini:2)" in first.stderr
    third = server.actor(0, uid=ALICE)
    assert third.is_refused(M) and "of 12.0 GiB (user_mem, policy.ini:4)" in third.stderr
    second.free(second.pointer)
    others = [server.holder(6 * G, 0, uid=BOB) for _ in range(2)]
    assert third.is_refused(M) and server.status()["groups"][0]["max"] == 18 * G
    for other in others:
        other.kill()

    server.tool("grant", "carol", "user_mem=6.25%", "--for", "1h")
    assert server.actor(1, uid=CAROL).has_room(3 * G)
    assert "user_mem from 1G to 6.25%" in server.tool("log", "--user", "carol").stdout


def test_show_gives_the_size_with_and_without_the_daemon(lab):
    lab.write_policy(QUARTER)

    def shown():
        (row,) = json.loads(lab.tool("show", "--json").stdout)["users"][0]["limits"]
        return row["value"], row["max"]

    assert shown() == ("25%", None)
    lab.start_daemon()
    assert shown() == ("25%", 12 * G)
    eventually(lambda: "memory" in remembered(lab))
    lab.kill_daemon()
    assert "which is 12.0 GiB on this machine" in lab.tool("show").stdout


def test_a_program_that_sees_one_card_has_its_share_of_all_while_the_daemon_is_down(lab):
    lab.write_policy("[default]\nprocess_mem = 25%\n")
    lab.actor().finish()
    lab.kill_daemon()
    alone = {"LD_PRELOAD": shutil.copy(lab.shim, lab.logs), "CUDA_VISIBLE_DEVICES": "2"}
    assert lab.actor(env=alone).has_room(12 * G)
    assert not lab.daemon_pid()


@pytest.mark.parametrize("fault", [{"lost_gpus": 0b011}, {"nvml": "absent"}])
def test_the_limit_does_not_fall_with_a_lost_card_or_a_failing_nvml(lab, fault):
    lab.write_policy(QUARTER)
    actor = lab.holder(10 * G, env={"CUDA_VISIBLE_DEVICES": "2"})
    eventually(lambda: "memory" in remembered(lab))
    lab.sim.set(**fault)
    if "lost_gpus" in fault:
        eventually(lambda: "lost" in lab.warnings())
        assert limit(lab) == 12 * G
    lab.kill_daemon()
    lab.start_daemon()
    assert actor.has_room(2 * G) and limit(lab) == 12 * G


def test_the_limit_follows_a_card_that_is_taken_out(lab):
    lab.write_policy(QUARTER)
    assert limit(lab) == 12 * G
    eventually(lambda: "memory" in remembered(lab))
    lab.kill_daemon()
    lab.sim = Simulator(lab.sim.path, [16 * G, 8 * G])
    assert lab.actor().has_room(6 * G)


@pytest.mark.parametrize("nvml", ["absent", "no_memory_info"])
def test_where_nvml_has_no_sizes_those_of_the_programs_count(lab, nvml):
    lab.sim.set(nvml=nvml)
    lab.write_policy(f"[user {USER}]\nuser_mem = 25%\n")
    assert lab.actor().has_room(12 * G)


def test_cards_of_unknown_size_are_taken_to_be_like_the_known(lab):
    lab.sim.set(nvml="no_memory_info")
    lab.write_policy(QUARTER)
    assert lab.actor(env={"CUDA_VISIBLE_DEVICES": "1"}).has_room(6 * G)
    assert lab.actor().has_room(12 * G)
