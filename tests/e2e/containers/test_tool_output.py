# SPDX-License-Identifier: MIT
"""How the tool's verbs name and show containers and Slurm jobs."""

import csv
import json
import signal

import pytest
from lab import ALICE, BOB, CAROL, NAMELESS, G, M, eventually
from origins import actor_under, contained
from whys import fail, kinds, prose, why

pytestmark = pytest.mark.sanitized


def shown(lab, *args):
    return json.loads(lab.tool("show", "--json", *args).stdout)["users"]


def reported(lab):
    return json.loads(lab.tool("report", "--jobs", "--json").stdout)["jobs"]


def run_in(slurm, job, uid, *options):
    lab = slurm.lab
    return actor_under(lab, [*slurm.inside(job, uid), lab.gpuquota, "run", "-q", *options, "--"])


def test_containers_are_set_and_shown_like_a_user(server):
    server.write_policy("[default]\nprocess_mem = 1G\n[user root]\nmode = off\n")
    server.start_daemon()
    server.tool("set", "containers", "user_mem=2G")
    server.tool("pin", "containers", "0")
    assert "[containers]\nuser_mem = 2G\nallowed_gpus = 0\n" in server.tool("check").stdout
    server.tool("unpin", "containers")
    limits = [(row["key"], row["section"]) for row in shown(server, "containers")[0]["limits"]]
    assert limits == [("process_mem", "[default]"), ("user_mem", "[containers]")]
    assert [row["name"] for row in shown(server, "--all")] == ["default", "root", "containers"]
    assert "only in [user]" in server.tool("set", "containers", "aliases=bob", expect=1).stderr
    server.tool("grant", "containers", "user_mem=3G", "--for", "1h", expect=2)
    server.tool("unset", "containers")
    assert "containers" not in server.tool("check").stdout


def test_containers_with_no_owner(server):
    server.write_policy("[containers]\nuser_mem = 1G\n")
    server.start_daemon()
    one, other = contained(server, "a"), contained(server, "b")
    one.alloc(600 * M)
    assert other.is_refused(600 * M)
    assert "containers with no owner together hold 600 MiB of 1.0 GiB (user_mem" in other.stderr
    table = server.tool("status", "--user", "containers").stdout
    assert "CONTAINER" in table and f" {'a' * 12} " in table
    text = prose(server, "--user", "containers")
    assert f"in container {'b' * 12} ran out" in text and "gpuquota kill" not in text
    assert "containers" in server.tool("set", "containers", "user_mem=1M", "-n").stdout
    listed = server.tool("kill", "--user", "containers", "--dry-run", str(one.pid)).stdout
    assert str(one.pid) in listed
    eventually(lambda: "\ncontainers," in server.tool("report", "--csv").stdout)


@pytest.mark.parametrize(
    ("ranges", "name"),
    [
        (f"bad\nalice:{NAMELESS}:1", "alice"),
        (f"{BOB}:{NAMELESS}:1\nbob:{NAMELESS}:5\ngone:{NAMELESS}:1\n", "bob"),
        (f"carol:{NAMELESS}:1\n", "alice"),
        (f"alice:{NAMELESS}:1\nbob:{NAMELESS}:1\n", str(NAMELESS)),
        (f"alice:{NAMELESS - 1}:1\n", str(NAMELESS)),
    ],
)
def test_whose_a_subordinate_uid_is(server, ranges, name):
    server.write_policy("[user alice]\naliases = carol\n")
    (server.etc / "subuid").write_text(f"alice:{BOB}:1\n{ranges}")
    assert shown(server, str(NAMELESS))[0]["name"] == name
    assert shown(server, str(BOB))[0]["name"] == "bob"


def test_a_refusal_by_shards_and_its_advice(server, slurm):
    server.set_policy("")
    slurm.prolog(123, ALICE, shards=2)
    actor = slurm.actor(123, ALICE)
    actor.alloc(3900 * M)
    fail(actor, 200 * M)
    assert "Slurm job 123 holds 3900 MiB of 4096 MiB (its shards, --gres=shard)" in actor.stderr
    text = prose(server, "--job", "slurm-123")
    assert "in Slurm job 123 ran out" in text and "more shards: --gres=shard:N" in text
    assert "gpuquota run" not in text + actor.stderr
    assert kinds(server, "--job", "123") == ["own_size"]


