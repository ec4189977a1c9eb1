# SPDX-License-Identifier: MIT
"""--hosts, through a stand-in for ssh. tests/system/test_hosts.py has the real ssh and sshd."""

import csv
import json
import os
import random
import re
import shlex
import signal
import subprocess
from datetime import datetime

import pytest
from histories import HOUR, add_usage, seed
from lab import TIMEOUT, USER, G, Lab, M, eventually, state_of, wait_gone
from paths import ROOT
from runs import detach, queue, results, with_gpus, worker

pytestmark = pytest.mark.sanitized
RELEASED = json.loads((ROOT / "tests/compat/v1/listings.json").read_text())
PATIENT = ("--timeout", f"{TIMEOUT}s")
# Each host is a script, which gets the command line for its shell as $1.
SSH = """#!/bin/sh
while [ "$1" != -- ]; do shift; done
cd "${0%/*}" && exec sh "./host-$2" "$3"
"""
HANG = "sleep 1000 & echo $$ $! >pids.new; mv pids.new pids; wait"


class Network:
    """The hosts that `lab` can reach."""

    def __init__(self, lab):
        self.lab = lab
        self.dir = lab.dir / "network"
        self.dir.mkdir()
        (self.dir / "ssh").write_text(SSH)
        (self.dir / "ssh").chmod(0o755)
        lab.env["PATH"] = f"{self.dir}:{lab.env['PATH']}"

    def add(self, name, script):
        (self.dir / f"host-{name}").write_text(script)

    def add_lab(self, name, lab, before="", **changes):
        variables = lab.environment({"PATH": f"{lab.build}:{os.environ['PATH']}", **changes})
        words = shlex.join(f"{key}={value}" for key, value in variables.items())
        self.add(name, f'{before}\nexec env -i {words} sh -c "$1"')

    def add_answer(self, name, answer, before="", after=""):
        (self.dir / f"answer-{name}").write_text(json.dumps(answer, indent=2))
        self.add(name, f"{before}\ncat answer-{name}\n{after}")

    def ask(self, verb, hosts, *options, **more):
        return self.lab.tool(verb, "--hosts", hosts, *PATIENT, *options, **more)

    def hanging_pids(self):
        eventually((self.dir / "pids").exists)
        return [int(pid) for pid in (self.dir / "pids").read_text().split()]


@pytest.fixture
def network(lab):
    return Network(lab)


@pytest.fixture
def small(build, lab, network):
    """A second machine with one GPU. The lab itself is "big"."""
    small = with_gpus(Lab(build), 11 * G)
    network.add_lab("big", lab)
    network.add_lab("small", small)
    yield small
    small.close()


def answer(**fields):
    gpu = {"index": 0, "name": "Fine", "capacity": G}
    return {"version": 1, "host": "own-name", "gpus": [gpu], "jobs": [], **fields}


def table(text, *titles):
    """The rows of the table that starts with `titles`, each as a list of its cells."""
    blocks = [block.splitlines() for block in text.split("\n\n")]
    (lines,) = (lines for lines in blocks if lines and lines[0].split()[: len(titles)] == [*titles])
    return [re.split(r"\s{2,}", line.strip()) for line in lines[1:] if "  " in line]


def test_the_status_of_all_hosts_is_in_one_set_of_tables(lab, small, network):
    small.write_policy("[default]\nuser_mem = 4G\n[gpu 0]\nfair_share = yes\n")
    first, second = lab.holder(100 * M, device=1), small.holder(2 * G)
    done = network.ask("status", "small,big,small")

    gpus = [row[:2] for row in table(done.stdout, "HOST", "GPU", "NAME")]
    assert gpus == [["small", "0"], ["big", "0"], ["big", "1"], ["big", "2"]]
    assert [row[:4] for row in table(done.stdout, "HOST", "USER")] == [
        ["small", USER, "2.0 GiB", "4.0 GiB"],
        ["big", USER, "100 MiB", "1.0 GiB"],
    ]
    processes = [row[:2] for row in table(done.stdout, "HOST", "PID")]
    assert processes == [["small", str(second.pid)], ["big", str(first.pid)]]
    assert f"you on big: {USER} holds 100 MiB of 1.0 GiB\n" in done.stdout
    assert "GPU 0 on small: shared fairly\n" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80 and done.stderr == ""
    assert "HOST" not in lab.tool("status").stdout

    done = network.ask("status", "small,big", "--gpu", "1", expect=1)
    assert [row[:2] for row in table(done.stdout, "HOST", "GPU", "NAME")] == [["big", "1"]]
    assert done.stderr == "gpuquota: small: unknown GPU '1'; give an index or a UUID\n"


