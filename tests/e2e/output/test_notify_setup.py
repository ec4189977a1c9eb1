# SPDX-License-Identifier: MIT
"""Naming, checking and testing the notify program, and the example that posts to a webhook."""

import contextlib
import http.server
import json
import socket
import threading

import pytest
from histories import log
from lab import ALICE, BOB, ONE_GIB, USER, eventually
from paths import ROOT

WEBHOOK = ROOT / "etc/notify/webhook"
SECRET = "/hooks/s3cr3t"


def program(lab, text="#!/bin/sh\n", mode=0o755, name="hook"):
    path = lab.dir / name
    path.write_bytes(text.encode())
    path.chmod(mode)
    return path


def with_notify(path):
    return f"{ONE_GIB}[global]\nnotify = {path}\n"


def examine(lab, *args, expect=0, **options):
    """The doctor's row about the program."""
    checks = json.loads(lab.tool("doctor", "--json", *args, expect=expect, **options).stdout)
    (row,) = (row for row in checks["checks"] if row["name"] == "notify")
    return row


@pytest.mark.sanitized
def test_set_and_check_refuse_a_program_that_cannot_run(lab):
    faults = {
        lab.dir / "absent": "No such file",
        lab.dir: "Is a directory",
        program(lab, mode=0o644, name="a"): "chmod a+rx",
        program(lab, mode=0o777, name="b"): "others can change",
        program(lab, "#!/no/such/python\n", name="c"): "needs the interpreter /no/such/python",
        program(lab, "#! /usr/bin/env -S python99 -u\n", name="d"): "interpreter python99",
        program(lab, "#!/bin/sh\r\n", name="e"): "DOS line ends",
        program(lab, "echo hello\n", name="f"): "must begin with",
        program(lab, "#!", name="g"): "names no interpreter",
    }
    for path, fault in faults.items():
        assert fault in lab.tool("set", "global", f"notify={path}", expect=1).stderr
        said = lab.tool("check", "-", stdin=with_notify(path), expect=1).stderr
        assert said.startswith("-:4: notify: ") and fault in said
    said = lab.tool("set", "global", "notify=https://chat.invalid/s3cr3t", expect=1).stderr
    assert "alerts.md" in said and "s3cr3t" not in said
    assert lab.policy.read_text() == ONE_GIB
    for path in "/bin/true", program(lab, "#!/usr/bin/env sh\n"):
        lab.tool("set", "global", f"notify={path}")
        assert lab.tool("check").stderr == ""


def test_a_program_that_has_gone_holds_up_no_other_change(lab):
    hook = program(lab)
    lab.set_policy(with_notify(hook))
    hook.unlink()
    lab.tool("set", "default", "user_mem=2G")
    lab.tool("grant", USER, "user_mem=3G", "--for", "1h")
    said = lab.tool("check", "-", stdin=with_notify(hook)).stderr
    assert "warning: -:4: notify: " in said and "No such file" in said
    assert "No such file" in lab.tool("check", expect=1).stderr


def test_the_check_is_the_daemons_and_without_one_our_own(system):
    with (system.etc / "passwd").open("a") as passwd:
        passwd.write("gpuquota:x:61500:61500::/:/bin/false\n")
    private = program(system, mode=0o700)
    assert "unchecked" in system.tool("check", "-", stdin=with_notify(private)).stderr
    assert "No such file" in system.tool("set", "global", "notify=/absent", expect=1).stderr
    system.start_daemon()
    assert "Permission denied" in system.tool("set", "global", f"notify={private}", expect=1).stderr
    # Other users learn nothing of what the daemon's user can see.
    said = system.tool("check", "-", stdin=with_notify(private), uid=BOB).stderr
    assert "may write the policy" in said


@pytest.mark.sanitized
def test_the_warning_goes_when_the_program_is_mended_or_replaced(lab):
    hook = lab.dir / "hook"
    lab.set_policy(with_notify(hook))
    assert "No such file" in lab.warnings() and "No such file" in examine(lab, expect=1)["text"]
    lab.tool("run", "false", expect=1)
    program(lab, "#!/bin/sh\nexit 3\n")
    assert "No such file" not in lab.warnings()

    lab.tool("run", "false", expect=1)
    eventually(lambda: "ended with status 3" in lab.warnings())
    lab.tool("set", "global", "notify=/bin/true")
    assert lab.tool("reload").stderr == "" and not lab.warnings()


