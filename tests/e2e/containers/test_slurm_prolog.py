# SPDX-License-Identifier: MIT
"""`gpuquota slurm prolog` and `epilog` and their scripts, with mocks of Slurm's programs."""

import json
import re
from pathlib import Path

import pytest
from lab import ALICE
from paths import ROOT

SCRIPTS = ROOT / "etc/slurm"
RECORD = """JobId=7 JobName={name}
   UserId=alice(61001) GroupId=alice(61001) MCS_label=N/A
   SubmitTime=@TIME@ EligibleTime=@TIME@
   NodeList=n[1-2]
   JOB_GRES=shard:99
{lines}
   MinCPUsNode=1 MinMemoryNode=0 MinTmpDiskNode=0
   Comment={comment}

"""
SCONTROL = """[ -e "$0.$4" ] || { echo "slurm_load_jobs error: Invalid job id specified"; exit 1; }
sed "s/@TIME@/$(date "+$SLURM_TIME_FORMAT")/g" "$0.$4"
"""


def line(gres, nodes="n1"):
    return f"     Nodes={nodes} CPU_IDs=0 Mem=0 GRES={gres}"


def record(*lines, name="train", comment=""):
    return RECORD.format(name=name, lines="\n".join(lines), comment=comment)


def gres_lines(shards):
    """What `slurmd -G` prints for a dict of minor numbers and their shards."""
    form = (
        "slurmd: Gres Name={} Type=(null) Count={} Index={minor} ID=1 File=/dev/nvidia{minor} x\n"
    )
    return "".join(
        form.format("shard", count, minor=minor) + form.format("gpu", 1, minor=minor)
        for minor, count in shards.items()
    )


class Node:
    def __init__(self, lab):
        self.lab = lab
        self.bin = lab.dir / "bin"
        self.bin.mkdir()
        self.file = Path(f"{lab.socket}.slurm/7")
        self.env = {"SLURM_JOB_ID": 7, "SLURM_JOB_UID": ALICE, "SLURMD_NODENAME": "n1"}
        self.env["PATH"] = f"{self.bin}:/usr/bin:/bin"
        self.program("scontrol", SCONTROL)
        self.prints("slurmd", gres_lines({0: 8, 1: 8, 2: 8}))

    def program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def prints(self, name, text):
        self.program(name, f"cat <<'EOF'\n{text}EOF")

    def shows(self, text, job="7"):
        (self.bin / f"scontrol.{job}").write_text(text)

    def call(self, verb="prolog", expect=0, **env):
        return self.lab.tool("slurm", verb, env={**self.env, **env}, expect=expect).stderr

    def assignment(self):
        """The job's file as (GPU index, its shards, all shards) for each GPU."""
        uuids = [self.lab.sim.uuid(gpu) for gpu in range(3)]
        gpus = json.loads(self.file.read_text())["gpus"]
        return [(uuids.index(gpu["uuid"]), gpu.get("shards"), gpu.get("of")) for gpu in gpus]


@pytest.fixture
def node(lab):
    return Node(lab)


@pytest.mark.parametrize(
    ("gres", "assignment"),
    [
        ("shard:2(IDX:1)", [(1, 2, 8)]),
        ("shard:a100:3(IDX:2)", [(2, 3, 8)]),
        ("shard:2(0/8,2/4,0/8)", [(1, 2, 4)]),
        ("tmp(CNT:5),shard:a100:9(8/8,0/8,1/8),sharded:1(IDX:1)", [(0, 8, 8), (2, 1, 8)]),
        ("gpu:2(IDX:0,2)", [(0, None, None), (2, None, None)]),
        ("gpu:a:2(IDX:1-2),gpu:b:1(IDX:0)", [(g, None, None) for g in range(3)]),
    ],
)
def test_each_form_of_gres(node, gres, assignment):
    node.shows(record(line(gres)))
    assert "does not answer" in node.call()
    assert node.assignment() == assignment
    whole = json.loads(node.file.read_text())
    assert (whole["version"], whole["uid"], whole["name"]) == (1, ALICE, "train")
    assert node.file.stat().st_mode & 0o777 == 0o644
    node.call("epilog")
    assert not list(node.file.parent.iterdir())


@pytest.mark.parametrize("gres", ["", "mps:50(IDX:0)"])
def test_a_job_without_gpus_has_no_assignment_not_even_that_of_an_earlier_run(node, gres):
    node.shows(record(line("shard:2(IDX:1)")))
    node.call()
    node.shows(record(line(gres), line("shard:1(IDX:0)", "n2")))
    assert node.call() + node.call("epilog") == "" and not node.file.exists()


@pytest.mark.parametrize("gres", ["shard:2(IDX:1)", "", "shard:nonsense"])
def test_a_sluid_leads_to_the_id_whatever_else_the_job_gets(node, gres):
    node.env["SLURM_JOB_SLUID"] = "sEKNKTV3WPV500"
    node.shows(record(line(gres)))
    for _ in range(2):
        node.call(expect=int("nonsense" in gres))
        assert node.file.with_name("sEKNKTV3WPV500").readlink() == Path("7")
    node.call("epilog")
    assert not list(node.file.parent.iterdir())


@pytest.mark.parametrize("sluid", ["8", "../sEKNKTV3WPV", "sEKNKTV3WPV500/x", "sEKNKTV3WPV5000"])
def test_a_sluid_of_another_form_is_named_and_the_job_keeps_its_assignment(node, sluid):
    node.shows(record(line("shard:2(IDX:1)")))
    assert f"SLURM_JOB_SLUID is '{sluid}', which is no SLUID" in node.call(SLURM_JOB_SLUID=sluid)
    assert list(node.file.parent.iterdir()) == [node.file]