def test_the_jobs_of_all_hosts_are_in_one_table(lab, small, network):
    small.write_policy("[default]\nuser_mem = 1G\n")
    for machine in (lab, small):
        worker(machine, "--mem", "1G", "--name", "train")
        queue(machine, "--mem", "1G")
    text = network.ask("jobs", "big,small").stdout
    assert [(row[0], row[1], row[3]) for row in table(text, "HOST", "JOB")] == [
        ("big", "1", "running"), ("big", "2", "waiting"),
        ("small", "1", "running"), ("small", "2", "waiting"),
    ]  # fmt: skip
    assert re.findall(r"^(\w+): job 2 of \S+: waiting for", text, re.M) == ["big", "small"]
    assert "waiting jobs on small: 1; see" in network.ask("status", "big,small").stdout


def test_ended_jobs_are_asked_for_too(lab, small, network):
    job = detach(small, script="exit 3")
    results(small, 1)
    text = network.ask("jobs", "big,small", "--all", "--user", USER).stdout
    assert [row[:4] for row in table(text, "HOST", "JOB")] == [["small", job, USER, "failed (3)"]]
    assert f"on small, 'gpuquota why --job {job}'" in text

    text = network.ask("report", "big,small", "--jobs").stdout
    assert [row[:3] for row in table(text, "HOST", "JOB")] == [["small", job, USER]]
    (row,) = csv.DictReader(network.ask("report", "small", "--jobs", "--csv").stdout.splitlines())
    assert (row["host"], row["id"], row["exit_code"]) == ("small", job, "3")


def ms_at(text):
    return int(datetime.fromisoformat(f"{text}+00:00").timestamp() * 1000)


def test_a_report_has_the_same_period_on_every_host(lab, small, network):
    """The small host is nine hours ahead, so its own March would leave out its hour of use."""
    for machine, gib in ((lab, 2), (small, 5)):
        machine.write_policy("[default]\nuser_mem = 1G\n[global]\nhistory = 36500d\n")
        seed(machine)
        add_usage(machine, os.getuid(), ms_at("2024-03-31T22:00"), HOUR, gib)
        add_usage(machine, os.getuid(), ms_at("2024-02-29T22:00"), HOUR, 100)
    network.add_lab("small", small, TZ="JST-9")
    network.add("down", "exit 255")
    lab.env["TZ"] = "UTC"

    text = network.ask("report", "big,small,down", "--month", "2024-03", expect=1).stdout
    assert text.startswith("GPU use on big, small, March 2024\n")
    assert [row[:3] for row in table(text, "HOST", "USER", "GIB-HOURS")] == [
        ["big", USER, "2.00"], ["small", USER, "5.00"],
        ["big", "total", "2.00"], ["small", "total", "5.00"], ["all", "total", "7.00"],
    ]  # fmt: skip

    period = ("--since", "2024-03-01", "--until", "2024-03-31")
    text = network.ask("report", "big,small", *period, "--user", USER, "--csv").stdout
    rows = csv.DictReader(text.splitlines())
    assert [(row["host"], float(row["gib_hours"])) for row in rows] == [("big", 2), ("small", 5)]

    question = ("--month", "2024-03", "--by", "user,gpu", "--json")
    big, far = json.loads(network.ask("report", "big,small", *question).stdout)["hosts"]
    assert big == json.loads(lab.tool("report", *question).stdout)
    assert (far["since"], far["until"]) == ("2024-03-01T00:00:00Z", "2024-04-01T00:00:00Z")

    page = network.ask("report", "big,small,down", "--month=2024-03", "--html", expect=1).stdout
    assert re.findall(r"<h1>GPU use on ([a-z, ]*[a-z])", page) == ["big, small", "big", "small"]
    summary = page.split("</article>")[0]
    assert "down is missing from this report: ssh failed" in summary
    assert re.search(r"of 7(\.0+)? GiB-hours", summary)


