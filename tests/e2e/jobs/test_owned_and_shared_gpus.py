# SPDX-License-Identifier: MIT
"""GPUs with an owner or with fair shares: who may use them, claims, and reclaiming.

Each GPU has 16 GiB.
"""

import signal
import time

import pytest
from lab import ALICE, ALL_GPUS, BOB, CAROL, OUT_OF_MEMORY, TIMEOUT, G, M, eventually, stop
from runs import hold, queue, refusal, row_of, worker
from simulator import Simulator

pytestmark = pytest.mark.sanitized
QUICK = "[global]\ngrace = 100ms\n"
LENT = "[gpu 0]\nowner = alice\nlend = yes\nreclaim = terminate\n"


def start(server, policy, gpus=1):
    server.sim = Simulator(server.dir / "gpus", gpus=[16 * G] * gpus)
    server.write_policy(policy)
    server.start_daemon()


def holding(server, uid, size):
    actor = server.holder(size, uid=uid)
    time.sleep(0.02)  # start times have two decimals
    return actor


def shares(server):
    return {
        row["user"]: (row["entitlement"] // G, row["borrowed"] // G)
        for row in server.status()["shares"]
    }


def outlives_the_grace(*actors):
    eventually(lambda: "is claimed by" in actors[0].stderr)
    time.sleep(2)
    return all(actor.process.poll() is None for actor in actors)


def test_an_owned_gpu_is_closed_until_it_is_lent(server):
    start(server, "", gpus=2)
    server.tool("set", "gpu:1", "owner=@vision")
    bob = server.actor(uid=BOB, env=ALL_GPUS)
    bob.alloc(G)
    assert bob("use", 1) == [OUT_OF_MEMORY]
    assert "GPU 1 belongs to others, and is not lent (owner = @vision, policy.ini:2)" in bob.stderr
    assert "GPU 1 belongs to @vision" in refusal(server, "--on", "1", "--borrow", uid=BOB)
    assert hold(server, "--mem", "1G", uid=CAROL).gpus == [1]

    server.tool("set", "gpu:1", "lend=yes")
    bob.ok("use", 1)
    bob.alloc(G)
    assert hold(server, "--mem", "8G", uid=BOB).gpus == [0]
    assert "--borrow takes what they lend" in refusal(server, "--gpus", "2", uid=BOB)
    assert hold(server, "--mem", "1G", "--borrow", uid=BOB).gpus == [1]
    assert hold(server, "--mem", "1G", "--on", "1", uid=BOB).gpus == [1]
    assert shares(server) == {"bob": (0, 3), "carol": (16, 0)}
    assert server.row(bob.pid, 1)["flags"] == ["borrowed"] and server.row(bob.pid)["flags"] == []
    assert "GPU 1: owned by @vision, and lent\n" in server.tool().stdout
    assert "over owner on GPU 1" in server.tool("unset", "gpu:1", "lend", "--dry-run").stdout


def test_a_claim_holds_borrowers_where_they_are_and_by_default_signals_nobody(server):
    start(server, QUICK + "[gpu 0]\nowner = alice\nlend = yes\n")
    bob = holding(server, BOB, 4 * G)
    bob.free(bob.alloc(4 * G))
    job = hold(server, "--mem", "1G", "--borrow", uid=CAROL)
    alice = queue(server, "--mem", "14G", uid=ALICE)
    assert "it has a claim on GPU 0" in alice.stderr
    assert outlives_the_grace(bob, job)
    assert "claimed by job 2 of alice, and you are borrowing 4.0 GiB of it" in bob.stderr
    assert "borrowing 1.0 GiB" in job.stderr and "ended" not in job.stderr

    assert bob.info()[0] == 4 * G and bob.has_room(4 * G)
    assert "job 2 of alice is waiting for it (claimed)" in bob.stderr
    assert server.actor(None, uid=BOB)("use", 0) == [OUT_OF_MEMORY]
    assert "no room now" in refusal(server, "--mem", "1M", "--borrow", uid=CAROL)
    assert server.actor(uid=ALICE).has_room(11 * G)

    bob.free(bob.pointer)
    assert alice.receive() == [0] and alice.finish() == 0
    eventually(lambda: bob.info()[0] == 15 * G)


def test_a_gpu_is_divided_by_weight_among_those_who_want_it(server):
    start(server, "[gpu all]\nfair_share = yes\n[user alice]\nweight = 300\n")
    bob = holding(server, BOB, 15 * G)
    assert shares(server) == {"bob": (16, 0)}
    greedy = queue(server, "--mem", "13G", uid=ALICE)
    assert shares(server) == {"alice": (12, 0), "bob": (4, 11)}
    assert "claim" not in greedy.stderr and not bob.is_refused(M)
    greedy.kill()
    assert "claim" in queue(server, "--mem", "6G", uid=ALICE).stderr
    eventually(lambda: shares(server)["bob"] == (10, 5))
    assert bob.is_refused(M)
    assert "ENTITLED TO" in server.tool().stdout


def test_the_newest_borrowers_are_ended_as_few_as_will_do(server):
    start(server, QUICK + "[gpu 0]\nfair_share = yes\nreclaim = terminate\n")
    modest = holding(server, CAROL, 2 * G)
    oldest = holding(server, BOB, 6 * G)
    job = worker(server, "--mem", "7G", uid=BOB)
    time.sleep(0.02)
    newest = holding(server, BOB, G)
    began = time.monotonic()
    alice = queue(server, "--mem", "5G", uid=ALICE)

    assert alice.receive() == [0] and time.monotonic() - began > 1
    assert job.process.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert [actor.process.poll() for actor in (modest, oldest, newest)] == [None] * 3
    assert job.stderr.index("may be ended") < job.stderr.index("job 1 is being ended: it borrows")
    assert "may be ended" in newest.stderr and modest.stderr == ""
    assert "of bob: it borrows GPU 0, and job 2 of alice has the right" in server.daemon_log()


@pytest.mark.slow
def test_what_ignores_the_signal_or_is_stopped_is_ended_too(server):
    start(server, QUICK + "[gpu 0]\nowner = alice\nlend = yes\nreclaim = terminate\n")
    script = "trap '' TERM; echo 0; sleep 600 & wait"
    ignores_term = hold(server, "--mem", "8G", "--borrow", script=script, uid=BOB)
    stopped = holding(server, CAROL, 8 * G)
    for pid in (ignores_term.pid, stopped.pid):
        stop(pid)
    assert queue(server, "--mem", "16G", uid=ALICE).receive() == [0]
    assert stopped.process.wait(TIMEOUT) == -signal.SIGTERM
    assert server.daemon_log().count("sent SIGKILL") == 2


@pytest.mark.slow
def test_a_restart_does_not_forget_a_sigkill_that_is_due(server):
    start(server, QUICK + LENT)
    script = "trap '' TERM; echo 0; exec cat"
    job = hold(server, "--mem", "8G", "--borrow", script=script, uid=BOB)
    alone = server.holder(
        8 * G, uid=CAROL, preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN)
    )
    claimant = queue(server, "--mem", "16G", uid=ALICE)
    eventually(lambda: server.daemon_log().count("sent SIGTERM") == 2)
    claimant.kill()  # or else the next daemon would end them for a claim of its own
    for _ in range(2):
        server.kill_daemon()
        server.start_daemon()
    assert job.process.wait(TIMEOUT) == 128 + signal.SIGKILL
    assert alone.process.wait(TIMEOUT) == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["an owner", "a watched user", "a long grace"])
