# SPDX-License-Identifier: MIT
"""What a desktop holds is charged, but is never ended, called idle, or counted as using a GPU."""

import json
import signal

import pytest
from lab import ALICE, ALL_GPUS, BOB, ONE_GIB, TIMEOUT, G, M, eventually

pytestmark = pytest.mark.sanitized

DRAWS = {"GPUSIM_GRAPHICS": 1}
KINDS = {
    "display server": ("Xorg", 2 * G, DRAWS),
    "browser": ("firefox", 700 * M, DRAWS),
    "too small for a context": ("panel", 2 * M, {}),
}


def program(lab, name, size, env, gpus=(0,), **options):
    """Starts a program without the shim, and returns once the daemon charges for it."""
    path = lab.dir / name
    if not path.is_symlink():
        path.symlink_to(lab.actor_path)
    actor = lab.drive(path, env=env, **options)
    for gpu in gpus:
        actor.ok("use", gpu)
        actor.alloc(size)
    eventually(lambda: lab.status() and (lab.row(actor.pid, gpus[-1]) or {}).get("current") == size)
    return actor


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gpus", [(0, 1, 2), (0,)], ids=["on all", "on another"])
def test_it_neither_voids_nor_uses_up_the_count_of_gpus(lab, kind, gpus):
    lab.write_policy("[default]\nuser_gpu_count = 1\nplacement = off\n")
    program(lab, *KINDS[kind], gpus)
    (user,) = lab.status()["users"]
    assert (user["gpus"], user["flags"], user["current"]) == ([], [], len(gpus) * KINDS[kind][1])
    lab.tool("run", "--on", "2", "--mem", "1G", "true")
    actor = lab.holder(G, 1)
    assert actor("use", 2) == [2]
    assert "user_gpu_count" in actor.stderr


def test_a_large_graphics_program_is_on_its_gpu(lab):
    program(lab, "blender", 2 * G, DRAWS)
    assert lab.status()["users"][0]["gpus"] == [0]


def test_on_a_barred_gpu_nothing_of_it_is_ended_or_idle(lab):
    rules = "[global]\npoll = 100ms\ngrace = 0s\nidle_after = 500ms\n"
    lab.write_policy(rules)
    desktop = [program(lab, *kind, (1,)) for kind in KINDS.values()]
    # The driver gives a CUDA program a few MiB on GPUs that it does not use.
    trainer = program(lab, "train", G, {})
    trainer.ok("use", 1)
    trainer.alloc(4 * M)
    offender = program(lab, "train", 200 * M, {}, (1,))

    def idle():
        reply = json.loads(lab.tool("kill", "--idle", "--dry-run", "--json").stdout)
        return {target["pid"] for target in reply["targets"]}

    eventually(lambda: offender.pid in idle())
    eventually(lambda: idle() == {trainer.pid, offender.pid})
    lab.set_policy(f"{rules}untracked = terminate\n[default]\nallowed_gpus = 0\n")
    assert offender.process.wait(TIMEOUT) == -signal.SIGTERM
    eventually(lambda: not lab.warnings())
    assert lab.status()["users"][0]["flags"] == []
    assert not json.loads(lab.tool("set", "default", "allowed_gpus=0,2", "-n", "-J").stdout)["over"]
    for actor in (*desktop, trainer):
        actor.alloc(1)


def test_reclaim_passes_over_it(server):
    rules = "[global]\ngrace = 0s\n[gpu 1]\nowner = bob\nlend = yes\nreclaim = terminate\n"
    server.write_policy(rules)
    server.start_daemon()
    # The newest are ended first, and these would free enough.
    borrower = server.holder(2 * G, 1, uid=ALICE, env=ALL_GPUS)
    desktop = [program(server, *kind, (1,), uid=ALICE) for kind in KINDS.values()]
    server.tool("run", "--on", "1", "--mem", "3500M", "--wait=20s", "true", uid=BOB)
    assert borrower.process.wait(TIMEOUT) == -signal.SIGTERM
    for actor in desktop:
        actor.alloc(1)


def test_it_shields_no_untracked_process(lab):
    lab.write_policy(f"[global]\npoll = 100ms\ngrace = 0s\nuntracked = terminate\n{ONE_GIB}")
    desktop = [program(lab, name, 700 * M, DRAWS) for name in ("firefox", "chrome")]
    offender = lab.actor(env={"LD_PRELOAD": None})
    offender.send("cuMemAlloc_v2", "&", 8 * G)
    assert offender.process.wait(TIMEOUT) == -signal.SIGTERM
    for actor in desktop:
        actor.alloc(1)


def test_many_renderers_of_one_name_are_work(lab):
    rules = "[global]\npoll = 100ms\ngrace = 0s\n"
    lab.write_policy(rules)
    browser = program(lab, *KINDS["browser"])
    workers = [program(lab, "python", 900 * M, DRAWS) for _ in range(6)]
    assert lab.status()["users"][0]["gpus"] == [0]
    lab.set_policy(f"{rules}untracked = terminate\n[default]\nallowed_gpus = 1\n")
    eventually(lambda: sum(worker.process.poll() is None for worker in workers) <= 4)
    browser.alloc(1)
