# SPDX-License-Identifier: MIT
"""Runs the suite for a real card on the simulator: it passes, and it fails when it should."""

import os
import runpy
import shlex
import signal
import subprocess
import sys
import time

import pytest
from paths import BUILD, ROOT
from simulator import Simulator

HERE = ROOT / "tests/gpu"
OBSTACLE = runpy.run_path(str(HERE / "personal.py"))["obstacle"]()
G = 1 << 30
MATCHES = "API: status matches"

FORK, MANAGED = "--only=fork while parked", "--only=parking with 4 MiB"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE or "")]


@pytest.fixture(scope="session")
def stand_in_card(tmp_path_factory):
    """A folder of libraries. The simulator's driver is there under a name of the same length."""
    folder = tmp_path_factory.mktemp("card")
    driver = (BUILD / "sim" / "libcuda.so.1").read_bytes()
    (folder / "libsimu.so.1").write_bytes(driver.replace(b"libcuda.so.1\0", b"libsimu.so.1\0"))
    command = [*shlex.split(os.environ.get("CC", "cc")), "-D_GNU_SOURCE", f"-I{ROOT}"]
    command += ["-shared", "-fPIC", "-o", "libcuda.so.1", HERE / "stand_in_card.c"]
    command += ["-Wl,-soname,libcuda.so.1,--no-as-needed", "libsimu.so.1", "-ldl"]
    subprocess.run(command, cwd=folder, check=True)
    return folder


