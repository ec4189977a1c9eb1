# SPDX-License-Identifier: MIT
"""What newcomers type first: the tool takes it, or says what to type in its place."""

import json
import time

import pytest
from histories import log
from lab import ALICE, BOB, USER
from runs import hold, results

pytestmark = pytest.mark.sanitized


def test_the_ways_to_say_when(lab):
    # It is about noon in this zone, whenever the test runs.
    offset = 12 - time.gmtime().tm_hour
    lab.env["TZ"] = f"TEST{-offset:+}"
    lab.tool("run", "true")
    (event,) = log(lab)

    def includes(option, when):
        return log(lab, option, when) == [event]

    for when in ("today", "yesterday", "08:10", "23:00", "yesterday 22:00", "today 01:00"):
        assert includes("--since", when), when
    for when in ("30m", "1w", "8 hours", "1 day", "2 weeks", "90 minutes", "1 week ago"):
        assert includes("--since", when) and not includes("--until", when), when
    assert includes("--until", "today") and includes("--until", "23:00")
    assert includes("--until", "now")
    assert not includes("--until", "yesterday") and not includes("--until", "08:10")
    assert not includes("--since", "today 23:00") and not includes("--since", "Today 11pm")

    today = time.gmtime(time.time() + 3600 * offset)
    for form in ("%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d %b", "%dth of %B %Y"):
        day = time.strftime(form, today)
        assert includes("--since", day) and includes("--until", day.upper()), day
    assert includes("--since", time.strftime("%A", today))
    assert not includes("--until", time.strftime("%a 8am", today))
    # The tables print this form.
    assert includes("--since", time.strftime("%m-%d 08:10", today))
    assert not includes("--until", time.strftime("%m-%d 08:10", today))


def test_a_grant_ends_on_the_next_day_of_that_name(lab):
    offset = 12 - time.gmtime().tm_hour
    lab.env["TZ"] = f"TEST{-offset:+}"
    now = time.time() + 3600 * offset
    for days, form, clock in (
        (0, "today", ""),
        (0, "11pm", " 23:00"),
        (1, "Tomorrow 9:30", " 09:30"),
        (0, "%A", ""),
        (6, "%a", ""),
        (3, "%A 23:59 AoE", " 23:59 -12:00"),
        (100, "%b %d", ""),
    ):
        day = time.gmtime(now + 86400 * days)
        lab.tool("grant", USER, "user_mem=2G", "--until", time.strftime(form, day))
        written = (lab.dir / "policy.d/grants.ini").read_text()
        assert f"until = {time.strftime('%F', day)}{clock}\n" in written, form
    # A slip of a day must not give a year.
    for when in ("yesterday", time.strftime("%d %b", time.gmtime(now - 86400))):
        said = lab.tool("grant", USER, "user_mem=2G", "--until", when, expect=1).stderr
        assert "has passed" in said


@pytest.mark.parametrize(
    "when, cause",
    [
        ("01/02/2027", "is ambiguous, since it could be 1 Feb or 2 Jan"),
        ("15 Jan 27", "needs a year of four digits"),
        ("2027/02/29", "is not in the calendar"),
    ],
)
def test_a_faulty_date_gets_its_cause(lab, when, cause):
    for words in (["log", "--since"], ["grant", USER, "user_mem=2G", "--until"]):
        assert f"'{when}' {cause}" in lab.tool(*words, when, expect=2).stderr


def test_a_grant_is_written_in_the_normal_form(lab):
    lab.tool("grant", USER, "user_mem=2G", "--until", "jan 15, 2999 6pm")
    texts = [file.read_text() for file in lab.policy.parent.rglob("*.ini")]
    assert any("until = 2999-01-15 18:00\n" in text for text in texts)


@pytest.mark.parametrize("verb", ["log", "report"])
@pytest.mark.parametrize("when", ["last night", "8", "25:00", "todays", ""])
def test_a_bad_time_gets_examples_that_fit(lab, verb, when):
    said = lab.tool(verb, "--since", when, expect=2).stderr
    assert f"'{when}' is neither a time nor a date" in said and "500ms" not in said
    assert "yesterday" in said and "2027-01-15" in said


def test_m_is_no_unit_in_the_policy_where_it_could_mean_months(lab):
    assert "is not a time" in lab.tool("set", "global", "history=6m", expect=1).stderr
    lab.tool("set", "global", "history=26 weeks")


def test_a_jobs_id_is_taken_for_a_pid(system):
    system.start_daemon()
    system.tool("run", "true", uid=ALICE)
    results(system, 1)
    hold(system, "--mem", "100M", uid=ALICE)
    for verb in ("why", "kill"):
        for job in (1, 2):
            said = system.tool(verb, job, uid=ALICE, expect=1).stderr
            assert f"did you mean --job {job}?" in said
            assert "did you mean" not in system.tool(verb, job, uid=BOB, expect=1).stderr
        assert "did you mean" not in system.tool(verb, 3, uid=ALICE, expect=1).stderr


@pytest.mark.parametrize(
    "line, hint",
    [
        ("kill --job 26 27", "--job takes one list, as in --job 26,27"),
        ("kill --idle 8", "write --idle=8h"),
        ("kill --idle 8min", "write --idle=8min"),
        ("--mem 2G python3 train.py", "the verb comes first, as in 'gpuquota run --mem"),
        ("--detach --mem 2G run true", "the verb comes first, as in 'gpuquota run --detach"),
        ("--since 1h log", "the verb comes first, as in 'gpuquota log --since"),
        ("--json jobs", "the verb comes first, as in 'gpuquota jobs --json"),
        ("--frobnicate", "unknown option '--frobnicate'"),
        ("set default idle_kill 8h", "write idle_kill=8h"),
        ("set default user_mem = 8G", "write user_mem=8G"),
        ("set default idle_kill", "write idle_kill=VALUE"),
        ("set default 8G", "write user_mem=12G"),
    ],
)
def test_a_usage_error_says_what_to_type(lab, line, hint):
    assert hint in lab.tool(*line.split(), expect=2).stderr


@pytest.mark.parametrize("option", ["--user", "--us", "-u", "-au"])
def test_a_user_may_have_the_name_of_a_verb(lab, option):
    assert "unknown user 'log'" in lab.tool(option, "log", expect=1).stderr


def test_set_knows_of_the_idle_keys(lab):
    text = lab.tool("set", "--help").stdout
    assert all(key in text for key in ("idle_after", "idle_kill ", "idle_kill_when"))
    note = "note: idle_kill_when does nothing"
    assert note in lab.tool("set", "default", "idle_kill_when=needed").stderr
    assert note not in lab.tool("set", USER, "idle_kill=8h").stderr
    assert note not in lab.tool("set", "default", "idle_kill_when=always").stderr


def test_show_tells_a_borrower_of_reclaim(lab):
    lab.tool("set", "gpu:0", "owner=nobody", "lend=yes", "reclaim=terminate")
    (user,) = json.loads(lab.tool("show", "--json").stdout)["users"]
    assert ("reclaim", "terminate") in [(row["key"], row["value"]) for row in user["limits"]]


def test_kill_takes_a_name_as_it_is_too(lab):
    for name in ("lr[1]", "lr1", "lr2"):
        hold(lab, "--mem", "100M", "--name", name)

    def chosen(name):
        answer = json.loads(lab.tool("kill", "--name", name, "--dry-run", "--json").stdout)
        return [target["job"] for target in answer["targets"]]

    assert chosen("lr[1]") == ["1"]
    assert chosen("lr[12]") == ["2", "3"]