def test_nobody_is_signalled_in_vain_or_too_soon(server, obstacle):
    grace = "1h" if obstacle == "a long grace" else "0s"
    start(
        server,
        f"[global]\ngrace = {grace}\n[gpu 0]\nowner = alice, root\nlend = yes\n"
        "reclaim = terminate\n[user carol]\nmode = watch\n",
    )
    bob = holding(server, BOB, 8 * G)
    other = holding(server, {"an owner": None, "a watched user": CAROL}.get(obstacle, BOB), 8 * G)
    queue(server, "--mem", "12G", uid=ALICE)
    assert outlives_the_grace(bob, other)
    assert obstacle == "a long grace" or other.stderr == ""
    assert "sent SIG" not in server.daemon_log()


def test_a_job_that_the_queue_has_started_gets_its_booking_though_the_gpu_is_claimed(server):
    start(server, "[gpu 0]\nfair_share = yes\n")
    bob = server.drive(server.gpuquota, "run", "--mem", "10G", server.actor_path, uid=BOB)
    eventually(lambda: row_of(server, bob))
    assert "claim" in queue(server, "--mem", "8G", uid=ALICE).stderr
    bob.ok("use", 0)
    assert bob.has_room(10 * G)


@pytest.mark.slow
def test_each_job_has_its_own_warning_and_grace(server):
    start(server, "[global]\ngrace = 4s\n" + LENT)
    old = holding(server, BOB, 8 * G)
    alice = queue(server, "--mem", "10G", uid=ALICE)
    eventually(lambda: "may be ended" in old.stderr)
    time.sleep(1)
    assert old.finish() == 0 and alice.receive() == [0] and alice.finish() == 0

    new = worker(server, "--mem", "8G", "--borrow", uid=BOB)
    began = time.monotonic()
    queue(server, "--mem", "10G", uid=ALICE)
    assert new.process.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert time.monotonic() - began > 4 and "may be ended" in new.stderr