def test_two_names_for_one_machine_count_once_in_all(lab, small, network):
    for machine in (lab, small):
        machine.write_policy("[default]\nuser_mem = 1G\n[global]\nhistory = 36500d\n")
        seed(machine)
        add_usage(machine, os.getuid(), ms_at("2024-03-15T12:00"), HOUR, 2)
    network.add_lab("alias", lab)
    done = network.ask("report", "big,small,alias", "--month", "2024-03")
    assert table(done.stdout, "HOST", "USER", "GIB-HOURS")[-1][:3] == ["all", "total", "4.00"]
    assert "alias is the same machine as big" in done.stdout + done.stderr


def test_the_totals_of_hosts_are_summed_or_weighed(network):
    for name, hours, idle, gpu_hours in (("a", 30.0, 0.5, 3.0), ("b", 10.0, 0.1, None)):
        totals = {"gib_hours": hours, "idle_share": idle, "gpu_hours": gpu_hours, "peak": G}
        totals |= {"refusals": 2, "would_refuse": 0}
        network.add_answer(name, answer(users=[{"name": "eve", **totals}], totals=totals))
    rows = table(network.ask("report", "a,b").stdout, "HOST", "USER", "GIB-HOURS")
    assert rows[-1] == ["all", "total", "40.00", "40%", "4", "0", "-"]


def test_the_json_has_each_answer_or_its_error(lab, network):
    network.add_answer("good", answer())
    network.add_answer("half", answer(), after="echo 'gpuquota: no history' >&2; exit 1")
    network.add("down", "echo 'ssh: connect to host down: No route' >&2; exit 255")
    assert json.loads(network.ask("jobs", "down,good,half", "--json", expect=1).stdout) == {
        "version": 1, "host": os.uname().nodename,
        "hosts": [{"host": "down", "error": "ssh: connect to host down: No route"}, answer(),
                  answer(error="no history")],
    }  # fmt: skip


def test_every_answer_and_event_names_its_host(lab):
    assert lab.actor().is_refused(2 * G)
    eventually(lambda: "refused" in lab.tool("log").stdout)
    verbs = ["status", "jobs --all", "show", "why", "why --list", "report", "report --jobs"]
    change = "set default user_mem=2G"
    verbs += ["kill --idle --dry-run", f"{change} --dry-run", f"{change} --dry-run --since 1d"]
    verbs += ["doctor", "show --all", f"pin {USER} 0", f"grant {USER} user_mem=3G --for 1h"]
    verbs += [f"revoke {USER}", f"unpin {USER}"]
    for verb in [*verbs, change, change, "log"]:
        reply = json.loads(lab.tool(*verb.split(), "--json").stdout)
        assert reply["host"] == os.uname().nodename, verb
    assert {event["host"] for event in reply["events"]} == {os.uname().nodename}


def test_each_host_that_fails_gets_one_line_and_the_rest_still_show(network):
    older = "its gpuquota is older than this one"
    garbage = "what it sent is not an answer of gpuquota"
    too_large = "its answer is too large; ask for less, or run gpuquota there"
    scripts = {
        "absent": ('PATH=/nowhere; eval "$1"', "gpuquota is not installed there, or not in"),
        "refuses": (
            "printf '%s\\n' \"gpuquota: unknown option '--all'\" \"Try '--help'.\" >&2; exit 2",
            f"{older} (unknown option '--all'); upgrade it",
        ),
        "daemonless": (
            "printf 'Welcome\\ngpuquota: no \\033[2Jdaemon\\ngpuquota: fix: it\\n' >&2; exit 1",
            "no ?[2Jdaemon",
        ),
        "wordy": ("yes banner | head -n 50000 >&2; echo the end >&2; exit 255", "the end"),
        "mute": ("exit 3", "gpuquota failed with the status 3, and gave no reason"),
        "killed": ("kill -KILL $$", "ssh was ended: Killed"),
        "empty": ("true", garbage),
        "cut": ("head -c 60 answer-good", garbage),
        "deep": ("yes '{\"a\":[' | head -c 100000", garbage),
        "braces": ("yes { | head -c 10000000", garbage),
        "endless": ("cat /dev/zero", too_large),
    }
    answers = {
        "old": (RELEASED["status"], f"{older}; upgrade it"),
        "new": (answer(version=2), "its gpuquota is newer than this one"),
        "other": (answer(gpus={}), garbage),
        "list": ([1, 2], garbage),
    }
    for name, (script, _) in scripts.items():
        network.add(name, script)
    for name, (sent, _) in answers.items():
        network.add_answer(name, sent)
    network.add_answer("good", answer())

    causes = {name: cause for name, (_, cause) in {**scripts, **answers}.items()}
    done = network.ask("status", ",".join([*causes, "good"]), expect=1)
    assert [row[0] for row in table(done.stdout, "HOST")] == ["good"]
    lines = done.stderr.splitlines()
    assert len(lines) == len(causes)
    for line, (name, cause) in zip(lines, causes.items()):
        assert line.startswith(f"gpuquota: {name}: {cause}")


