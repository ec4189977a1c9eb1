# SPDX-License-Identifier: MIT
"""The steps of docs/alerts.md, from the packaged unit to a server on the machine's loopback."""

import json
import re

from lab import eventually
from machine import DAEMON, POLICY
from paths import ROOT

URL = "https://localhost:8443/hooks/s3cr3t"

# The machine comes to trust the server's certificate, as it would Slack's.
CERTIFICATE = """
openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
    -keyout /root/key.pem -out /usr/lib/ssl/cert.pem.new 2>/dev/null
mv /usr/lib/ssl/cert.pem.new /usr/lib/ssl/cert.pem
"""
SERVER = """
import http.server, os, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/root/posts", "ab") as posts:
            posts.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(200)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 8443), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/usr/lib/ssl/cert.pem", "/root/key.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(os.getpid(), flush=True)
server.serve_forever()
"""


def posts(machine):
    return [json.loads(line)["text"] for line in machine.read("/root/posts").splitlines()]


def test_the_pages_steps_bring_trouble_to_a_webhook(machine):
    machine.shell(CERTIFICATE)
    machine.drive("python3", "-c", SERVER)
    steps = re.search(r"```sh\n(.*?)```", (ROOT / "docs/alerts.md").read_text(), re.S)[1]
    assert "has taken a test event" in machine.shell(steps, stdin=f"{URL}\n")
    machine.run("cat", "/etc/gpuquota/webhook.url", user="alice", expect=1)

    machine.tool("preload", "off")
    eventually(lambda: len(posts(machine)) == 2)
    machine.tool("doctor", "--notify", expect=1)
    machine.shell(f"systemctl restart {DAEMON}")
    machine.tool("preload", "on")
    eventually(lambda: len(posts(machine)) == 4)
    headings = [post.split(": on ")[0].removeprefix("gpuquota ") for post in posts(machine)]
    assert headings == ["test", "trouble", "test", "trouble ended"]
    assert "s3cr3t" not in machine.read(POLICY) + machine.output("journalctl", "--quiet")


def test_a_program_that_the_sandbox_hides_is_refused(machine):
    for path in "/home/hook", "/tmp/hook":
        machine.put(path, "#!/bin/sh\n", mode="755")
        said = machine.tool("set", "global", f"notify={path}", expect=1).stderr
        assert "sees neither /tmp nor home folders" in said
    machine.put("/usr/local/bin/hook", "#!/home/hook\n", mode="755")
    said = machine.tool("set", "global", "notify=/usr/local/bin/hook", expect=1).stderr
    assert "needs the interpreter /home/hook" in said
