# SPDX-License-Identifier: MIT
"""`gpuquota top` under tmux, and the last hour's figures that the daemon keeps for its graphs."""

import contextlib
import json
import os
import re
import signal
import socket
import threading
import time

import pytest
from lab import TIMEOUT, USER, G, M, eventually, wait_gone
from runs import hold, queue
from terminal import Terminal

pytestmark = pytest.mark.sanitized

COLOUR = re.compile(r"\x1b\[(\d+;)*3[0-8][;m]")


@pytest.fixture
def top(lab):
    started = []

    def start(*args, **options):
        started.append(Terminal(lab, "--delay", "100ms", *args, **options))
        return started[0]

    lab.write_policy("[default]\nuser_mem = 20G\n")
    yield start
    for terminal in started:
        pid = terminal.pid
        terminal.close()
        wait_gone(pid)


def holder(lab, size, name, device=0):
    actor = lab.actor(device)
    actor.ok("name", *name)
    actor.alloc(size)
    return actor


def graph(lab, gpu, columns, step=1):
    return lab.ask(verb="top", columns=columns, step=step)["gpus"][gpu]["graph"]


def test_graphs_keep_brief_peaks_and_their_repeats(lab):
    actor = holder(lab, 100 * M, b"train", 1)
    for _ in range(2):
        actor.free(actor.alloc(500 * M))
        assert max(graph(lab, 1, 60)) == 600 * M
        eventually(lambda: graph(lab, 1, 2) == [100 * M] * 2)
    assert re.search("xx*__*x", "".join("_x"[level > 100 * M] for level in graph(lab, 1, 120)))
    assert max(graph(lab, 1, 3, step=60)) == 600 * M
    unused = graph(lab, 0, 60)
    assert len(unused) == 60 and not any(unused)

    actor.free(actor.alloc(700 * M))
    actor.kill()
    eventually(lab.books_are_empty)
    assert max(graph(lab, 1, 60)) == 800 * M
    assert len(graph(lab, 1, -1, step=1 << 62)) == 512


