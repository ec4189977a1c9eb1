# SPDX-License-Identifier: MIT
"""`gpuquota run --detach`: the id, the log, and a job that needs nothing of its caller."""

import os
import signal
import subprocess
import sys
import time

import pytest
from lab import ALICE, TIMEOUT, G, eventually, state_of, wait_gone
from runs import Terminal, detach, hold, jobs, with_gpus

pytestmark = pytest.mark.sanitized

# This script runs until the file "go" exists, or the lab is gone.
UNTIL_GO = 'while [ -d "$PWD" ] && [ ! -e go ]; do sleep 0.05; done'


def logs(lab):
    return sorted(path.name for path in lab.dir.glob("*.log"))


def finished(lab, name):
    """The text of a log, once every job has ended."""
    eventually(lambda: not jobs(lab))
    return (lab.dir / name).read_text()


def test_a_loop_returns_at_once_and_its_jobs_start_in_order(lab):
    with_gpus(lab, 8 * G)
    run = f"{lab.gpuquota} run --detach --mem 5G --name lr$n sh -c '{UNTIL_GO}; echo $0 >>order' $n"
    loop = lab.run("sh", "-ec", f"for n in $(seq 12); do id=$({run} 3>&1); echo $id; done")
    numbers = [str(n) for n in range(1, 13)]
    assert (loop.stdout.split(), loop.stderr) == (numbers, "")
    assert [job["state"] for job in jobs(lab)] == ["running", *["waiting"] * 11]
    assert logs(lab) == sorted(f"lr{n}-{n}.log" for n in numbers)
    (lab.dir / "go").touch()
    assert finished(lab, "order").split() == numbers


def test_the_log_has_both_streams_and_our_own_lines(lab):
    with_gpus(lab, 8 * G)
    holder = hold(lab, "--mem", "7G")
    calls = f'"use 0" "cuMemAlloc_v2 & {3 * G}"'
    script = f"echo out; echo err >&2; cat; {lab.actor_path} {calls}; exit 3"
    assert detach(lab, "--mem", "2G", script=script, stdin="not for the job\n") == "2"
    eventually((lab.dir / "sh-2.log").read_text)
    holder.finish()
    lines = finished(lab, "sh-2.log").splitlines()
    assert lines[0].startswith("gpuquota: job 2 waits for ")
    assert lines[1:5] == ["gpuquota: job 2 starts", "out", "err", "0"]
    assert lines[5].startswith("gpuquota: refused 3.0 GiB")
    assert lines[-1] == "gpuquota: job 2: peak 0 B of 2.0 GiB, 1 refusal; exit status 3"


@pytest.mark.parametrize("closed", ["", "<&-", "2>&-", "<&- 2>&-"])
def test_the_command_has_three_descriptors(lab, closed):
    lab.status()
    run = f"{lab.gpuquota} run -q --detach sh -c 'cd /proc/$$/fd; readlink 0 1 2; ls /proc/self/fd'"
    assert lab.run("sh", "-c", f"{run} 7<policy.ini {closed}").stdout == "1\n"
    log = str(lab.dir / "sh-1.log")
    assert finished(lab, log).split() == ["/dev/null", log, log, "0", "1", "2", "3"]


def test_it_outlives_a_hang_up_and_the_shells_signals(lab):
    run = f"{lab.gpuquota} run -q --detach sh -c '{UNTIL_GO}; echo done'"
    terminal = Terminal(lab, "sh", "-c", f"{run}; exec sleep 600")
    assert terminal.until("\n").strip() == "1"
    os.close(terminal.fd)
    assert terminal.process.wait(TIMEOUT) == -signal.SIGHUP
    lab.run("setsid", "sh", "-c", f"{run}; kill -KILL 0", expect=-signal.SIGKILL)
    (lab.dir / "go").touch()
    assert finished(lab, "sh-1.log") == finished(lab, "sh-2.log") == "done\n"


