# SPDX-License-Identifier: MIT
"""A class starts its programs together, and nobody has chosen a GPU."""

import pytest
from lab import G


@pytest.mark.parametrize("gpus", [[8 * G] * 4], ids=["four cards"])
def test_sixteen_programs_of_eight_users_fill_four_cards(machine):
    users = [f"student{number}" for number in range(8)]
    machine.shell("; ".join(f"useradd {user}" for user in users))
    machine.set_policy("[default]\nuser_mem_per_gpu = 50%\nuser_gpu_count = 2\n")
    actors = [machine.actor(user, device=None) for user in users * 2]
    for actor in actors:
        actor.send("use", 0)
        actor.send("cuMemAlloc_v2", "&", 2 * G)
    for actor in actors:
        assert (actor.receive(), actor.receive()[0], actor.stderr) == ([0], 0, "")
    assert [machine.sim.held(gpu) for gpu in range(4)] == [8 * G] * 4
    assert [actor.finish() for actor in actors] == [0] * 16