def test_the_shards_are_named_while_the_daemon_is_down(server, slurm):
    server.set_policy("")
    slurm.prolog(123, ALICE, shards=2)
    actor = slurm.actor(123, ALICE, env={"SLURM_JOB_ID": "123"})
    actor.alloc(G)
    server.kill_daemon()
    assert actor.is_refused(4 * G)
    assert "of 4.0 GiB (its Slurm job's shards, --gres=shard)" in actor.stderr


def test_a_run_inside_a_slurm_job(server, slurm):
    server.set_policy("")
    slurm.prolog(123, ALICE, shards=2)
    actor = run_in(slurm, 123, ALICE, "--mem", "1G")
    actor.alloc(900 * M)
    assert actor.is_refused(200 * M) and "(gpuquota run --mem)" in actor.stderr
    assert "1 in slurm-123" in server.tool("jobs").stdout
    assert "1 in slurm-123" in server.tool("status").stdout
    series = [line for line in server.tool("metrics").stdout.splitlines() if "slurm_job=" in line]
    labels = '{slurm_job="123",user="alice"}'
    assert [line for line in series if "_peak_" not in line] == [
        f"gpuquota_job_current_bytes{labels} {900 * M}",
        f"gpuquota_job_max_bytes{labels} {4 * G}",
        f"gpuquota_job_refusals_total{labels} 1",
    ]
    assert why(server, "--job", "123")["job"] == "1"
    actor.finish()
    eventually(lambda: [(row["id"], row["slurm_job"]) for row in reported(server)] == [("1", 123)])
    server.kill_daemon(signal.SIGTERM)
    text = prose(server, "--job", "123")
    assert "in job 1 in Slurm job 123" in text and "a larger --mem" in text


def test_a_bare_number_is_ones_own_job_first(server, slurm):
    server.set_policy("")
    own = server.drive(server.gpuquota, "run", "-q", "--", server.actor_path, uid=BOB)
    own.ok("use", 0)
    own.alloc(M)
    slurm.prolog(1, ALICE, shards=1)
    slurm.actor(1, ALICE).alloc(M)
    jobs = [why(server, "--job", "1", uid=uid)["job"] for uid in (BOB, ALICE, CAROL)]
    assert jobs == ["1", "slurm-1", "slurm-1"]
    assert "running" in server.tool("kill", "--job", "1", "--dry-run", uid=BOB).stdout
    for word in "1", "slurm-1":
        done = server.tool("kill", "--job", word, "--yes", uid=ALICE, expect=1)
        assert "'scancel 1'" in done.stderr
    assert "there is no job" in server.tool("kill", "--job", "slurm-2", "-y", expect=1).stderr
    server.tool("why", "--job", "slurm-", expect=2)


def test_a_slurm_job_that_is_made_twice_has_one_row(server, slurm):
    server.set_policy("")
    for size in 2 * G, G:
        slurm.prolog(123, ALICE, shards=2, gpus=(0, 1), name="=train")
        actor = slurm.actor(123, ALICE)
        actor.alloc(size)
        fail(actor, 4 * G)
        slurm.epilog(123)
        eventually(lambda: not server.status()["jobs"])
    eventually(lambda: [row["refusals"] for row in reported(server)] == [2])
    (row,) = csv.DictReader(server.tool("report", "--jobs", "--csv").stdout.splitlines())
    assert row.pop("start") <= row.pop("end")
    assert row == {
        "id": "slurm-123",
        "slurm_job": "123",
        "user": "alice",
        "name": "'=train",
        "gpus": "0 1",
        "booked": str(6 * G),  # A quarter of each GPU.
        "peak": str(2 * G),
        "refusals": "2",
        "wait_seconds": "",
        "result": "out_of_memory",
        "exit_code": "",
    }
    assert "slurm-123  alice" in server.tool("report", "--jobs").stdout
    assert "no job" in server.tool("report", "--jobs", "--since", "2099-01-01").stdout