def test_it_outlives_the_daemon_while_it_runs_or_waits(lab):
    with_gpus(lab, 8 * G)
    for n in (1, 2, 3):
        detach(lab, "--mem", "5G", script=f"{UNTIL_GO}; echo {n} >>order")
    for sig in (signal.SIGKILL, signal.SIGTERM):
        lab.kill_daemon(sig)
        eventually(lambda: sum(bool(job["pid"]) for job in jobs(lab)) == 3)
    (lab.dir / "go").touch()
    assert finished(lab, "order") == "1\n2\n3\n"
    assert logs(lab) == ["sh-1.log", "sh-2.log", "sh-3.log"]
    assert finished(lab, "sh-1.log").endswith("0 refusals; exit status 0\n")


@pytest.mark.slow
@pytest.mark.plain
def test_a_personal_daemon_stays_for_it(lab):
    detach(lab, script=UNTIL_GO)
    daemon = lab.daemon_pid()
    time.sleep(12)
    assert state_of(daemon) in "SR"
    (lab.dir / "go").touch()
    wait_gone(daemon)


def test_without_a_size_it_waits_for_whole_gpus_as_wait_does(lab):
    with_gpus(lab, 8 * G)
    for options in (["--gpus", 1], ["--gpus", 1], []):
        detach(lab, *options, script=UNTIL_GO)
    assert [job["state"] for job in jobs(lab)] == ["running", "waiting", "running"]
    (lab.dir / "go").touch()


def test_the_log_says_why_a_job_never_started(lab):
    with_gpus(lab, 8 * G)
    hold(lab, "--mem", "7G")
    detach(lab, "--mem", "2G", "--wait=2s", "--log", "late.log")
    lab.tool("kill", "-y", "--job", detach(lab, "--mem", "2G", "--log", "killed.log"))
    detach(lab, "--mem", "2G", "--log", "refused.log")
    killed = (lab.dir / "killed.log").read_text()
    assert killed.endswith("job 3 was cancelled before it started\n")
    assert "waits for job 3" not in killed
    eventually(lambda: "job 2 gives up waiting for " in (lab.dir / "late.log").read_text())
    lab.set_policy("[global]\ngrace = 0s\n[default]\nuser_mem = 1G\n")
    eventually(lambda: "user_mem" in (lab.dir / "refused.log").read_text().splitlines()[-1])
    eventually(lambda: len(jobs(lab)) == 1)