class Suite:
    """Runs check.py on the second of two GPUs. With -S it sees no installed framework."""

    def __init__(self, folder, stand_in_card):
        self.folder, self.stand_in_card = folder, stand_in_card
        self.report = folder / "gpuquota-report.txt"
        command = shlex.join([sys.executable, "-IS", str(HERE / "stand_in_smi.py")])
        (folder / "nvidia-smi").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "nvidia-smi").chmod(0o755)

    def start(
        self, *options, quirks="", card=None, gpus=(8 * G, 16 * G), visible="1", build=BUILD, **how
    ):
        """With `card`, which names a fault or is empty, the suite takes the GPU for a real one."""
        self.machine = Simulator(self.folder / "machine", gpus)
        self.machine.set(**{"context_cost": 300 << 20, **how})
        env = {
            **os.environ,
            **self.machine.env(BUILD),
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "PYTHONPATH": str(self.folder),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": visible,
            "STAND_IN_SMI": quirks,
        }
        if card is not None:
            env.update(STAND_IN_CARD=card, LD_LIBRARY_PATH=f"{self.stand_in_card}:{BUILD}/sim")
        check = [sys.executable, "-S", HERE / "check.py", build, *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(check, env=env, cwd=self.folder, **pipes)

    def __call__(self, *options, **how):
        """Returns the exit status and the output."""
        process = self.start(*options, **how)
        printed, errors = process.communicate(timeout=120)
        assert errors == f"The report is in {self.report}\n"
        assert self.report.read_text().endswith(printed)
        wait_until(lambda: self.machine.held() == 0)
        return process.returncode, printed


@pytest.fixture
def suite(tmp_path, stand_in_card):
    return Suite(tmp_path, stand_in_card)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_outcome(result, passed, failed, *phrases, skipped=0):
    status, printed = result
    assert printed.endswith(f"\n{passed} passed, {failed} failed, {skipped} skipped\n"), printed
    for phrase in phrases:
        assert phrase in printed, printed
    assert status == (1 if failed else 0)


def test_every_scenario_passes(suite):
    assert_outcome(
        suite("--only=driver API"),
        19,
        0,
        "gpuquota 940 MiB, nvidia-smi (process) 940 MiB",
        "a context of 300 MiB was refused",
        "with the shim: ",
        "skipped driver API: that a free waits behind a running kernel",
        skipped=1,
    )


def test_memory_that_a_child_keeps_is_charged(suite):
    result = suite("--only=child keeps", "--patience=2")
    assert_outcome(result, 1, 0, "nvidia-smi has 812 MiB", "gpuquota charges 812 MiB")


def test_pending_frees_are_reused_within_the_limit(suite):
    result = suite("--only=pending frees", card="", pool_frees_pend=True)
    assert_outcome(result, 1, 0, "on a further stream: ok; the pool has 1632 MiB")


def test_on_a_card_a_free_that_does_not_stay_pending_fails_it(suite):
    assert_outcome(suite("--only=pending frees", card="idle"), 0, 1, "did not stay pending")


@pytest.mark.parametrize("context", [0, 600])
def test_the_cost_of_a_context_does_not_matter(suite, context):
    assert_outcome(suite("--only=API: is", context_cost=context << 20), 2, 0, "refused 128 MiB")


def test_the_probes_show_differences_and_pass(suite):
    count = len(subprocess.check_output([BUILD / "gpu-conformance"]).splitlines())
    assert_outcome(
        suite("--only=probe: ", nvml_delay_ms=2),
        count - 1,
        0,
        "differs probe: cost of a context\n",
        "the primary one +307200 KiB",
        "4100 becomes 4608\n    the simulator says the same",
        "ms at worst\n    the simulator says the same",
        "while parked, NVML does not list it",
        "thread 'launch' is blocked",
        "bytes up its stack",
        "the card is full\n    Restore gives 2",
        "skipped probe: cost of a green context: cuDeviceGetDevResource: the driver lacks it",
        "skipped probe: the checksum of memory",
        skipped=2,
    )


def test_the_probes_show_what_the_simulator_does_only_when_told(suite):
    settings = {"pool_frees_pend": True}
    assert_outcome(
        suite("--only=forked child lives", "--only=on another stream", card="", **settings),
        3,
        0,
        "after SIGKILL the memory stays over 2000 ms",
        "after the child's end the memory stays",
        "then: the pool has 128 MiB (NVML +128), and the kernel runs",
        "then: the pool has 9792 MiB",
    )


def test_a_card_that_another_process_uses_is_not_filled(suite):
    # The suite is held up at its first question until the other process has its memory.
    process = suite.start("--only=a full card", "--only=most of the card", nvml="hang")
    env = {**suite.machine.env(BUILD), "CUDA_VISIBLE_DEVICES": "1"}
    command = [BUILD / "gpu-job", "alloc=128M", "sleep=120"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        suite.machine.set(nvml="ok")
        printed = process.communicate(timeout=120)[0]
        other.kill()
    assert_outcome((process.returncode, printed), 0, 0, "another process uses it", skipped=3)
    assert suite.machine.peak() < 4 * G


def test_on_a_card_memory_is_compared_by_checksum(suite):
    assert_outcome(suite(FORK, card=""), 1, 0, "    checked: the checksum of memory")
    assert_outcome(suite(FORK, card="corrupt"), 0, 1, "does not hold what was written")


def test_a_driver_without_checkpoints_is_skipped(suite):
    result = suite("--only=while parked", card="unsupported")
    assert_outcome(result, 0, 0, "parking: the driver does not support it", skipped=3)


def test_a_crash_fails_only_its_own_probe(suite):
    result = suite("--only=pitch", "--only=exit while parked", FORK, card="crash")
    assert_outcome(result, 1, 2, "a process of the probe: Killed", "ended by a signal (Killed)")


def test_a_hang_loses_neither_what_was_measured_nor_the_next_probe(suite):
    result = suite(FORK, MANAGED, "--test-seconds=5", card="hang")
    assert_outcome(result, 1, 1, "a child starts and ends: yes", "parked: it was stopped after 5 s")


def test_a_part_ends_at_its_deadline_and_names_what_it_did_not_reach(suite):
    result = suite(FORK, MANAGED, "--part-seconds=3", card="hang")
    assert_outcome(result, 0, 2, "managed memory: not reached in the part's 3 s")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_off_keeps_its_report_and_leaves_the_card(suite, number, monkeypatch):
    # A run that is killed cannot remove its folder.
    monkeypatch.setenv("GPU_CHECK_TMP", str(suite.folder))
    process = suite.start("--only=pitch", "--only=a full card", card="hang")
    try:
        wait_until(lambda: suite.report.exists() and "is full" in suite.report.read_text())
    finally:
        process.send_signal(number)
        process.communicate(timeout=60)
    wait_until(lambda: suite.machine.held() == 0)
    report = suite.report.read_text()
    assert process.returncode and "4 becomes 512" in report
    if number == signal.SIGTERM:
        assert report.endswith("the run was cut off by SIGTERM\n1 passed, 1 failed, 0 skipped\n")


def test_the_report_starts_with_the_machine_and_is_added_to(suite):
    first = suite("--only=pitch")[1]
    head = first.partition("== Part")[0]
    for fact in ("gpuquota 0.", "cuda:0:     Simulated GPU B", "595.45.04", "CUDA 13.2", "Python"):
        assert fact in head
    second = suite("--part=speed", "--only=driver")[1]
    assert suite.report.read_text() == f"{first}\n{second}"
    assert second.endswith("\n1 passed, 0 failed, 0 skipped\n")


def test_what_is_missing_is_skipped_by_name(suite):
    names = ("nvcc: ", "PyTorch (native): torch is not", "JAX (on demand): jax", "CuPy: cupy")
    skips = (f"skipped {name}" for name in names)
    assert_outcome(suite("--only=recovers"), 1, 0, *skips, skipped=8)
    assert suite("--only=CuPy", "--strict")[0] == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_module", "ended with 1: ModuleNotFoundError"),
        ("", "ended with 1: AttributeError"),
        ("import time; time.sleep(60)", "work: no answer, and it was stopped after 4 s"),
    ],
)
def test_a_framework_that_is_installed_and_cannot_run_fails_it(suite, source, message):
    (suite.folder / "torch.py").write_text(source)
    seconds = 4 if "sleep" in source else 60
    result = suite("--only=PyTorch (native)", "--part=assumptions", f"--test-seconds={seconds}")
    assert_outcome(result, 0, 3, "it fails without gpuquota", message)


