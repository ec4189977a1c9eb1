# SPDX-License-Identifier: MIT
"""A refusal that follows a lowered limit says so, and `why` then does not blame the job."""

import re
import signal

import pytest
from histories import log
from lab import BOB, ONE_GIB, USER, G, M, eventually
from whys import kinds, prose

pytestmark = pytest.mark.sanitized

FOUR_GIB = "[default]\nuser_mem = 4G\n"
LOWERED = r"limit was lowered from 4.0 GiB to 1.0 GiB at \d{4}-\d\d-\d\d \d\d:\d\d"


def check(lab, actor, pattern=LOWERED, **options):
    assert actor.is_refused(700 * M)
    assert re.search(pattern, actor.stderr), actor.stderr
    text = prose(lab, **options)
    assert re.search(pattern, text) and "batch" not in text, text


@pytest.mark.parametrize("started", ["before", "after"])
def test_set(lab, started):
    lab.write_policy(FOUR_GIB)
    lab.start_daemon()
    actor = lab.holder(700 * M) if started == "before" else None
    lab.tool("set", USER, "user_mem=1G")
    for size in range(2, 12):
        lab.tool("set", "default", f"process_mem={size}G")
    check(lab, actor or lab.holder(700 * M))
    assert kinds(lab) == ["limit_lowered"]
    assert log(lab, name="refused")[0]["text"].endswith("; this limit had been lowered")


@pytest.mark.parametrize("key", ["user_mem", "user_mem_per_gpu", "process_mem"])
def test_an_edit_by_hand(lab, key):
    lab.write_policy(f"[default]\n{key} = 4G\n")
    actor = lab.holder(700 * M)
    lab.write_policy(f"[default]\n{key} = 1G\n")
    eventually(lambda: actor.info()[1] == G)
    check(lab, actor)


@pytest.mark.parametrize("edit_first", [False, True])
def test_a_restart_between(lab, edit_first):
    lab.write_policy(FOUR_GIB)
    lab.start_daemon()
    lab.set_policy(ONE_GIB if edit_first else FOUR_GIB)
    lab.kill_daemon(signal.SIGTERM)
    lab.write_policy(ONE_GIB)
    lab.start_daemon()
    check(lab, lab.holder(700 * M))


def test_a_revoked_grant(lab):
    lab.start_daemon()
    lab.tool("grant", USER, "user_mem=4G", "--for", "1h")
    actor = lab.holder(700 * M)
    lab.tool("revoke", USER)
    check(lab, actor)


@pytest.mark.parametrize("started", ["before", "after"])
def test_a_grant_that_ran_out(lab, started):
    lab.start_daemon()
    actor = lab.holder(700 * M)
    lab.tool("grant", USER, "user_mem=4G", "--for", "2s")
    eventually(lambda: actor.info()[1] == G)
    if started == "after":
        actor.finish()
        actor = lab.holder(700 * M)
    check(lab, actor, LOWERED + ".*, when a grant ran out")
    assert len(kinds(lab)) == 1


def test_a_groups_pool_that_had_no_limit(server):
    server.write_policy(FOUR_GIB)
    server.start_daemon()
    actor = server.holder(700 * M, uid=BOB)
    server.tool("set", "@phd", "group_mem=1G")
    check(server, actor, "lowered from unlimited to 1.0 GiB", uid=BOB)


def test_a_request_that_never_fitted_is_still_the_jobs_fault(lab):
    lab.write_policy(FOUR_GIB)
    actor = lab.actor()
    lab.set_policy(ONE_GIB)
    assert actor.is_refused(5 * G)
    assert kinds(lab)[0] == "too_large" and "too large for the old limit" in prose(lab)


def test_a_limit_that_was_raised_or_is_anothers_is_not_mentioned(lab):
    lab.write_policy("[default]\nuser_mem = 500M\n[user 61001]\nuser_mem = 4G\n")
    actor = lab.actor()
    lab.set_policy(f"{ONE_GIB}[user 61001]\nuser_mem = 1G\n")
    assert actor.is_refused(2 * G)
    assert "lowered" not in actor.stderr + prose(lab)


def test_a_first_limit_is_no_news_to_work_that_began_under_it(lab):
    lab.write_policy("")
    lab.start_daemon()
    lab.set_policy(ONE_GIB)
    actor = lab.actor()
    assert actor.is_refused(2 * G)
    assert kinds(lab) == ["too_large"] and "lowered" not in actor.stderr + prose(lab)


def test_a_first_limit_is_noted_for_a_user_who_was_at_work_before_it(lab):
    lab.write_policy("")
    lab.start_daemon()
    lab.holder(2 * G).finish()
    lab.set_policy(ONE_GIB)
    actor = lab.actor()
    assert actor.is_refused(2 * G) and kinds(lab) == ["too_large"]
    assert all("lowered from unlimited to 1.0 GiB" in text for text in (actor.stderr, prose(lab)))
