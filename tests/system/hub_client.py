# SPDX-License-Identifier: MIT
"""Runs in the machine, in a browser's place: hub_client.py URL TOKEN USER FOLDER

It opens a kernel. Each line of stdin is a cell as a JSON string, and is answered with what the cell
shows. For null, the answer is the next text that the last cell gets, however much later.
"""

import json
import sys
import time
import uuid

import requests
import websocket

url, token, user, folder = sys.argv[1:]
headers = {"Authorization": f"token {token}"}


def post(route, **body):
    answer = requests.post(f"{url}{route}", headers=headers, json=body or None)
    answer.raise_for_status()
    return answer


def has_server():
    return requests.get(f"{url}/hub/api/users/{user}", headers=headers).json()["server"]


def text_of(message):
    content = message["content"]
    return content.get("text") or "\n".join(content.get("traceback", []))


def messages_of(cell):
    while True:
        message = json.loads(channel.recv())
        if message["parent_header"].get("msg_id") == cell:
            yield message


def run(code):
    cell = uuid.uuid4().hex
    header = {"msg_id": cell, "msg_type": "execute_request", "session": session, "version": "5.3"}
    content = {"code": code, "silent": False, "stop_on_error": False}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
    channel.send(json.dumps({**request, "channel": "shell"}))
    shown = ""
    for message in messages_of(cell):
        shown += text_of(message)
        if message["content"].get("execution_state") == "idle":
            return cell, shown


if not has_server():
    post(f"/hub/api/users/{user}/server")
while not has_server():
    time.sleep(0.1)
opened = post(f"/user/{user}/api/sessions", path=f"{folder}/work.ipynb", type="notebook", kernel={})
session = uuid.uuid4().hex
address = f"{url.replace('http', 'ws')}/user/{user}/api/kernels/{opened.json()['kernel']['id']}"
channel = websocket.create_connection(f"{address}/channels?session_id={session}", header=headers)
for line in sys.stdin:
    if json.loads(line) is None:
        shown = next(filter(None, map(text_of, messages_of(cell))))  # noqa: F821
    else:
        cell, shown = run(json.loads(line))
    print(json.dumps(shown), flush=True)
