# SPDX-License-Identifier: MIT
"""Prometheus's own checker on the metrics and on the example alerts."""

import subprocess
from pathlib import Path

import pytest
from support import SHIM

RULES = Path(__file__).resolve().parents[2] / "etc/prometheus/gpuquota.rules.yml"


@pytest.fixture
def promtool(installed):
    def check(*args, text=""):
        command = [installed("prometheus") / "usr/bin/promtool", "check", *args]
        return subprocess.run(command, input=text, text=True, capture_output=True)

    return check


def test_metrics(promtool, sim, quota):
    build = Path(SHIM).parent
    env = {**sim.env(build), **quota}
    text = subprocess.check_output([build / "gpuquota", "metrics"], env=env, text=True)
    assert "gpuquota_gpu_capacity_bytes{" in text and "gpuquota_user_max_bytes{" in text
    done = promtool("metrics", text=text)
    assert (done.returncode, done.stderr.strip()) == (0, "")
    assert promtool("metrics", text=text.replace("_total", "")).returncode


def test_rules(promtool):
    done = promtool("rules", RULES)
    assert done.returncode == 0, done.stdout + done.stderr
