# SPDX-License-Identifier: MIT
"""A stand-in for a chat server, on a booted machine's loopback."""

import json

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


def serve(machine):
    machine.shell(CERTIFICATE)
    machine.drive("python3", "-c", SERVER)


def posts(machine):
    return [json.loads(line)["text"] for line in machine.read("/root/posts").splitlines()]
