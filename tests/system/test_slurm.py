# SPDX-License-Identifier: MIT
"""Jobs of a real Slurm, on a node that is set up by the guide. A shard is an eighth of its card."""

import json
import re
from pathlib import Path

import cluster
import pytest
from cluster import srun
from lab import OUT_OF_MEMORY, G, M, eventually
from machine import ACTOR, DAEMON

pytestmark = pytest.mark.debian(*cluster.RELEASES)
GUIDE = (Path(__file__).resolve().parents[2] / "docs/slurm.md").read_text()
SET_UP, USE, INSPECT = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)
GRES = "gpu:3,shard:24"
TWO_SHARDS = "--gres=shard:2"
GRANTS = "/run/gpuquota/socket.slurm"
# Prints the size of the card, and asks for 5 GiB.
PYTHON = f"""#!/bin/sh
printf 'use 0\\ncuMemGetInfo_v2 & &\\ncuMemAlloc_v2 & {5 * G}\\n' | {ACTOR}
"""


@pytest.fixture
def before_boot():
    if cluster.obstacle():
        pytest.skip(cluster.obstacle())
    return cluster.prepare


@pytest.fixture
def node(machine):
    cluster.configure(machine, {"n1": GRES})
    machine.run("sh", "-ec", SET_UP)
    cluster.wait_idle(machine)
    return machine


def jobs(node):
    return {job["id"]: job for job in node.status()["jobs"]}


def log(node):
    return "\n".join(entry["MESSAGE"] for entry in node.journal("--identifier=gpuquota"))


def cancel(node, *actors):
    node.run("scancel", *(actor.job for actor in actors))
    cluster.wait_idle(node)


def allocation(node, user, *options):
    said = node.run("salloc", "--no-shell", "--chdir=/tmp", *options, user=user).stderr
    return int(re.search(r"Granted job allocation (\d+)", said)[1])


def step(node, job, *options, user="alice", **more):
    return srun(node, user, f"--jobid={job}", "--overlap", *options, **more)


def test_two_users_share_a_card(node):
    node.run("useradd", "carol")
    alice, bob = (srun(node, user, TWO_SHARDS) for user in ("alice", "bob"))
    assert node.actor("carol").has_room(8 * G)
    for actor in (alice, bob):
        assert actor.info() == (4 * G, 4 * G) and actor.stderr == ""
        actor.alloc(4 * G)
        assert actor.is_refused(1)
        eventually(lambda actor=actor: f"Slurm job {actor.job} holds 4.0 GiB" in actor.stderr)
        assert node.row(actor.pid)["slurm_job"] == actor.job
    name = r"s[0-9A-Z]{13}" if node.debian >= 14 else f"job_{bob.job}"
    hierarchy = "0:" if cluster.IN_GUEST else r"\d+:freezer"
    assert re.search(rf"^{hierarchy}:.*/{name}/step_0", node.read(f"/proc/{bob.pid}/cgroup"), re.M)
    assert node.sim.held(0) == 8 * G
    assert f'slurm_job="{bob.job}"' in node.tool("metrics").stdout

    node.run("scancel", alice.job, user="alice")
    eventually(lambda: list(jobs(node)) == [f"slurm-{bob.job}"])
    eventually(lambda: node.sim.held(0) == 4 * G)
    assert node.actor("carol").has_room(12 * G)
    cancel(node, bob)
    assert node.output("ls", "-A", GRANTS) == "" and log(node) == ""

    def report():
        return json.loads(node.tool("report", "--jobs", "--json").stdout)["jobs"]

    eventually(lambda: len(report()) == 2)
    rows = {(row["slurm_job"], row["user"], row["peak"]) for row in report()}
    assert rows == {(alice.job, "alice", 4 * G), (bob.job, "bob", 4 * G)}


def test_the_guides_jobs_and_a_batch_job(node):
    node.put("/usr/local/bin/python", PYTHON, "755")
    done = node.run("sh", "-ec", f"cd; {USE}", user="alice")
    assert re.findall(r"^0 \d+ (\d+)$", done.stdout, re.M) == [str(4 * G), str(G)]
    assert "Slurm job 1 holds 0 B of 4.0 GiB" in done.stderr
    assert "5.0 GiB" in node.run("sh", "-ec", INSPECT).stdout

    cluster.wait_idle(node)
    forged = "x\n   JOB_GRES=shard:8\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=shard:8(IDX:0)\n"
    batch = ["--chdir=/tmp", f"--job-name={forged}", f"--comment={forged}", "--wrap=python"]
    node.run("sbatch", TWO_SHARDS, "--array=1-2", "--output=out-%a", *batch, user="bob")
    for task in (1, 2):

        def output(task=task):
            return node.run("cat", f"/tmp/out-{task}", expect=None).stdout

        eventually(lambda: re.search(rf"^{OUT_OF_MEMORY} ", output(), re.M))
        assert f"0 {4 * G} {4 * G}\n" in output() and "Slurm job" in output()
    assert log(node) == ""


