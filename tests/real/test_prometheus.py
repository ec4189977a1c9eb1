# SPDX-License-Identifier: MIT
"""Prometheus's own checker on the metrics and on the example alerts."""

import json
import subprocess
from pathlib import Path

import pytest
from support import SHIM

RULES = Path(__file__).resolve().parents[2] / "etc/prometheus/gpuquota.rules.yml"


@pytest.fixture
def promtool(installed):
    def check(*args, text="", verb="check"):
        command = [installed("prometheus") / "usr/bin/promtool", verb, *args]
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


def test_the_rules_add_up_two_nodes(promtool, tmp_path):
    """Alice has another uid on each, and on neither is her idle memory alone worth an alert."""
    series = []
    for node, uid, held in ("a", 1000, 5 << 30), ("b", 2000, 4 << 30):
        user = f'{{user="alice",uid="{uid}",instance="{node}"}}'
        job = f'{{slurm_job="123",user="alice",instance="{node}"}}'
        names = [f"user_current_bytes{user}", f"user_idle_bytes{user}"]
        names += [f"job_current_bytes{job}", f"job_max_bytes{job}"]
        series += [{"series": f"gpuquota_{name}", "values": f"{held}x70"} for name in names]
    sums = {
        "user:gpuquota_user_current_bytes:sum": '{user="alice"}',
        "slurm_job:gpuquota_job_current_bytes:sum": '{slurm_job="123",user="alice"}',
        "slurm_job:gpuquota_job_max_bytes:sum": '{slurm_job="123",user="alice"}',
    }
    alert = {
        "exp_labels": {"user": "alice", "severity": "info"},
        "exp_annotations": {"summary": "alice holds 9GiB in idle processes"},
    }
    test = {
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": [
            {
                "expr": name,
                "eval_time": "5m",
                "exp_samples": [{"labels": name + labels, "value": 9 << 30}],
            }
            for name, labels in sums.items()
        ],
        "alert_rule_test": [
            {"alertname": "GpuquotaIdleMemory", "eval_time": "65m", "exp_alerts": [alert]}
        ],
    }
    path = tmp_path / "test.yml"
    path.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    done = promtool("rules", path, verb="test")
    assert done.returncode == 0, done.stdout + done.stderr
