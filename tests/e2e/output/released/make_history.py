# SPDX-License-Identifier: MIT
"""Makes history.tar.xz with the programs of release 0.1.0, which is commit 2b60ac2.

Build that commit elsewhere, and run as root:

    RELEASED=THAT/build python3 -m pytest --no-sanitizers tests/e2e/output/released/make_history.py
"""

import os
import shutil
import signal
import tarfile
from pathlib import Path

from histories import path_of
from lab import ALICE, BOB, G, M, eventually


def test_make(server):
    folder = server.dir / "released"
    folder.mkdir(mode=0o755)
    for name in ("gpuquota", "gpuquotad", "libgpuquota.so"):
        shutil.copy(Path(os.environ["RELEASED"]) / name, folder)
    server.gpuquota, server.gpuquotad = folder / "gpuquota", folder / "gpuquotad"
    server.shim = folder / "libgpuquota.so"
    server.start_daemon()

    server.tool("set", "alice", "user_mem=2G")
    steps = "use 0", f"cuMemAlloc_v2 & {100 * M}"
    server.tool("run", "--mem", "1G", "--name", "thesis", server.actor_path, *steps, uid=ALICE)
    for uid in (ALICE, ALICE, BOB):
        actor = server.actor(uid=uid)
        assert actor.is_refused(3 * G)
        actor.finish()
    eventually(server.books_are_empty)
    server.kill_daemon(signal.SIGTERM)

    path = path_of(server)
    with tarfile.open(Path(__file__).with_name("history.tar.xz"), "w:xz") as archive:
        for file in path.parent.glob(f"{path.name}*"):
            archive.add(file, file.name.replace(path.name, "history.db"))
