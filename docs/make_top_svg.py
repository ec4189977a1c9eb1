# SPDX-License-Identifier: MIT
"""Draws top.svg from `gpuquota top` on the simulator, in about a minute. As root:

make all test-programs && python3 docs/make_top_svg.py
"""

import html
import re
import sys
import time
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path[:0] = [str(DOCS.parent / folder) for folder in ("tests", "tests/e2e", "tests/sim")]

from lab import ALICE, BOB, CAROL, G, M, stop  # noqa: E402
from paths import BUILD  # noqa: E402
from private_server import private_server  # noqa: E402
from runs import queue  # noqa: E402
from simulator import Simulator  # noqa: E402
from terminal import Terminal  # noqa: E402

COLUMNS, ROWS = 110, 32
WIDTH, HEIGHT = 8, 16  # of one character
INKS = {31: "#f47067", 32: "#57ab5a", 33: "#daaa3f", 36: "#56b6c2", 39: "#cdd9e5"}
PAPER = "#1c2128"
BLOCKS = "▁▂▃▄▅▆▇█"
POLICY = """[global]
idle_after = 20s
[default]
user_mem = 48G
[user carol]
user_mem = 32G
"""


def shapes(text, x, y, style):
    """Blocks are drawn and each word is placed, so the reader's font cannot shift anything."""
    ink = INKS[style["ink"]]
    if style[7] or style[4]:
        top = y if style[7] else y + HEIGHT - 1
        size = f'width="{len(text) * WIDTH}" height="{y + HEIGHT - top}"'
        yield f'<rect x="{x}" y="{top}" {size} fill="{ink}"/>'
    for part in re.finditer(f"([{BLOCKS}▒░])\\1*|[^ {BLOCKS}▒░]+", text):
        left, width = x + part.start() * WIDTH, len(part[0]) * WIDTH
        if part[1]:
            height = 2 * (BLOCKS.find(part[1]) + 1 or 8)
            shade = {"▒": ' opacity=".5"', "░": ' opacity=".2"'}.get(part[1], "")
            box = f"M{left} {y + HEIGHT}v-{height}h{width}v{height}z"
            yield f'<path d="{box}" fill="{ink}"{shade}/>'
        else:
            place = f'x="{left}" y="{y + 12}" fill="{PAPER if style[7] else ink}"'
            bold = ' font-weight="bold"' if style[1] else ""
            yield f"<text {place}{bold}>{html.escape(part[0])}</text>"


def svg(capture):
    plain = {"ink": 39, 1: False, 4: False, 7: False}
    style, body = dict(plain), []
    for row, line in enumerate(capture.splitlines()):
        column, parts = 1, []
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", line):
            for code in map(int, filter(None, codes.split(";"))):
                style.update({"ink": code} if code in INKS else {code: True} if code else plain)
            parts += shapes(text, column * WIDTH, row * HEIGHT + 8, style) if text else []
            column += len(text)
        body.append("".join(parts))
    size = f"0 0 {(COLUMNS + 2) * WIDTH} {ROWS * HEIGHT + 16}"
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" font-family="monospace"'
    paper = f'<rect width="100%" height="100%" rx="6" fill="{PAPER}"/>'
    return "\n".join([f'{head} font-size="13">', paper, *filter(None, body), "</svg>\n"])


def capture_top(server):
    """Runs a few users' programs for a while, and returns top's screen with its colours."""

    def start(uid, gpu, name, size, *options):
        """The actor gets the command line `name`, so that it has the title of a real program."""
        command = ["bash", "-c", 'exec -a "$0" "$1"', name, server.actor_path]
        run = [server.gpuquota, "run", "-q", *options] if options else []
        variables = {"LD_PRELOAD": server.shim, "JPY_SESSION_NAME": "/home/carol/plots.ipynb"}
        actor = server.drive(*run, *command, env=variables, uid=uid)
        actor.ok("use", 0 if options else gpu)
        actor.alloc(size)
        return actor

    server.sim = Simulator(server.dir / "four", gpus=[24 * G] * 4)
    server.env.update(server.sim.env(server.build))
    server.sim.set(context_cost=300 * M)
    server.write_policy(POLICY)
    server.start_daemon()
    spiky = start(ALICE, 0, "python3 train.py", 7 * G)
    leaky = start(CAROL, 1, "python3 finetune.py", 2 * G)
    steady = start(BOB, 2, "python3 pretrain.py", 17 * G, "--on", 2, "--mem", "20G")
    start(CAROL, 3, "python3 -m ipykernel_launcher", 11 * G)
    paused = start(BOB, 3, "python3 eval.py", 4 * G)
    stop(paused.pid)
    queue(server, "--mem", "22G", "--on", 2, "--name", "sweep-lr", uid=ALICE)
    for second in range(42):
        spiky.free(spiky.alloc(15 * G if second % 11 == 6 else G))
        steady.free(steady.alloc(M))
        leaky.is_refused(450 * M)
        time.sleep(1)
    leaky.is_refused(2 * G)

    assert "stopped" in server.row(paused.pid, 3)["flags"], paused.process.poll()
    screen = Terminal(server, size=(COLUMNS, ROWS))
    try:
        screen.sees("q quit")
        return screen.text("-e", "-N")
    finally:
        screen.close()


if __name__ == "__main__":
    with private_server(BUILD) as server:
        (DOCS / "top.svg").write_text(svg(capture_top(server)))