@pytest.mark.plain
def test_a_short_answer_cannot_take_much_memory(network):
    network.add("dense", """printf '{"gpus":['; yes {}, | head -c 40000000; echo '{}]}'""")
    command = (network.lab.gpuquota, "status", "--hosts", "dense", *PATIENT)
    process = network.lab.spawn(*command, stderr=subprocess.PIPE)
    assert b"dense: its answer is too large" in process.stderr.read()
    assert os.wait4(process.pid, 0)[2].ru_maxrss * 1024 < 512 * M


@pytest.mark.plain
def test_a_report_may_be_longer_than_other_answers(network):
    network.add_answer("long", answer(), before="head -c 70000000 /dev/zero")
    assert "too large" in network.ask("jobs", "long", expect=1).stderr
    network.ask("report", "long", "--jobs")


def test_what_a_login_prints_around_the_answer_is_skipped(network):
    noises = ["Welcome!\n", "no newline", "{", '{"cut', '{"version": 3}\n', "\0\x1b[1m{a}\n"]
    for i, noise in enumerate(noises):
        (network.dir / f"noise{i}").write_text(noise)
        network.add_answer(f"h{i}", answer(), f"cat noise{i}; cat noise{i} >&2", "echo '{bye}'")
    done = network.ask("status", ",".join(f"h{i}" for i in range(len(noises))))
    assert len(table(done.stdout, "HOST")) == len(noises) and done.stderr == ""


def test_the_hosts_are_asked_side_by_side(network):
    """Neither answers until the other has been asked."""
    for name, other in ("ab", "ba"):
        network.add_answer(
            name, answer(), f"touch {name}; until [ -e {other} ]; do sleep .01; done"
        )
    assert len(table(network.ask("status", "a,b").stdout, "HOST")) == 2


def test_a_host_that_hangs_is_given_up_and_a_whole_answer_still_counts(lab, network):
    network.add("hangs", HANG)
    network.add_answer("lingers", answer(), after="exec sleep 1000")

    def both_got_going():
        """On a busy machine, the time can run out before the scripts have started."""
        done = lab.tool("status", "--hosts=hangs,lingers", "--timeout=300ms", expect=1)
        return done.stdout and (network.dir / "pids").exists() and done

    done = eventually(both_got_going)
    assert [row[0] for row in table(done.stdout, "HOST")] == ["lingers"]
    assert done.stderr == "gpuquota: hangs: no answer within 300ms; --timeout gives it longer\n"
    for pid in network.hanging_pids():
        wait_gone(pid)


def test_what_ssh_leaves_running_is_not_waited_for(network):
    network.add_answer("host", answer(), before="sleep 1000 & echo $! >pids")
    network.lab.tool("status", "--hosts=host", "--timeout=1d")
    wait_gone(*network.hanging_pids())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_ssh_outlives_the_tool(lab, network, ending):
    network.add("hangs", HANG)
    tool = lab.spawn("env", "--default-signal", lab.gpuquota, "jobs", "--hosts=hangs", *PATIENT)
    ssh, its_child = network.hanging_pids()
    tool.send_signal(ending)
    assert tool.wait(TIMEOUT) == -ending
    wait_gone(ssh)
    if ending == signal.SIGKILL and state_of(its_child):
        os.kill(its_child, signal.SIGKILL)
    wait_gone(its_child)


def test_ssh_gets_no_input(lab, network):
    network.add_answer("host", answer(), before="cat >eaten")
    done = lab.run("sh", "-c", '"$0" jobs --hosts host >/dev/null; cat', lab.gpuquota, stdin="next")
    assert done.stdout == "next"


