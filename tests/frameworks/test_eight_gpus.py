# SPDX-License-Identifier: MIT
"""Frameworks that open every GPU start unchanged on eight, under the README's first policy."""

import contextlib
import re

import pytest
import stand_ins
from machines import BOB, PROGRAMS, G, said_in
from paths import ROOT
from private_server import NoPrivateServer, private_server
from simulator import Simulator
from test_llama import PROMPT, model  # noqa: F401
from test_pytorch_limits import offline  # noqa: F401

USE = (ROOT / "README.md").read_text().partition("## Use it")[2]
SETTINGS = re.search(r"^gpuquota set default ([^#\n]*)", USE, re.M)[1].split()
BUSY = range(5)


def system_install(lab):
    del lab.env["GPUQUOTA_POLICY"], lab.env["GPUQUOTA_SOCKET"]
    (lab.etc / "gpuquota").mkdir(0o755)
    lab.policy, lab.socket = lab.etc / "gpuquota/policy.ini", lab.run_dir / "gpuquota/socket"
    (lab.etc / "ld.so.preload").write_text(f"{lab.shim}\n")


@pytest.fixture(params=["system", "personal"])
def eight(request, build):
    """Makes a lab with eight GPUs, of which bob's programs nearly fill the first five."""

    def make(framework):
        try:
            lab = servers.enter_context(private_server(build))
        except NoPrivateServer as reason:
            pytest.skip(str(reason))
        lab.sim = Simulator(lab.sim.path, [16 * G] * 8)
        lab.sim.set(context_cost=stand_ins.CONTEXT)
        for gpu in BUSY:
            lab.holder(14 * G, uid=BOB, env={"CUDA_VISIBLE_DEVICES": gpu, "LD_PRELOAD": None})
        lab.env.update(stand_ins.variables(build, framework), PYTHONDONTWRITEBYTECODE=1)
        lab.preload = {} if request.param == "system" else {"LD_PRELOAD": lab.shim}
        if request.param == "system":
            system_install(lab)
        lab.write_policy("")
        lab.start_daemon()
        lab.tool("set", "default", *SETTINGS)
        return lab

    with contextlib.ExitStack() as servers:
        yield make


def assert_starts_on_two_free_gpus(lab, *command, **options):
    lab.sim.reset_peak()
    before = [lab.sim.peak(gpu) for gpu in range(8)]
    done = lab.run(*command, env=lab.preload, **options)
    used = [gpu for gpu in range(8) if lab.sim.peak(gpu) > before[gpu]]
    assert said_in(done.stderr) == []
    assert len(used) == 2 and not set(used) & set(BUSY)
    return done


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_tensorflow_and_jax(eight, framework):
    command = ["python", PROGRAMS / "pool.py", framework]
    done = assert_starts_on_two_free_gpus(eight(framework), *command, stdin="take 1024\n")
    assert done.stdout.split() == ["0"]


def test_data_parallel(eight):
    assert_starts_on_two_free_gpus(eight("pytorch"), "python", PROGRAMS / "parallel.py")


def test_torchrun(eight, offline):  # noqa: F811
    command = [*offline, "torchrun", "--nproc-per-node", "gpu", PROGRAMS / "parallel.py"]
    assert_starts_on_two_free_gpus(eight("pytorch"), *command)


def test_llama(eight, model):  # noqa: F811
    assert_starts_on_two_free_gpus(eight("llama"), "llama-bench", "-m", model, *PROMPT)
