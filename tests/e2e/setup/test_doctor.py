# SPDX-License-Identifier: MIT
"""gpuquota doctor, on machines that work and on machines with one thing broken."""

import json
import shutil
import signal

import pytest
from lab import ALICE, BOB, ONE_GIB, G, M, eventually, stop, wait_gone

CHECKS = ["driver", "nvml", "policy", "daemon", "preload", "limit", "processes"]
REFUSED = "a job with a cap of 1.0 GiB got 1 MiB, and was refused 1.0 GiB more"


def examine(lab, *args, failed=(), **options):
    """The worst row of each check. Exactly those in `failed` fail, and each names a fix."""
    report = json.loads(lab.tool("doctor", "--json", *args, expect=bool(failed), **options).stdout)
    rank = ["ok", "warning", "skipped", "failed"].index
    rows = {row["name"]: row for row in sorted(report["checks"], key=lambda r: rank(r["result"]))}
    # That check is there only on a machine that has the program.
    rows.pop("apptainer", None)
    assert sorted(rows) == sorted(CHECKS) and report["ok"] == (not failed)
    assert {name for name, row in rows.items() if row["result"] == "failed"} == set(failed), rows
    assert all(rows[name]["fix"] for name in failed)
    return rows


def test_a_personal_set_up_is_well(lab):
    lab.sim.set(context_cost=600 * M)
    result = lab.tool("doctor")
    rows = [line.split()[:2] for line in result.stdout.splitlines() if " apptainer " not in line]
    assert rows == [["ok", check] for check in CHECKS]
    assert REFUSED in result.stdout and result.stderr == ""
    assert lab.sim.peak() == 601 * M


def test_with_no_policy_a_cap_is_still_tried(lab):
    rows = examine(lab, env={"GPUQUOTA_POLICY": None})
    assert {row["result"] for row in rows.values()} == {"ok"} and rows["limit"]["text"] == REFUSED
    assert "needs none" in rows["policy"]["text"]


def test_a_personal_policy_is_said_to_need_the_shim(lab):
    shim = examine(lab)["preload"]["text"].split("export LD_PRELOAD=")[1]
    assert examine(lab, env={"LD_PRELOAD": shim})["preload"]["text"].startswith("on in this shell")


@pytest.mark.parametrize("uid", [None, ALICE])
@pytest.mark.parametrize("keys", ["", "mode = watch", "mode = off", "allowed_gpus = 1"])
def test_a_server_is_well_for_everyone(system, uid, keys):
    system.write_policy(f"{ONE_GIB}{keys}\n")
    system.start_daemon()
    assert examine(system, uid=uid)["limit"]["text"] == REFUSED
    assert system.sim.peak(1 if "gpus" in keys else None) == M


@pytest.mark.parametrize(
    "mode, delay",
    [("enforce", 0), ("watch", 0), pytest.param("enforce", 1500, marks=pytest.mark.slow)],
)
def test_it_leaves_no_record(lab, mode, delay):
    """A real job comes last, and shows that each kind of record has had the time to appear."""
    events, hook = lab.logs / "events", lab.dir / "hook"
    hook.write_text(f"#!/bin/sh\ncat >>{events}\n")
    hook.chmod(0o755)
    lab.write_policy(f"{ONE_GIB}mode = {mode}\n[global]\nnotify = {hook}\n")
    lab.start_daemon()
    # With a slow cuInit(), as on a real card, the job is running when the history is written.
    lab.sim.set(context_cost=600 * M, init_delay_ms=delay)
    examine(lab)
    eventually(lab.books_are_empty)
    status = lab.status()
    assert status["failures"] == []
    assert not any(row[key] for row in status["users"] for key in ("peak", "refusals"))
    assert "refused" not in lab.daemon_log()

    lab.sim.set(context_cost=0, init_delay_ms=0)
    lab.kill_daemon(signal.SIGTERM)
    lab.start_daemon()
    assert lab.tool("report").stdout == "no use is recorded\n"
    calls = f"use 0\ncuMemAlloc_v2 & {M}\ncuMemAlloc_v2 & {G}\n"
    lab.tool("run", "--mem=700M", "--name=real", lab.actor_path, stdin=calls)
    eventually(lambda: events.exists() and "actor" in events.read_text())
    assert len(events.read_text().splitlines()) == 1
    jobs = eventually(lambda: json.loads(lab.tool("report", "--jobs", "--json").stdout)["jobs"])
    assert [job["name"] for job in jobs] == ["real"]
    assert "gpuq" not in lab.tool("why", "--list").stdout.replace("gpuquota why", "")