def test_steps_share_one_cap_whatever_they_say_and_whatever_the_daemon_does(node):
    other = srun(node, "alice", "--gres=shard:4")
    job = allocation(node, "alice", TWO_SHARDS)
    first = step(node, job, wrapper=["env", f"SLURM_JOB_ID={other.job}"])
    second = step(node, job, wrapper=["env", "-i", "CUDA_VISIBLE_DEVICES=0"])
    first.alloc(3 * G)
    assert second.has_room(G)
    outsider = node.actor("bob", "env", f"SLURM_JOB_ID={job}")
    assert outsider.has_room(4 * G) and node.row(outsider.pid)["slurm_job"] is None

    for verb in (["restart"], ["kill", "--signal=KILL"]):
        before = node.daemon_pid()
        node.run("systemctl", *verb, DAEMON)
        eventually(lambda before=before: node.daemon_pid() not in (None, before))
        eventually(lambda: node.current() == 3 * G)
        assert second.has_room(G) and outsider.has_room(4 * G)
    first.finish()
    eventually(lambda: node.current() == 0)
    assert step(node, job).has_room(4 * G)


def test_no_trouble_of_ours_drains_the_node(node):
    node.shell(f"systemctl stop gpuquotad.socket {DAEMON}")
    early = srun(node, "alice", TWO_SHARDS, device=None)
    assert "does not answer" in log(node)
    node.shell(f"systemctl start {DAEMON}")
    early.ok("use", 0)
    assert early.has_room(4 * G)

    node.shell(f"kill -STOP {node.daemon_pid()}")
    late = srun(node, "bob", TWO_SHARDS, device=None)
    node.shell(f"kill -CONT {node.daemon_pid()}")
    late.ok("use", 0)
    assert late.has_room(4 * G)

    node.shell("sed -i 's/^SECONDS_MAX=.*/SECONDS_MAX=1/' /etc/slurm/gpuquota-*")
    node.put("/usr/bin/gpuquota", "#!/bin/sh\nsleep 600\n", "755")
    node.run("srun", TWO_SHARDS, "true")
    node.run("rm", "/usr/bin/gpuquota")
    node.run("srun", TWO_SHARDS, "true")
    cancel(node, early, late)
    assert "the Prolog gave up" in log(node) and "the Epilog got status 127" in log(node)


def test_a_missed_epilog_leaks_no_booking(node):
    node.put("/etc/slurm/gpuquota-epilog", "#!/bin/sh\n", "755")
    job = srun(node, "alice", TWO_SHARDS)
    outsider = node.actor("bob")
    assert outsider.has_room(12 * G)
    cancel(node, job)
    eventually(lambda: not jobs(node))
    assert node.exists(f"{GRANTS}/{job.job}")
    outsider.alloc(16 * G)


@pytest.mark.parametrize("constrained", ["yes", "no"])
def test_run_and_pins_only_narrow(machine, constrained):
    node = machine
    cluster.configure(node, {"n1": GRES})
    node.run("sh", "-ec", SET_UP.replace("Devices=yes", f"Devices={constrained}"))
    cluster.wait_idle(node)
    allocation(node, "bob", "--gres=gpu:1")
    job = allocation(node, "alice", "--gres=gpu:2")

    def inside(*argv, job=job, expect=0):
        done = node.run("srun", f"--jobid={job}", "--overlap", *argv, user="alice", expect=expect)
        return done.stderr if expect else done.stdout.strip()

    def sees(*options, before=(), **more):
        tell = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]
        return inside(*before, "gpuquota", "run", *options, *tell, **more)

    one, two = {"yes": "01", "no": "12"}[constrained]  # CUDA's numbers for GPUs 1 and 2
    assert sees() == f"{one},{two}"
    assert sees("--mem=1G") == one and sees("--on=2") == two
    assert sees("--gpus=2") == sees(before=["env", "-uCUDA_VISIBLE_DEVICES"]) == f"{one},{two}"
    assert "Slurm did not give" in sees("--on=0", expect=125)
    assert "Slurm gave this job 2" in sees("--gpus=3", expect=125)
    assert "Slurm gave" in sees(
        before=["env", f"CUDA_VISIBLE_DEVICES={node.sim.uuid(0)}"], expect=125
    )
    assert sees("--mem=1G", before=["--gres=gpu:1"]) == one
    assert inside("gpuquota", "env") == ""
    actor = step(node, job, wrapper=["gpuquota", "run", "--mem=2G", "--on=1", "--"])
    actor.alloc(2 * G)
    assert node.sim.held(1) == 2 * G and actor.is_refused(1)
    actor.finish()

    no_gpu = allocation(node, "alice")
    assert "Slurm gave this job 0" in sees("--mem=1G", job=no_gpu, expect=125)
    assert sees(job=no_gpu, expect=None) == ""

    node.tool("pin", "alice", "0,2")
    assert sees() == two and inside("gpuquota", "env").endswith(f"CUDA_VISIBLE_DEVICES={two}")
    node.tool("pin", "alice", "0")
    assert "none of the GPUs that you may use (0)" in sees(expect=125)
    actor = step(node, job, device=None)
    assert actor("use", 0) != [0]
    eventually(lambda: "allowed_gpus" in actor.stderr)


