# SPDX-License-Identifier: MIT
"""The end of a grant fails no running work, and `set` and `revoke` say whose they will fail.

Everybody has 1 GiB. The daemon's clock is put forward, so that no test waits for a grant to end.
"""

import signal

import pytest
from lab import ALICE, BOB, CAROL, ONE_GIB, TIMEOUT, G, M, eventually
from nvml_program import cuda_program
from runs import hold, queue, refusal, submit, worker
from whys import kinds, prose

pytestmark = pytest.mark.sanitized
CLOCK = """
#include <sys/stat.h>
#include <time.h>
time_t time(time_t *copy)
{
    struct timespec now;
    struct stat st;

    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += stat("%s", &st) ? 0 : st.st_size * 3600;
    return copy ? *copy = now.tv_sec : now.tv_sec;
}
"""


@pytest.fixture
def timed(server, cc):
    """The server. Its daemon's clock is an hour ahead for each byte in the file `hours`."""
    hours = server.dir / "hours"
    env = {
        "LD_PRELOAD": cc("clock.so", CLOCK % hours),
        "ASAN_OPTIONS": server.env["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
    }

    def start():
        server.start_daemon(env=env)

    def pass_hours(count, *, down=False):
        """A grant must run out meanwhile. With `down`, the daemon is not there to see that."""
        ended = server.daemon_log().count("has run out")
        if down:
            server.kill_daemon()
        with hours.open("a") as file:
            file.write("h" * count)
        if down:
            start()
        else:
            eventually(lambda: server.daemon_log().count("has run out") > ended)

    server.start, server.pass_hours = start, pass_hours
    start()
    return server


def grant(server, who, *keys, length="30min"):
    server.tool("grant", who, *keys, "--for", length)


def peaked(server, peak, device=0, uid=BOB):
    """Starts an actor that has held `peak`, and now holds nothing."""
    actor = server.actor(device, uid=uid)
    actor.free(actor.alloc(peak))
    return actor


@pytest.mark.parametrize("down", [False, True])
def test_a_process_goes_on_up_to_its_peak(timed, down):
    grant(timed, "bob", "user_mem=8G")
    actor = peaked(timed, 3 * G)
    timed.pass_hours(1, down=down)
    assert actor.info() == (3 * G, 3 * G)
    assert actor.has_room(3 * G)
    assert "a grant ran out at " in actor.stderr and "its peak of 3.0 GiB" in actor.stderr

    timed.kill_daemon()
    timed.start()
    assert actor.has_room(3 * G)
    actor.alloc(2 * G)
    assert timed.row(actor.pid)["flags"] == ["over", "grant_ended"]
    assert timed.actor(uid=BOB).has_room(0)


@pytest.mark.plain
def test_nvml_shows_a_job_the_booking_that_it_keeps(timed):
    grant(timed, "bob", "user_mem=8G")
    program = cuda_program(timed, timed.gpuquota, "run", "--mem=3G", "--on=0", uid=BOB)
    timed.pass_hours(1)
    assert program("nvml()") == [3 * G, 3 * G] == program("cuda()")


def test_what_a_process_takes_after_the_end_does_not_raise_what_it_keeps(timed):
    grant(timed, "bob", "user_mem=8G")
    actor = peaked(timed, 200 * M)
    timed.pass_hours(1)
    assert actor.has_room(G)
    timed.holder(G, uid=BOB)
    timed.kill_daemon()
    timed.start()
    assert actor.has_room(200 * M)


def test_peaks_together_pass_neither_the_grant_nor_a_limit_that_it_left_alone(timed):
    timed.set_policy(ONE_GIB + "[group phd]\ngroup_mem = 5G\n[user alice]\nuser_mem = 4G\n")
    grant(timed, "bob", "user_mem=4G")
    first, second = peaked(timed, 3 * G), peaked(timed, 3 * G)
    timed.pass_hours(1)
    first.alloc(3 * G)
    assert second.has_room(G)
    timed.holder(1536 * M, uid=ALICE)
    assert second.has_room(512 * M)


@pytest.mark.parametrize("down", [False, True])
def test_a_booking_stays_whole_also_for_a_process_that_starts_later(timed, down):
    timed.set_policy(ONE_GIB + "process_mem_per_gpu = 5%\n")
    grant(timed, "bob", "user_mem=8G", "process_mem_per_gpu=100%")
    script = f"echo 0; read go; exec {timed.actor_path}"
    job = submit(timed, "--mem", "6G", script=script, uid=BOB)
    job.receive()
    timed.pass_hours(1, down=down)
    job.send("go")
    job.ok("use", 0)
    assert job.info() == (6 * G, 6 * G)
    assert job.has_room(6 * G)
    assert timed.tool("set", "bob", "weight=50").stderr == ""
    timed.tool("run", "--mem", "2G", "true", uid=BOB, expect=125)


@pytest.mark.parametrize(
    ("usual", "who", "key"),
    [
        ("[group phd]\ngroup_mem = 1G\n", "@phd", "group_mem=8G"),
        ("[default]\nprocess_mem = 1G\n", "@phd", "process_mem=max"),
        ("[default]\nuser_mem_per_gpu = 10%\n", "bob", "user_mem_per_gpu=50%"),
        ("[default]\nallowed_gpus = 1\n", "bob", "allowed_gpus=all"),
        (ONE_GIB + "[gpu 0]\nowner = carol\n", "bob", "mode=off"),
    ],
    ids=["pool", "process", "share", "pin", "mode"],
)
def test_it_holds_for_every_kind_of_grant(timed, usual, who, key):
    timed.set_policy(usual)
    grant(timed, who, key)
    actor = peaked(timed, 3 * G)
    timed.pass_hours(1)
    assert actor.has_room(3 * G)
    assert actor.info() == (3 * G, 3 * G)
    assert "policy.ini:" in actor.stderr
    assert kinds(timed, uid=BOB)[0] == "grant_ended"
    assert f"[grant {who}] ran out at " in prose(timed, uid=BOB)
    timed.tool("revoke", who)
    assert actor.is_refused(2 * G)
    assert "grant_ended" not in kinds(timed, uid=BOB)


def test_why_blames_the_program_only_for_what_the_grant_would_have_refused_too(timed):
    grant(timed, "bob", "user_mem=8G")
    actor = timed.holder(3 * G, uid=BOB)
    timed.pass_hours(1)
    assert actor.is_refused(G)
    assert kinds(timed, uid=BOB) == ["grant_ended"]
    assert actor.is_refused(9 * G)
    assert kinds(timed, uid=BOB) == ["grant_ended", "too_large"]


@pytest.mark.parametrize("down", [False, True])
def test_a_queued_job_that_needed_the_grant_is_told_of_its_end(timed, down):
    grant(timed, "bob", "user_mem=8G")
    hold(timed, "--mem", "4G", uid=BOB)
    waiting = queue(timed, "--mem", "8G", uid=BOB)
    timed.pass_hours(1, down=down)
    assert waiting.process.wait(TIMEOUT) == 125
    assert "[grant bob] ran out at " in waiting.stderr and "can never fit" in waiting.stderr
    assert "grant" not in refusal(timed, "--mem", "8G", "--wait", uid=BOB)


def test_managed_memory_stays_allowed(timed):
    timed.set_policy(ONE_GIB + "unified_memory = deny\n")
    grant(timed, "bob", "unified_memory=charge")
    actor = peaked(timed, M)
    timed.pass_hours(1)
    actor.ok("cuMemAllocManaged", "&", M, 1)
    assert timed.actor(uid=BOB)("cuMemAllocManaged", "&", M, 1)[0] == 2


def test_a_process_outlives_one_grant_after_another(timed):
    grant(timed, "bob", "user_mem=2G")
    grant(timed, "@phd", "user_mem=8G", length="90min")
    actor = peaked(timed, 2 * G)
    timed.pass_hours(1)
    actor.free(actor.alloc(5 * G))
    timed.pass_hours(1)
    assert actor.has_room(5 * G)


@pytest.mark.parametrize("down", [False, True])
def test_a_process_without_the_shim_is_not_ended_for_it(timed, down):
    timed.set_policy(ONE_GIB + "[global]\nuntracked = terminate\ngrace = 0s\npoll = 100ms\n")
    grant(timed, "bob", "user_mem=8G")
    spared = timed.holder(3 * G, uid=BOB, env={"LD_PRELOAD": None})
    eventually(lambda: (timed.row(spared.pid) or {}).get("current") == 3 * G)
    timed.pass_hours(1, down=down)
    eventually(lambda: "grant_ended" in (timed.row(spared.pid) or {}).get("flags", ()))
    assert "without the shim" not in timed.warnings()
    spared.alloc(G)
    assert spared.process.wait() == -signal.SIGTERM


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("booked", [False, True])
def test_only_an_edit_that_lowers_the_limit_binds_after_the_end(timed, booked, down):
    grant(timed, "bob", "user_mem=8G")
    actor = worker(timed, "--mem", "3G", uid=BOB) if booked else peaked(timed, 3 * G)
    timed.pass_hours(1)
    for edit in ("carol user_mem=100M", "default user_mem=2G", "@phd group_mem=100G"):
        assert timed.tool("set", *edit.split()).stderr == ""
    assert actor.has_room(3 * G)

    if down:
        timed.kill_daemon()
        timed.write_policy(timed.policy.read_text() + "[user bob]\nuser_mem = 1500M\n")
        timed.start()
    else:
        assert "will fail" in timed.tool("set", "bob", "user_mem=1500M").stderr
    for _ in range(2):
        assert actor.info() == (1500 * M, 1500 * M)
        assert actor.has_room(1500 * M)
        timed.kill_daemon()
        timed.start()


@pytest.mark.parametrize("booked", [False, True])
def test_an_edit_binds_that_names_a_group_for_the_first_time(timed, booked):
    grant(timed, "bob", "user_mem=8G")
    actor = worker(timed, "--mem", "3G", uid=BOB) if booked else peaked(timed, 3 * G)
    timed.pass_hours(1)
    timed.set_policy(timed.policy.read_text().replace("1G", "9M\n[group phd]\nuser_mem = 1G"))
    assert actor.has_room(3 * G)
    timed.set_policy(timed.policy.read_text().replace("9M\n[group phd]\nuser_mem = 1G", "1G"))
    assert "will fail" in timed.tool("set", "@phd", "user_mem=500M").stderr
    assert actor.has_room(500 * M)


def test_revoke_binds_at_once_and_names_who_will_fail(server):
    server.start_daemon()
    grant(server, "bob", "user_mem=12G")
    grant(server, "carol", "user_mem=8G")
    hold(server, "--mem", "4G", "--name", "paper", uid=BOB)
    holder, other = server.holder(2 * G, uid=BOB), peaked(server, 3 * G, uid=CAROL)
    server.holder(uid=ALICE)
    over = "will fail when it needs more: 6.0 GiB is in use or booked, and user_mem is 1.0 GiB"
    assert server.tool("revoke", "bob").stderr.splitlines() == [
        f"gpuquota: warning: job 1 (paper) of bob {over}",
        f"gpuquota: warning: pid {holder.pid} (actor) of bob {over}",
    ]
    assert holder.is_refused(1)
    assert server.tool("revoke", "carol").stderr == (
        f"gpuquota: warning: pid {other.pid} (actor) of carol will fail if it needs its peak "
        "again: that was 3.0 GiB, and user_mem is 1.0 GiB\n"
    )
    assert other.has_room(G)
    for words in (
        "set global contact=me",
        "set @vision user_mem=1G",
        "set default user_mem=1G",
        "set gpu:1 fair_share=yes",
        "unset gpu:1 fair_share",
    ):
        assert "of bob" not in server.tool(*words.split()).stderr
    assert f"job 1 (paper) of bob {over}" in server.tool("reload").stderr
    assert "of bob" in server.tool("set", "@phd", "user_mem=2G").stderr
    assert "of alice will fail when it needs more on GPU 0" in server.tool("pin", "alice", 1).stderr
    assert server.tool("set", "bob", "mode=watch").stderr == ""
