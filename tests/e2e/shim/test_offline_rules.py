# SPDX-License-Identifier: MIT
"""A process that cannot reach the daemon applies allowed_gpus and owner as the daemon does."""

import re
import shutil

import pytest
from lab import ALL_GPUS

pytestmark = pytest.mark.sanitized
GPUS = range(3)
OTHER = 64999  # a uid that is not ours
INSTANCE = """
int cuDeviceGetUuid(char *uuid, int device);
int cuDeviceGetUuid_v2(char *uuid, int device)
{
    int res = cuDeviceGetUuid(uuid, device);

    uuid[0] ^= 1;
    return res;
}
"""


def offline(lab):
    """Variables under which the shim finds no daemon at once, and cannot start one."""
    lonely = lab.dir / "lonely"
    lonely.mkdir(exist_ok=True)
    if not (lonely / lab.shim.name).exists():
        shutil.copy(lab.shim, lonely)
    return {"LD_PRELOAD": lonely / lab.shim.name, "GPUQUOTA_SOCKET": lonely / "socket"}


def write_policy(lab, text):
    lab.write_policy(text.format(*map(lab.sim.uuid, GPUS), other=OTHER) + "\n")


def answer(lab, device, env):
    """None if a new process may use `device`, or else the GPU's name, the key and its line."""
    actor = lab.actor(None, env={**ALL_GPUS, **env})
    code = actor("use", device)[0]
    refused = code or actor.is_refused(1)
    if "GPUQUOTA_SOCKET" in env:
        assert "until it is back" in actor.stderr
    actor.finish()
    if not refused:
        return None
    rule = r"quota: (.*) (?:is not allowed|belongs).*\((allowed_gpus|owner).*policy.ini:(\d+)\)"
    found = re.search(rule, actor.stderr)
    assert found, actor.stderr
    return found.groups()


def answers(lab, naming, env):
    """The answer for each GPU, in CUDA's order."""
    if naming == "ordinal":
        return [answer(lab, gpu, env) for gpu in GPUS]
    name = lab.sim.uuid if naming == "uuid" else str
    return [answer(lab, 0, {**env, "CUDA_VISIBLE_DEVICES": name(gpu)}) for gpu in GPUS]


def refused_gpus(lab, naming, env=()):
    """Checks that the answers are the same with and without a daemon, and says who is refused."""
    with_daemon = answers(lab, naming, dict(env))
    lab.tool("reload")  # which returns once the limits are on file
    assert answers(lab, naming, {**dict(env), **offline(lab)}) == with_daemon
    return [gpu for gpu in GPUS if with_daemon[gpu]]


@pytest.mark.parametrize("naming", ["ordinal", "number", "uuid"])
@pytest.mark.parametrize(
    "policy, refused",
    [
        ("[default]\nallowed_gpus = 0", [0, 1]),
        ("[default]\nallowed_gpus = 1, {1}", [2]),
        ("[gpu 1-2]\nowner = {other}\n[gpu 2]\nlend = yes", [0]),
        ("[default]\nallowed_gpus = 0-1\n[gpu {0}]\nowner = {other}", [0, 1]),
    ],
)
def test_indices_are_nvidia_smis_however_the_gpu_is_named(lab, naming, policy, refused):
    lab.sim.set(nvml_index_shift=1)  # CUDA's 0, 1, 2 are nvidia-smi's 1, 2, 0
    write_policy(lab, policy)
    assert refused_gpus(lab, naming) == refused


def test_without_nvml_the_guess_serves(lab):
    lab.sim.set(nvml="absent", nvml_index_shift=1)
    write_policy(lab, "[default]\nallowed_gpus = 0")
    assert refused_gpus(lab, "number") == [1, 2]


@pytest.mark.parametrize("env", [{}, {"SLURM_JOB_ID": 7}])
def test_the_rules_hold_by_uuid_and_need_no_nvml(lab, env):
    write_policy(lab, "[default]\nallowed_gpus = 0, 2\n[gpu 2]\nowner = {other}")
    lab.tool("reload")
    lab.sim.set(nvml="hang")
    found = answers(lab, "ordinal", {**offline(lab), **env})
    lab.sim.set(nvml="ok")
    assert found == [None, ("GPU 1", "allowed_gpus", "2"), ("GPU 2", "owner", "4")]


@pytest.mark.plain
@pytest.mark.parametrize("allowed", ["0", "{0}"])
def test_no_list_applies_to_a_mig_instance(lab, driver_with, allowed):
    instances = driver_with(INSTANCE)
    lab.sim.set(mig_gpus=0b111)
    write_policy(lab, f"[default]\nallowed_gpus = {allowed}")
    assert refused_gpus(lab, "ordinal") == [1, 2]
    assert refused_gpus(lab, "ordinal", instances) == []


def test_a_gpu_that_nvml_does_not_list_is_an_instance_if_any_has_mig(lab):
    lab.sim.set(mig_gpus=0b001, lost_gpus=0b100, cuda_skips_lost=False)
    write_policy(lab, "[default]\nallowed_gpus = 0")
    assert refused_gpus(lab, "ordinal") == [1]