def test_a_bad_name_is_refused_before_ssh_runs(lab, network):
    (network.dir / "ssh").write_text(f"#!/bin/sh\ntouch {network.dir}/ran\n")
    for name in (
        "-oProxyCommand=id",
        "me@-x",
        "ssh://-x",
        "a;id",
        "a b",
        "$(id)",
        "a\nb",
        "a" * 300,
    ):
        assert "is not a host" in lab.tool("status", f"--hosts=good,{name}", expect=2).stderr
    for words, message in [
        (["--hosts="], "an empty name"),
        (["--hosts=a,,b"], "an empty name"),
        (["--hosts", ",".join(f"h{i}" for i in range(257))], "at most 256"),
        (["--timeout=5s"], "needs --hosts"),
        (["--hosts=a", "--timeout=0s"], "above 0"),
        (["--hosts=a", "--user=a\nb"], "control character"),
        (["--hosts=a", "--user=" + "'" * 2000], "too long"),
    ]:
        assert message in lab.tool("jobs", *words, expect=2).stderr
    assert not (network.dir / "ran").exists()
    done = lab.tool("status", "--hosts=a", env={"PATH": "/nowhere"}, expect=1)
    assert "ssh" in done.stderr and done.stderr.count("\n") == 1


def test_a_host_may_be_named_as_a_verb(lab, network):
    for name in ("jobs", "docker"):
        network.add_answer(name, answer())
        assert table(lab.tool("--hosts", name, *PATIENT).stdout, "HOST")[0][0] == name


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_options_reach_the_host_as_typed(network, shell):
    (network.dir / "gpuquota").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\" >words\n")
    (network.dir / "gpuquota").chmod(0o755)
    network.add("host", f'exec {shell} -c "$1"')
    value = "-a b;$(touch ran)`touch ran`'\"\\!*~é"
    network.ask("status", "host", f"--user={value}", "--gpu=", expect=1)
    words = (network.dir / "words").read_text().splitlines()
    assert words == ["status", "--json", f"--user={value}", "--gpu="]
    assert not (network.dir / "ran").exists()


def spoil(value, chance):
    """A copy of `value` in which some parts are of another type, extreme, or hostile."""
    if chance.random() < 0.08:
        text = "\x1b]0;x\x07\x9b2J\n\u202e" + "%s" * chance.choice([1, 3000])
        numbers = [-1, 2**63 - 1, -(2**63), 1e308, -1e308]
        return chance.choice([None, True, text, [text, None], {text: text}, *numbers])
    if isinstance(value, dict):
        return {key: spoil(field, chance) for key, field in value.items()}
    if isinstance(value, list):
        return [spoil(item, chance) for item in value]
    return value


def test_an_answer_of_any_shape_is_only_text(lab, network):
    worker(lab, "--mem", "1G").is_refused(2 * G)
    queue(lab, "--mem", "1G")
    detach(lab, script="exit 1")
    results(lab, 1)
    chance = random.Random(18)
    names = [f"h{i}" for i in range(25)]
    network.add("down", "exit 255")
    hosts = ",".join([*names, "down"])
    # Each question whose answer is spoilt, and the ways in which that is then shown.
    for question, forms in {
        "status": ["", "--json"],
        "jobs --all": ["", "--all"],
        "report --by=user,group,gpu,day": ["--by=user,group,gpu,day", "--csv", "--html"],
        "report --jobs": ["--jobs", "--jobs --csv"],
    }.items():
        verb, *options = question.split()
        honest = json.loads(lab.tool(verb, *options, "--json").stdout)
        honest["warnings"] = ["take \x1b[2J <script> care"]
        for name in names:
            fields = {key: spoil(field, chance) for key, field in honest.items()}
            network.add_answer(name, {**fields, "version": 1, "host": "\x1b[2J"})
        for form in forms:
            done = network.ask(verb, hosts, *form.split(), expect=1)
            assert done.stdout.count("\n") > len(names) / 2
            assert (done.stdout + done.stderr).replace("\n", "").replace("\t", "").isprintable()
            assert "\\u001" not in done.stdout
            assert form != "--html" or "<script" not in done.stdout
