# SPDX-License-Identifier: MIT
"""`gpuquota kill` on many jobs at once: lists, ranges and names."""

import json

import pytest
from lab import ALICE, BOB, TIMEOUT, G, M, eventually, stop
from runs import hold, jobs, queue, with_gpus, worker

pytestmark = pytest.mark.sanitized


def chosen(lab, *args, **options):
    reply = json.loads(lab.tool("kill", "--dry-run", "--json", *args, **options).stdout)
    return [int(target["job"]) for target in reply["targets"]]


def test_lists_and_ranges(lab):
    runs = [hold(lab) for _ in range(6)]
    runs[3].finish()
    assert chosen(lab, "--job", "1,3-5") == [1, 3, 5]
    assert chosen(lab, "--job", "6", "--job", "2-2,6,1-2") == [6, 2, 1]
    assert chosen(lab, "--job", f"5-{10**18}") == [5, 6]
    assert lab.tool("kill", "--job", "7-9").stdout == "nothing to end\n"
    lab.tool("kill", "-y", "--job", "2-5")
    assert [run.process.wait(TIMEOUT) for run in runs[1:5]] == [143, 143, 0, 143]
    assert runs[0].finish() == runs[5].finish() == 0


def test_a_job_that_is_over_is_an_error_that_does_not_save_the_rest(lab):
    over, running = hold(lab), hold(lab)
    over.finish()
    done = lab.tool("kill", "-y", "--job", "1,2", expect=1)
    assert "there is no job 1;" in done.stderr and "ended job 2 " in done.stdout
    assert running.process.wait(TIMEOUT) == 143


@pytest.mark.parametrize(
    "bad", ["", "1,", ",1", "1,,2", "2-1", "1-", "-1", "0-1", "1-2-3", "1 2", "1,x", "1-slurm-2",
            "slurm-1-2", "1-" + "9" * 30, "1" * 100]
)  # fmt: skip
@pytest.mark.plain
def test_a_malformed_list_ends_nothing(lab, bad):
    run = hold(lab)
    assert "write as in 5,6,9-13" in lab.tool("kill", "-y", "--job", bad, expect=2).stderr
    assert run.finish() == 0


def test_names(lab):
    with_gpus(lab, 8 * G, 8 * G)
    for name, gpu in (("lr 1", 0), ("lr/2", 1), ("final lr", 1)):
        worker(lab, "--name", name, "--on", gpu, "--mem", "3G").alloc(M)
    queue(lab, "--name", "lr 4", "--mem", "7G")
    queue(lab, "--mem", "7G")
    lab.holder(device=1)
    assert chosen(lab, "--name", "lr*") == [1, 2, 4]
    assert chosen(lab, "--name", "lr?[12]") == [1, 2]
    assert chosen(lab, "--name", "*") == [1, 2, 3, 4, 5]
    assert chosen(lab, "--name", "lr*", "--waiting") == [4]
    assert chosen(lab, "--name", "lr*", "--gpu", 1) == [2]
    assert chosen(lab, "--name", "lr*", "--job", "2-5") == [2, 4]
    assert "no job has a name that matches 'lr'" in lab.tool("kill", "-y", "--name", "lr").stderr
    # The shell has expanded a pattern that had no quotes.
    assert "in quotes" in lab.tool("kill", "--name", "lr-1.log", "lr-2.log", expect=2).stderr
    lab.tool("kill", "-y", "--name", "", expect=2)
    assert len(jobs(lab)) == 5


@pytest.mark.plain
def test_ranges_and_names_mean_ones_own_jobs(server):
    server.start_daemon()
    for uid in (ALICE, BOB, ALICE):
        hold(server, "--name", "lr", uid=uid)
    for choice in (["--job", "1-3"], ["--name", "lr"]):
        assert chosen(server, *choice, uid=ALICE) == [1, 3]
        assert chosen(server, *choice) == []
        assert "--all-users includes it" in server.tool("kill", "-y", *choice).stderr
        assert server.tool("kill", "-n", *choice, uid=ALICE).stderr == ""
        assert chosen(server, *choice, "--user", "bob") == [2]
        assert chosen(server, *choice, "--all-users") == [1, 2, 3]
    refused = server.tool("kill", "-y", "--job", "1,2", uid=ALICE, expect=1)
    assert "is not alice's" in refused.stderr and len(jobs(server)) == 3


def test_no_waiting_job_starts_while_a_sweep_is_ended(lab):
    with_gpus(lab, 8 * G)
    running = hold(lab, "--mem", "5G")
    # The first keeps the free room from the others, which could start once it has left.
    waiting = [queue(lab, "--mem", size, script="touch started") for size in ["7G", *["2G"] * 20]]
    reply = json.loads(lab.tool("kill", "-yJ", "--job", "1-22").stdout)
    assert [target["job"] for target in reply["targets"]] == [str(n) for n in range(1, 23)]
    assert running.process.wait(TIMEOUT) == 143
    for run in waiting:
        assert run.process.wait(TIMEOUT) == -15 and "starts" not in run.stderr
    assert not (lab.dir / "started").exists()


def test_a_job_whose_command_is_about_to_start(lab):
    with_gpus(lab, 8 * G)
    first, second = hold(lab, "--mem", "5G"), queue(lab, "--mem", "5G")
    stop(jobs(lab)[1]["keeper"])
    first.finish()
    eventually(lambda: "job 2 starts" in second.stderr)
    assert "ended job 2 " in lab.tool("kill", "-y", "--job", 2).stdout
    assert second.process.wait(TIMEOUT) in (-15, 128 + 15)


def idle_pids(lab, *args):
    reply = json.loads(lab.tool("kill", "--dry-run", "--json", *args).stdout)
    return {target["pid"] for target in reply["targets"]}


def test_idle_by_an_age_below_idle_after(lab):
    quiet, booking, busy = lab.holder(), hold(lab, "--mem", "100M"), lab.holder()

    def chosen_while_one_works():
        busy.free(busy.alloc(M))
        pids = idle_pids(lab, "--idle=1ms")
        assert busy.pid not in pids
        return pids

    eventually(lambda: chosen_while_one_works() == {quiet.pid, booking.pid})
    assert idle_pids(lab, "--idle") == idle_pids(lab, "--idle=8h") == set()


def test_idle_by_an_age_above_idle_after(lab):
    lab.write_policy("[global]\nidle_after = 100ms\n")
    quiet = lab.holder()
    eventually(lambda: idle_pids(lab, "--idle") == {quiet.pid})
    assert lab.tool("kill", "-y", "--idle=8h").stdout == "nothing to end\n"
    assert "write --idle=8h" in lab.tool("kill", "-y", "--idle", "8h", expect=2).stderr
    for wrong in (["--idle", quiet.pid], ["--idle=8"], ["--idle="], ["--idle=8h", "--idle"]):
        lab.tool("kill", "-y", *wrong, expect=2)
    assert f"ended pid {quiet.pid} " in lab.tool("kill", "-y", "--idle=100ms").stdout
