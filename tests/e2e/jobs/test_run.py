# SPDX-License-Identifier: MIT
"""`gpuquota run` caps a process tree, and otherwise behaves as the command itself would."""

import os
import resource
import shutil
import signal
import sys

import pytest
from lab import TIMEOUT, G, M, eventually, state_of, stop, wait_gone
from runs import Terminal

# This script prints each signal that it gets, and ends with 42 at SIGTERM.
LISTENER = """
import os, signal, sys
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM, signal.SIGRTMIN + 3}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while (got := signal.sigwait(wanted)) != signal.SIGTERM:
    print(int(got), flush=True)
sys.exit(42)
"""


def job(lab, *options, script=None, **more):
    command = ["sh", "-c", script, lab.actor_path] if script else [lab.actor_path]
    return lab.drive(lab.gpuquota, "run", *options, "--", *command, **more)


@pytest.mark.sanitized
def test_a_job_is_held_to_its_cap_and_to_the_policy(lab):
    actor = job(lab, "--mem", "256M")
    actor.ok("use", 0)
    assert actor.info() == (256 * M, 256 * M)
    actor.free(actor.alloc(100 * M))
    assert actor.has_room(256 * M)
    lab.set_policy("[default]\nuser_mem = 124M\n")
    assert actor.has_room(124 * M)
    assert lab.status()["processes"][0]["job"] == "1"
    assert actor.finish() == 0
    lines = actor.stderr.splitlines()
    assert lines[0].endswith("(cuda:0): job 1 holds 0 B of 256 MiB (gpuquota run --mem)")
    assert lines[-1] == "gpuquota: job 1: peak 256 MiB of 256 MiB, 2 refusals"


def test_it_needs_no_policy(lab):
    del lab.env["GPUQUOTA_POLICY"]
    actor = job(lab, "-q", "--mem=3G")
    actor.ok("use", 0)
    actor.alloc(3 * G)
    assert actor.stderr == ""
    assert actor.has_room(0)
    assert lab.status()["policy"] is None


def test_the_cap_covers_the_whole_tree_whatever_its_environment(lab):
    lab.sim.set(alloc_delay_ms=5)
    worker = 'CUDA_VISIBLE_DEVICES=$i "$0" "use 0" "fill 1 99999 1048576" "fork"'
    script = (
        "exec 3<&0; unset GPUQUOTA_JOB_MEM CUDA_VISIBLE_DEVICES; "
        f"for i in 0 1 2; do setsid env {worker} <&3 & done; wait"
    )
    tree = job(lab, "--mem", "90M", script=script)
    assert len([tree.receive() for _ in range(9)]) == 9
    assert lab.sim.held() == lab.sim.peak() == 90 * M
    assert tree.finish() == 0
    assert tree.stderr.endswith("peak 90 MiB of 90 MiB, 3 refusals\n")


def test_what_stays_in_the_background_stays_capped(lab):
    actor = job(lab, "--mem", "100M", script='exec 3<&0; "$0" <&3 &')
    assert actor.process.wait(TIMEOUT) == 0
    actor.ok("use", 0)
    assert actor.has_room(100 * M)
    assert lab.status()["jobs"][0]["refusals"] == 1


def test_the_keeper_holds_no_pipe_open(lab):
    result = lab.tool("run", "sh", "-c", "sleep 600 <&- >&- 2>&- & echo $!")
    lab.strays.append(int(result.stdout))
    assert len(lab.status()["jobs"]) == 1


def test_the_cap_survives_the_death_of_run_and_of_the_daemon(lab):
    actor = job(lab, "--mem", "100M", script='unset GPUQUOTA_JOB_MEM; echo 0; "$0"')
    actor.receive()
    actor.kill()
    lab.kill_daemon()
    actor.ok("use", 0)
    assert actor.has_room(100 * M)
    actor.alloc(60 * M)
    lab.kill_daemon()
    lab.start_daemon()
    assert actor.has_room(40 * M)
    assert [row["job"] for row in lab.status()["processes"]] == ["1"]
    assert "job 2: peak 0 B, 0 refusals" in lab.tool("run", "true").stderr


@pytest.mark.slow
def test_a_daemon_started_inside_a_job_does_not_wait_for_it(lab):
    del lab.env["GPUQUOTA_POLICY"]
    actor = job(lab, "--mem", "100M", script='echo 0; "$0"')
    actor.receive()
    lab.kill_daemon()
    actor.ok("use", 0)
    assert actor.has_room(100 * M)
    daemon = lab.daemon_pid()
    assert actor.finish() == 0
    wait_gone(daemon)