@pytest.mark.slow
def test_refreshes_leave_nvml_alone(lab):
    lab.write_policy("[global]\npoll = 10s\n")
    lab.start_daemon()
    lab.ask(verb="top")
    began, before = time.monotonic(), lab.sim.nvml_lists()
    for _ in range(45):
        lab.ask(verb="top")
        time.sleep(0.1)
    assert lab.sim.nvml_lists() - before <= 3 * (1 + (time.monotonic() - began) // 10)


def test_everything_fits_80x24(lab, top):
    actor = holder(lab, 2 * G, b"train")
    actor.free(actor.alloc(14 * G))
    hold(lab, "--on", 1, "--mem", "7G")
    waiting = queue(lab, "--on", 1, "--mem", "7G", "--name", "sweep")
    screen = top()
    text = screen.sees("train", "sweep", "WAITS FOR", "q quit", "20.0 GiB", USER)
    assert re.search(r"2\.0 GiB +16\.0 GiB +16\.0 GiB .*█", text)
    assert COLOUR.search(screen.text("-e"))

    screen.press("Tab", "e")
    screen.sees("(sh -c", "waits for", but=["CAPACITY"])
    screen.press("q", "k")
    screen.sees("End job 2 (sweep)")
    screen.press("y")
    screen.sees("ended job 2", but=["WAITS FOR"])
    waiting.process.wait(TIMEOUT)


def test_sort_and_filter(lab, top):
    holder(lab, 100 * M, b"alpha")
    holder(lab, 200 * M, b"omega", 1)
    screen = top()
    for keys, order, pattern in (("x", "by memory", "omega.*alpha"),
                                 ("r", "reversed", "alpha.*omega"),
                                 ("ssss", "by gpu", "alpha.*omega")):  # fmt: skip
        screen.press(keys)
        screen.sees(order)
        eventually(lambda pattern=pattern: re.search(pattern, screen.text(), re.DOTALL))
    screen.press("/", "OMEx", "BSpace", "Enter")
    screen.sees("omega", "q quit", but=["alpha"])
    screen.press("Escape")
    screen.sees("omega", "alpha")
    screen.press("g")
    screen.sees("only GPU 0", "alpha", but=["omega"])
    screen.press("t", "h")
    screen.sees("this help")
    screen.press("q", "q")
    screen.sees("status 0, terminal restored")


def test_the_options_set_the_order_and_the_user(lab, top):
    holder(lab, 100 * M, b"alpha")
    holder(lab, 200 * M, b"omega")
    screen = top("--sort", "command", "--user", USER)
    assert re.search("alpha.*omega", screen.sees("by command", "alpha", "omega"), re.DOTALL)
    screen.press("q")
    screen.sees("status 0")


def test_explain_shows_what_why_prints(lab, top):
    actor = holder(lab, G, b"train")
    assert actor.is_refused(30 * G)
    screen = top(size=(200, 50))
    screen.sees("train", "REFUSED AT", "30.0 GiB")
    screen.press("e")
    screen.sees(actor.pid, "30.0 GiB", "goes back", but=["CAPACITY"])


@contextlib.contextmanager
def mock_daemon(lab, reply):
    def serve():
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as link, open(lab.dir / "reply") as file:
                    link.recv(4096)
                    socket.send_fds(link, [b"{"], [file.fileno()])

    (lab.dir / "reply").write_text(json.dumps(reply))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(str(lab.socket))
        server.listen()
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_refusals_warnings_and_missing_fields(lab, top):
    failure = {"time": "2025-03-04T05:06:07Z", "pid": 41, "user": "bob", "gpu": 0, "requested": G,
               "cause": "user_mem", "waived": True}  # fmt: skip
    lists = {key: [{}] for key in ("gpus", "users", "processes", "jobs")}
    with mock_daemon(lab, {**lists, "failures": [failure, {}], "warnings": ["take \x1b[2J care"]}):
        screen = top(env=["TZ=UTC"])
        text = screen.sees("REFUSED AT", "warnings (w)", "q quit")
        assert re.search(r"03-04 05:06:07 +41 +bob +0 +1\.0 GiB +user_mem \(only watched\)", text)
        screen.press("w")
        screen.sees(r"warning: take \x1b[2J care")


def test_kill_asks_and_keeps_its_target(lab, top):
    large, small = holder(lab, 200 * M, b"large"), holder(lab, 100 * M, b"small")
    screen = top()
    screen.sees("small")
    screen.press("Down", "k", "n")
    screen.sees("nothing was ended")
    small.alloc(200 * M)
    screen.sees("500 MiB of")
    screen.press("k")
    screen.sees(f"End pid {small.pid} (small)")
    large.alloc(G)
    screen.sees("1.2 GiB")
    screen.press("y")
    screen.sees("freed 300 MiB")
    assert small.process.wait(TIMEOUT) == -signal.SIGTERM
    assert "this process is being ended by" in small.stderr
    assert '"cause": "killed"' in lab.tool("why", "--json", small.pid).stdout
    large.alloc(M)


def test_resizing_and_scrolling(lab, top):
    for i in range(8):
        holder(lab, (20 - i) * M, b"worker%d" % i)
    screen = top()
    screen.sees("worker0", "worker7")
    for size in ((1, 1), (5, 3), (300, 80), (20, 5), (60, 12)):
        screen.resize(*size)
        screen.press("h", "End", "q", "Down", "Up")
    screen.sees("worker0", "of 8", "q quit", but=["worker7"])
    screen.press("End")
    screen.sees("worker7", but=["worker0"])


@pytest.mark.parametrize("env", [("LC_ALL=C", "NO_COLOR=1"), ("LC_ALL=C", "TERM=vt100")])
def test_plain_terminals_and_hostile_names(lab, top, env):
    holder(lab, 16 * G, b"\x1b[2J\n%s\xff\xc3\xa9")
    screen = top(env=env)
    text = screen.sees(r"?[2J?%s?\xc3\xa9", "#\n", "q quit")
    assert text.isascii()
    assert not COLOUR.search(screen.text("-e"))


def test_the_daemon_goes_and_comes_back(lab, top):
    daemon = lab.start_daemon()
    holder(lab, G, b"train").kill()
    screen = top()
    screen.sees("no processes")
    daemon.send_signal(signal.SIGSTOP)
    screen.sees("the daemon is not answering")
    daemon.kill()
    screen.sees("the daemon is down", "CAPACITY")
    lab.start_daemon()
    holder(lab, G, b"again")
    screen.sees("again", but=["the daemon"])


@pytest.mark.parametrize("sig", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_restores_the_terminal(top, sig):
    screen = top()
    screen.sees("q quit")
    os.kill(screen.pid, sig)
    screen.sees(f"status {128 + sig}, terminal restored", but=["q quit"])


@pytest.mark.plain  # a newterm() that fails leaks inside ncurses
@pytest.mark.parametrize("term", ["dumb", "no-such-terminal"])
def test_a_terminal_that_cannot_draw(top, term):
    # The screen breaks the line in the name that is suggested.
    words = (f"type '{term}'; try 'TERM=", "gpuquota top'", "status 1, terminal restored")
    top(env=[f"TERM={term}"]).sees(*words)


def test_no_terminal_and_wrong_usage(lab):
    assert "needs a terminal" in lab.tool("top", expect=1).stderr
    for args in ("now", "--sort size", "--delay 5", "--delay 1ms"):
        lab.tool("top", *args.split(), expect=2)
