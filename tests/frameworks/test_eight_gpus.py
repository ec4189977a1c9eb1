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


def test_torchrun_with_too_many_ranks_is_told_why(eight, offline):  # noqa: F811
    lab = eight("pytorch")
    command = [*offline, "torchrun", "--nproc-per-node", 3, PROGRAMS / "parallel.py"]
    done = lab.run(*command, env=lab.preload, expect=1)
    assert "rank 2 has no cuda:2, because user_gpu_count shows you only 2 GPUs" in done.stderr


def test_pytorch_finds_its_own_gpu_in_nvml(eight):
    lab = eight("pytorch")
    script = """import torch
count = torch.cuda.device_count()
assert torch.cuda.is_available() and torch.cuda.device_count() == count == 2
torch.zeros(1, device="cuda")
print(torch.cuda._get_nvml_device_index(0), torch.cuda.get_device_name(0))"""
    stale = {"CUDA_VISIBLE_DEVICES": "00,01", "GPUQUOTA_PINNED": "00,01"}
    for env in ({}, stale):
        index, *_, name = lab.run("python", "-c", script, env={**lab.preload, **env}).stdout.split()
        assert int(index) == ord(name[-1]) - ord("A") not in BUSY


def test_a_script_that_chooses_two_gpus_in_a_job_with_one(eight):
    lab = eight("pytorch")
    script = "import os, runpy, sys; os.environ['CUDA_VISIBLE_DEVICES'] = '0,1'; "
    command = ["python", "-c", script + "runpy.run_path(sys.argv[1])", PROGRAMS / "parallel.py"]
    assert "this job has GPU 6" in lab.tool("run", "--on", 6, *command).stderr
