# SPDX-License-Identifier: MIT
"""gpuquota status, and the tool's command line."""

import os
import re
import time
from datetime import datetime

import pytest
from lab import USER, G, M

pytestmark = pytest.mark.sanitized


def test_json(lab):
    lab.sim.set(utilization=40)
    actor = lab.actor(1)
    actor.alloc(100 * M)
    actor.free(actor.alloc(200 * M))
    assert actor.is_refused(G)
    status = lab.status()

    assert (status["version"], status["warnings"]) == (1, [])
    assert status["gpus"][1] == {
        "index": 1, "uuid": lab.sim.uuid(1), "name": lab.sim.name(1), "capacity": 8 * G,
        "current": 100 * M, "booked": 0, "used": 100 * M, "utilization": 40,
    }  # fmt: skip
    assert status["users"] == [{
        "name": USER, "uid": os.getuid(), "mode": "enforce", "current": 100 * M, "peak": 300 * M,
        "max": G, "refusals": 1, "would_refuse": 0,
        "limits": [{"key": "user_mem", "max": G, "percent": None, "line": 2}],
    }]  # fmt: skip
    started = datetime.strptime(status["processes"][0].pop("started"), "%Y-%m-%dT%H:%M:%S%z")
    assert abs(started.timestamp() - time.time()) < 60
    assert status["processes"] == [{
        "pid": actor.pid, "user": USER, "gpu": 1, "command": "actor", "job": None,
        "container": None, "current": 100 * M, "peak": 300 * M, "overhead": 0, "tracked": True,
        "flags": [],
    }]  # fmt: skip


def test_tables(lab):
    lab.write_policy("[default]\nuser_mem_per_gpu = 12.5%\nprocess_mem = 3G\n")
    actor = lab.actor(2)
    actor.alloc(1536 * M)
    rows = [re.split(r"\s\s+", line.strip()) for line in lab.tool().stdout.splitlines()]
    assert ["2", lab.sim.name(2), "1.5 GiB", "24.0 GiB", "0%"] in rows
    assert [USER, "1.5 GiB", "1.5 GiB", "max", "0", "user_mem_per_gpu 12.5%"] in rows
    assert ["process_mem 3.0 GiB"] in rows
    assert [str(actor.pid), USER, "2", "-", "1.5 GiB", "1.5 GiB", "actor"] in rows


def test_narrowing(lab):
    actor = lab.actor(0)
    actor.alloc(M)
    actor.ok("use", 2)
    actor.alloc(M)
    for gpu in ("2", lab.sim.uuid(2)):
        status = lab.status("--gpu", gpu, "--user", str(os.getuid()))
        assert [row["index"] for row in status["gpus"]] == [2]
        assert [row["gpu"] for row in status["processes"]] == [2]
    assert lab.status("--user", "61999")["processes"] == []
    assert "unknown GPU '7'" in lab.tool("--gpu", "7", expect=1).stderr
    assert "unknown user 'no-one'" in lab.tool("--user", "no-one", expect=1).stderr


def test_a_command_name_stays_text(lab):
    actor, other = lab.actor(), lab.actor()
    actor.ok("name", *b'\x1b[2J) Z "\n\xff%s')
    actor.alloc(G)
    assert other.is_refused(1)
    harmless = '?[2J) Z "??%s'
    assert lab.status()["processes"][0]["command"] == harmless
    assert harmless in lab.tool().stdout
    assert f"({harmless})" in other.stderr


@pytest.mark.parametrize("nvml", ["absent", "hang"])
def test_without_nvml_the_shims_describe_the_gpus(lab, nvml):
    lab.sim.set(nvml=nvml)
    lab.write_policy("[default]\nuser_mem_per_gpu = 50%\n")
    assert lab.actor(env={"CUDA_VISIBLE_DEVICES": "2"}).has_room(12 * G)
    status = lab.status()
    assert [
        (gpu["index"], gpu["uuid"], gpu["name"], gpu["capacity"]) for gpu in status["gpus"]
    ] == [(2, lab.sim.uuid(2), lab.sim.name(2), 24 * G)]
    assert status["warnings"][0].startswith("NVML is not a")


def test_nvml_corrects_a_guessed_index_and_may_lack_sizes(lab):
    lab.sim.set(nvml="absent")
    lab.actor(env={"CUDA_VISIBLE_DEVICES": lab.sim.uuid(2)}).alloc(M)
    assert lab.status()["processes"][0]["gpu"] == 0
    lab.sim.set(nvml="no_memory_info")
    lab.tool("reload")
    status = lab.status()
    assert (status["warnings"], status["processes"][0]["gpu"]) == ([], 2)
    assert status["gpus"][2]["capacity"] == 24 * G


def test_a_daemon_with_another_policy_is_pointed_out(lab):
    lab.start_daemon()
    warning = lab.status(env={"GPUQUOTA_POLICY": "other.ini"})["warnings"][0]
    assert f"other.ini is not in force: the daemon at {lab.socket} serves {lab.policy}" in warning
    assert warning in lab.actor(env={"GPUQUOTA_POLICY": "other.ini"}).stderr
    assert warning in lab.tool("run", "true", env={"GPUQUOTA_POLICY": "other.ini"}).stderr


def test_help_version_and_wrong_usage(lab):
    for verb in ([], ["status"], ["run"], ["check"], ["reload"]):
        text = lab.tool(*verb, "--help").stdout
        assert re.match(r"Usage: gpuquota.*\nExamples?:\n", text, re.S)
        assert max(map(len, text.splitlines())) <= 80
        assert lab.tool("help", *verb).stdout == text
    assert re.fullmatch(r"gpuquota \d+\.\d+\.\d+\n", lab.tool("--version").stdout)
    assert "did you mean 'status'?" in lab.tool("stats", expect=2).stderr
    for words in (["--bogus"], ["status", "extra"], ["check", "a", "b"], ["reload", "-x"]):
        result = lab.tool(*words, expect=2)
        assert result.stdout == "" and "--help" in result.stderr
    assert lab.run(lab.gpuquotad, "--help").stdout.startswith("Usage: gpuquotad")
    lab.run(lab.gpuquotad, "extra", expect=2)
    assert lab.daemon_pid() is None


def test_output_that_is_lost_is_a_failure(lab):
    result = lab.run("sh", "-c", f"{lab.gpuquota} status --json >/dev/full", expect=1)
    assert "No space left on device" in result.stderr