def test_a_process_that_grows_back_is_warned_before_it_is_ended(server):
    start(server, QUICK + LENT)
    holding(server, BOB, 5 * G)
    new = server.actor(uid=BOB)
    new.free(new.alloc(8 * G))
    queue(server, "--mem", "12G", uid=ALICE)
    new.alloc(8 * G)
    assert new.process.wait(TIMEOUT) == -signal.SIGTERM and "may be ended" in new.stderr


def test_a_shell_under_run_loses_only_the_process_that_borrows(server):
    start(server, QUICK + LENT)
    shell = server.drive(
        server.gpuquota, "run", "sh", "-c", '"$0"; echo $?', server.actor_path, uid=BOB
    )
    shell.ok("use", 0)
    shell.alloc(10 * G)
    assert queue(server, "--mem", "10G", uid=ALICE).receive() == [0]
    assert shell.receive() == [128 + signal.SIGTERM] and shell.finish() == 0
    assert shell.stderr.index("may be ended") < shell.stderr.index("is being ended")


def test_one_warning_names_all_gpus_that_are_claimed(server):
    start(server, "[gpu all]\nowner = alice\nlend = yes\n", gpus=3)
    bob = hold(server, "--gpus", "3", "--mem-per-gpu", "9G", "--borrow", uid=BOB)
    queue(server, "--gpus", "3", "--mem-per-gpu", "9G", uid=ALICE)
    eventually(lambda: "borrowing 9.0 GiB of it; so is GPU 1,2" in bob.stderr)


def test_two_sweeps_drain_through_a_shared_gpu_without_a_failure(server):
    start(server, "[gpu 0]\nfair_share = yes\n")
    gate = hold(server, "--mem", "16G")
    runs = []
    for uid, size in [(ALICE, 8 * G)] * 5 + [(BOB, 10 * G)] * 4:
        script = f"sleep .2; printf 'use 0\\ncuMemAlloc_v2 & {size}\\n' | {server.actor_path}"
        runs.append(queue(server, "--mem", f"{size // G}G", script=script, uid=uid))
    gate.finish()
    assert [[run.receive()[0] for _ in range(2)] for run in runs] == [[0, 0]] * 9