def test_a_driver_whose_resolver_leads_past_the_shim(lab, driver_with):
    """Its export only forwards to another library, and the resolver gives that one's function."""
    forwards = """int cuMemAlloc_v2(void *ptr, size_t size) {
        void *inner = dlsym(dlopen("libcudx.so.1", RTLD_NOW), "cuMemAlloc_v2");
        return ((int (*)(void *, size_t))inner)(ptr, size);
    }"""
    text = examine(lab, failed=["limit"], env=driver_with(forwards))["limit"]["text"]
    assert "as the CUDA runtime does was given more than its cap" in text


def test_a_trial_that_crashes_is_said_to_have_died(lab, driver_with):
    env = driver_with(f"int cuCtxSetCurrent(void) {{ return raise({signal.SIGUSR2:d}); }}")
    assert (
        "died (User defined signal 2)" in examine(lab, failed=["limit"], env=env)["limit"]["text"]
    )


@pytest.mark.slow
def test_a_trial_that_waits_for_the_daemon_is_ended_and_blames_it(lab, driver_with):
    daemon = lab.start_daemon().pid
    stall = f"kill({daemon}, {signal.SIGSTOP:d}); pause();"
    env = driver_with(f"#include <signal.h>\nint cuCtxSetCurrent(void) {{ {stall} }}")
    row = examine(lab, "--timeout=3s", failed=["limit"], env=env)["limit"]
    assert "lost its daemon" in row["text"] and "NVRM" not in row["fix"]


@pytest.mark.slow
def test_a_trial_ends_by_itself_if_the_doctor_is_killed(lab):
    lab.sim.set(alloc_delay_ms=3_600_000)
    doctor = lab.spawn(lab.gpuquota, "doctor", "--timeout=5s")
    trial = eventually(lambda: lab.status()["processes"])[0]["pid"]
    lab.strays.append(trial)
    doctor.kill()
    wait_gone(trial)
    lab.strays.remove(trial)


def test_a_large_context_gets_a_larger_job(lab):
    lab.write_policy("[default]\nuser_mem = 4G\n")
    lab.sim.set(context_cost=1200 * M)
    assert "cap of 2.0 GiB got" in examine(lab)["limit"]["text"]


@pytest.mark.parametrize("keys", ["user_mem = 100M", "allowed_gpus = none"])
def test_a_caller_who_may_have_nothing_is_no_fault(system, keys):
    system.write_policy(f"[default]\n{keys}\n")
    system.start_daemon()
    assert examine(system, uid=ALICE)["limit"]["result"] == "skipped"


def test_full_gpus_are_no_fault(lab):
    holder = lab.actor(env={"LD_PRELOAD": None})
    lab.write_policy("[default]\nuser_mem = max\n")
    for gpu, size in enumerate([16 * G, 8 * G, 24 * G]):
        holder.ok("use", gpu)
        holder.alloc(size)
    assert examine(lab)["limit"]["result"] == "skipped"


def test_processes_without_the_shim_are_listed(system):
    listed = (system.etc / "ld.so.preload").rename(system.etc / "aside")
    early = system.actor(1, uid=BOB, env={"LD_PRELOAD": None})
    early.alloc(3 * G)
    listed.rename(system.etc / "ld.so.preload")
    system.start_daemon()
    system.actor(uid=ALICE).alloc(M)
    assert (
        f"pid {early.pid} (actor) of bob holds 3.0 GiB on GPU 1\n" in system.tool("doctor").stdout
    )
    report = json.loads(system.tool("doctor", "--json").stdout)
    assert [row["pid"] for row in report["untracked"]] == [early.pid]


