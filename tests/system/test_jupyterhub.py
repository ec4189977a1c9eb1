# SPDX-License-Identifier: MIT
"""Notebooks under a real JupyterHub, whose users have set nothing up."""

import json
import re
import select
import subprocess
from pathlib import Path

import pytest
from lab import ONE_GIB, G, eventually

HERE = Path(__file__).resolve().parent
(ADMINS_STEP,) = re.findall(
    r"```sh\n(.*?)```", (HERE / "../../docs/notebooks.md").read_text(), re.S
)
URL, TOKEN = "http://127.0.0.1:8000", "only-for-this-test"
PATIENCE = 120  # Seconds. The hub, its proxy, a server and a kernel all have to start.
SETTINGS = f"""
c.JupyterHub.bind_url = "{URL}"
c.JupyterHub.hub_ip = "127.0.0.1"
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allowed_users = {{"alice", "bob"}}
c.JupyterHub.services = [{{"name": "tester", "api_token": "{TOKEN}"}}]
scopes = ["admin:users", "admin:servers", "access:servers"]
c.JupyterHub.load_roles = [{{"name": "tester", "services": ["tester"], "scopes": scopes}}]
c.Spawner.environment = {{"JUPYTERHUB_SINGLEUSER_APP": "jupyter_server.serverapp.ServerApp"}}
c.Spawner.http_timeout = {PATIENCE}
"""
# The error says nothing of memory, like cuDNN's "unable to find an engine".
FIRST_CELL = """
import ctypes, os
cuda, word = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
def alloc(size):
    assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size)) == 0
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(word), 0), cuda.cuCtxSetCurrent(word)
print(os.getpid())
"""


class Notebook:
    def __init__(self, machine, user, folder):
        machine.run("mkdir", f"/home/{user}/{folder}", user=user)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.client = machine.spawn("python3", "/hub/client.py", URL, TOKEN, user, folder, **pipes)
        self.pid = int(self.run(FIRST_CELL).split()[-1])

    def run(self, code):
        print(json.dumps(code), file=self.client.stdin, flush=True)
        assert select.select([self.client.stdout], [], [], PATIENCE)[0], code
        return json.loads(self.client.stdout.readline())

    def next_output(self):
        return self.run(None)


@pytest.fixture
def hub(machine):
    machine.shell(ADMINS_STEP)
    machine.put("/hub/jupyterhub_config.py", SETTINGS)
    machine.put("/hub/client.py", (HERE / "hub_client.py").read_text())
    machine.run("systemd-run", "--unit=hub", "--working-directory=/hub", "jupyterhub")
    started = "JupyterHub is now running"
    eventually(lambda: started in machine.output("journalctl", "-qu", "hub"), PATIENCE)
    return machine


def test_a_refusal_is_explained_in_its_cell(hub):
    notebook = Notebook(hub, "alice", "thesis")
    assert "gpuquota" not in notebook.run("print([name for name in dir() if name[0] == '_'])")
    # The shim does not repeat its own message so soon, and the cell must not be left without one.
    for _ in range(2):
        shown = notebook.run(f"alloc({2 * G})")
        error, explanation = shown.split("gpuquota why:")
        assert "AssertionError" in error
        assert "refused 2.0 GiB" in explanation and "user_mem" in explanation
        assert "Restart the kernel" not in explanation
    assert "gpuquota why" not in notebook.run("1 / 0")
    assert "gpuquota why" not in notebook.run(f"alloc({G * 3 // 4})")
    assert "Restart the kernel" in notebook.run(f"alloc({G * 3 // 4})")

    hub.run("dpkg", "--purge", "gpuquota")
    later = Notebook(hub, "alice", "later")
    assert "gpuquota" not in later.run(f"alloc({64 * G})")
    assert "Traceback" not in hub.output("journalctl", "-qu", "hub")


def test_a_forgotten_notebook_is_warned_in_its_cell_and_then_ended(hub):
    def events(name):
        logged = json.loads(hub.tool("log", "--json", user="alice").stdout)["events"]
        return [event["pid"] for event in logged if event["event"] == name]

    forgotten, busy = Notebook(hub, "alice", "thesis"), Notebook(hub, "alice", "course")
    forgotten.run(f"alloc({G // 2})")
    busy.run(f"alloc({G // 4})")
    busy.run("import threading; threading.Thread(target=exec, args=['while 1: pass']).start()")
    assert "/home/alice/thesis" in hub.status(user="alice")["processes"][0]["title"]
    assert "thesis" not in hub.tool("status", "--json", user="bob").stdout

    # The end is far off at first, so that a slow machine cannot reach it before the next cell.
    hub.set_policy(ONE_GIB + "idle_after = 3s\nidle_kill = 1h\n")
    assert "is idle, and will be ended at" in forgotten.next_output()
    assert not events("spared")
    forgotten.run("1 + 1")
    eventually(lambda: events("spared"))

    hub.set_policy(ONE_GIB + "idle_after = 3s\nidle_kill = 6s\n")
    assert eventually(lambda: events("idle_ended"), PATIENCE) == [forgotten.pid]
    assert set(events("warned")) == {forgotten.pid}
    eventually(lambda: hub.sim.held(0) + hub.sim.held(2) == G // 4)
    assert json.loads(hub.tool("why", "--json", user="alice").stdout)["cause"] == "idle"