def test_the_cap_holds_while_the_daemon_is_stalled(lab):
    lab.write_policy("[global]\non_daemon_down = local\n")
    actor = job(lab, "--mem", "100M", script='echo 0; "$0"')
    actor.receive()
    stop(lab.daemon_pid())
    actor.ok("use", 0)
    assert actor.has_room(100 * M)
    assert "this process holds 0 B of 100 MiB (gpuquota run --mem)" in actor.stderr


@pytest.mark.parametrize(("outer", "inner"), [("100M", "900M"), ("900M", "100M")])
def test_a_nested_job_is_charged_to_both(lab, outer, inner):
    actor = job(lab, "--mem", outer, script=f'{lab.gpuquota} run --mem {inner} "$0"')
    actor.ok("use", 0)
    actor.alloc(60 * M)
    assert actor.has_room(40 * M)
    assert [row["current"] for row in lab.status()["jobs"]] == [60 * M, 60 * M]


def test_processes_that_take_turns_do_not_add_up_to_a_peak(lab):
    turn = f'{lab.actor_path} "use 0" "cuMemAlloc_v2 & {300 * M}"'
    assert "peak 300 MiB, 0" in lab.tool("run", "sh", "-c", f"{turn}; {turn}").stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, "peak 0 B"),
        (["sh", "-c", "kill -SEGV $$"], 139, "0 refusals; ended by signal 11 (Segmentation fault)"),
        (["no-such-command"], 127, "cannot run 'no-such-command': No such file"),
        (["./policy.ini"], 126, "cannot run './policy.ini': Permission denied"),
        ([], 2, "run needs a command"),
        (["--mem", "8", "true"], 2, "--mem: '8' has no unit"),
        (["--mem", "150%", "true"], 2, "more than 100%"),
        (["--mem"], 2, "'--mem' needs a value"),
        (["--mem", "1G", "--gpus", "2", "true"], 2, "for several, give --mem-per-gpu"),
        (["--gpus", "0,1", "true"], 2, "--on names them"),
        (["--wait", "5min", "true"], 2, "write --wait=5min"),
        (["--fast", "true"], 2, "unknown option '--fast'"),
    ],
)
def test_exit_status(lab, words, status, message):
    assert message in lab.tool("run", *words, expect=status).stderr


def test_its_own_failure_is_125_and_runs_nothing(lab):
    result = lab.tool("run", "touch", "ran", env={"GPUQUOTA_SOCKET": "policy.ini"}, expect=125)
    assert "policy.ini exists and is not a socket" in result.stderr
    assert not (lab.dir / "ran").exists()
    assert lab.policy.read_text().startswith("[default]")


def test_the_command_inherits_what_run_inherited(lab):
    def as_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"], ["cat"]):
        options = {"preexec_fn": as_nohup, "stdin": "input"}
        under = lab.tool("run", "-q", *command, **options)
        assert (under.stdout, under.stderr) == (lab.run(*command, **options).stdout, "")
    kept = lab.tool("run", "printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"}).stdout
    assert kept == f"{os.path.realpath(lab.shim)}:libm.so.6\n"


def test_signals_are_passed_on(lab):
    listener = lab.drive(lab.gpuquota, "run", sys.executable, "-c", LISTENER)
    listener.receive()
    for sig in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN + 3):
        listener.process.send_signal(sig)
        assert listener.receive() == [sig]
    listener.process.terminate()
    assert listener.process.wait(TIMEOUT) == 42


MAIN_PROCESS = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"]


@pytest.mark.parametrize("in_unit", [False, True])
@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_only_in_a_unit_does_it_die_of_a_signal_that_it_was_sent(lab, sig, in_unit):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    command = [lab.gpuquota, "run", "sh", "-c", "ulimit -c 0; echo 0; exec sleep 600"]
    run = lab.drive(*MAIN_PROCESS * in_unit, *command, preexec_fn=allow_cores)
    run.receive()
    run.process.send_signal(sig)
    end = os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
    expected = (os.CLD_KILLED, sig) if in_unit else (os.CLD_EXITED, 128 + sig)
    assert (end.si_code, end.si_status) == expected
    assert f"ended by signal {sig:d}" in run.stderr


@pytest.mark.parametrize(
    ("start", "status"),
    [
        ("SYSTEMD_EXEC_PID=$$ exec", -signal.SIGKILL),
        ("INVOCATION_ID=1 exec setsid", -signal.SIGKILL),
        ("INVOCATION_ID=1 exec", 137),
        ("INVOCATION_ID=1 SYSTEMD_EXEC_PID=1 exec setsid", 137),
    ],
)
def test_only_a_services_main_process_dies_of_any_signal(lab, start, status):
    lab.run("sh", "-c", f"{start} {lab.gpuquota} run sh -c 'kill -KILL $$'", expect=status)