@pytest.mark.sanitized
def test_the_doctor_sends_a_test_and_says_how_it_went(lab):
    assert "names no program" in examine(lab, "--notify", expect=1)["text"]
    script = f"#!/bin/sh\ncat >>{lab.logs}/events\necho one >&2\necho no route >&2\n"
    hook = program(lab, f"{script}test -e {lab.dir}/network\n")
    lab.set_policy(with_notify(hook))
    lab.tool("doctor")
    assert not (lab.logs / "events").exists()
    assert examine(lab, "--notify", expect=1)["text"].endswith("ended with status 1: no route")
    assert "ended with status 1" in lab.warnings() and "no route" not in lab.warnings()

    (lab.dir / "network").touch()
    said = lab.tool("doctor", "--notify").stdout
    assert "succeeded" in said and "status 1" not in said and not lab.warnings()
    events = [json.loads(line) for line in (lab.logs / "events").read_text().splitlines()]
    assert [(event["event"], event["by"]) for event in events] == [("test", USER)] * 2
    assert socket.gethostname() in events[0]["text"] and not log(lab, name="test")


def test_only_who_may_write_the_policy_can_send_a_test(system):
    system.write_policy(with_notify(program(system, f"#!/bin/sh\ntouch {system.logs}/ran\n")))
    system.start_daemon()
    checks = json.loads(system.tool("doctor", "-J", "--notify", uid=ALICE, expect=1).stdout)
    assert checks["checks"][-1]["fix"] == "use sudo" and not (system.logs / "ran").exists()


@contextlib.contextmanager
def chat(lab, status=200):
    """A server on loopback, whose URL is in the lab's file. Gives the requests that it has had."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):  # noqa: N802
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Content-Type"], body))
            self.send_response(status)
            self.send_header("Location", "/login")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        program(lab, f"http://127.0.0.1:{server.server_port}{SECRET}\n", 0o600, "webhook.url")
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield requests
        finally:
            server.shutdown()


def post(lab, expect=0, event="trouble", text="on gpu1, it is lost"):
    event = json.dumps({"event": event, "host": "gpu1", "user": None, "text": text})
    said = lab.run(WEBHOOK, stdin=event, expect=expect).stderr
    assert "s3cr3t" not in said and "Traceback" not in said
    return said


def test_the_webhook_gets_the_admins_events_from_the_daemon(lab):
    with chat(lab) as requests:
        lab.tool("set", "global", f"notify={program(lab, WEBHOOK.read_text())}")
        lab.tool("run", "false", expect=1)
        assert "succeeded" in examine(lab, "--notify")["text"]
        lab.write_policy("nonsense\n")
        eventually(lambda: len(requests) == 2)
    assert {request[:2] for request in requests} == {(SECRET, "application/json")}
    host = socket.gethostname()
    assert requests[0][2]["text"].startswith(f"gpuquota test: on {host}, ")
    assert requests[1][2]["text"].startswith(f"gpuquota trouble: on {host}, {lab.policy}:1: ")


def test_a_posted_text_mentions_nobody_and_hides_no_link(lab):
    with chat(lab) as requests:
        post(lab, text='<!channel> @all <http://x|y> [y](http://x) "é" &amp; [user a] b')
    assert requests[0][2]["text"].replace("\u200b", "~") == (
        "gpuquota trouble: &lt;!channel&gt; @~all &lt;http://x|y&gt; [y]~(http://x) "
        '"é" &amp;amp; [user a] b'
    )


def test_the_webhook_says_what_has_failed_and_never_its_url(lab):
    assert post(lab, event="refused") == ""
    assert "No such file" in post(lab, 1)
    for status in 302, 404:
        with chat(lab, status) as requests:
            assert f"answered {status}" in post(lab, 1) and len(requests) == 1
    with chat(lab) as requests:
        (lab.dir / "webhook.url").chmod(0o644)
        assert "everybody can read" in post(lab, 1) and not requests
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        program(lab, f"http://127.0.0.1:{deaf.getsockname()[1]}{SECRET}", 0o600, "webhook.url")
        assert "Connection refused" in post(lab, 1)
    for url in f"file://{SECRET}", f"http://127.0.0.1:port{SECRET}", f"http://[{SECRET}", "":
        program(lab, url, 0o600, "webhook.url")
        assert "webhook.url" in post(lab, 1)