def test_each_node_takes_its_own_line(node):
    hosts = ["n[10-12],n1x", "n[1-2,5],login", "gpu[08-10]", "r[1-2]n[3,4]-ib", "n"]
    node.shows(record(*(line(f"shard:{i + 1}(IDX:0)", text) for i, text in enumerate(hosts))))
    names = {"n11": 1, "n1x": 1, "n1": 2, "n5": 2, "login": 2, "gpu09": 3, "r2n4-ib": 4, "n": 5}
    for name, shards in names.items():
        node.call(SLURMD_NODENAME=name)
        assert node.assignment() == [(0, shards, 8)], name
    for name in ("n3", "gpu9", "n01", "r2n4", "log"):
        assert f"nothing of it on the node {name}" in node.call(SLURMD_NODENAME=name, expect=1)


def test_a_users_text_changes_no_figure(node):
    forged = '"\x1b[2J\n' + record(line("shard:8(IDX:0)")).replace("@TIME@", "2026-01-01T00:00:00")
    node.shows(record(line("shard:2(IDX:1)"), name=forged, comment=forged))
    node.call()
    assert node.assignment() == [(1, 2, 8)]
    assert json.loads(node.file.read_text())["name"] == '"?[2J'
    node.shows(record(line("shard:2(IDX:1)", "n2"), name=forged, comment=forged))
    node.call(expect=1)
    assert not node.file.exists()


@pytest.mark.parametrize("part", ["7_3", "7+0"])
def test_an_id_that_stands_for_several_jobs(node, part):
    ours = record(line("shard:2(IDX:1)"))
    node.shows(record(line("shard:5(IDX:0)")) + ours)
    node.shows(ours, job=part)
    node.prints("squeue", f"70 7_2\n7 {part}\n")
    node.call()
    assert node.assignment() == [(1, 2, 8)]


def test_slurms_index_leads_through_the_device_file(node):
    node.lab.sim.set(nvml_index_shift=1)
    node.prints("slurmd", gres_lines({2: 4, 0: 0, 1: 6}))
    for gres, assignment in [
        ("shard:1(IDX:0)", (2, 1, 4)),
        ("shard:1(IDX:2)", (1, 1, 6)),
        ("shard:1(0/4,1/6)", (1, 1, 6)),
    ]:
        node.shows(record(line(gres)))
        node.call()
        assert node.assignment() == [assignment]
    node.prints("slurmd", "Gres Name=gpu Type=a Count=2 Index=1 ID=1 File=/dev/nvidia[1-2]\n")
    node.shows(record(line("gpu:1(IDX:1)")))
    node.call()
    assert node.assignment() == [(2, None, None)]


def test_what_is_assumed_without_slurmd_is_said(node):
    node.program("slurmd", "echo fatal: no gres.conf; exit 1")
    node.shows(record(line("shard:2(0/8,2/8)")))
    assert "no gres.conf; taking Slurm's GPU N for /dev/nvidiaN" in node.call()
    assert node.assignment() == [(1, 2, 8)]
    node.shows(record(line("shard:2(IDX:1)")))
    assert "it gets no cap" in node.call()
    assert node.assignment() == [(1, None, None)]


@pytest.mark.parametrize(
    "gres",
    [
        "shard:2(IDX:0-1)",
        "shard:2(IDX:999)",
        "shard:2(1/",
        "shard(IDX:0)",
        "shard:2",
        "gpu:1(IDX:)",
    ],
)
def test_gres_that_makes_no_sense_is_named(node, gres):
    node.shows(record(line(gres)))
    assert f"gets no cap or booking: cannot make out GRES={gres}\n" in node.call(expect=1)


def test_other_failures_name_their_cause(node):
    assert "Invalid job id" in node.call(expect=1)
    assert "no id" in node.call(SLURM_JOB_ID="../7", expect=2)
    assert "SLURM_JOB_UID is not set" in node.call(SLURM_JOB_UID=None, expect=2)
    node.shows(record(line("gpu:1(IDX:0)")))
    node.lab.sim.set(nvml="absent")
    assert "NVML" in node.call(expect=1)
    node.lab.sim.set(nvml="ok")
    node.file.parent.symlink_to(node.bin)
    assert "socket.slurm/7" in node.call(expect=1) and not (node.bin / "7").exists()
    node.file.parent.unlink()
    mig = "Gres Name=gpu Type=1g Count=1 Index=0 ID=1 File=/dev/nvidia0,/dev/nvidia-caps/c21\n"
    node.prints("slurmd", mig)
    assert "no whole GPU" in node.call(expect=1)


@pytest.mark.parametrize("name", ["prolog", "epilog"])
@pytest.mark.parametrize(
    ("tool", "logged"),
    [("echo broken; exit 3", "broken"), ("kill -SEGV $$", "status 139"), ("sleep 600", "gave up")],
)
def test_the_scripts_log_and_succeed(node, name, tool, logged):
    node.program("gpuquota", tool)
    node.program("logger", f'shift 4; {{ echo "$@"; cat; }} >>{node.bin}/log')
    text = (SCRIPTS / name).read_text().replace("@BINDIR@", str(node.bin))
    node.program(name, re.sub(r"SECONDS_MAX=\d+", "SECONDS_MAX=1", text))
    done = node.lab.run(node.bin / name, env={**node.env, "PATH": None})
    assert done.stdout + done.stderr == "" and logged in (node.bin / "log").read_text()