def test_a_driver_that_does_not_load(lab):
    (lab.dir / "libcuda.so.1").write_text("no library")
    rows = examine(lab, failed=["driver"], env={"LD_LIBRARY_PATH": f"{lab.dir}:{lab.build}/sim"})
    assert "install NVIDIA's driver" in rows["driver"]["fix"]
    assert rows["limit"]["result"] == "skipped"


@pytest.mark.slow
@pytest.mark.parametrize("delay, check", [("init_delay_ms", "driver"), ("alloc_delay_ms", "limit")])
def test_a_driver_that_hangs(lab, delay, check):
    lab.sim.set(**{delay: 3_600_000})
    assert "hangs" in examine(lab, "--timeout=3s", failed=[check])[check]["text"]


def test_without_nvml(lab):
    lab.sim.set(nvml="absent")
    rows = examine(lab, failed=["nvml", "daemon"])
    assert rows["limit"]["text"] == REFUSED and rows["processes"]["result"] == "skipped"


def test_a_daemon_that_cannot_reach_the_gpus(system):
    system.start_daemon(env={"GPUSIM_STATE": system.dir / "none"})
    assert "/dev/nvidia" in examine(system, failed=["daemon"])["daemon"]["fix"]


@pytest.mark.parametrize("full", [False, True])
def test_a_shim_that_limits_nothing(lab, cc, full):
    for name in ("gpuquota", "gpuquotad"):
        shutil.copy(lab.build / name, lab.dir)
    cc("libgpuquota.so", "")
    lab.gpuquota = lab.dir / "gpuquota"
    if full:
        lab.sim.set(context_cost=8 * G - 2 * M)
    text = examine(lab, failed=["limit"])["limit"]["text"]
    assert ("not gpuquota" if full else "more than its cap") in text


def test_a_broken_policy(lab):
    lab.status()
    lab.write_policy("[default]\nuser_mem = \x1b[2Jlots\n")
    assert "policy.ini:2" in examine(lab, failed=["policy"])["policy"]["text"]
    assert "\x1b" not in lab.tool("doctor", expect=1).stdout


@pytest.mark.parametrize("closed", ["gpuquota", "gpuquota/policy.ini"])
def test_root_is_told_of_a_policy_that_others_cannot_read(system, closed):
    system.start_daemon()
    (system.etc / closed).chmod(0o700)
    assert examine(system, failed=["policy"])["policy"]["text"].endswith(f"read /etc/{closed}")


def test_a_variable_that_the_system_overrules(system):
    system.start_daemon()
    examine(system, failed=["policy"], env={"GPUQUOTA_POLICY": system.dir / "mine.ini"})


@pytest.mark.slow
def test_a_daemon_that_is_down_or_stuck(system):
    row = examine(system, failed=["daemon"])["daemon"]
    assert "systemctl enable" in row["fix"]
    assert "rename /etc/gpuquota/policy.ini if gpuquota has been uninstalled" in row["text"]
    stop(system.start_daemon().pid)
    assert "restart" in examine(system, failed=["daemon"])["daemon"]["fix"]


def test_faults_of_the_preload(system):
    system.start_daemon()
    listed = system.etc / "ld.so.preload"
    listed.chmod(0o600)
    for uid in (None, ALICE):
        assert "644" in examine(system, failed=["preload"], uid=uid)["preload"]["fix"]
    listed.chmod(0o644)
    system.shim.chmod(0o757)
    assert "can write" in examine(system, failed=["preload"])["preload"]["text"]
    listed.write_text("/gone/libgpuquota.so\n")
    assert "/gone: No such" in examine(system, failed=["preload"])["preload"]["text"]
    listed.unlink()
    assert "fix: as root, run 'gpuquota preload on'\n" in system.tool("doctor", expect=1).stdout


@pytest.mark.parametrize("word", ["now", "--timeout=soon"])
def test_wrong_usage(lab, word):
    assert word.split("=")[-1] in lab.tool("doctor", word, expect=2).stderr