@pytest.mark.plain
@pytest.mark.parametrize("log", [[], ["--log", "my.log"]])
@pytest.mark.parametrize(
    "words",
    [["--mem", "99G", "true"], ["--mem", "2G", "true"], ["--on", "7", "true"], ["no-such-command"],
     ["./policy.ini"], ["/"], [""], ["--mem", "8", "true"]],
)  # fmt: skip
def test_what_cannot_start_fails_as_without_detach_and_leaves_no_log(lab, log, words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    results = []
    for options in (["--detach", *log], ["--wait"]):
        run = lab.spawn(lab.gpuquota, "run", "-q", *options, *words, **pipes)
        results.append((*run.communicate(timeout=TIMEOUT), run.returncode))
    assert results[0] == results[1] and results[0][2]
    assert logs(lab) == []


@pytest.mark.plain
def test_no_daemon_is_an_error_unless_wait_is_given(system):
    assert "is down" in system.tool("run", "--detach", "true", expect=125).stderr
    assert "gives up" in system.tool("run", "--detach", "--wait=1s", "true", expect=124).stderr
    assert logs(system) == []


@pytest.mark.parametrize(
    ("name", "file"),
    [("lr 3e-4", "lr_3e-4-1.log"), ("../../up", "_._.._up-1.log"), ("-rf", "_rf-1.log"),
     ("", "sh-1.log"), ("a\n$(b)\udcff\x1b*", "a___b____-1.log"), ("größe", "größe-1.log"),
     ("x" * 300, "x" * 63 + "-1.log")],
)  # fmt: skip
@pytest.mark.plain
def test_any_name_gives_one_plain_file(lab, name, file):
    detach(lab, "-q", "--name", name, script="echo out")
    assert logs(lab) == [file] and finished(lab, file) == "out\n"


def test_a_default_name_that_is_taken_is_passed_over(lab):
    (lab.dir / "sh-1.log").write_text("from another machine")
    (lab.dir / "sh-1.2.log").symlink_to("nowhere")
    detach(lab, "-q", script="echo out")
    assert finished(lab, "sh-1.3.log") == "out\n"
    assert (lab.dir / "sh-1.log").read_text() == "from another machine"
    assert not (lab.dir / "nowhere").exists()


def test_a_named_log_must_be_new(lab):
    (lab.dir / "old").write_text("results")
    (lab.dir / "link").symlink_to("old")
    (lab.dir / "dangling").symlink_to("nowhere")
    os.mkfifo(lab.dir / "fifo")
    causes = dict.fromkeys(["old", "link", "dangling", "fifo", "/dev/stdout"], "exists already")
    causes.update(
        {"logs": "Is a directory", "no/log": "No such file", "old/log": "Not a directory"}
    )
    for path, cause in causes.items():
        done = lab.tool("run", "--detach", "--log", path, "touch", "ran", expect=125)
        assert done.stdout == "" and path in done.stderr and cause in done.stderr
    assert detach(lab, "--log", "/dev/null", script="echo out && touch went") == "1"
    assert finished(lab, "went") == "" and logs(lab) == []
    assert (lab.dir / "old").read_text() == "results"
    assert not (lab.dir / "nowhere").exists() and not (lab.dir / "ran").exists()


def test_a_log_that_cannot_be_made_after_all_withdraws_the_job(lab):
    done = lab.tool("run", "--detach", "--log", "new/", "touch", "ran", expect=125)
    assert done.stdout == "" and "cannot make the log new/" in done.stderr
    eventually(lambda: not jobs(lab))
    assert not (lab.dir / "ran").exists()


@pytest.mark.plain
def test_a_folder_that_is_not_ours(server):
    server.start_daemon()
    done = server.tool("run", "--detach", "true", uid=ALICE, expect=125)
    assert "in the current folder: Permission denied; name a file with --log" in done.stderr


@pytest.mark.plain
def test_root_makes_nothing_in_a_home_that_sudo_has_kept(server):
    home = server.dir / "home"
    home.mkdir()
    os.chown(home, ALICE, ALICE)
    server.start_daemon()
    detach(server, "-q", script="echo out", env={"HOME": home, "XDG_STATE_HOME": None})
    assert finished(server, "sh-1.log") == "out\n" and not list(home.iterdir())


def test_log_needs_detach_and_a_name(lab):
    assert "--log needs --detach" in lab.tool("run", "--log", "x", "true", expect=2).stderr
    for name in ("", "-"):
        lab.tool("run", "--detach", "--log", name, "true", expect=2)


@pytest.mark.parametrize("words", [["--name", "--detach"], ["--detach", "--log", "--"]])
def test_an_empty_variable_does_not_swallow_the_next_option(lab, words):
    assert f"'{words[-2]}' needs a value" in lab.tool("run", *words, "true", expect=2).stderr
    for name in (["--name=--lr"], ["--name", "--lr 3"]):
        lab.tool("run", *name, "true")


def test_what_python_has_printed_is_kept_when_it_is_killed(lab):
    code = "import time; print('epoch 1'); open('ready', 'w'); time.sleep(600)"
    job = lab.tool("run", "--detach", "--log", "py.log", sys.executable, "-c", code).stdout
    eventually((lab.dir / "ready").exists)
    lab.tool("kill", "-y", "--job", job.strip())
    assert finished(lab, "py.log").startswith("epoch 1\n")
    detach(lab, "-q", script='echo "[$PYTHONUNBUFFERED]"', env={"PYTHONUNBUFFERED": ""})
    assert finished(lab, "sh-2.log") == "[]\n"


def test_a_job_can_be_killed_as_soon_as_its_id_is_known(lab):
    run = f"{lab.gpuquota} run --detach --mem 1M sleep 600"
    lab.run("sh", "-ec", f"for n in $(seq 10); do {lab.gpuquota} kill -y --job $({run}); done")
    eventually(lambda: not jobs(lab))
