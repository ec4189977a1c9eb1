# SPDX-License-Identifier: MIT
"""Whom the daemon charges for a process in a container or a Slurm job."""

import json
import os
import signal
import subprocess

import pytest
from clock import Clock
from lab import ALICE, BOB, TIMEOUT, G, M, eventually, stop
from origins import actor_under, contained

pytestmark = pytest.mark.sanitized
TOKEN = "00000000c0ffee01"
POLICY = "[default]\nuser_mem = 1G\n[user root]\nmode = off\n[containers]\nuser_mem = 300M\n"
# This script starts a job as `gpuquota docker run` does. Its child is the keeper.
WRAPPER = """
import json, os, socket, subprocess, sys
keeper = subprocess.Popen("cat")
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
    link.connect(os.environ["GPUQUOTA_SOCKET"])
    link.send(json.dumps({**json.loads(sys.argv[1]), "keeper": keeper.pid}).encode())
    print(os.fdopen(socket.recv_fds(link, 1, 1)[1][0]).read(), flush=True)
keeper.wait()
"""


def wrap(lab, uid, mem=None):
    request = {"verb": "job_start", "container": TOKEN, "mem": mem, "count": int(bool(mem))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = ("/usr/bin/python3", "-c", WRAPPER, json.dumps({**request, "gpus": [0]}))
    return json.loads(lab.spawn(*command, uid=uid, **pipes).stdout.readline())


def owner_of(lab, actor):
    row = eventually(lambda: lab.row(actor.pid))
    return row["user"], row["job"], (row["container"] or "")[:2]


@pytest.fixture
def host(server):
    server.write_policy(POLICY)
    server.start_daemon()
    return server


@pytest.fixture
def rootless(server):
    probe = server.spawn("unshare", "-rm", "true", uid=ALICE, stderr=subprocess.DEVNULL)
    if probe.wait(TIMEOUT):
        pytest.skip("ordinary users cannot make user namespaces here")


def test_containers_of_roots_share_one_account_whatever_their_uid(host):
    first, second = contained(host, "a"), contained(host, "b", user=BOB)
    first.alloc(100 * M)
    assert second.has_room(200 * M)
    assert owner_of(host, first) == ("containers", None, "aa")
    assert owner_of(host, second) == ("containers", None, "bb")
    assert host.row(first.pid)["container"] == "a" * 64
    assert host.actor(uid=BOB).has_room(G)


def test_a_run_inside_a_container_books_nothing_for_the_uid_it_has_there(host):
    run = [host.gpuquota, "run", "-q", "--mem=100M", "--"]
    contained(host, user=BOB, under=run, shim=False)
    assert [job["user"] for job in host.status()["jobs"]] == ["containers"]
    assert host.actor(uid=BOB).has_room(G)


def test_a_rootless_container_is_its_makers(host, rootless):
    host.actor(uid=ALICE).alloc(100 * M)
    inside = contained(host, rootless=ALICE)
    assert inside.has_room(924 * M)
    assert owner_of(host, inside) == ("alice", None, "cc")


def test_a_container_with_a_token_is_its_jobs_with_or_without_the_shim(host):
    host.actor(uid=ALICE).alloc(100 * M)
    job = wrap(host, ALICE)["id"]
    untracked = contained(host, token=TOKEN, shim=False)
    untracked.alloc(200 * M)
    assert owner_of(host, untracked) == ("alice", job, "cc")
    inside = contained(host, token=TOKEN, user=BOB)
    eventually(lambda: host.current() == 300 * M)
    assert inside.has_room(724 * M)
    assert owner_of(host, inside) == ("alice", job, "cc")


def test_a_copied_token_charges_nobody_else(host, rootless):
    job = wrap(host, ALICE)["id"]
    assert "another job" in wrap(host, BOB)["error"]
    assert owner_of(host, contained(host, "a", TOKEN, rootless=BOB)) == ("bob", None, "aa")
    assert owner_of(host, contained(host, "a", TOKEN)) == ("alice", job, "aa")
    assert owner_of(host, contained(host, "b", TOKEN)) == ("containers", None, "bb")

    host.kill_daemon()
    host.start_daemon()
    assert owner_of(host, contained(host, "b", TOKEN)) == ("containers", None, "bb")
    assert owner_of(host, contained(host, "a", TOKEN)) == ("alice", job, "aa")
    assert host.status()["jobs"][0]["container"] == "a" * 64


def test_a_containers_cap_and_charge_outlive_the_daemon(host):
    job = wrap(host, ALICE, 500 * M)["id"]
    first = contained(host, token=TOKEN)
    first.alloc(200 * M)
    stop(first.pid)
    host.kill_daemon()
    host.start_daemon()
    assert owner_of(host, first) == ("alice", job, "cc")
    assert contained(host, token=TOKEN).is_refused(300 * M + 1)


def test_the_daemon_can_end_a_process_in_a_container(host):
    host.set_policy(f"[global]\nuntracked = terminate\ngrace = 1s\n{POLICY}")
    wrap(host, ALICE)
    untracked = contained(host, token=TOKEN, shim=False)
    untracked.alloc(2 * G)
    assert untracked.process.wait(TIMEOUT) == -signal.SIGTERM


@pytest.fixture
def node(server, slurm):
    server.set_policy("")
    return server


def booked(lab):
    return lab.status()["gpus"][0]["booked"]


def test_shards_are_a_cap_and_a_booking_across_steps(node, slurm):
    slurm.prolog(7, ALICE, 2)
    assert node.actor(uid=BOB).has_room(12 * G)
    first, second = slurm.actor(7, ALICE), slurm.actor(7, ALICE, step=1)
    first.alloc(G)
    assert second.has_room(3 * G) and second.info()[1] == 4 * G
    assert (node.row(first.pid)["job"], node.row(first.pid)["slurm_job"]) == ("slurm-7", 7)
    (job,) = node.status()["jobs"]
    assert (job["user"], job["name"], job["keeper"]) == ("alice", "train", None)

    first.finish(), second.finish()
    assert booked(node) == 4 * G
    slurm.epilog(7)
    assert booked(node) == 0 and node.status()["jobs"] == []


def test_a_slurm_job_and_a_run_inside_it_outlive_the_daemon(node, slurm):
    slurm.prolog(7, ALICE, 2)
    run = [*slurm.inside(7, ALICE), node.gpuquota, "run", "--mem=1G", "--"]
    inner = actor_under(node, run, shim=False)
    inner.alloc(G)
    node.kill_daemon()
    node.start_daemon()
    assert [(job["id"], job["slurm_job"]) for job in node.status()["jobs"]] == [
        ("slurm-7", 7),
        ("1", 7),
    ]
    assert booked(node) == 3 * G and inner.is_refused(1)
    eventually(lambda: slurm.actor(7, ALICE).info()[0] == 3 * G)


@pytest.mark.slow
@pytest.mark.plain
def test_a_missed_epilog_leaks_no_booking_and_a_late_step_gets_it_back(node, slurm):
    extern = slurm.prolog(7, ALICE, 2)
    slurm.prolog(8, BOB, 1)
    extern.kill()
    extern.wait(TIMEOUT)
    eventually(lambda: booked(node) == 2 * G)
    assert [job["id"] for job in node.status()["jobs"]] == ["slurm-8"]
    assert slurm.actor(7, ALICE).has_room(4 * G) and booked(node) == 6 * G


def test_an_assignment_that_the_daemon_was_not_told_of_holds(node, slurm):
    slurm.assign(7, ALICE, 1)
    assert slurm.actor(7, ALICE).has_room(2 * G)


def test_a_job_that_is_requeued_while_the_daemon_is_down_gets_its_new_share(node, slurm):
    slurm.prolog(7, ALICE, 1)
    node.kill_daemon()
    slurm.assign(7, ALICE, 2)
    node.start_daemon()
    eventually(lambda: booked(node) == 4 * G)
    assert slurm.actor(7, ALICE).info()[1] == 4 * G


def test_an_epilog_while_the_daemon_is_down_ends_the_booking_but_not_the_cap(node, slurm):
    slurm.prolog(7, ALICE, 1)
    left = slurm.actor(7, ALICE)
    node.kill_daemon()
    (slurm.grants / "7").unlink()
    node.start_daemon()
    eventually(lambda: booked(node) == 0)
    assert left.has_room(2 * G)


def test_an_id_that_is_used_again_is_its_new_owners(node, slurm):
    slurm.prolog(7, ALICE, 1)
    slurm.prolog(7, BOB, 2)
    assert [job["user"] for job in node.status()["jobs"]] == ["bob"]
    (slurm.grants / "7").unlink()
    node.kill_daemon()
    node.start_daemon()
    assert node.tool("jobs").stdout.splitlines()[1].split()[:3] == ["slurm-7", "bob", "running"]


def test_shares_are_sized_without_nvml(server, slurm):
    server.sim.set(nvml="absent")
    server.set_policy("[default]\n")
    server.kill_daemon()
    server.start_daemon()
    slurm.prolog(7, ALICE, 1)
    assert slurm.actor(7, ALICE).has_room(2 * G)


def test_other_slurm_jobs_carry_their_id_and_have_no_cap(node, slurm):
    slurm.prolog(7, ALICE)
    (slurm.grants / "9").write_text("{")
    for job in (7, 8, 9):
        actor = slurm.actor(job, ALICE)
        assert actor.info()[1] == 16 * G and node.row(actor.pid)["job"] == f"slurm-{job}"
    assert booked(node) == 0 and "9 is not a grant" in node.daemon_log()


def test_a_cgroup_that_is_named_by_its_sluid_is_its_jobs(node, slurm):
    slurm.by_sluid = True
    extern = slurm.prolog(7, ALICE, 2)
    slurm.prolog(8, BOB, 1)
    (slurm.grants / slurm.sluid(9)).symlink_to("9")
    actor = slurm.actor(7, ALICE)
    assert actor.has_room(4 * G) and node.row(slurm.actor(9, ALICE).pid)["slurm_job"] == 9
    run = [*slurm.inside(7, ALICE), node.gpuquota, "run", "--on=1", "--", "true"]
    assert "Slurm did not give" in node.run(*run, expect=125).stderr
    node.kill_daemon()
    node.start_daemon()
    later = slurm.actor(7, ALICE)
    assert later.has_room(4 * G) and node.warnings() == ""

    # Job 8 is kept by a process that has never used a GPU.
    for job_process in (extern, actor, later):
        job_process.kill()
    extern.wait(TIMEOUT)
    eventually(lambda: "slurm-7" not in [job["id"] for job in node.status()["jobs"]])
    assert booked(node) == 2 * G


def test_a_sluid_that_the_prolog_has_not_seen_is_a_warning(node, slurm):
    slurm.by_sluid = True
    slurm.assign(6, ALICE, 1)
    os.lchown(slurm.grants / slurm.sluid(6), ALICE, ALICE)
    (slurm.grants / slurm.sluid(5)).symlink_to("slurm-6")
    for job in (4, 5, 6):
        assert node.row(slurm.actor(job, ALICE).pid)["job"] is None
    assert "check Prolog= in slurm.conf" in node.warnings()
    slurm.assign(7, ALICE)
    slurm.actor(7, ALICE)
    assert node.warnings() == ""


def test_that_warning_goes_some_time_after_the_last_such_job(node, slurm, cc):
    node.kill_daemon()
    clock = Clock(node, cc)
    slurm.by_sluid = True
    actor = slurm.actor(7, ALICE)
    actor.alloc(M)
    clock.skip(7200)
    assert "SLURM_JOB_SLUID" in node.warnings()
    actor.kill()
    eventually(lambda: clock.skip(7200) or not node.warnings())


def test_only_the_cgroup_makes_a_member_and_only_root_a_job(node, slurm):
    slurm.prolog(7, ALICE, 1)
    by_name = slurm.inside(7, BOB, parent="user@61002.service/slurmstepd.scope")
    for actor in (node.actor(uid=BOB, env={"SLURM_JOB_ID": 7}), actor_under(node, by_name)):
        assert node.row(actor.pid)["job"] is None

    script = "import socket as s, os, sys; link = s.socket(s.AF_UNIX, s.SOCK_SEQPACKET)\n"
    script += "link.connect(sys.argv[1]); link.send(sys.argv[2].encode())\n"
    script += "print(os.read(s.recv_fds(link, 1, 1)[1][0], 99))"
    request = json.dumps({"verb": "slurm_sync", "job": 7})
    said = node.run("/usr/bin/python3", "-c", script, node.socket, request, uid=ALICE).stdout
    assert "only root" in said
    assert "malformed" in node.ask(verb="slurm_sync", job=2**32)["error"]


@pytest.mark.plain
def test_a_pin_leaves_slurms_choice_alone(system):
    system.write_policy("[user alice]\nallowed_gpus = 1,2\n")
    system.start_daemon()
    system.tool("reload")
    login = {"CUDA_VISIBLE_DEVICES": "0", "GPUQUOTA_PINNED": "0"}
    for job, seen in ((None, "1,2\n"), (7, "0\n")):
        command = ["setpriv", f"--reuid={ALICE}", "env", *(f"{k}={v}" for k, v in login.items())]
        done = system.run(*command, "printenv", "CUDA_VISIBLE_DEVICES", env={"SLURM_JOB_ID": job})
        assert done.stdout == seen
