# SPDX-License-Identifier: MIT
"""What `status` calls free, and free for the caller, is what they then get. Also its times."""

import re

import pytest
from lab import ALICE, ALL_GPUS, BOB, CAROL, G, eventually
from runs import Terminal, hold, jobs, queue, refusal

# In each case bob holds 1 GiB on GPU 0 and has booked 2 GiB of GPU 1, and alice holds 1 GiB on 0.
CASES = {
    "nothing": ("", [14, 6, 24]),
    "quota": ("[user alice]\nuser_mem = 8G\n", [7, 6, 7]),
    "share": ("[user alice]\nuser_mem_per_gpu = 25%\n", [3, 2, 6]),
    "pool": ("[group phd]\ngroup_mem = 9G\n", [5, 5, 5]),
    "pin": ("[user alice]\nallowed_gpus = 0,2\n", [14, 0, 24]),
    "count": ("[user alice]\nuser_gpu_count = 1\n", [14, 0, 0]),
    "owned": ("[gpu 2]\nowner = carol\n", [14, 6, 0]),
    "lent": ("[gpu 2]\nowner = carol\nlend = yes\n", [14, 6, 24]),
    "closed": ("[gpu 2]\nclosed = repair\n", [14, 6, 0]),
    "watched": ("[user alice]\nuser_mem = 2G\nallowed_gpus = 0\nmode = watch\n", [14, 6, 24]),
}


def figures(lab, key, **options):
    return [gpu[key] for gpu in lab.status(**options)["gpus"]]


def books_exactly(lab, gpu, size, **options):
    refusal(lab, "--on", gpu, "--mem", f"{size + 1}B", **options)
    if size:
        lab.tool("run", "--on", gpu, "--mem", f"{size}B", "true", **options)
        eventually(lambda: all(job["command"] != "true" for job in jobs(lab)))


@pytest.mark.parametrize(("policy", "expected"), CASES.values(), ids=CASES)
def test_an_allocation_and_a_booking_get_just_that(server, policy, expected):
    server.write_policy(policy)
    server.start_daemon()
    server.holder(G, uid=BOB, env=ALL_GPUS)
    server.holder(G, uid=ALICE, env=ALL_GPUS)
    hold(server, "--on", 1, "--mem", "2G", uid=BOB)
    assert figures(server, "free", uid=ALICE) == [14 * G, 6 * G, 24 * G]
    assert figures(server, "free_for_you", uid=ALICE) == [size * G for size in expected]
    for gpu, size in enumerate(expected):
        books_exactly(server, gpu, size * G, uid=ALICE)
        actor = server.actor(None, uid=ALICE, env=ALL_GPUS)
        if actor("use", gpu)[0]:
            assert size == 0
        elif "watch" in policy:
            actor.alloc(size * G)
        else:
            assert actor.has_room(size * G)
        actor.finish()
        eventually(lambda: server.current() == 2 * G)


def test_a_limit_on_each_process_counts(lab):
    lab.write_policy("[default]\nprocess_mem = 10G\n")
    assert figures(lab, "free_for_you") == [10 * G, 8 * G, 10 * G]


def test_room_that_is_kept_for_a_waiting_job_is_not_for_others(server):
    server.write_policy("")
    server.start_daemon()
    hold(server, "--on", 1, "--mem", "2G", uid=BOB)
    queue(server, "--on", 1, "--mem", "7G", uid=CAROL)
    assert figures(server, "free", uid=ALICE)[1] == 6 * G
    assert figures(server, "free_for_you", uid=ALICE)[1] == 0
    books_exactly(server, 1, 0, uid=ALICE)


def test_memory_without_the_shim_is_not_free(lab):
    lab.write_policy("")
    lab.holder(3 * G, env={"LD_PRELOAD": None})
    eventually(lambda: figures(lab, "free")[0] == figures(lab, "free_for_you")[0] == 13 * G)


def test_users_who_hold_nothing_are_left_out_of_the_table(server):
    server.write_policy("[default]\nuser_mem = 8G\n")
    server.start_daemon()
    server.holder(G, uid=ALICE).finish()
    hold(server, "--on", 1, "--mem", "8G", uid=BOB)
    queue(server, "--on", 1, "--mem", "1G", uid=CAROL)
    eventually(lambda: not server.current())

    def listed(*options):
        text = server.tool("status", *options).stdout
        return set(re.findall(r"^(\w+) .* 8\.0 GiB +\d+%", text, re.M))

    assert listed() == {"bob", "carol"}
    assert listed("--all") == {"alice", "bob", "carol", "root"}
    assert listed("--user", "alice") == {"alice"}
    assert {user["name"] for user in server.status()["users"]} == listed("--all")
    assert "you: alice holds 0 B of 8.0 GiB" in server.tool(uid=ALICE).stdout


def test_tables_say_how_long_each_has_run_waited_and_been_idle(lab):
    lab.write_policy("[global]\nidle_after = 1s\n")
    actor = lab.holder(G)
    first = hold(lab, "--on", 1, "--mem", "8G")
    queue(lab, "--on", 1, "--mem", "8G")
    eventually(lambda: "idle" in lab.row(actor.pid)["flags"] and jobs(lab)[1]["wait_ms"] > 1000)
    running, waiting = jobs(lab)
    assert running["run_ms"] > waiting["wait_ms"] - 20 and running["started"]
    assert (waiting["run_ms"], waiting["started"]) == (None, None)
    text = lab.tool().stdout
    assert re.search(rf"^ *{actor.pid} .* [1-9]\d* s +[1-9]\d* s +actor +idle$", text, re.M)
    assert re.search(r"^ +1 +\S+ +sh +1 .* [1-9]\d* s", text, re.M)

    first.finish()
    started = eventually(lambda: next((job for job in jobs(lab)[-1:] if job["started"]), None))
    assert started["wait_ms"] > waiting["wait_ms"] - 20


@pytest.mark.parametrize("columns", [80, 60])
def test_the_tables_fit_a_narrow_terminal(lab, columns):
    lab.write_policy("")
    lab.holder(11 * G)
    hold(lab, "--on", 2, "--mem", "12G")
    script = f"stty cols {columns} rows 50; {lab.gpuquota}; echo END"
    text = Terminal(lab, "sh", "-c", script).until("END")
    assert re.search(r" FREE +FOR YOU ", text)
    assert max(len(line) for line in text.splitlines() if "policy" not in line) <= columns


def test_a_taken_or_lost_card_has_nothing_for_anybody(lab):
    lab.write_policy("")
    lab.sim.set(exclusive_gpus=1)
    lab.holder(G)
    eventually(lambda: figures(lab, "free_for_you") == [0, 8 * G, 24 * G])
    lab.sim.set(lost_gpus=2)
    eventually(lambda: figures(lab, "free_for_you") == [0, 0, 24 * G])
    assert figures(lab, "free") == [15 * G, 0, 24 * G]