def test_uneven_shards_on_cards_that_slurm_numbers_otherwise(machine):
    cluster.configure(machine, {"n1": "gpu:2,shard:10"})
    gres = "".join(f"Name=gpu File=/dev/nvidia{minor}\n" for minor in (1, 2))
    gres += "Name=shard Count=4 File=/dev/nvidia1\nName=shard Count=6 File=/dev/nvidia2\n"
    set_up = re.sub(r"Name=gpu.*\n.*\n", gres, SET_UP)
    machine.run("sh", "-ec", set_up.replace("ConstrainDevices=yes", "ConstrainDevices=no"))
    cluster.wait_idle(machine)
    for shards in (3, 5):
        allocation(machine, "alice", f"--gres=shard:{shards}")
    # Slurm 24.11 schedules by an even split here, whatever gres.conf says, and tells so as "3/5".
    told = re.findall(r"[(,]\d+/(\d+)", machine.output("scontrol", "-d", "show", "node"))
    first, second = map(int, told or (4, 6))
    shares = [([1], 8 * G * 3 // first), ([2], 24 * G * 5 // second)]
    eventually(lambda: [(job["gpus"], job["max"]) for job in jobs(machine).values()] == shares)


@pytest.mark.debian(*(release for release in cluster.RELEASES if release > 12))
def test_a_job_with_uneven_shards_on_a_card_where_they_do_not_fit(machine):
    node = machine
    cluster.configure(node, {"n1": GRES}, several_cards=True)
    node.run("sh", "-ec", SET_UP)
    cluster.wait_idle(node)
    outsider = node.actor("bob", device=1)
    outsider.alloc(7 * G + 512 * M)
    actor = srun(node, "alice", "--gres=shard:9")
    assert actor.info()[1] == 16 * G and actor.stderr == ""
    assert " 16.0 GiB + 1.0 GiB " in node.tool("jobs").stdout
    actor.ok("use", 1)
    fact = f"Slurm job {actor.job} are 1.0 GiB of GPU 1, but only 512 MiB is left there"
    eventually(lambda: fact in actor.stderr and fact in node.tool("log", user="alice").stdout)

    outsider.finish()
    node.run("systemctl", "restart", DAEMON)
    eventually(lambda: node.current() == 0)
    assert actor.info()[1] == G and actor.has_room(G)
    actor.ok("use", 0)
    assert actor.has_room(16 * G)


def test_each_node_and_each_part_of_a_job_takes_its_own_shards(machine):
    """Two slurmd cannot share the cgroups. They do share the daemon, so the grants are copied."""
    cluster.configure(machine, {"n1": GRES, "n2": GRES})
    keep = "flock /run/lock sh -c '/etc/slurm/gpuquota-prolog; cp $0/$SLURM_JOB_ID $1' "
    keep += f"{GRANTS} /tmp/grant-$SLURM_JOB_ID-$SLURMD_NODENAME"
    machine.put("/etc/slurm/keep", f"#!/bin/sh\nexport PATH=/usr/bin\n{keep}\n", "755")
    set_up = SET_UP.replace("Prolog=/etc/slurm/gpuquota-prolog", "Prolog=/etc/slurm/keep")
    for old, new in [(",Contain", ""), ("k/cgroup\nT", "k/linuxproc\nT"), ("k/cgroup", "k/none")]:
        set_up = set_up.replace(old, new)
    machine.run("sh", "-ec", f"{set_up}systemd-run slurmd -D -N n2")
    cluster.wait_idle(machine)

    def grants(job):
        machine.run("srun", f"--jobid={job}", "true", user="alice")
        files = [machine.read(f"/tmp/grant-{job}-{name}") for name in ("n1", "n2")]
        return [json.loads(text)["gpus"] for text in files]

    def share(gpu, shards):
        return [{"uuid": machine.sim.uuid(gpu), "shards": shards, "of": 8}]

    assert grants(allocation(machine, "alice", "--nodes=2", TWO_SHARDS)) == [share(0, 2)] * 2
    allocation(machine, "bob", "--nodelist=n2", "--gres=shard:6")
    job = allocation(machine, "alice", "--nodes=2", "--gres=shard:3")
    assert grants(job) == [share(0, 3), share(1, 3)]

    job = allocation(machine, "alice", "--gres=shard:1", ":", TWO_SHARDS)
    for part, shards in [(job, 1), (job + 1, 2)]:
        eventually(lambda part=part: machine.exists(f"{GRANTS}/{part}"))
        assert json.loads(machine.read(f"{GRANTS}/{part}"))["gpus"][0]["shards"] == shards
    assert log(machine) == ""
