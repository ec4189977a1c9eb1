# SPDX-License-Identifier: MIT
"""gpuquota status, and the tool's command line."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import termios
import time
from datetime import datetime

import pytest
from lab import USER, G, M
from simulator import Simulator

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
        "current": 100 * M, "taken": 100 * M, "booked": 0, "used": 100 * M, "utilization": 40,
        "owners": [], "lend": False, "fair_share": False, "claimed_by": None,
        "health": "fine", "closed": None, "closed_list": None, "exclusive": False,
        "free": 8 * G - 100 * M, "free_for_you": G - 100 * M,
    }  # fmt: skip
    assert status["users"] == [{
        "name": USER, "uid": os.getuid(), "mode": "enforce", "current": 100 * M, "peak": 300 * M,
        "max": G, "booked": 0, "refusals": 1, "retries": 0, "would_refuse": 0,
        "would_refuse_last": None, "gpus": [1], "waiting": 0,
        "flags": [], "governed": True, "allowed_gpus": None, "gpu_count": None, "grant_until": None,
        "limits": [{"key": "user_mem", "max": G, "percent": None, "line": 2,
                    "file": str(lab.policy)}],
    }]  # fmt: skip
    assert status["processes"][0].pop("start_ticks") > 0
    assert status["processes"][0].pop("idle_ms") >= 0 and status["processes"][0].pop("idle_since")
    assert 0 <= status["processes"][0].pop("run_ms") < 60000
    started = datetime.strptime(status["processes"][0].pop("started"), "%Y-%m-%dT%H:%M:%S%z")
    assert abs(started.timestamp() - time.time()) < 60
    assert status["processes"] == [{
        "pid": actor.pid, "user": USER, "uid": os.getuid(), "gpu": 1, "command": "actor",
        "title": "actor", "login": USER, "job": None, "container": None,
        "slurm_job": None, "current": 100 * M, "peak": 300 * M, "overhead": 0, "tracked": True,
        "desktop": False, "survivors": [], "flags": [], "idle_ends": None,
    }]  # fmt: skip


def screen(lab, *args, columns=80, env=()):
    """The lines of the status on a terminal."""
    terminal, other = pty.openpty()
    fcntl.ioctl(other, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = lab.spawn(lab.gpuquota, *args, stdout=other, env={"TERM": "xterm", **dict(env)})
    os.close(other)
    text = b""
    with contextlib.suppress(OSError):
        while data := os.read(terminal, 65536):
            text += data
    os.close(terminal)
    assert process.wait() == 0
    return text.decode().splitlines()


def test_tables(lab):
    lab.write_policy("[default]\nuser_mem_per_gpu = 50%\nprocess_mem = 9G\nallowed_gpus = 0-2\n")
    lab.sim.set(utilization=98)
    actor = lab.actor(2)
    actor.alloc(7 * G)
    text = lab.tool().stdout
    rows = [re.split(r"\s\s+", line.strip()) for line in text.splitlines()]
    gpu = ["2", lab.sim.name(2), "###.......", "7.0 GiB", "24.0 GiB", "17.0 GiB", "5.0 GiB", "98%"]
    assert gpu in rows
    assert [USER, "7.0 GiB", "50%/GPU", "7.0 GiB", "2", "0"] in rows
    assert re.search(rf"^ *{actor.pid} +{USER} +2 +7.0 GiB +7.0 GiB +\d+ s +actor$", text, re.M)
    assert f"you: {USER} holds 7.0 GiB; allowed GPUs 0-2; user_mem_per_gpu 50%;" in text
    assert "\033" not in text + "".join(screen(lab, env={"NO_COLOR": 1}))
    assert "\033[1m" in "".join(screen(lab))


def test_a_full_server_fits_the_screen(server):
    server.sim = Simulator(server.dir / "gpus", gpus=[141 * G] * 8)
    with (server.etc / "passwd").open("a") as passwd:
        passwd.write("maximiliane.mustermann@cs.example.org:x:62000:62000::/:/bin/sh\n")
    server.write_policy("[default]\nuser_mem = 100G\nmode = watch\n")
    server.start_daemon()
    for i, uid in enumerate([None, 62000, 62000, 62000]):
        actor = server.actor(None, uid=uid)
        actor.ok("name", *b"pt_data_worker0")
        for gpu in range(i % 2, 8, 1 + i % 2):
            actor.ok("use", gpu)
            actor.alloc((1 + 9 * i) * G)

    lines = screen(server, env={"NO_COLOR": 1, "LC_ALL": "C.UTF-8"})
    assert max(map(len, lines + server.tool().stdout.splitlines())) <= 80
    assert len(lines) <= 24 and "█" in lines[5]
    assert re.match(r"maximilia.*….*example.org .* watch,over$", lines[15])
    assert lines[-1].startswith("and 21 more, with ")
    assert [line.split()[1][:4] for line in lines[-4:-1]] == ["root", "root", "maxi"]
    assert len(screen(server, "--all")) == len(lines) + 20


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


def test_failures_are_narrowed_too(lab):
    actor = lab.actor()
    for gpu in (0, 2, 2):
        actor.ok("use", gpu)
        assert actor.is_refused(2 * G)

    def failures(*options):
        return [(row["gpu"], row["count"]) for row in lab.status(*options)["failures"]]

    assert failures("--user", str(os.getuid())) == [(2, 2), (0, 1)]
    assert failures("--gpu", "0") == [(0, 1)]
    assert failures("--user", "61999") == []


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
    lab.write_policy("")  # under a limit, the first context would wait for the hung NVML
    actor = lab.actor(env={"CUDA_VISIBLE_DEVICES": "2"})
    lab.set_policy("[default]\nuser_mem_per_gpu = 50%\n")
    assert actor.has_room(12 * G)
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
    verbs = re.findall(r"^  (\w+)  ", lab.tool("--help").stdout, re.M)
    for verb in ([], *([name] for name in verbs)):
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


def test_whoever_is_just_over_a_limit_is_not_shown_at_it(lab):
    lab.write_policy("[default]\nuser_mem = 5G\n")
    lab.holder(4 * G + M)
    assert ": 4097 MiB of 4096 MiB" in lab.tool("set", "-n", "default", "user_mem=4G").stdout
    told = lab.tool("set", "default", "user_mem=4G").stderr
    assert "4097 MiB is in use or booked, and user_mem is 4096 MiB" in told
    text = lab.tool("status").stdout
    assert "holds 4097 MiB of 4096 MiB" in text and "4097 MiB  4096 MiB  101%" in text