def test_a_units_main_process_may_not_detach(lab):
    done = lab.run(*MAIN_PROCESS, lab.gpuquota, "run", "--detach", "true", expect=2)
    assert "write --wait in place of --detach" in done.stderr


def test_a_signal_to_all_of_a_unit_arrives_once(lab):
    """The test stands in for systemd, as the parent of the main process."""
    run = lab.drive(*MAIN_PROCESS, lab.gpuquota, "run", sys.executable, "-c", LISTENER)
    (command,) = run.receive()
    # With run stopped, a second copy could not be merged with the first.
    stop(run.pid)
    for pid in (run.pid, lab.status()["jobs"][0]["keeper"], command):
        os.kill(pid, signal.SIGUSR1)
    assert run.receive() == [signal.SIGUSR1]
    run.process.send_signal(signal.SIGCONT)
    for sig in (signal.SIGRTMIN + 3, signal.SIGUSR1):
        run.process.send_signal(sig)
        assert run.receive() == [sig]
    run.process.terminate()
    assert run.process.wait(TIMEOUT) == 42


def test_the_terminal_interrupts_once_and_hangs_up(lab):
    terminal = Terminal(lab, lab.gpuquota, "run", sys.executable, "-c", LISTENER)
    command = int(terminal.until("\n"))
    # With run stopped, a second copy could not be merged with the first.
    stop(terminal.process.pid)
    terminal.type("\x03")
    assert terminal.until("\n").split()[-1].endswith("2")
    terminal.process.send_signal(signal.SIGCONT)
    terminal.process.send_signal(signal.SIGUSR1)
    assert terminal.until("\n").split() == [str(int(signal.SIGUSR1))]
    lab.strays.append(command)

    other = Terminal(lab, lab.gpuquota, "run", "sh", "-c", "echo started; exec sleep 600")
    other.until("started")
    os.close(other.fd)
    assert other.process.wait(TIMEOUT) == 128 + signal.SIGHUP


def test_ctrl_c_ends_a_loop_of_runs(lab):
    step = f"{lab.gpuquota} run sh -c 'echo started; exec sleep 600'"
    terminal = Terminal(lab, "bash", "-c", f"{step}; exit 0")
    terminal.until("started")
    terminal.type("\x03")
    assert terminal.process.wait(TIMEOUT) == -signal.SIGINT


def test_a_process_whose_job_is_forgotten_keeps_its_cap(lab):
    actor = job(lab, "--mem", "100M", script='echo $PPID; "$0"')
    os.kill(*actor.receive(), signal.SIGKILL)
    assert actor.process.wait(TIMEOUT) == 125
    actor.ok("use", 0)
    assert actor.has_room(100 * M)
    assert "this process holds 0 B of 100 MiB (gpuquota run --mem)" in actor.stderr


def test_job_control_in_a_shell(lab):
    terminal = Terminal(lab, "bash", "--norc", "--noediting", "-i")
    terminal.until("ready>")
    terminal.type(f"{lab.gpuquota} run sh -c 'echo \"pid=\"$$; read line </dev/tty; exit $line'\n")
    terminal.until("\npid=")
    command = int(terminal.until("\n"))
    terminal.type("\x1a")
    assert "Stopped" in terminal.until("ready>")
    eventually(lambda: state_of(command) == "T")
    terminal.type("fg\n")
    eventually(lambda: state_of(command) == "S")
    terminal.type("9\n")
    terminal.until("ready>")
    terminal.type("exit $?\n")
    assert terminal.process.wait(TIMEOUT) == 9


def test_an_installed_tree_can_be_moved(lab):
    for name, folder in [
        ("gpuquota", "bin"),
        ("gpuquotad", "sbin"),
        ("libgpuquota.so", "lib/gpuquota"),
    ]:
        (lab.dir / "tree" / folder).mkdir(parents=True)
        shutil.copy(lab.build / name, lab.dir / "tree" / folder)
    (lab.dir / "link").symlink_to("tree/bin/gpuquota")
    command = [lab.actor_path, "use 0", "cuMemGetInfo_v2 0 &"]
    assert lab.run(lab.dir / "link", "run", "--mem", "1M", *command).stdout == f"0\n0 {M}\n"
    lab.kill_daemon()
    lab.actor(env={"LD_PRELOAD": lab.dir / "tree/lib/gpuquota/libgpuquota.so"})
    assert os.readlink(f"/proc/{lab.daemon_pid()}/exe") == str(lab.dir / "tree/sbin/gpuquotad")
    (lab.dir / "tree").rename(lab.dir / "my tools")
    refused = lab.run(lab.dir / "my tools/bin/gpuquota", "run", "true", expect=125)
    assert "a space or a colon; move gpuquota to a folder" in refused.stderr
