# SPDX-License-Identifier: MIT
"""When the policy's GPU numbers come to mean other cards, there is a warning until a reload."""

import json
import signal

import pytest
from lab import ALICE, G, eventually
from simulator import Simulator

MOVED = "the GPU numbers have moved: "
POLICY = """[user alice]
allowed_gpus = 1
[gpu 2]
owner = bob
[user carol]
allowed_gpus = 0-1
"""


@pytest.fixture
def lab(server):
    """The server with four cards, whose UUIDs are in `cards`. Its daemon has seen them."""
    server.write_policy(POLICY)
    boot(server, 0, 1, 2, 3)
    server.cards = [server.sim.uuid(index) for index in range(4)]
    assert server.status()["warnings"] == []
    return server


def boot(lab, *cards, **settings):
    """Starts the machine anew with these of its cards. Only the state folder is kept."""
    if lab.daemon_pid():
        eventually(lambda: state_file(lab))
        lab.kill_daemon()
    for path in lab.dir.glob("socket.*"):
        if path.is_file():
            path.unlink()
    lab.sim = Simulator(lab.sim.path, [8 * G] * len(cards), cards)
    lab.sim.set(**settings)
    (lab.logs / "daemon").write_text("")
    lab.start_daemon()


def state_file(lab):
    return next(lab.dir.glob("state/gpuquota/numbers-" + "?" * 16), None)


def moved(lab):
    return [text.removeprefix(MOVED) for text in lab.status()["warnings"] if MOVED in text]


@pytest.mark.sanitized
def test_it_says_which_number_was_which_card_and_where_it_is_used(lab):
    boot(lab, 0, 2, 3)
    _, one, two, three = lab.cards
    used = f"; that number is used at {lab.policy}"
    expected = [
        f"GPU 1 was {one} (now missing) and is {two}{used}:2, 6",
        f"GPU 2 was {two} (now GPU 1) and is {three}{used}:3",
    ]
    assert moved(lab) == expected
    doctor = json.loads(lab.tool("doctor", "--json").stdout)
    places = [
        "\n".join(check["text"] for check in doctor["checks"] if check["result"] == "warning"),
        lab.tool("check").stderr,
        lab.tool("status", uid=ALICE).stdout,
        lab.daemon_log(),
    ]
    for text in places:
        assert [text.count(MOVED + line) for line in expected] == [1, 1], text
        assert "confirms the numbers with 'gpuquota reload'" in text


def test_check_names_the_lines_of_the_file_that_it_is_given(lab):
    boot(lab, 0, 2, 3)
    said = lab.tool("check", "-", stdin="\n\n\n\n[gpu 1]\nowner = bob\n").stderr
    assert said.count(MOVED) == 1 and "is used at -:5\n" in said
    assert lab.tool("check", "-", stdin=f"[gpu {lab.cards[2]}]\nowner = bob\n").stderr == ""


@pytest.mark.sanitized
def test_only_the_admins_reload_ends_it(lab):
    boot(lab, 0, 2, 3)
    assert MOVED in lab.tool("reload", uid=ALICE).stderr
    lab.tool("set", "bob", "user_mem=2G")
    assert lab.tool("set", "bob", "user_mem=2G").stdout == "unchanged\n"
    next(p for p in lab.processes if p.pid == lab.daemon_pid()).send_signal(signal.SIGHUP)
    lab.write_policy(POLICY + "user_mem = lots\n")
    lab.tool("reload", expect=1)
    lab.write_policy(POLICY + "user_mem = 3G\n")
    eventually(lambda: not any("lots" in text for text in lab.status()["warnings"]))
    assert len(moved(lab)) == 2
    boot(lab, 0, 2, 3)
    assert len(moved(lab)) == 2

    assert lab.tool("reload").stderr == ""
    assert "root has confirmed the GPUs' new numbers" in lab.daemon_log()
    assert lab.status()["warnings"] == []
    boot(lab, 0, 2, 3)
    assert lab.status()["warnings"] == []
    boot(lab, 0, 1, 2, 3)
    assert len(moved(lab)) == 2


def test_it_ends_when_the_cards_are_back(lab):
    boot(lab, 0, 2, 3)
    assert moved(lab)
    boot(lab, 0, 1, 2, 3)
    assert not moved(lab) and MOVED not in lab.daemon_log()


def test_a_number_with_no_card_left(lab):
    boot(lab, 0, 1)
    assert [text.split(";")[0] for text in moved(lab)] == [
        f"GPU 2 was {lab.cards[2]} (now missing) and is no card"
    ]


@pytest.mark.parametrize("cards", [(0, 1, 2), (0, 1, 2, 4), (0, 1, 2, 3, 4)])
def test_numbers_that_the_policy_does_not_use_may_move(lab, cards):
    boot(lab, *cards)
    assert lab.status()["warnings"] == []


def test_a_policy_of_uuids_is_not_warned_and_may_take_up_the_new_numbers(lab):
    lab.set_policy(f"[default]\nallowed_gpus = all\n[gpu {lab.cards[2]}]\nowner = bob\n")
    boot(lab, 0, 2, 3)
    assert lab.status()["warnings"] == []
    lab.tool("pin", "alice", "2")
    assert lab.status()["warnings"] == []


def test_a_policy_that_is_broken_at_the_start_hides_nothing(lab):
    lab.kill_daemon()
    for path in lab.dir.glob("state/gpuquota/last-good-*"):
        path.unlink()
    lab.write_policy("nonsense\n")
    boot(lab, 0, 2, 3)
    assert not moved(lab)
    lab.write_policy(POLICY)
    eventually(lambda: len(moved(lab)) == 2 and MOVED in lab.daemon_log())


@pytest.mark.parametrize("settings", [{"nvml": "absent"}, {"nvml": "hang"}, {"lost_gpus": 0b110}])
def test_what_nvml_cannot_say_changes_nothing(lab, settings):
    boot(lab, 0, 1, 2, 3, **settings)
    assert not moved(lab)
    lab.tool("reload")
    boot(lab, 0, 2, 3)
    assert len(moved(lab)) == 2
    eventually(lambda: f"{lab.cards[2]} {lab.cards[3]}" in state_file(lab).read_text())
    boot(lab, 0, 2, 3, **settings)
    assert len(moved(lab)) == 2
    lab.sim.set(nvml="ok")


def test_a_reload_confirms_only_what_has_been_seen(lab):
    boot(lab, 0, 2, 3, nvml="hang")
    lab.tool("reload")
    lab.sim.set(nvml="ok")
    eventually(lambda: MOVED in lab.daemon_log())
    assert len(moved(lab)) == 2


def test_a_damaged_file_is_a_first_start(lab):
    eventually(lambda: state_file(lab)).write_text("gpuquota numbers 1\n1 GPU-")
    boot(lab, 0, 2, 3)
    assert not moved(lab) and "is damaged or unreadable" in lab.daemon_log()
    eventually(lambda: lab.cards[3] in state_file(lab).read_text())