def test_a_name_that_matches_nothing_fails_it(suite):
    assert_outcome(suite("--only=no such name"), 0, 1, "no test has such a name")


@pytest.mark.parametrize("quirk", ["no_pids", "foreign_pids", "no_figures"])
def test_the_card_is_measured_where_the_process_cannot_be(suite, quirk):
    assert_outcome(suite(f"--only={MATCHES}", quirks=quirk), 1, 0, "(whole card) 940 MiB")


@pytest.mark.parametrize(
    ("quirks", "scenario", "message"),
    [
        ("double_use", MATCHES, "nvidia-smi (process) disagrees"),
        ("double_use no_pids", MATCHES, "nvidia-smi (whole card) disagrees"),
        ("frozen_use no_pids", "API: memory goes at exit", "still shows it"),
        ("frozen_use no_pids", "its context", "still shows it"),
        ("swap_indices", "lists the gpus", "GPU 1 is another card"),
        ("wrong_name", "lists the gpus", "GPU 0 is another card"),
        ("wrong_size", "lists the gpus", "GPU 0 has another size"),
        ("loads_cuda", "a monitor sees", "under the shim nvidia-smi shows"),
    ],
)
def test_a_lying_nvidia_smi_fails_it(suite, quirks, scenario, message):
    assert_outcome(suite(f"--only={scenario}", "--patience=0", quirks=quirks), 0, 1, message)


def test_a_shim_that_does_nothing_fails_it(suite, tmp_path):
    build = tmp_path / "build"
    build.mkdir()
    for name in ("gpu-job", "gpu-conformance", "gpuquota"):
        (build / name).symlink_to(BUILD / name)
    (build / "libgpuquota.so").symlink_to(BUILD / "sim" / "libnvidia-ml.so.1")
    result = suite("--only=API: is stopped", build=build)
    assert_outcome(result, 0, 1, "a total of 16384 MiB, not 3072")


def test_without_a_card_it_fails_unless_told_to_skip(suite):
    assert_outcome(suite(gpus=()), 0, 1, "there is no GPU here")
    assert_outcome(suite("--skip-without-gpu", gpus=()), 0, 0, "there is no GPU here", skipped=1)


def test_a_card_that_cannot_be_used_is_no_skip(suite):
    status, printed = suite("--skip-without-gpu", visible="")
    assert status == 1
    assert "nvidia-smi lists a GPU, but" in printed
